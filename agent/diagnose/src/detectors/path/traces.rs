//! The report's `path.traces`: the way of each lost probe, link by link.

use node53_facts::{Role, Sighting, text::escaped};

use crate::{
    detectors::trace_words,
    model::{Model, path::Flow, trace::Place},
    report::{Direction, PacketKind, PacketTrace, TraceStep},
};

const TRACE_LIMIT: usize = 12;

/// Those that show a cause come first, and those that are a pod's own matter last.
pub fn describe(model: &Model) -> Vec<PacketTrace> {
    let targets = model
        .path
        .broken
        .iter()
        .flat_map(|&hop| model.path.failing(hop));
    let mut traces: Vec<PacketTrace> = targets
        .flat_map(|target| target.failed_flows())
        .filter_map(|flow| trace(model, flow))
        .collect();
    traces.sort_by_key(|trace| {
        (
            trace.cause.is_none(),
            trace.place != Place::OnNode,
            trace.place == Place::AtServer,
        )
    });
    traces.extend(
        model
            .path
            .excluded()
            .filter_map(|(_, flow, _)| trace(model, flow)),
    );
    traces.truncate(TRACE_LIMIT);
    traces
}

fn trace(model: &Model, flow: &Flow) -> Option<PacketTrace> {
    let traced = flow.traced.as_ref()?;
    let (ending, asked) = (traced.ending.as_ref()?, &traced.probe.question);
    Some(PacketTrace {
        hop: asked.hop,
        pod: flow.pod.map(|pod| escaped(pod.full_name())),
        target: asked.target,
        protocol: asked.protocol,
        steps: ending
            .sightings
            .iter()
            .map(|sighting| step(model, sighting))
            .collect(),
        lost: if ending.is_reply {
            PacketKind::Reply
        } else {
            PacketKind::Query
        },
        place: ending.place,
        summary: escaped(trace_words::place(model, traced)?),
        cause: trace_words::cause(model, flow).map(escaped),
        drop_reason: ending.reason().map(escaped),
    })
}

fn step(model: &Model, seen: &Sighting) -> TraceStep {
    let (pod_uid, packet) = (&seen.pod_uid, &seen.packet);
    TraceStep {
        packet: if packet.role == Role::Reply {
            PacketKind::Reply
        } else {
            PacketKind::Query
        },
        pod: pod_uid
            .as_ref()
            .and_then(|uid| model.facts.pod(uid))
            .map(|pod| escaped(pod.full_name())),
        link: escaped(trace_words::link_name(model, pod_uid.as_ref(), seen.link)),
        direction: if seen.outgoing {
            Direction::Out
        } else {
            Direction::In
        },
        source: packet.source,
        destination: packet.destination,
        tunnel: packet.tunnel.map(|outer| {
            format!(
                "{} from {} to {}",
                outer.carrier, outer.source, outer.destination
            )
        }),
    }
}
