//! Waits that grow, with jitter, so that a whole cluster does not retry in step.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            failures: 0,
        }
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// Never shorter than what the server asked for, up to an hour.
    pub fn next(&mut self, retry_after: Option<Duration>) -> Duration {
        let step = self
            .first
            .saturating_mul(1 << self.failures.min(16))
            .min(self.longest);
        self.failures = self.failures.saturating_add(1);
        let asked = retry_after
            .unwrap_or_default()
            .min(Duration::from_secs(3600));
        asked + step.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

/// Up to a tenth longer, and never shorter: a limit on requests still holds.
pub fn jittered(period: Duration) -> Duration {
    period.mul_f64(1.0 + fastrand::f64() / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_longest_and_honour_retry_after() {
        let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(16));
        for most in [2.0, 4.0, 8.0, 16.0, 16.0] {
            assert!((most / 2.0..=most).contains(&backoff.next(None).as_secs_f64()));
        }
        backoff.reset();
        assert!(backoff.next(Some(Duration::from_secs(60))) >= Duration::from_secs(60));
    }
}
