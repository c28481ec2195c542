//! Counts a round's probes, watches the pods' queries, and reads the pressure.

mod daemon;
mod history;
mod namespaces;
mod setup;
mod single;
mod tallies;
mod top;

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use node53_diagnose::{
    model::{
        Node,
        traffic::{Burst, Parties},
    },
    report::TrafficTotals,
};
use node53_facts::{Fact, Facts, Probe, Question, Reading, Unreadable};
use node53_linux::{capture::queries::Capture, collect::pressure::Gauges};

use self::history::History;
use super::{Inspector, Located, collectors::on, probing::waiting, wave};

#[derive(Default)]
pub struct Monitor {
    history: History,
    capture: Option<Capture>,
    /// More is read until the doubt is settled.
    is_in_doubt: bool,
    pub has_observed: bool,
}

impl Monitor {
    /// The next round that needs one starts another.
    pub fn stop_capture(&mut self) {
        self.capture = None;
        self.history.totals.coverage = 0.0;
    }
}

impl Inspector {
    pub fn traffic_totals(&self) -> TrafficTotals {
        self.monitor.history.totals.clone()
    }

    /// The bursts of loss that have ended since the last call.
    pub fn take_bursts(&mut self) -> Vec<Burst> {
        std::mem::take(&mut self.monitor.history.bursts)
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
}
