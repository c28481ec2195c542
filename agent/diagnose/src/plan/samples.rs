//! Probes that are only counted: questions of this round, asked again to measure a loss.

use node53_facts::{Hop, Outcome, Probe, Protocol, Question};

use super::Plan;
use crate::model::{
    path::{Flow, State, Target},
    traffic::SLOW,
};

const SENDERS: usize = 4;
const OTHER_TARGETS: usize = 3;

fn is_slow(probe: &Probe) -> bool {
    probe.outcome.arrived() && u128::from(probe.microseconds) > SLOW.as_micros()
}

fn probes<'t, 'a>(target: &'t Target<'a>) -> impl Iterator<Item = &'a Probe> + 't {
    target
        .counted()
        .flat_map(|flow| flow.probes.iter().copied())
}

/// What the sender got an answer to. A forwarder answers for `localhost` even when it is cut off.
fn answered<'a>(flow: &Flow<'a>) -> Option<&'a Question> {
    let answered = flow.probes.iter().filter(|probe| probe.outcome.arrived());
    answered
        .map(|probe| &probe.question)
        .find(|question| question.name != "localhost")
}

impl<'a> Plan<'_, 'a> {
    fn sampled_targets(&self) -> impl Iterator<Item = &Target<'a>> {
        let is_sampled = |hop| {
            matches!(
                hop,
                Hop::Service | Hop::Endpoint | Hop::Cache | Hop::Upstream
            )
        };
        self.model
            .path
            .targets
            .iter()
            .filter(move |target| target.protocol == Protocol::Udp && is_sampled(target.hop))
    }

    /// Whether some address is slow, or answers only at times for another reason than a DNS pod
    /// that is dead.
    pub fn has_partial_fault(&self) -> bool {
        let is_dead = |address| {
            self.model
                .path
                .on(Hop::Endpoint)
                .any(|own| own.address.ip() == address && own.state == State::Lost)
        };
        let is_stray = |probe: &Probe| {
            probe.outcome == Outcome::Timeout
                && !probe
                    .tracked
                    .get()
                    .is_some_and(|entry| is_dead(entry.receiver))
        };
        self.sampled_targets().any(|target| {
            let mut answering = target.counted().filter(|flow| answered(flow).is_some());
            let slow_needed = if target.hop == Hop::Service { 2 } else { 1 };
            answering.any(|flow| flow.probes.iter().any(|probe| is_stray(probe)))
                || probes(target).filter(|probe| is_slow(probe)).count() >= slow_needed
        })
    }

    fn answered_lookups(&self) -> Vec<&'a Question> {
        let lookups = self
            .sampled_targets()
            .filter(|target| target.hop == Hop::Service)
            .flat_map(Target::counted);
        lookups.filter_map(answered).take(SENDERS).collect()
    }

    /// From pods that are answered.
    pub fn lookups_again(&self, count: usize) -> Vec<Question> {
        let mut lookups: Vec<Question> = self
            .answered_lookups()
            .into_iter()
            .cycle()
            .take(count)
            .cloned()
            .collect();
        lookups.sort_by(|one, other| one.pod_uid.cmp(&other.pod_uid));
        lookups
    }

    /// For this hop alone.
    pub fn samples_of(&self, hop: Hop, count: usize) -> Vec<Question> {
        let mut samples = self.samples(2 * count, &[hop]);
        samples.retain(|question| question.hop == hop);
        samples.truncate(count);
        samples
    }

    /// Those lookups, but up to half go to other addresses that are in doubt, as those of `doubted`
    /// are.
    pub fn samples(&self, count: usize, doubted: &[Hop]) -> Vec<Question> {
        let lookups = self.answered_lookups();
        let is_in_doubt = |target: &&Target| {
            let has_trouble =
                probes(target).any(|probe| is_slow(probe) || !probe.outcome.arrived());
            target.hop != Hop::Service && (has_trouble || doubted.contains(&target.hop))
        };
        let question_of = |target: &Target<'a>| {
            target
                .counted()
                .find_map(answered)
                .or_else(|| probes(target).next().map(|probe| &probe.question))
        };
        let others: Vec<&Question> = self
            .sampled_targets()
            .filter(is_in_doubt)
            .filter_map(question_of)
            .take(OTHER_TARGETS)
            .collect();
        if lookups.is_empty() {
            return Vec::new();
        }
        let pick = |index: usize| match index % 2 {
            1 if !others.is_empty() => others[index / 2 % others.len()],
            _ if others.is_empty() => lookups[index % lookups.len()],
            _ => lookups[index / 2 % lookups.len()],
        };
        (0..count).map(pick).cloned().collect()
    }
}
