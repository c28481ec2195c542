//! The daemon's way: one short sampled window in each round, and more while something is in doubt.

use std::time::{Duration, Instant};

use node53_diagnose::{
    model::{Model, traffic::Measured},
    report::TrafficHop,
};
use node53_facts::{Fact, Facts, Hop, Window};
use node53_linux::capture::queries::{Limits, Schedule, WAIT};

use super::{Inspector, Located, Pace, Watcher};

const LONGEST_WINDOW: Duration = Duration::from_secs(1);
/// In doubt, a window is up to this many times as long.
const STRETCH: u32 = 5;
/// The kernel samples so that a window has about this many.
const QUERIES_WANTED: f64 = 1000.0;
/// Of the 60 a minute, which confirmations share.
const SAMPLES: usize = 6;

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
    pub(super) async fn count_in_turn(&mut self, located: &Located, facts: &mut Facts) {
        if self
            .monitor
            .watcher
            .as_ref()
            .is_some_and(Watcher::is_finished)
        {
            self.finish_watcher(facts).await;
        }
        self.monitor.history.forget_old(facts.collected_at);
        facts.traffic = Fact::Read(self.monitor.history.traffic.clone());
        let (doubted, is_overloaded) = Measured::of(&Model::new(facts))
            .map(|own| (own.doubted, !own.overloads.is_empty()))
            .unwrap_or_default();
        self.monitor.is_in_doubt = !doubted.is_empty();

        let (schedule, delay) = self.next_window();
        self.start_watcher(located, facts, schedule, delay).await;
        let mut probes = facts.probes.items().to_vec();
        if self.monitor.is_in_doubt && !is_overloaded {
            let as_probe = |hop: &TrafficHop| match hop {
                TrafficHop::Cache => Hop::Cache,
                TrafficHop::Upstream => Hop::Upstream,
                _ => Hop::Service,
            };
            let hops: Vec<Hop> = doubted.iter().map(as_probe).collect();
            let mut questions = self.plan(facts, Pace::Full, |plan| plan.samples(SAMPLES, &hops));
            questions.truncate(
                self.pacing
                    .confirmations
                    .grant_spare(questions.len(), Instant::now()),
            );
            probes.extend(
                self.send_samples((located, facts), questions, (Duration::ZERO, WAIT))
                    .await,
            );
        }
        self.add_probes(facts, &probes, facts.collected_at, Duration::ZERO);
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
            .items()
            .last()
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
