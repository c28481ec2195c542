//! The order of a round, once the node has been read.
//!
//! A round is a list of steps. A step looks at the facts, and may make a request and name the steps
//! that follow it.

mod conntrack;
mod data_plane;
mod datapath;
mod examination;
mod lookups;
mod next_boot;
mod request;
mod rules;
mod traffic;
mod waves;

use std::time::Instant;

use node53_facts::{Fact, Facts, Outcome, Probe};

pub use self::{
    request::{Reply, Request},
    waves::{FULL_WAIT, later_wait},
};
use super::{Breadth, Plan};
use crate::{
    model::{Model, path::succeeded},
    pacing::Pacing,
    report::{CheckId, Selection},
};

type PlainStep = fn(&mut Context) -> Option<Request>;
type Step = Box<dyn FnOnce(&mut Context) -> Option<Request>>;

const WITH_PROBES: &[PlainStep] = &[
    conntrack::start_early,
    // Before the probes, which then repeat kubelet's own.
    examination::if_due,
    conntrack::finish_early,
    traffic::read_pressure,
    waves::first,
    datapath::after_loss,
    data_plane::after_loss,
    traffic::count,
    datapath::peers,
    next_boot::if_due,
    rules::if_selected,
    conntrack::if_due,
    waves::remember,
    examination::after_loss,
    examination::api_access,
    examination::workload,
];

const WITHOUT_PROBES: &[PlainStep] = &[
    examination::if_due,
    examination::workload,
    next_boot::if_due,
    traffic::read_pressure,
    traffic::count,
    rules::if_traffic_is_lost,
];

/// The kind of round.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// A command's only round.
    Single,
    /// One of the daemon's rounds.
    Full,
    /// The daemon's first look after a change. Its timeouts prove nothing.
    Hurried,
}

impl Pace {
    /// Whether a pod's probe timed out in a hurried round, so that a full one must decide.
    pub fn has_cut_short(self, facts: &Facts) -> bool {
        let mut probes = facts.probes.iter();
        self == Self::Hurried
            && probes.any(|probe| {
                probe.question.pod_uid.is_some()
                    && !probe.carried_over
                    && probe.outcome == Outcome::Timeout
            })
    }
}

/// What is settled before a round starts.
pub struct Options {
    pub pace: Pace,
    pub selection: Selection,
    /// Probing is switched on, and may start in the node's network.
    pub may_probe: bool,
    /// The user has asked a command to measure the traffic.
    pub must_measure: bool,
    /// An earlier look of this command has done so.
    pub has_measured: bool,
}

/// A round under way. Call `next`, carry its request out, `record` the reply, and repeat.
pub struct Round {
    options: Options,
    /// The last runs next.
    steps: Vec<Step>,
    reply: Reply,
}

impl Round {
    /// A round that has asked for nothing yet.
    pub fn new(options: Options) -> Self {
        let order = if options.may_probe {
            WITH_PROBES
        } else {
            WITHOUT_PROBES
        };
        Self {
            options,
            steps: order
                .iter()
                .rev()
                .map(|&step| Box::new(step) as Step)
                .collect(),
            reply: Ok(Vec::new()),
        }
    }

    /// What to do now, or `None` at the round's end. It adds to the facts the probes of the last
    /// reply, and what `pacing` has kept in place of costly work.
    pub fn next(
        &mut self,
        facts: &mut Facts,
        pacing: &mut Pacing,
        now: Instant,
    ) -> Option<Request> {
        let mut cx = Context {
            options: &self.options,
            facts,
            pacing,
            now,
            reply: std::mem::replace(&mut self.reply, Ok(Vec::new())),
            following: Vec::new(),
        };
        while let Some(step) = self.steps.pop() {
            let request = step(&mut cx);
            self.steps.extend(cx.following.drain(..).rev());
            if request.is_some() {
                return request;
            }
        }
        None
    }

    /// Takes the reply to the last request.
    pub fn record(&mut self, reply: Reply) {
        self.reply = reply;
    }
}

/// What a step works with.
struct Context<'a> {
    options: &'a Options,
    facts: &'a mut Facts,
    pacing: &'a mut Pacing,
    now: Instant,
    reply: Reply,
    following: Vec<Step>,
}

impl Context<'_> {
    /// Runs `step` after this step's request, and after the steps that it has named so far.
    fn then(&mut self, step: impl FnOnce(&mut Context) -> Option<Request> + 'static) {
        self.following.push(Box::new(step));
    }

    fn selects(&self, check: CheckId) -> bool {
        self.options.selection.includes(check)
    }

    fn is_single(&self) -> bool {
        self.options.pace == Pace::Single
    }

    fn breadth(&self) -> Breadth {
        if self.is_single() {
            Breadth::Whole
        } else {
            Breadth::Turn(self.pacing.turn)
        }
    }

    fn plan<'m, 'f>(&'m self, model: &'m Model<'f>) -> Plan<'m, 'f> {
        Plan {
            model,
            selection: &self.options.selection,
            breadth: self.breadth(),
            focus: &self.pacing.focus,
        }
    }

    fn probes(&self) -> &[Probe] {
        self.facts.probes.list().unwrap_or_default()
    }

    fn has_confirmations(&self) -> bool {
        self.probes().iter().any(|probe| probe.confirms)
    }

    fn has_confirmed_loss(&self) -> bool {
        self.probes()
            .iter()
            .any(|probe| probe.confirms && !succeeded(probe))
    }

    /// The probes of the wave just sent. If it failed, the round's probes are unreadable.
    fn take_wave(&mut self) -> Option<Vec<Probe>> {
        match &mut self.reply {
            Ok(probes) => Some(std::mem::take(probes)),
            Err(error) => {
                self.facts.probes = error.fact();
                None
            }
        }
    }

    fn add_probes(&mut self, more: impl IntoIterator<Item = Probe>) {
        if let Fact::Read(probes) = &mut self.facts.probes {
            probes.extend(more);
        }
    }
}

/// Whether a rollout may be all that is wrong, so that a command should look again.
pub fn is_unsettled(facts: &mut Facts) -> bool {
    without_rules(facts, |model| model.is_unsettled())
}

/// For a question on which the rules have no bearing: walking them is the costly part of the model.
fn without_rules<T>(facts: &mut Facts, question: impl FnOnce(&Model) -> T) -> T {
    let rules = std::mem::take(&mut facts.rules);
    let answer = question(&Model::new(facts));
    facts.rules = rules;
    answer
}

#[cfg(test)]
mod tests;
