//! Counts a round's probes, watches the pods' queries, and reads the pressure.

mod daemon;
mod history;
mod single;
mod tallies;
mod top;
mod watcher;

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use node53_diagnose::{
    model::{Node, traffic::Parties},
    report::TrafficTotals,
};
use node53_facts::{Fact, Facts, Probe, Question, Reading, Unreadable};
use node53_linux::{
    capture::queries::{NameMemory, Schedule},
    collect::pressure::Gauges,
};

use self::{history::History, watcher::Watcher};
use super::{Inspector, Located, collectors::on, probing::waiting, wave};

#[derive(Default)]
pub struct Monitor {
    history: History,
    /// While no watcher has it.
    memory: NameMemory,
    watcher: Option<Watcher>,
    one_in: u32,
    /// More is read and watched until the doubt is settled.
    is_in_doubt: bool,
    pub has_observed: bool,
}

impl Inspector {
    pub fn traffic_totals(&self) -> TrafficTotals {
        self.monitor.history.totals.clone()
    }

    pub(super) async fn read_pressure(&mut self, located: &Located, facts: &Facts) {
        if let Ok(reading) = self.reading(located, facts).await {
            self.monitor.history.add_reading(reading, facts);
        }
    }

    fn reading(
        &self,
        located: &Located,
        facts: &Facts,
    ) -> impl Future<Output = Result<Reading, Unreadable>> + use<> {
        let mut gauges = Gauges::of(facts);
        gauges.with_queues = self.monitor.is_in_doubt;
        on(
            &self.workers,
            &located.view,
            "the DNS pods' cgroups",
            move |view| gauges.read(view),
        )
    }

    pub(super) fn update_traffic(&mut self, facts: &mut Facts) {
        self.monitor.history.note_dns_pods(&Node::new(facts));
        self.copy_traffic(facts);
    }

    fn copy_traffic(&self, facts: &mut Facts) {
        facts.traffic = Fact::Read(self.monitor.history.traffic.clone());
    }

    /// Counts them with the round's probes, and returns them alone.
    pub(super) async fn sample(
        &mut self,
        located: &Located,
        facts: &Facts,
        questions: Vec<Question>,
        wait: Duration,
    ) -> Vec<Probe> {
        let samples = self
            .send_samples((located, facts), questions, (Duration::ZERO, wait))
            .await;
        let probes = [facts.probes.list().unwrap_or_default(), &samples].concat();
        self.add_probes(facts, &probes, facts.collected_at, Duration::ZERO);
        samples
    }

    fn add_probes(&mut self, facts: &Facts, probes: &[Probe], at: Timestamp, duration: Duration) {
        let window = tallies::of(
            probes,
            at,
            SignedDuration::try_from(duration).unwrap_or_default(),
        );
        self.monitor
            .history
            .add_probed(window, &Parties::of(&Node::new(facts)));
    }

    /// They go out evenly over `spread`.
    fn send_samples<'f>(
        &self,
        (located, facts): (&'f Located, &'f Facts),
        questions: Vec<Question>,
        (spread, wait): (Duration, Duration),
    ) -> impl Future<Output = Vec<Probe>> + use<'f> {
        let workers = self.workers.clone();
        async move {
            wave::send_spread(
                &workers,
                located,
                facts,
                waiting(questions, wait),
                None,
                spread,
            )
            .await
            .unwrap_or_default()
        }
    }

    async fn start_watcher(
        &mut self,
        located: &Located,
        facts: &Facts,
        schedule: Schedule,
        delay: Duration,
    ) {
        let monitor = &mut self.monitor;
        if self.settings.no_capture {
            (monitor.watcher, monitor.history.traffic.watched) = (None, Fact::NotCollected);
            return;
        }
        match wave::Owners::of(facts).admit(located.view.netns.clone()) {
            Err(error) => monitor.history.traffic.watched = error.fact(),
            Ok(netns) if monitor.watcher.is_none() => {
                let (plan, memory) = (
                    (watcher::setup(facts), schedule),
                    std::mem::take(&mut monitor.memory),
                );
                let watcher = monitor.watcher.insert(Watcher::start(
                    &self.workers,
                    netns,
                    plan,
                    memory,
                    delay,
                ));
                if delay.is_zero() {
                    watcher.opened().await;
                }
            }
            Ok(_) => {}
        }
    }

    async fn finish_watcher(&mut self, facts: &Facts) {
        let Some(watcher) = self.monitor.watcher.take() else {
            return;
        };
        match watcher.finish().await {
            Ok((windows, memory)) => {
                let parties = Parties::of(&Node::new(facts));
                windows
                    .into_iter()
                    .for_each(|window| self.monitor.history.add_watched(window, &parties));
                self.monitor.memory = memory;
            }
            Err(error) => self.monitor.history.traffic.watched = error.fact(),
        }
    }
}
