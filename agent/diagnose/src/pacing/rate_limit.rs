//! Limits on how often something is done. The time goes in, so tests need no clock.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// A sliding-window rate limit: at most `limit` in any period.
pub struct Allowance {
    limit: usize,
    period: Duration,
    spent: VecDeque<Instant>,
}

impl Allowance {
    pub const fn per_minute(limit: usize) -> Self {
        Self {
            limit,
            period: Duration::from_secs(60),
            spent: VecDeque::new(),
        }
    }

    pub const fn per_hour(limit: usize) -> Self {
        Self {
            limit,
            period: Duration::from_secs(3600),
            spent: VecDeque::new(),
        }
    }

    pub fn left(&mut self, now: Instant) -> usize {
        self.spent
            .retain(|&at| now.duration_since(at) < self.period);
        self.limit - self.spent.len()
    }

    /// How many of `wanted` may be had now.
    pub fn take(&mut self, wanted: usize, now: Instant) -> usize {
        let granted = wanted.min(self.left(now));
        self.spent.extend(std::iter::repeat_n(now, granted));
        granted
    }
}

/// A token-bucket rate limit: `SIZE` at once, and then one in each spacing.
#[derive(Default)]
pub struct Burst<const SIZE: u32> {
    /// When the whole burst is available again.
    rested_at: Option<Instant>,
}

impl<const SIZE: u32> Burst<SIZE> {
    pub fn next_allowed(&self, now: Instant, spacing: Duration) -> Instant {
        let owed = self
            .rested_at
            .map_or(Duration::ZERO, |at| at.saturating_duration_since(now));
        now + owed.saturating_sub(spacing * (SIZE - 1))
    }

    pub fn record(&mut self, now: Instant, spacing: Duration) {
        self.rested_at = Some(self.rested_at.map_or(now, |at| at.max(now)) + spacing);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_period_gets_more_than_the_limit() {
        let (mut allowance, start) = (Allowance::per_minute(60), Instant::now());
        let granted = [0, 10, 20, 30, 59, 60, 70]
            .map(|second| allowance.take(25, start + Duration::from_secs(second)));
        assert_eq!(granted, [25, 25, 10, 0, 0, 25, 25]);
        let mut allowance = Allowance::per_hour(10);
        let sent: Vec<u64> = (0..62)
            .filter(|minute| allowance.take(1, start + Duration::from_secs(minute * 60)) == 1)
            .collect();
        assert_eq!(sent, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 60, 61]);
    }

    #[test]
    fn a_change_every_second_gets_a_burst_and_then_one_in_each_spacing() {
        let (start, spacing, mut limit) = (
            Instant::now(),
            Duration::from_secs(30),
            Burst::<3>::default(),
        );
        let mut is_allowed = |now| {
            (limit.next_allowed(now, spacing) <= now)
                .then(|| limit.record(now, spacing))
                .is_some()
        };
        let allowed: Vec<u64> = (0..100)
            .filter(|&second| is_allowed(start + Duration::from_secs(second)))
            .collect();
        assert_eq!(allowed, [0, 1, 2, 30, 60, 90]);
    }
}
