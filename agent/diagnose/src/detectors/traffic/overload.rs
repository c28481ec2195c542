//! The findings for a DNS server that is short of CPU, of room in its socket, or of memory.

use node53_facts::{CpuUsage, Workload, known::managers::Asset};
use serde_json::json;

use super::words;
use crate::{
    detectors::steps::cluster::{Object, patch_pod_spec},
    model::{
        Model,
        traffic::{
            Demand, Measured, Row,
            pressure::{Gauged, Overload},
        },
    },
    report::{Affects, Claim, Finding, Fix, Need, Reason, Severity},
};

entries! {
    DnsServerOverloaded =>
        "A DNS server on this node gets more queries than it can handle: its CPU limit throttles it, or its socket's receive buffer overflows.",
        "Its CPU throttling or socket drop counters rise over several samples. Captured queries show which pods send the most.",
        "Reduce the queries from the pod in the finding, raise the CPU limit, or add DNS replicas.",
        "dnsmasq": "Maximum number of concurrent DNS queries reached";
}

pub fn subject(server: &Gauged) -> String {
    format!("pod/{}", server.dns.pod.full_name())
}

fn millicores(cpu: CpuUsage) -> u64 {
    cpu.quota_microseconds.saturating_mul(1000) / cpu.period_microseconds.max(1)
}

pub fn overloaded(model: &Model, measured: &Measured, overload: &Overload) -> Finding {
    let (server, pod) = (&overload.server, &overload.server.dns.pod);
    let throttled = overload.throttled.map(|(periods, cpu)| {
        format!(
            "its CPU limit of {}m throttles it in {} periods",
            millicores(cpu),
            words::part(periods)
        )
    });
    let dropped = overload.dropped.map(|datagrams| {
        format!(
            "its socket drops {} of its packets",
            words::percent(datagrams.share())
        )
    });
    let is_to_it = |row: &Row| {
        row.destination()
            .is_some_and(|own| measured.parties.is_served_by(own.ip(), pod))
    };
    let demand = Demand::of(measured, overload.since, is_to_it);
    let flooder = words::flooder(&demand);
    let message = format!(
        "the DNS pod {} is overloaded: {}{}",
        pod.name,
        throttled
            .into_iter()
            .chain(dropped)
            .collect::<Vec<_>>()
            .join(", and "),
        flooder.map_or(String::new(), |own| format!(
            "; {}",
            words::asker(measured, own)
        )),
    );
    let raise = overload.throttled.map(|(_, cpu)| {
        let old = millicores(cpu);
        raise_limit(
            model,
            server,
            ("cpu", "CPU"),
            format!("{old}m"),
            format!("{}m", (old * 4).max(500)),
        )
    });
    Claim::new(
        Reason::DnsServerOverloaded,
        Severity::Warning,
        subject(server),
        message,
    )
    .in_cluster()
    .observed_if(
        "throttled periods",
        overload.throttled.map(|(periods, _)| words::part(periods)),
    )
    .observed_if(
        "socket drops (RcvbufErrors)",
        overload.dropped.map(words::part),
    )
    .observed("since", words::time(overload.since))
    .observed_if(
        "it gets",
        (demand.per_second > 0.0).then(|| words::queries_a_second(demand.per_second)),
    )
    .with_evidence(words::askers(measured, &demand))
    .fixes(raise)
    .fixes(flooder.map(|own| words::ask_less(measured, own)))
    .fixes(add_pods(model, server))
}

fn raise_limit(
    model: &Model,
    server: &Gauged,
    (resource, title): (&str, &str),
    old: String,
    new: String,
) -> Fix {
    let patch = server.container().and_then(|own| {
        let spec = json!({"containers": [{"name": own.container, "resources": {"limits": {resource: new}}}]});
        patch_pod_spec(model.facts, &server.dns.pod, spec)
    });
    Fix::new(
        Affects::Cluster,
        format_args!("raise the container's {title} limit from {old} to {new}"),
    )
    .run_all(patch)
}

fn add_pods(model: &Model, server: &Gauged) -> Option<Fix> {
    let pod = &server.dns.pod;
    let Workload::Deployment(name) = &pod.workload else {
        return None;
    };
    let replicas = model
        .facts
        .cluster
        .endpoints
        .get()
        .map(|endpoints| endpoints.len().max(1));
    let scale = replicas.map(|old| {
        Object::new(model.facts, &pod.namespace, "deployment", name).scale(2 * old, old)
    });
    Some(
        Fix::new(Affects::Cluster, "add DNS pods")
            .run_all(scale)
            .needs(Need::Unmanaged(Asset::DnsReplicas)),
    )
}

pub fn low_memory(model: &Model, server: Gauged) -> Option<Finding> {
    let memory = server.low_memory()?;
    let [used, limit] = [memory.used, memory.limit].map(|bytes| bytes.div_ceil(1 << 20));
    let message = format!(
        "the DNS pod {} uses {used}Mi of its memory limit of {limit}Mi, and is killed when it \
         reaches that",
        server.dns.pod.name
    );
    let fix = raise_limit(
        model,
        &server,
        ("memory", "memory"),
        format!("{limit}Mi"),
        format!("{}Mi", limit * 2),
    );
    let finding = Claim::new(
        Reason::DnsPodMemoryLow,
        Severity::Warning,
        subject(&server),
        message,
    )
    .in_cluster();
    Some(
        finding
            .observed(
                "anonymous memory",
                format_args!("{} of {} bytes", memory.used, memory.limit),
            )
            .fix(fix),
    )
}
