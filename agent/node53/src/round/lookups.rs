//! The last waves of a round: the names outside the cluster, and what their answers call for.

use std::time::Instant;

use node53_diagnose::{
    model::{Node, lookup::outdated},
    report::CheckId,
};
use node53_facts::{ErrorKind, Fact, Facts, Hop, Outcome, Probe, Question, Unreadable};

use super::{
    Inspector, Located, Pace,
    probing::{add, waiting},
    wave,
};
use crate::cluster::client_pod;

const FOLLOW_UP_WAVES: usize = 3;
/// Of each group of pods whose resolv.conf looks out of date.
const POLICIES_READ: usize = 32;

impl Inspector {
    /// The rare probes go out with the first of them.
    pub(super) async fn send_lookups(
        &mut self,
        located: &Located,
        facts: &mut Facts,
        pace: Pace,
        rare: Vec<Question>,
        mut room: usize,
    ) -> Result<(), Unreadable> {
        self.read_dns_policies(facts).await;
        self.pacing.lookups.begin_round();
        let (routine, turn) = (
            self.plan(facts, pace, |plan| plan.outside_lookups())
                .routine,
            self.pacing.turn,
        );
        // One is left for a follow-up, which every air-gapped node needs.
        let (questions, carried) =
            self.pacing
                .lookups
                .ration(routine, |_| room.saturating_sub(1).max(room.min(1)), turn);
        room -= questions.len();
        let mut timed_out = usize::from(
            self.send_wave(located, facts, [rare, questions].concat(), carried)
                .await?,
        );
        for _ in 0..FOLLOW_UP_WAVES {
            let wanted = self.plan(facts, pace, |plan| plan.outside_lookups());
            let is_asked = |question: &Question| {
                facts
                    .probes
                    .items()
                    .iter()
                    .any(|probe| probe.question == *question)
            };
            let wanted = wanted
                .routine
                .into_iter()
                .filter(is_asked)
                .chain(wanted.follow_ups)
                .collect();
            let confirmations = &mut self.pacing.confirmations;
            let grant = |due| match pace {
                _ if timed_out > 1 => 0,
                Pace::Single => room,
                _ => confirmations.grant(due, room, Instant::now()),
            };
            let (questions, carried) = self.pacing.lookups.ration(wanted, grant, turn);
            if questions.is_empty() && carried.is_empty() {
                break;
            }
            room = room.saturating_sub(questions.len());
            timed_out += usize::from(self.send_wave(located, facts, questions, carried).await?);
        }
        Ok(())
    }

    /// Returns whether it had to wait to its end.
    async fn send_wave(
        &mut self,
        located: &Located,
        facts: &mut Facts,
        questions: Vec<Question>,
        carried: Vec<Probe>,
    ) -> Result<bool, Unreadable> {
        let probes = wave::send(
            &self.workers,
            located,
            facts,
            waiting(questions, self.second_wait(facts)),
            None,
        )
        .await?;
        let rare = probes
            .iter()
            .filter(|probe| matches!(probe.question.hop, Hop::LargePacket | Hop::Wildcard));
        self.pacing
            .rare
            .record(&rare.cloned().collect::<Vec<_>>(), Instant::now());
        self.pacing.lookups.record(&probes, self.pacing.turn);
        let timed_out = probes.iter().any(|probe| probe.outcome == Outcome::Timeout);
        add(facts, probes.into_iter().chain(carried).collect());
        Ok(timed_out)
    }

    /// A pod's `dnsPolicy` never changes, so each is read once.
    async fn read_dns_policies(&mut self, facts: &mut Facts) {
        let is_final = |policy: &Fact<String>| {
            policy
                .error()
                .is_none_or(|error| error.kind != ErrorKind::Unreachable)
        };
        self.dns_policies
            .retain(|uid, policy| facts.pod(uid).is_some() && is_final(policy));
        facts.dns_policies = self.dns_policies.clone();
        let is_wanted =
            self.settings.selection.includes(CheckId::Lookup) && facts.cluster.node.get().is_some();
        let Some(api) = self.api.get().filter(|_| is_wanted) else {
            return;
        };
        let groups = outdated(&Node::new(facts));
        let unread = groups
            .iter()
            .flat_map(|group| group.pods.iter().take(POLICIES_READ));
        let unread = unread.filter(|pod| !facts.dns_policies.contains_key(&pod.uid));
        let read = unread.map(async |pod| {
            let spec = client_pod::read(api, &pod.namespace, &pod.name).await;
            (
                pod.uid.clone(),
                spec.and_then(|spec| Fact::Read(spec.dns_policy)),
            )
        });
        self.dns_policies
            .extend(futures_util::future::join_all(read).await);
        facts.dns_policies = self.dns_policies.clone();
    }
}
