//! Counts a round's probes, watches the pods' queries, and reads the pressure.

mod daemon;
mod history;
mod single;
mod tallies;
mod top;
mod watcher;

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use node53_diagnose::{
    model::{
        Model, Node,
        traffic::{Measured, Parties},
    },
    report::{CheckId, TrafficTotals},
};
use node53_facts::{Fact, Facts, Probe, Question, Reading, RulePlace, Rules, Traffic, Unreadable};
use node53_linux::{
    capture::queries::{NameMemory, Schedule},
    collect::{pressure::Gauges, rule_counters},
    view::View,
};

use self::{history::History, watcher::Watcher};
use super::{Inspector, Located, Pace, collectors::on, probing::waiting, wave};

const STALE_SOCKET_SECONDS: u32 = 300;

#[derive(Default)]
pub struct Monitor {
    history: History,
    /// While no watcher has it.
    memory: NameMemory,
    watcher: Option<Watcher>,
    one_in: u32,
    /// More is read and watched until the doubt is settled.
    is_in_doubt: bool,
    pub has_observed: bool,
}

/// Whether the rules could say more about a loss among the counted queries.
pub(super) fn loses_traffic(facts: &Facts) -> bool {
    let has_loss = |traffic: &Traffic| {
        traffic
            .watched
            .items()
            .iter()
            .chain(&traffic.probed)
            .any(|own| own.has_loss())
    };
    facts.traffic.get().is_some_and(has_loss)
        && Measured::of(&Model::new(facts)).is_some_and(|own| own.needs_rules())
}

/// Whether conntrack could say where a pod's unanswered queries go.
pub(super) fn may_have_stale_socket(facts: &Facts) -> bool {
    let last = facts
        .traffic
        .get()
        .and_then(|traffic| traffic.watched.items().last());
    last.is_some_and(|window| window.has_loss())
        && Node::new(facts).endpoints_changed_within(STALE_SOCKET_SECONDS)
}

impl Inspector {
    /// Reads the counters of the rules that might drop the lost queries.
    pub(super) async fn total_suspects(&self, located: &Located, facts: &Facts, rules: &mut Rules) {
        let with_rules = Facts {
            rules: Fact::Read(Arc::new(rules.clone())),
            ..facts.clone()
        };
        let loss = Measured::of(&Model::new(&with_rules)).and_then(|measured| measured.loss);
        let suspects: Vec<RulePlace> = loss
            .iter()
            .flat_map(|loss| &loss.suspects.candidates)
            .map(|hit| hit.rule_place())
            .collect();
        let read = move |view: &View| {
            let totals = rule_counters::read(view, &suspects);
            suspects
                .into_iter()
                .zip(totals)
                .filter_map(|(rule, total)| Some((rule, total?)))
                .collect()
        };
        rules.totals = on(&self.workers, &located.view, "the rules' counters", read)
            .await
            .unwrap_or_default();
    }

    pub fn traffic_totals(&self) -> TrafficTotals {
        self.monitor.history.totals.clone()
    }

    fn wants_traffic(&self, facts: &Facts) -> bool {
        self.settings.selection.includes(CheckId::Traffic)
            && facts.agent_is_root
            && !facts.joined_at.is_absent()
    }

    /// Before the probes.
    pub(super) async fn read_pressure(&mut self, located: &Located, facts: &Facts, pace: Pace) {
        if self.wants_traffic(facts) && pace != Pace::Hurried {
            let reading = self.reading(located, facts).await;
            reading
                .into_iter()
                .for_each(|reading| self.monitor.history.add_reading(reading, facts));
        }
    }

    fn reading(
        &self,
        located: &Located,
        facts: &Facts,
    ) -> impl Future<Output = Result<Reading, Unreadable>> + use<> {
        let mut gauges = Gauges::of(facts);
        gauges.with_queues = self.monitor.is_in_doubt;
        on(
            &self.workers,
            &located.view,
            "the DNS pods' cgroups",
            move |view| gauges.read(view),
        )
    }

    /// After the probes.
    pub(super) async fn count_traffic(&mut self, located: &Located, facts: &mut Facts, pace: Pace) {
        if !self.wants_traffic(facts) {
            return;
        }
        self.monitor.history.note_dns_pods(&Node::new(facts));
        match pace {
            Pace::Single => self.count_once(located, facts).await,
            Pace::Full => self.count_in_turn(located, facts).await,
            Pace::Hurried => {}
        }
        facts.traffic = Fact::Read(self.monitor.history.traffic.clone());
    }

    fn add_probes(&mut self, facts: &Facts, probes: &[Probe], at: Timestamp, duration: Duration) {
        let window = tallies::of(
            probes,
            at,
            SignedDuration::try_from(duration).unwrap_or_default(),
        );
        self.monitor
            .history
            .add_probed(window, &Parties::of(&Node::new(facts)));
    }

    /// They go out evenly over `spread`.
    fn send_samples<'f>(
        &self,
        (located, facts): (&'f Located, &'f Facts),
        questions: Vec<Question>,
        (spread, wait): (Duration, Duration),
    ) -> impl Future<Output = Vec<Probe>> + use<'f> {
        let workers = self.workers.clone();
        async move {
            wave::send_spread(
                &workers,
                located,
                facts,
                waiting(questions, wait),
                None,
                spread,
            )
            .await
            .unwrap_or_default()
        }
    }

    async fn start_watcher(
        &mut self,
        located: &Located,
        facts: &Facts,
        schedule: Schedule,
        delay: Duration,
    ) {
        let monitor = &mut self.monitor;
        if self.settings.no_capture {
            (monitor.watcher, monitor.history.traffic.watched) = (None, Fact::NotCollected);
            return;
        }
        match wave::Owners::of(facts).admit(located.view.netns.clone()) {
            Err(error) => monitor.history.traffic.watched = error.fact(),
            Ok(netns) if monitor.watcher.is_none() => {
                let (plan, memory) = (
                    (watcher::setup(facts), schedule),
                    std::mem::take(&mut monitor.memory),
                );
                let watcher = monitor.watcher.insert(Watcher::start(
                    &self.workers,
                    netns,
                    plan,
                    memory,
                    delay,
                ));
                if delay.is_zero() {
                    watcher.opened().await;
                }
            }
            Ok(_) => {}
        }
    }

    async fn finish_watcher(&mut self, facts: &Facts) {
        let Some(watcher) = self.monitor.watcher.take() else {
            return;
        };
        match watcher.finish().await {
            Ok((windows, memory)) => {
                let parties = Parties::of(&Node::new(facts));
                windows
                    .into_iter()
                    .for_each(|window| self.monitor.history.add_watched(window, &parties));
                self.monitor.memory = memory;
            }
            Err(error) => self.monitor.history.traffic.watched = error.fact(),
        }
    }
}
