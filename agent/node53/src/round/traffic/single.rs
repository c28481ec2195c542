//! A command's way: one measurement of every query, with samples spread over it.

use std::{ops::ControlFlow, time::Duration};

use jiff::Timestamp;
use node53_diagnose::model::{Node, traffic::Parties};
use node53_facts::{Fact, Facts, Probe, Question};
use node53_linux::{
    capture::queries::{self, Counted, Schedule, WAIT},
    view::READ_DEADLINE,
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, sleep_until},
};

use super::{Inspector, Located, setup};
use crate::round::wave::Owners;

const UNASKED_TIME: Duration = Duration::from_secs(2);
const FEWEST_WINDOWS: usize = 4;
const MOST_WINDOWS: usize = 30;
/// Over a long time, the samples go out in several waves, so that no pod's network is held for
/// long.
const MOST_WAVES: usize = 8;
const WAVE_SECONDS: u64 = 5;

impl Inspector {
    pub(in crate::round) async fn measure(
        &mut self,
        located: &Located,
        facts: &mut Facts,
        samples: Vec<Question>,
    ) {
        let time = self.settings.observe.unwrap_or(UNASKED_TIME);
        let windows = (time.as_secs() as usize).clamp(FEWEST_WINDOWS, MOST_WINDOWS);
        let window = time / windows as u32;
        self.monitor.is_in_doubt = true;
        let schedule = Schedule {
            window,
            windows,
            keeps_names: false,
        };
        let (on_open, opened) = oneshot::channel();
        let provoke = async {
            // Until packets are seen, or it is known that none will be. The first window starts a
            // moment later.
            let _ = tokio::time::timeout(READ_DEADLINE, opened).await;
            sleep(Duration::from_millis(5)).await;
            let start = Instant::now();
            let read = async {
                let mut readings = Vec::new();
                for index in 0..=windows as u32 {
                    sleep_until(start + window * index).await;
                    readings.extend(self.reading(located, facts).await);
                }
                readings
            };
            tokio::join!(read, self.send_over(time, (located, facts), samples))
        };
        let (counted, (readings, batches)) =
            tokio::join!(self.watch((located, facts), schedule, on_open), provoke);
        readings
            .into_iter()
            .for_each(|reading| self.monitor.history.add_reading(reading, facts));
        batches
            .iter()
            .for_each(|(at, duration, probes)| self.add_probes(facts, probes, *at, *duration));
        let node = Node::new(facts);
        (self.monitor.history).add_counted(counted, &Parties::of(&node), facts.collected_at);
        self.monitor.has_observed = self.settings.observe.is_some();
        self.copy_traffic(facts);
    }

    async fn watch(
        &self,
        (located, facts): (&Located, &Facts),
        schedule: Schedule,
        on_open: oneshot::Sender<()>,
    ) -> Fact<Vec<Counted>> {
        if self.settings.no_capture {
            return Fact::NotCollected;
        }
        let netns = Owners::of(facts).admit(located.view.netns.clone());
        let plan = (setup::of(&Node::new(facts)), schedule);
        let watch = move || {
            let mut windows = Vec::new();
            let keep = |counted| {
                windows.push(counted);
                ControlFlow::Continue(())
            };
            queries::watch(&netns?, plan, || _ = on_open.send(()), keep)?;
            Ok(windows)
        };
        let deadline = schedule.window * schedule.windows as u32 + WAIT + READ_DEADLINE;
        let watched = self
            .workers
            .run_within(deadline, "the pods' queries", watch);
        watched.await.flatten().into()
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
