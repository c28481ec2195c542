//! The probes of a round, and the costlier facts that a failed one asks for.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use node53_diagnose::{
    model::{Model, Node, path::succeeded},
    plan::{Breadth, Plan},
    report::CheckId,
};
use node53_facts::{DnsFlow, Fact, Facts, Hop, Outcome, Peer, Probe, Question, Rules, Unreadable};
use node53_linux::{collect, collect::rules::Depth, view::READ_DEADLINE};

use super::{
    Inspector, Located,
    collectors::on,
    traffic::{loses_traffic, may_have_stale_socket},
    wave,
};

pub(super) const FULL_WAIT: Duration = Duration::from_secs(1);
/// For a probe whose timeout proves nothing.
const GLANCE: Duration = Duration::from_millis(200);
/// For the second wave on a starved machine, where a server can be this late and well.
const STARVED_WAIT: Duration = Duration::from_millis(2500);
/// A check in which every packet is dropped still ends within five seconds.
const WAITING_ENDS: Duration = Duration::from_millis(4000);

type Flows = Fact<Vec<DnsFlow>>;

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
    pub fn has_cut_short(self, facts: &Facts) -> bool {
        let is_pods = |probe: &&Probe| probe.question.pod_uid.is_some() && !probe.carried_over;
        self == Self::Hurried
            && facts
                .probes
                .items()
                .iter()
                .filter(is_pods)
                .any(|probe| probe.outcome == Outcome::Timeout)
    }
}

impl Inspector {
    fn may_probe(&self, located: &Located, facts: &Facts) -> bool {
        !self.settings.no_probes
            && wave::Owners::of(facts)
                .admit(located.view.netns.clone())
                .is_ok()
    }

    /// A command always lists conntrack, and the kernel takes long over it, so that runs beside
    /// other work.
    pub(super) fn early_flows(
        &self,
        located: &Located,
        facts: &Facts,
        pace: Pace,
    ) -> impl Future<Output = Flows> + use<> {
        let is_due = pace == Pace::Single
            && self.settings.selection.includes(CheckId::Network)
            && self.may_probe(located, facts);
        let listing = is_due.then(|| self.list_flows(located, facts));
        async move {
            match listing {
                Some(listing) => listing.await,
                None => Fact::NotCollected,
            }
        }
    }

    fn list_flows(&self, located: &Located, facts: &Facts) -> impl Future<Output = Flows> + use<> {
        let (workers, view) = (self.workers.clone(), located.view.clone());
        let node = Node::new(facts);
        let (services, dns_pod) = (
            node.cluster_dns().to_vec(),
            node.dns_pod_here().map(|own| own.ip()),
        );
        async move {
            let flows = on(&workers, &view, "conntrack", move |view| {
                collect::conntrack::flows(view, &services, dns_pod)
            });
            flows.await.unwrap_or_else(Fact::Unreadable)
        }
    }

    pub(super) async fn probe(
        &mut self,
        located: &Located,
        facts: &mut Facts,
        pace: Pace,
        early_flows: Flows,
    ) {
        self.read_pressure(located, facts, pace).await;
        if !self.may_probe(located, facts) {
            self.count_traffic(located, facts, pace).await;
            if loses_traffic(facts) {
                facts.rules = self.rules(located, facts).await;
            }
            return;
        }
        self.pacing.turn += 1;
        facts.probes = Fact::Read(Vec::new());
        facts.left_out = self.pacing.isolated.left_out(facts, Instant::now());
        if let Err(error) = self.send_waves(located, facts, pace).await {
            facts.probes = error.fact();
        }
        if facts
            .probes
            .items()
            .iter()
            .any(|probe| probe.confirms && !succeeded(probe))
        {
            self.read_datapath(located, facts).await;
        }
        self.count_traffic(located, facts, pace).await;
        let selects = |check| self.settings.selection.includes(check);
        let wants_flows = selects(CheckId::Network);
        let wants_rules = wants_flows || selects(CheckId::Port53) || selects(CheckId::Traffic);
        if wants_flows {
            facts.peers = self.peers(located, facts).await;
        }
        if wants_rules {
            facts.rules = self.rules(located, facts).await;
        }
        if wants_flows {
            facts.dns_flows = self.dns_flows(located, facts, early_flows).await;
        }
        let has_loss = facts
            .probes
            .items()
            .iter()
            .any(|probe| !succeeded(probe) || probe.was_intercepted());
        if pace != Pace::Single && !pace.has_cut_short(facts) {
            let model = Model::new(facts);
            self.pacing.focus = std::mem::take(&mut self.pacing.focus).after(&model);
            if has_loss {
                self.pacing.isolated.learn(&model, Instant::now());
            }
        }
    }

    pub(super) fn plan<T>(&self, facts: &Facts, pace: Pace, wave: impl FnOnce(&Plan) -> T) -> T {
        wave(&Plan {
            model: &Model::new(facts),
            selection: &self.settings.selection,
            breadth: self.breadth(pace),
            focus: &self.pacing.focus,
        })
    }

