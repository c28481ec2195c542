//! The daemon's way: one short sampled window in each round, and more while something is in doubt.

use std::time::Duration;

use node53_facts::{Facts, Question, Window};
use node53_linux::capture::queries::{Limits, Schedule, WAIT};

use super::{Inspector, Located, Watcher};

const LONGEST_WINDOW: Duration = Duration::from_secs(1);
/// In doubt, a window is up to this many times as long.
const STRETCH: u32 = 5;
/// The kernel samples so that a window has about this many.
const QUERIES_WANTED: f64 = 1000.0;

/// It falls slowly, since a flood that pauses would overrun the next window.
fn next_one_in(last: Option<&Window>, before: u32, length: Duration) -> u32 {
    let expected = last.map_or(0.0, |window| {
        window.rate(window.queries()) * length.as_secs_f64()
    });
    let is_overrun = last.is_some_and(|window| window.missed_packets > 0);
    ((expected / QUERIES_WANTED).round() as u32)
        .max(if is_overrun { before * 2 } else { before / 4 })
        .clamp(1, 1 << 12)
}

impl Inspector {
    /// Takes in the last window if it has ended, and forgets what is old.
    pub(in crate::round) async fn rotate_windows(&mut self, facts: &mut Facts) {
        if self
            .monitor
            .watcher
            .as_ref()
            .is_some_and(Watcher::is_finished)
        {
            self.finish_watcher(facts).await;
        }
        self.monitor.history.forget_old(facts.collected_at);
        self.copy_traffic(facts);
    }

    pub(in crate::round) async fn watch_traffic(
        &mut self,
        located: &Located,
        facts: &mut Facts,
        samples: Vec<Question>,
        is_in_doubt: bool,
    ) {
        self.monitor.is_in_doubt = is_in_doubt;
        let (schedule, delay) = self.next_window();
        self.start_watcher(located, facts, schedule, delay).await;
        self.sample(located, facts, samples, WAIT).await;
        self.copy_traffic(facts);
    }

    /// It starts at a random time, so that a fault with a period of its own cannot hide. In doubt
    /// it starts at once, and so sees where the samples end.
    fn next_window(&mut self) -> (Schedule, Duration) {
        let (monitor, interval) = (
            &mut self.monitor,
            self.settings.interval.min(LONGEST_WINDOW * 30),
        );
        let last = monitor
            .history
            .traffic
            .watched
            .iter()
            .next_back()
            .map(AsRef::as_ref);
        let usual = (interval / 10).clamp(Duration::from_millis(10), LONGEST_WINDOW);
        let to_fill = last.map_or(0.0, |window| {
            QUERIES_WANTED / window.rate(window.queries()).max(1.0)
        });
        let window = if monitor.is_in_doubt {
            Duration::from_secs_f64(to_fill).clamp(usual, usual * STRETCH)
        } else {
            usual
        };
        monitor.one_in = next_one_in(last, monitor.one_in, window);
        let slack = if monitor.is_in_doubt {
            Duration::ZERO
        } else {
            interval.saturating_sub(window + WAIT * 2)
        };
        let schedule = Schedule {
            window,
            windows: 1,
            one_in: monitor.one_in,
            keeps_names: false,
            limits: Limits::DAEMON,
        };
        // Never zero, which would hold the round up until the socket is open.
        (
            schedule,
            slack.mul_f64(fastrand::f64()) + Duration::from_millis(u64::from(!monitor.is_in_doubt)),
        )
    }
}
