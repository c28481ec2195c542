//! The probes of a round, and the costlier facts that a failed one asks for.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Inspector, Located, collectors::on};
use crate::{
    collect,
    diagnose::{self, hops},
    facts::{DnsFlow, Fact, Facts, Hop, Outcome, Pod, Probe, Question, Rules, Unreadable},
    probe::{self, plan},
    report::CheckId,
    view::{READ_DEADLINE, View, Workers},
};

const DUMP_SPACING: Duration = Duration::from_secs(60);
const RARE_SPACING: Duration = Duration::from_secs(3600);

/// How long each wave waits for its answers.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    Full,
    /// For a first look after a change. Its timeouts prove nothing.
    Hurried,
}

impl Pace {
    fn deadline(self) -> Duration {
        Duration::from_millis(if self == Self::Full { 1000 } else { 200 })
    }

    pub(super) fn has_cut_short(self, facts: &Facts) -> bool {
        self == Self::Hurried && facts.probes.items().iter().any(|probe| probe.outcome == Outcome::Timeout)
    }
}

/// What keeps costly work rare from one round to the next.
pub struct Probing {
    turn: usize,
    /// With the hops and names that were asked, which are asked again at once when they change.
    rare: Option<(Instant, Vec<String>)>,
    rules: Option<(Instant, Fact<Arc<Rules>>)>,
    flows: Option<Flows>,
}

struct Flows {
    at: Instant,
    suspects: Vec<DnsFlow>,
    stale: Fact<Vec<DnsFlow>>,
}

impl Default for Probing {
    fn default() -> Self {
        // Agents start at different endpoints, and so do repeated checks.
        Self { turn: fastrand::usize(..1 << 16), rare: None, rules: None, flows: None }
    }
}

impl Inspector {
    /// A pace other than `Full` leaves the rare probes out once one has timed out: its round will be repeated.
    pub(super) async fn probe(&mut self, located: &Located, facts: &mut Facts, pace: Pace) {
        if self.settings.no_probes || facts.placement.untrusted_owner.is_some() {
            return;
        }
        let (selection, workers) = (self.settings.selection(), self.workers.clone());
        self.probing.turn += 1;
        facts.probes = Fact::Read(Vec::new());
        send(&workers, located, plan::first_wave(facts, &selection, self.probing.turn), facts, pace).await;

        let confirmations = plan::confirmations(facts);
        let failed = !confirmations.is_empty();
        if failed {
            self.cluster.doubt();
            let (cluster, ()) =
                tokio::join!(self.read_cluster(Some(located)), send(&workers, located, confirmations, facts, pace));
            facts.cluster = cluster;
            forget_stopped_pods(&workers, located, facts).await;
        }
        if !pace.has_cut_short(facts) {
            self.send_rare(located, facts, pace).await;
        }
        if selection.includes(CheckId::Network) || selection.includes(CheckId::Port53) {
            facts.rules = self.rules(located, facts).await;
        }
        if selection.includes(CheckId::Network) {
            facts.stale_flows = self.stale_flows(located, facts, failed).await;
        }
    }

    async fn send_rare(&mut self, located: &Located, facts: &mut Facts, pace: Pace) {
        let questions = plan::rare(facts, &self.settings.selection(), self.probing.turn);
        let mut asked: Vec<String> = questions.iter().map(|question| question.name.clone()).collect();
        asked.sort();
        asked.dedup();
        let is_fresh = |(at, before): &(Instant, Vec<String>)| {
            at.elapsed() < RARE_SPACING && asked.iter().all(|name| before.contains(name))
        };
        if questions.is_empty() || self.probing.rare.as_ref().is_some_and(is_fresh) {
            return;
        }
        send(&self.workers, located, questions, facts, pace).await;
        // One that shows a fault is repeated in every round, so that its repair shows at once.
        let shows_fault = |probe: &Probe| match probe.question.hop {
            Hop::LargePacket => probe.outcome == Outcome::Timeout,
            Hop::Wildcard => matches!(probe.outcome, Outcome::Answered { records: 1.., .. }),
            _ => false,
        };
        let (since, before) = self
            .probing
            .rare
            .take()
            .filter(|(at, _)| at.elapsed() < RARE_SPACING)
            .unwrap_or((Instant::now(), Vec::new()));
        self.probing.rare = (!facts.probes.items().iter().any(shows_fault)).then(|| (since, [before, asked].concat()));
    }

    async fn rules(&mut self, located: &Located, facts: &Facts) -> Fact<Arc<Rules>> {
        let last = &mut self.probing.rules;
        let Some(network) = facts.network.get().filter(|_| hops::needs_rules(facts)).cloned() else {
            // They would say nothing about the next fault.
            last.iter_mut().for_each(|(_, rules)| *rules = Fact::Absent);
            return Fact::Absent;
        };
        if last.as_ref().is_none_or(|(at, _)| at.elapsed() >= DUMP_SPACING) {
            *last = None;
            let view = located.view.clone();
            let dump = move || Arc::new(collect::rules::collect(&view, &network));
            let rules =
                self.workers.run_within(collect::rules::DEADLINE + READ_DEADLINE, "the firewall's rules", dump).await;
            *last = Some((Instant::now(), rules.into()));
        }
        last.as_ref().map(|(_, rules)| rules.clone()).unwrap_or_default()
    }

