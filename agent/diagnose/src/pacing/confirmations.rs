//! The probes that the daemon adds to measure a loss.

use std::time::{Duration, Instant};

use node53_facts::{Probe, Question};

use crate::pacing::rate_limit::Allowance;

const PER_MINUTE: usize = 60;
/// So that one round does not leave the next fault without any.
const PER_ROUND: usize = 20;
const LIFETIME: Duration = Duration::from_secs(60);

/// The rate limit on probes that measure a loss, and the recent ones that can be reused.
pub struct Confirmations {
    allowance: Allowance,
    recent: Vec<(Instant, Probe)>,
}

impl Default for Confirmations {
    fn default() -> Self {
        Self {
            allowance: Allowance::per_minute(PER_MINUTE),
            recent: Vec::new(),
        }
    }
}

impl Confirmations {
    /// Splits `wanted` into those to send, and recent probes that stand for the rest. `free` cost
    /// no allowance.
    pub fn ration(
        &mut self,
        wanted: Vec<Question>,
        free: usize,
        now: Instant,
    ) -> (Vec<Question>, Vec<Probe>) {
        let mut recent = std::mem::take(&mut self.recent);
        recent.retain(|(at, _)| now.duration_since(*at) < LIFETIME);
        let count = self.grant(wanted.len(), free, now);
        let mut paired: Vec<(Question, Option<(Instant, Probe)>)> = Vec::new();
        for question in wanted {
            let earlier = recent
                .iter()
                .position(|(_, probe)| probe.question == question)
                .map(|at| recent.remove(at));
            paired.push((question, earlier));
        }
        // What has no answer yet goes first, and then the oldest.
        paired.sort_by_key(|(_, earlier)| earlier.as_ref().map(|(at, _)| *at));
        self.recent = paired
            .split_off(count.min(paired.len()))
            .into_iter()
            .filter_map(|(_, earlier)| earlier)
            .collect();
        let carried = self.recent.iter().map(|(_, probe)| Probe {
            carried_over: true,
            ..probe.clone()
        });
        (
            paired.into_iter().map(|(question, _)| question).collect(),
            carried.collect(),
        )
    }

    /// How many may be sent. `free` cost no allowance.
    pub fn grant(&mut self, wanted: usize, free: usize, now: Instant) -> usize {
        free + self
            .allowance
            .take(wanted.saturating_sub(free).min(PER_ROUND), now)
    }

    /// How many may be sent merely to be counted. A round's confirmations always find room after
    /// them.
    pub fn grant_spare(&mut self, wanted: usize, now: Instant) -> usize {
        let spare = self.allowance.left(now).saturating_sub(PER_ROUND);
        self.allowance.take(wanted.min(spare), now)
    }

    pub fn record(&mut self, probes: &[Probe], now: Instant) {
        self.recent
            .extend(probes.iter().map(|probe| (now, probe.clone())));
    }
}
