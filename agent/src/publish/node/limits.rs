//! How often the agent may write, whatever the node does. Pure: the caller gives the time.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

const BURST: u32 = 3;
const SPACING: Duration = Duration::from_secs(30);
const EVENTS_AN_HOUR: usize = 10;

/// A burst of three, then one write each 30 s.
#[derive(Default)]
pub struct WriteLimit {
    /// When the whole burst is available again.
    rested_at: Option<Instant>,
}

impl WriteLimit {
    /// A heartbeat that is shorter than the spacing asks for more writes, and gets them.
    fn spacing(heartbeat: Duration) -> Duration {
        SPACING.min(heartbeat)
    }

    pub fn next_allowed(&self, now: Instant, heartbeat: Duration) -> Instant {
        let owed = self.rested_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(now));
        now + owed.saturating_sub(Self::spacing(heartbeat) * (BURST - 1))
    }

    pub fn record(&mut self, now: Instant, heartbeat: Duration) {
        self.rested_at = Some(self.rested_at.map_or(now, |at| at.max(now)) + Self::spacing(heartbeat));
    }
}

#[derive(Default)]
pub struct EventLimit(VecDeque<Instant>);

impl EventLimit {
    pub fn take(&mut self, now: Instant) -> bool {
        self.0.retain(|&sent| now.duration_since(sent) < Duration::from_secs(3600));
        let allowed = self.0.len() < EVENTS_AN_HOUR;
        self.0.extend(allowed.then_some(now));
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_every_second_gets_a_burst_and_then_one_write_in_thirty_seconds() {
        let (start, heartbeat, mut limit) = (Instant::now(), Duration::from_secs(600), WriteLimit::default());
        let mut written = Vec::new();
        for second in 0..100 {
            let now = start + Duration::from_secs(second);
            if limit.next_allowed(now, heartbeat) <= now {
                limit.record(now, heartbeat);
                written.push(second);
            }
        }
        assert_eq!(written, [0, 1, 2, 30, 60, 90]);
    }

    #[test]
    fn no_hour_has_more_than_ten_events() {
        let (start, mut limit) = (Instant::now(), EventLimit::default());
        let sent: Vec<u64> = (0..62).filter(|minute| limit.take(start + Duration::from_secs(minute * 60))).collect();
        assert_eq!(sent, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 60, 61]);
    }
}