    fn breadth(&self, pace: Pace) -> Breadth {
        if pace == Pace::Single {
            Breadth::Whole
        } else {
            Breadth::Turn(self.pacing.turn)
        }
    }

    async fn send_waves(
        &mut self,
        located: &Located,
        facts: &mut Facts,
        pace: Pace,
    ) -> Result<(), Unreadable> {
        let rechecks = self.send_first_wave(located, facts, pace).await?;
        if pace.has_cut_short(facts) {
            return Ok(());
        }
        let wanted = self.plan(facts, pace, |plan| plan.confirmations());
        let limit = self.breadth(pace).limit().saturating_sub(rechecks);
        let room = |facts: &Facts| limit.saturating_sub(facts.probes.items().len());
        if !wanted.is_empty() {
            self.confirm(located, facts, wanted, room(facts), pace)
                .await?;
            self.forget_stopped_pods(located, facts).await;
        }
        // An isolated pod's losses are no reason to ask the API server, since others are answered.
        if Model::new(facts).path.has_silent_address() {
            self.cluster.invalidate();
            facts.cluster = self.read_cluster(Some(located)).await;
        }
        let rare = self.plan(facts, pace, |plan| plan.rare());
        let mut due = self.pacing.rare.due(rare, Instant::now());
        due.truncate(room(facts));
        let room = room(facts) - due.len();
        self.send_lookups(located, facts, pace, due, room).await
    }

    /// Returns how many probes went to pods that are left out. Those are not among the facts.
    async fn send_first_wave(
        &mut self,
        located: &Located,
        facts: &mut Facts,
        pace: Pace,
    ) -> Result<usize, Unreadable> {
        let first = self.plan(facts, pace, |plan| plan.first_wave());
        let rechecks = self
            .pacing
            .isolated
            .rechecks(&Model::new(facts), 2, Instant::now());
        let mut questions = waiting(
            first,
            if pace == Pace::Hurried {
                GLANCE
            } else {
                FULL_WAIT
            },
        );
        questions.extend(waiting(rechecks.clone(), GLANCE));
        let probes = wave::send(&self.workers, located, facts, questions, None).await?;
        let (rechecked, probes): (Vec<Probe>, Vec<Probe>) = probes
            .into_iter()
            .partition(|probe| rechecks.contains(&probe.question));
        rechecked
            .iter()
            .for_each(|probe| self.pacing.isolated.rechecked(facts, probe));
        add(facts, probes);
        Ok(rechecks.len())
    }

    async fn confirm(
        &mut self,
        located: &Located,
        facts: &mut Facts,
        mut wanted: Vec<Question>,
        room: usize,
        pace: Pace,
    ) -> Result<(), Unreadable> {
        if pace == Pace::Single {
            wanted.truncate(room);
        }
        let (questions, carried) = self
            .pacing
            .confirmations
            .ration(wanted, room, Instant::now());
        let watching = self.watching(facts).await;
        let questions = waiting(questions, self.second_wait(facts));
        let mut probes = wave::send(&self.workers, located, facts, questions, watching).await?;
        probes.iter_mut().for_each(|probe| probe.confirms = true);
        self.pacing.confirmations.record(&probes, Instant::now());
        add(facts, probes.into_iter().chain(carried).collect());
        Ok(())
    }

    pub(super) fn second_wait(&self, facts: &Facts) -> Duration {
        let was_slow = facts.probes.items().iter().any(|probe| {
            probe.question.hop != Hop::Upstream
                && probe.outcome.arrived()
                && probe.microseconds > 100_000
        });
        let elapsed = Duration::try_from(jiff::Timestamp::now().duration_since(facts.collected_at))
            .unwrap_or_default();
        if !was_slow && !collect::load::is_starved() {
            return FULL_WAIT;
        }
        // A round that is already late is on the slowest of machines, and needs the wait most.
        WAITING_ENDS
            .checked_sub(elapsed)
            .map_or(STARVED_WAIT, |left| left.clamp(FULL_WAIT, STARVED_WAIT))
    }

    async fn peers(&mut self, located: &Located, facts: &Facts) -> Fact<Vec<Peer>> {
        let (peers, now) = (Node::new(facts).peers_to_let_in(), Instant::now());
        if peers.is_empty() {
            return Fact::NotCollected;
        }
        if let Some(kept) = self.pacing.inbound.kept_peers(now) {
            return kept;
        }
        let read = on(&self.workers, &located.view, "the tunnel's peers", |view| {
            collect::datapath::with_remotes(view, peers)
        });
        let peers = Fact::from(read.await.flatten());
        self.pacing.inbound.record_peers(peers.clone(), now);
        peers
    }

