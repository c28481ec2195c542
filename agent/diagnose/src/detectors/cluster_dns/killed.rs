//! A DNS server that runs again after it was killed for memory.

use crate::{
    detectors::traffic::overload::raise_limit,
    hypothesis::Hypothesis,
    model::{Model, Server},
    report::{Affects, Fix, Reason},
};

entries! {
    DnsPodOomKilled =>
        "A DNS server on this node was `OOMKilled` within the last ten minutes. It runs again, and is likely to be killed again.",
        "The runtime has the reason why the container's previous attempt ended.",
        "Raise the container's memory limit.",
        "pod status": "OOMKilled";
}

const REMEMBERED_SECONDS: i64 = 600;

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    // One that has yet to outlive its failure is crashing.
    let running = model
        .servers()
        .filter(|server| server.last_exit().is_none());
    running.filter_map(|server| killed(model, server)).collect()
}

fn killed(model: &Model, server: Server) -> Option<Hypothesis> {
    let (exit, _) = server
        .container
        .previous
        .as_ref()
        .filter(|(exit, _)| exit.reason == "OOMKilled")?;
    let at = exit
        .at
        .filter(|&at| model.seconds_since(at) < REMEMBERED_SECONDS)?;
    let (pod, container) = (server.pod(), &server.container.container);
    let limit = model
        .lifecycle_of(pod)
        .and_then(|own| own.program(container)?.memory_limit)
        .map(|bytes| bytes.div_ceil(1 << 20));
    let fix = match limit {
        Some(old) => raise_limit(
            model,
            pod,
            Some(container),
            ("memory", "memory"),
            format!("{old}Mi"),
            format!("{}Mi", 2 * old),
        ),
        None => Fix::new(
            Affects::Cluster,
            "raise the container's memory limit; if it has none, the node has run out of memory",
        ),
    };
    let message = format!(
        "{} in the pod {} was killed for memory, and runs again",
        server.name(),
        pod.name
    );
    Some(
        Hypothesis::new(Reason::DnsPodOomKilled, server.subject(), message)
            .in_cluster_if(limit.is_some())
            .observed(
                "its previous attempt",
                format_args!("OOMKilled, at {at:.0}"),
            )
            .observed_if("its memory limit", limit.map(|own| format!("{own}Mi")))
            .fix(fix),
    )
}
