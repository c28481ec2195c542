//! The report as Prometheus metrics. No label holds a PID or a pod's name.

mod traffic;

use std::{
    fmt::Debug,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use node53_diagnose::report::{
    AGENT_VERSION, ProbeFacts, Report, Rootless, Severity, Status, TrafficTotals,
};
use prometheus_client::{
    encoding::EncodeGaugeValue,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Clone, Default)]
pub struct Progress {
    pub rounds: u64,
    pub last_round: Duration,
    pub traffic: Arc<TrafficTotals>,
}

type Labels = Vec<(&'static str, String)>;

struct Metrics(Registry);

impl Metrics {
    fn family(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, i64)>) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }

    fn gauge(
        &mut self,
        name: &str,
        help: &str,
        value: Option<impl EncodeGaugeValue + Debug + Send + Sync + 'static>,
    ) {
        if let Some(value) = value {
            self.0.register(name, help, ConstGauge::new(value));
        }
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        let counter = Counter::<u64>::default();
        counter.inc_by(value);
        self.0.register(name, help, counter);
    }
}

fn states<T: PartialEq + ToString>(
    labels: Labels,
    label: &'static str,
    all: impl IntoIterator<Item = T>,
    current: T,
) -> Vec<(Labels, i64)> {
    let series = |state: T| {
        (
            [labels.clone(), vec![(label, state.to_string())]].concat(),
            i64::from(state == current),
        )
    };
    all.into_iter().map(series).collect()
}

pub fn render(report: &Report, progress: &Progress) -> String {
    let mut metrics = Metrics(Registry::with_prefix("node53"));
    let node_states = Status::ALL
        .into_iter()
        .filter(|&status| status != Status::Skipped);
    metrics.family(
        "status",
        "The node's status",
        states(vec![], "status", node_states, report.status()),
    );
    let checks = report.checks.iter().flat_map(|check| {
        states(
            vec![("check", check.id.to_string())],
            "status",
            Status::ALL,
            check.status,
        )
    });
    metrics.family("check_status", "Each check's status", checks);
    let settled = report.findings.iter().filter(|finding| {
        finding.counts()
            || (finding.severity() == Severity::Info && !finding.pending && !finding.ignored)
    });
    let findings = settled.map(|finding| {
        let labels = vec![
            ("check", finding.check.to_string()),
            ("reason", finding.reason.to_string()),
            ("severity", finding.severity().to_string()),
            ("scope", finding.scope().to_string()),
            ("root", report.is_root(finding).to_string()),
        ];
        (labels, 1)
    });
    metrics.family(
        "finding",
        "A finding that is neither pending nor ignored",
        findings,
    );
    let holders = report.node.port53.iter().flatten().flat_map(|socket| {
        socket.holders.iter().flatten().map(move |holder| {
            // A scope's name has a PID or a session's number in it.
            let unit = holder
                .unit
                .clone()
                .filter(|unit| unit.ends_with(".service"))
                .unwrap_or_default();
            let labels = vec![
                ("process", holder.process.clone()),
                ("unit", unit),
                ("protocol", socket.protocol.to_string()),
                ("address", socket.address.to_string()),
            ];
            (labels, 1)
        })
    });
    metrics.family(
        "port53_holder_info",
        "A process that holds port 53",
        holders,
    );
    metrics.gauge(
        "unprivileged_port_start",
        "The node's ip_unprivileged_port_start",
        report.node.unprivileged_port_start.map(i64::from),
    );
    metrics.family(
        "rootless",
        "Whether kubelet and the runtime run without root",
        states(vec![], "state", Rootless::ALL, report.node.rootless),
    );

    let probes = || report.path.iter().flat_map(|path| &path.probes);
    let labels = |probe: &ProbeFacts| {
        vec![
            ("hop", probe.hop.to_string()),
            ("protocol", probe.protocol.to_string()),
        ]
    };
    let (success, latency) = (
        Family::<Labels, Gauge>::default(),
        Family::<Labels, Gauge<f64, AtomicU64>>::default(),
    );
    for probe in probes() {
        success.get_or_create(&labels(probe)).set(
            probes()
                .filter(|other| labels(other) == labels(probe))
                .all(|other| other.ok)
                .into(),
        );
        let slowest = latency.get_or_create(&labels(probe));
        slowest.set(slowest.get().max(probe.seconds));
    }
    metrics.0.register(
        "probe_success",
        "Whether every probe of a hop in the last round succeeded",
        success,
    );
    metrics.0.register(
        "probe_duration_seconds",
        "The slowest probe of a hop in the last round",
        latency,
    );
    metrics.traffic(&progress.traffic);

    let seconds = |at: jiff::Timestamp| at.as_second();
    let publish = report.agent.as_ref().map(|agent| &agent.publish);
    metrics.family(
        "build_info",
        "The agent's version",
        [(vec![("version", AGENT_VERSION.to_owned())], 1)],
    );
    metrics.family(
        "node_info",
        "The Node's name",
        [(vec![("node", report.node_name.clone())], 1)],
    );
    metrics.counter("rounds", "Completed rounds", progress.rounds);
    metrics.gauge(
        "round_duration_seconds",
        "How long the last round took",
        Some(progress.last_round.as_secs_f64()),
    );
    metrics.gauge(
        "last_round_timestamp_seconds",
        "When the last round began",
        (progress.rounds > 0).then(|| seconds(report.checked_at)),
    );
    metrics.gauge(
        "publish_failing",
        "Whether the last write to the Node failed",
        publish.map(|publish| i64::from(publish.last_error.is_some())),
    );
    metrics.gauge(
        "last_publish_timestamp_seconds",
        "When the Node was last written",
        publish
            .and_then(|publish| publish.last_success)
            .map(seconds),
    );

    let mut text = String::new();
    let _ = prometheus_client::encoding::prometheus_text::encode(&mut text, &metrics.0);
    text
}
