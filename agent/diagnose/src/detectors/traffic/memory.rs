//! A DNS server that is close to its memory limit.

use super::overload::{raise_limit, subject};
use crate::{
    hypothesis::Hypothesis,
    model::{
        Model,
        traffic::pressure::{Gauged, servers},
    },
    report::Reason,
};

entries! {
    DnsPodMemoryLow =>
        "A DNS server on this node uses 90% of its memory limit, and will be OOM-killed when it reaches the limit.",
        "Its cgroup's anonymous memory is compared with the limit.",
        "Raise the limit.";
}

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let readings = model
        .facts
        .traffic
        .get()
        .map_or(&[][..], |traffic| &traffic.readings);
    servers(model.facts, readings)
        .filter_map(|server| low_memory(model, server))
        .collect()
}

fn low_memory(model: &Model, server: Gauged) -> Option<Hypothesis> {
    let memory = server.low_memory()?;
    let [used, limit] = [memory.used, memory.limit].map(|bytes| bytes.div_ceil(1 << 20));
    let message = format!(
        "the DNS pod {} uses {used}Mi of its memory limit of {limit}Mi, and is killed when it \
         reaches that",
        server.dns.pod.name
    );
    let fix = raise_limit(
        model,
        &server.dns.pod,
        server.container().map(|own| &own.container),
        ("memory", "memory"),
        format!("{limit}Mi"),
        format!("{}Mi", limit * 2),
    );
    let finding = Hypothesis::new(Reason::DnsPodMemoryLow, subject(&server), message).in_cluster();
    Some(
        finding
            .observed(
                "anonymous memory",
                format_args!("{} of {} bytes", memory.used, memory.limit),
            )
            .fix(fix),
    )
}
