//! A DNS server that is short of CPU, or of room in its socket.

use node53_facts::{CpuUsage, Hop, Pod, Workload, known::managers::Asset};
use serde_json::json;

use super::words;
use crate::{
    detectors::steps::cluster::{Object, patch_pod_spec},
    hypothesis::{Effect, Hypothesis},
    model::{
        Model,
        traffic::{
            Demand, Measured, Row,
            pressure::{Gauged, Overload},
        },
    },
    report::{Affects, Fix, Need, Reason},
};

entries! {
    DnsServerOverloaded =>
        "A DNS server on this node gets more queries than it can handle: its CPU limit throttles it, or its socket's receive buffer overflows.",
        "Its CPU throttling or socket drop counters rise over several samples. Captured queries show which pods send the most.",
        "Reduce the queries from the pod in the finding, raise the CPU limit, or add DNS replicas.",
        "dnsmasq": "Maximum number of concurrent DNS queries reached";
}

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let Some(measured) = &model.measured else {
        return Vec::new();
    };
    let overloads = measured.overloads.iter();
    overloads
        .map(|own| {
            overloaded(model, measured, own).breaks(effects(model, measured, &own.server.dns.pod))
        })
        .collect()
}

/// The shares and the probes whose trouble is at this pod.
fn effects(model: &Model, measured: &Measured, pod: &Pod) -> Vec<Effect> {
    let mut effects = vec![Effect::DnsPod(pod.uid.clone())];
    effects.extend(measured.is_lost_at(pod).then_some(Effect::Loss));
    for (episode, effect) in [
        (&measured.slowness, Effect::Slowness),
        (&measured.errors, Effect::Errors),
    ] {
        effects.extend(
            episode
                .as_ref()
                .filter(|episode| measured.is_at(episode, pod))
                .map(|_| effect),
        );
    }
    let endpoints = model.path.failing(Hop::Endpoint);
    effects.extend(
        endpoints
            .filter(|target| measured.parties.is_served_by(target.address.ip(), pod))
            .map(Effect::of),
    );
    effects.extend(Effect::on_hop(model, Hop::Service));
    effects
}

pub fn subject(server: &Gauged) -> String {
    format!("pod/{}", server.dns.pod.full_name())
}

fn millicores(cpu: CpuUsage) -> u64 {
    cpu.quota_microseconds.saturating_mul(1000) / cpu.period_microseconds.max(1)
}

fn overloaded(model: &Model, measured: &Measured, overload: &Overload) -> Hypothesis {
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
            pod,
            server.container().map(|own| &own.container),
            ("cpu", "CPU"),
            format!("{old}m"),
            format!("{}m", (old * 4).max(500)),
        )
    });
    Hypothesis::new(Reason::DnsServerOverloaded, subject(server), message)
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

pub fn raise_limit(
    model: &Model,
    pod: &Pod,
    container: Option<&String>,
    (resource, title): (&str, &str),
    old: String,
    new: String,
) -> Fix {
    let patch = container.and_then(|name| {
        let spec =
            json!({"containers": [{"name": name, "resources": {"limits": {resource: new}}}]});
        patch_pod_spec(model.facts, pod, spec)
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