    /// A stale entry hurts only the client that keeps its port, so no probe fails: it is also looked for hourly.
    async fn stale_flows(&mut self, located: &Located, facts: &mut Facts, failed: bool) -> Fact<Vec<DnsFlow>> {
        if let Some(last) = &self.probing.flows {
            let spacing = if failed || !last.suspects.is_empty() { DUMP_SPACING } else { RARE_SPACING };
            if last.at.elapsed() < spacing {
                return last.stale.clone();
            }
        }
        let services: Vec<IpAddr> = plan::cluster_dns(facts).to_vec();
        let flows =
            on(&self.workers, &located.view, "conntrack", move |view| collect::conntrack::flows(view, &services)).await;
        let flows = flows.unwrap_or_else(Fact::Unreadable);
        if flows.items().iter().any(|flow| diagnose::is_gone(facts, flow.target)) {
            self.cluster.doubt_endpoints();
            facts.cluster = self.read_cluster(Some(located)).await;
        }
        let gone = flows.items().iter().filter(|flow| diagnose::is_gone(facts, flow.target));
        let suspects: Vec<DnsFlow> = gone.cloned().collect();
        // The entry of a finished query expires within the minute. A single check cannot wait to see.
        let has_lasted = |flow: &&DnsFlow| {
            self.probing.flows.as_ref().is_none_or(|last| last.suspects.iter().any(|known| known.target == flow.target))
        };
        let stale = flows.map(|_| suspects.iter().filter(has_lasted).cloned().collect());
        self.probing.flows = Some(Flows { at: Instant::now(), suspects, stale: stale.clone() });
        stale
    }
}

fn pods_asking<'a>(facts: &Facts, questions: impl Iterator<Item = &'a Question> + Clone) -> Vec<Pod> {
    facts
        .pods
        .items()
        .iter()
        .filter(|pod| questions.clone().any(|question| question.pod_uid.as_ref() == Some(&pod.uid)))
        .cloned()
        .collect()
}

async fn send(workers: &Workers, located: &Located, questions: Vec<Question>, facts: &mut Facts, pace: Pace) {
    if questions.is_empty() || facts.probes.get().is_none() {
        return;
    }
    let (pods, view, socket) =
        (pods_asking(facts, questions.iter()), located.view.clone(), located.runtime.socket.clone());
    let wave = workers.run_within(pace.deadline() + READ_DEADLINE, "the probes' answers", move || {
        run_wave(&view, &socket, &pods, questions, pace)
    });
    match (wave.await.flatten(), &mut facts.probes) {
        (Ok(more), Fact::Read(probes)) => probes.extend(more),
        (result, probes) => *probes = result.into(),
    }
}

fn run_wave(
    view: &View,
    socket: &str,
    pods: &[Pod],
    questions: Vec<Question>,
    pace: Pace,
) -> Result<Vec<Probe>, Unreadable> {
    let networks = if pods.is_empty() {
        Default::default()
    } else {
        collect::pods::networks(view, socket, pods).required(socket)?
    };
    let placed = questions.into_iter().filter_map(|question| {
        let network = question.pod_uid.as_ref().map_or(Some(Ok(view.netns.clone())), |uid| networks.get(uid).cloned());
        Some((question, network?))
    });
    let mut probes = probe::send(&placed.collect::<Vec<_>>(), pace.deadline())
        .map_err(|error| Unreadable::new("the probes' answers", error))?;
    for probe in probes.iter_mut().filter(|probe| probe.question.hop == Hop::HostResolver) {
        let target = probe.question.target;
        let receiver = probe.source.and_then(|source| collect::conntrack::receiver(view, source, target));
        probe.redirected_to = receiver.filter(|&receiver| receiver != target.ip());
    }
    Ok(probes)
}

/// A pod that was deleted meanwhile lost its link, and its failures say nothing.
async fn forget_stopped_pods(workers: &Workers, located: &Located, facts: &mut Facts) {
    let pods = pods_asking(facts, facts.probes.items().iter().map(|probe| &probe.question));
    let socket = located.runtime.socket.clone();
    let running = on(workers, &located.view, "the pods that probed", move |view| {
        collect::pods::networks(view, &socket, &pods).map(|networks| networks.into_keys().collect::<Vec<_>>())
    });
    if let (Ok(Fact::Read(running)), Fact::Read(probes)) = (running.await, &mut facts.probes) {
        probes.retain(|probe| probe.question.pod_uid.as_ref().is_none_or(|uid| running.contains(uid)));
    }
}
