//! The counted queries and probes as metrics. A label is a hop, a result or one of a few namespaces.

use std::{collections::BTreeMap, fmt, sync::atomic::AtomicU64, time::Duration};

use node53_diagnose::report::{TrafficHop, TrafficTotals};
use node53_facts::{Latencies, Tally};
use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder, NoLabelSet},
    metrics::{MetricType, counter::Counter, family::Family, gauge::Gauge},
};

use super::{Labels, Metrics};

/// In microseconds. Each is also a bound of `Latencies`.
const BUCKETS: [u64; 11] = [
    250, 1_000, 2_500, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_000_000,
];

#[derive(Debug)]
struct Histograms(Vec<(Labels, Latencies)>);

impl EncodeMetric for Histograms {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        for (labels, latencies) in &self.0 {
            let mut left = latencies.count();
            let mut take = |bound: Duration| {
                let slower = latencies.slower_than(bound);
                (
                    bound.as_secs_f64(),
                    std::mem::replace(&mut left, slower) - slower,
                )
            };
            let buckets = BUCKETS.map(|bound| take(Duration::from_micros(bound)));
            let sum = latencies.total().as_secs_f64();
            encoder
                .encode_family(labels)?
                .encode_histogram::<NoLabelSet>(sum, latencies.count(), &buckets, None)?;
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

fn results(tally: &Tally) -> [(&'static str, u64); 5] {
    [
        (
            "answered",
            tally.answers.count().saturating_sub(tally.misses),
        ),
        ("nxdomain", tally.misses),
        ("error", tally.errors.count()),
        ("unanswered", tally.unanswered),
        ("unjudged", tally.unjudged),
    ]
}

impl Metrics {
    pub(super) fn traffic(&mut self, totals: &TrafficTotals) {
        self.namespaces(&totals.by_namespace);
        self.gauge(
            "capture_coverage_ratio",
            "The share of the queries that were really seen",
            Some(totals.coverage),
        );
        self.tallies(
            ("sampled_queries", "sampled_query_duration_seconds"),
            "the pods' queries that were sampled",
            &totals.watched,
        );
        self.tallies(
            ("probes", "probe_reply_duration_seconds"),
            "the agent's own UDP probes",
            &totals.probed,
        );
        let rates = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (hop, &rate) in &totals.per_second {
            rates
                .get_or_create(&vec![("hop", hop.to_string())])
                .set(rate);
        }
        self.0.register(
            "queries_per_second",
            "All queries in the last window, as the sample shows them",
            rates,
        );
        self.counter(
            "capture_missed_packets",
            "Packets that the agent's own socket had no room for",
            totals.missed_packets,
        );
        self.gauge(
            "dns_pod_throttled_ratio",
            "The share of the last round in which a DNS server here was throttled",
            totals.throttled_share,
        );
        self.gauge(
            "dns_pod_memory_ratio",
            "The share of its memory limit that a DNS server here uses",
            totals.memory_share,
        );
    }

    fn namespaces(&mut self, tallies: &BTreeMap<String, Tally>) {
        let (counts, mut times) = (Family::<Labels, Counter>::default(), Vec::new());
        for (name, tally) in tallies {
            let namespace = ("namespace", name.clone());
            for (result, count) in results(tally) {
                let labels = vec![namespace.clone(), ("result", result.to_owned())];
                counts.get_or_create(&labels).inc_by(count);
            }
            times.push((vec![namespace], tally.reply_times()));
        }
        self.0.register(
            "queries",
            "What came of the pods' queries to cluster DNS, scaled up where they were sampled",
            counts,
        );
        self.0.register(
            "query_duration_seconds",
            "The time to a reply, for those queries",
            Histograms(times),
        );
    }

    fn tallies(
        &mut self,
        (counter, histogram): (&str, &str),
        what: &str,
        tallies: &BTreeMap<TrafficHop, Tally>,
    ) {
        let (counts, mut times, mut tallies) = (
            Family::<Labels, Counter>::default(),
            Vec::new(),
            tallies.clone(),
        );
        tallies.entry(TrafficHop::Service).or_default();
        for (hop, tally) in tallies {
            let labels =
                |result: &str| vec![("hop", hop.to_string()), ("result", result.to_owned())];
            for (result, count) in results(&tally) {
                counts.get_or_create(&labels(result)).inc_by(count);
            }
            times.extend((tally.errors.count() > 0).then(|| (labels("error"), tally.errors)));
            times.push((labels("answered"), tally.answers));
        }
        self.0
            .register(counter, format!("What came of {what}"), counts);
        self.0.register(
            histogram,
            format!("The time to a reply, for {what}"),
            Histograms(times),
        );
    }
}