    async fn rules(&mut self, located: &Located, facts: &Facts) -> Fact<Arc<Rules>> {
        let (mut hops, now) = (Model::new(facts).hops_that_need_rules(), Instant::now());
        let loses_traffic = loses_traffic(facts);
        // Not `Service`, so that a probe that fails later has the rules listed anew.
        hops.extend(loses_traffic.then_some(Hop::Lookup));
        if let Some(kept) = self.pacing.rules.kept(&hops, now) {
            let wants_way_in = hops.is_empty() && !facts.peers.items().is_empty();
            return if wants_way_in {
                self.rules_of_the_way_in(located, facts).await
            } else {
                kept
            };
        }
        let mut rules = self.dump(located, facts, Depth::Whole).await;
        if let Fact::Read(rules) = &mut rules
            && let Err(error) = self.count_candidates(located, facts, rules).await
        {
            tracing::debug!(error = %node53_facts::text::escaped(error.to_string()), "the candidates' counters were not read");
        }
        if let Fact::Read(rules) = &mut rules
            && loses_traffic
        {
            self.total_suspects(located, facts, rules).await;
        }
        let rules = rules.map(Arc::new);
        self.pacing.rules.record(hops, rules.clone(), now);
        rules
    }

    /// No probe from here can test them, so they are read though none failed.
    async fn rules_of_the_way_in(&mut self, located: &Located, facts: &Facts) -> Fact<Arc<Rules>> {
        let now = Instant::now();
        if let Some(kept) = self.pacing.inbound.kept_rules(now) {
            return kept;
        }
        let rules = self
            .dump(located, facts, Depth::Filters)
            .await
            .map(Arc::new);
        let with_rules = Facts {
            rules: rules.clone(),
            ..facts.clone()
        };
        let is_shut = Model::new(&with_rules).shut_out().is_some();
        self.pacing.inbound.record_rules(
            if is_shut {
                rules.clone()
            } else {
                Fact::NotCollected
            },
            now,
        );
        rules
    }

    async fn dump(&self, located: &Located, facts: &Facts, depth: Depth) -> Fact<Rules> {
        let Some(network) = facts.network.get().cloned() else {
            return Fact::NotCollected;
        };
        let targets: Vec<IpAddr> = facts
            .probes
            .items()
            .iter()
            .map(|probe| probe.question.target.ip())
            .collect();
        let view = located.view.clone();
        let lost = facts
            .probes
            .items()
            .iter()
            .filter(|probe| !succeeded(probe) && !probe.carried_over);
        let mut listed_for: Vec<Question> = lost.map(|probe| probe.question.clone()).collect();
        listed_for.dedup();
        let dump = move || Rules {
            listed_for,
            ..collect::rules::collect(&view, &view.netns, &network, &targets, depth)
        };
        self.workers
            .run_within(
                collect::rules::DEADLINE + READ_DEADLINE,
                "the firewall's rules",
                dump,
            )
            .await
            .into()
    }

    async fn dns_flows(&mut self, located: &Located, facts: &mut Facts, early: Flows) -> Flows {
        let has_loss =
            facts.probes.items().iter().any(|probe| probe.confirms) || may_have_stale_socket(facts);
        if let Some(kept) = self.pacing.flows.kept(has_loss, Instant::now()) {
            return kept;
        }
        // After a loss, the early list is seconds old.
        let flows = if early.is_collected() && !has_loss {
            early
        } else {
            self.list_flows(located, facts).await
        };
        let to_gone = |flows: &[DnsFlow], facts: &Facts| {
            let node = Node::new(facts);
            flows
                .iter()
                .filter(|flow| !flow.is_direct() && node.is_gone(flow.target))
                .cloned()
                .collect::<Vec<_>>()
        };
        if !to_gone(flows.items(), facts).is_empty() {
            self.cluster.invalidate_endpoints();
            facts.cluster = self.read_cluster(Some(located)).await;
        }
        let node = Node::new(facts);
        let is_unroutable =
            |flow: &&DnsFlow| flow.is_direct() && node.broken_way_back(flow.client).is_some();
        let of_note = |flows: Vec<DnsFlow>| {
            to_gone(&flows, facts)
                .into_iter()
                .chain(flows.iter().filter(is_unroutable).cloned())
                .collect()
        };
        self.pacing.flows.record(flows.map(of_note), Instant::now())
    }

    /// A pod that was deleted meanwhile lost its link, and its failures say nothing.
    async fn forget_stopped_pods(&mut self, located: &Located, facts: &mut Facts) {
        let pods = wave::pods_asking(
            facts,
            facts.probes.items().iter().map(|probe| &probe.question),
        );
        let (socket, asked) = (located.runtime.socket.clone(), pods.len());
        let running = on(
            &self.workers,
            &located.view,
            "the pods that probed",
            move |view| {
                collect::pods::networks(view, &socket, &pods)
                    .map(|networks| networks.into_keys().collect::<Vec<_>>())
            },
        );
        if let (Ok(Fact::Read(running)), Fact::Read(probes)) = (running.await, &mut facts.probes) {
            probes.retain(|probe| {
                probe
                    .question
                    .pod_uid
                    .as_ref()
                    .is_none_or(|uid| running.contains(uid))
            });
            self.lost_a_pod = running.len() < asked;
        }
    }
}

pub(super) fn waiting(questions: Vec<Question>, deadline: Duration) -> Vec<(Question, Duration)> {
    questions
        .into_iter()
        .map(|question| (question, deadline))
        .collect()
}

pub(super) fn add(facts: &mut Facts, more: Vec<Probe>) {
    if let Fact::Read(probes) = &mut facts.probes {
        probes.extend(more);
    }
}
