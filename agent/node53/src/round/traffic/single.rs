//! A command's way: a few more probes, and a measurement only on a sign of trouble or when asked.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use node53_diagnose::{
    model::{
        Node,
        traffic::{SLOW, pressure},
    },
    plan::Breadth,
};
use node53_facts::{Facts, Hop, Probe, Question, Signal};
use node53_linux::capture::queries::{Limits, Schedule, WAIT};
use tokio::time::{Instant, sleep_until};

use super::{Inspector, Located, Pace};
use crate::round::probing::FULL_WAIT;

/// With the first wave's eight, these miss a loss of a tenth in one check of 30.
const SCREEN: usize = 24;
/// Kept for the probes that follow, which count a rule.
const RESERVE: usize = 8;
const UNASKED_TIME: Duration = Duration::from_secs(2);
const FEWEST_WINDOWS: usize = 4;
const MOST_WINDOWS: usize = 30;
/// Over a long time, the samples go out in several waves, so that no pod's network is held for
/// long.
const MOST_WAVES: usize = 8;
const WAVE_SECONDS: u64 = 5;
const FRESH_LINE: SignedDuration = SignedDuration::from_secs(5);

fn logs_upstream_timeouts(facts: &Facts) -> bool {
    let node = Node::new(facts);
    let mut lines = node
        .servers()
        .flat_map(|server| server.current_lines())
        .filter(|line| line.signal == Signal::UpstreamTimeout);
    lines.any(|line| {
        line.at
            .is_some_and(|at| facts.collected_at.duration_since(at) < FRESH_LINE)
    })
}

impl Inspector {
    pub(super) async fn count_once(&mut self, located: &Located, facts: &Facts) {
        let mut probes = facts.probes.items().to_vec();
        let mut is_due = self.settings.observe.is_some()
            || self.plan(facts, Pace::Single, |plan| plan.has_partial_fault());
        let has_loss = probes
            .iter()
            .any(|probe| probe.question.hop == Hop::Service && probe.confirms);
        if !is_due && !has_loss {
            let lookups = self.plan(facts, Pace::Single, |plan| plan.lookups_again(SCREEN));
            let screen = self
                .send_samples((located, facts), lookups, (Duration::ZERO, FULL_WAIT))
                .await;
            let slow = screen
                .iter()
                .filter(|probe| u128::from(probe.microseconds) > SLOW.as_micros());
            is_due =
                screen.iter().any(|probe| probe.outcome.was_stopped()) || slow.count() * 2 > SCREEN;
            probes.extend(screen);
        }
        self.add_probes(facts, &probes, facts.collected_at, Duration::ZERO);
        if facts.probes.is_collected() {
            self.read_pressure(located, facts, Pace::Single).await;
        }
        let is_upstream_late = logs_upstream_timeouts(facts)
            && probes
                .iter()
                .any(|probe| probe.question.hop == Hop::Upstream && probe.outcome.arrived());
        if (is_due || is_upstream_late || self.is_pressure_rising(facts))
            && !self.monitor.has_observed
        {
            let (room, doubted) = (
                Breadth::Whole
                    .limit()
                    .saturating_sub(probes.len() + RESERVE),
                is_upstream_late.then_some(Hop::Upstream),
            );
            let samples = self.plan(facts, Pace::Single, |plan| {
                plan.samples(room, doubted.as_slice())
            });
            self.measure(located, facts, samples).await;
            self.monitor.has_observed = self.settings.observe.is_some();
        }
    }

    fn is_pressure_rising(&self, facts: &Facts) -> bool {
        let readings = &self.monitor.history.traffic.readings;
        let mut counts = pressure::servers(facts, readings)
            .flat_map(|server| [server.throttling(), server.drops()].concat());
        counts.any(|count| count.hits > 0)
            || pressure::rises(readings, Timestamp::MIN)
                .iter()
                .any(|rise| rise.is_telling())
    }

    async fn measure(&mut self, located: &Located, facts: &Facts, samples: Vec<Question>) {
        let time = self.settings.observe.unwrap_or(UNASKED_TIME);
        let windows = (time.as_secs() as usize).clamp(FEWEST_WINDOWS, MOST_WINDOWS);
        let window = time / windows as u32;
        self.monitor.is_in_doubt = true;
        let schedule = Schedule {
            window,
            windows,
            one_in: 1,
            keeps_names: false,
            limits: Limits::COMMAND,
        };
        self.start_watcher(located, facts, schedule, Duration::ZERO)
            .await;
        let start = Instant::now();
        let read = async {
            let mut readings = Vec::new();
            for index in 0..=windows as u32 {
                sleep_until(start + window * index).await;
                readings.extend(self.reading(located, facts).await);
            }
            readings
        };
        let (readings, batches) =
            tokio::join!(read, self.send_over(time, (located, facts), samples));
        readings
            .into_iter()
            .for_each(|reading| self.monitor.history.add_reading(reading, facts));
        batches
            .iter()
            .for_each(|(at, duration, probes)| self.add_probes(facts, probes, *at, *duration));
        self.finish_watcher(facts).await;
    }

    /// The probes in at least four batches, each with its span of time.
    async fn send_over(
        &self,
        time: Duration,
        node: (&Located, &Facts),
        samples: Vec<Question>,
    ) -> Vec<(Timestamp, Duration, Vec<Probe>)> {
        let waves = ((time.as_secs() / WAVE_SECONDS) as usize).clamp(1, MOST_WAVES);
        let (start, spacing, mut batches) = (Instant::now(), time / waves as u32, Vec::new());
        let spread = if waves == 1 {
            time
        } else {
            Duration::from_secs(WAVE_SECONDS) - WAIT
        };
        for (index, wave) in samples
            .chunks(samples.len().div_ceil(waves).max(1))
            .enumerate()
        {
            sleep_until(start + spacing * index as u32).await;
            let (at, parts) = (Timestamp::now(), FEWEST_WINDOWS.div_ceil(waves));
            let (probes, length) = (
                self.send_samples(node, wave.to_vec(), (spread, WAIT)).await,
                spread / parts as u32,
            );
            for (part, probes) in probes
                .chunks(probes.len().div_ceil(parts).max(1))
                .enumerate()
            {
                batches.push((
                    at.saturating_add(length * part as u32).unwrap_or(at),
                    length,
                    probes.to_vec(),
                ));
            }
        }
        batches
    }
}
