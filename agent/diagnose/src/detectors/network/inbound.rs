//! What keeps other nodes' queries from the DNS pod here. No probe from this node takes that way.

use node53_facts::text::list;

use super::{
    drops::routing::{
        HOST_ONLY, delete_bridges_route, delete_route, host_only_bridge, move_bridge,
    },
    firewall, forwarding,
    routes::{restart_agent, route},
};
use crate::{
    detectors::{lifecycle::restart_cni_agent, trace_words},
    hypothesis::{Effect, Hypothesis, Rank},
    model::{Model, WayBack},
    report::{Evidence, Reason},
};

const CLIENTS_SHOWN: usize = 4;

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let shut_out = model
        .shut_out()
        .and_then(|shut| firewall::shuts_out(model, &shut));
    let shut_out = shut_out.map(|own| with_unknown_source(model, own));
    let astray = forwarding::inbound(model).or_else(|| no_way_back(model));
    let mut found = Vec::from_iter(fallen_tunnel(model));
    found.extend(
        shut_out
            .into_iter()
            .chain(astray)
            .map(|own| own.ranked(Rank::Fallback).breaks([Effect::Forwarding])),
    );
    found
}

/// This node's own pods show whether other nodes' queries come masqueraded.
fn with_unknown_source(model: &Model, hypothesis: Hypothesis) -> Hypothesis {
    let hypothesis = hypothesis
        .rests_on(&model.facts.pods)
        .rests_on(&model.facts.probes);
    match model
        .facts
        .probes
        .iter()
        .find(|probe| probe.question.is_lookup())
    {
        Some(lookup) => hypothesis.rests_on(&lookup.tracked),
        None => hypothesis,
    }
}

/// A link that goes down takes its routes with it.
fn fallen_tunnel(model: &Model) -> Option<Hypothesis> {
    let name = &model.fallen_tunnel()?.name;
    let message =
        format!("the tunnel {name} is down, so other nodes' pods have no way to the DNS pod here");
    let finding = Hypothesis::new(Reason::LinkDown, format_args!("link/{name}"), message)
        .on_node(name, "is down")
        .observed("routes to other nodes' pods", "none")
        .inferred("not tested", "no probe from this node takes that way");
    Some(finding.fix(restart_cni_agent(
        model,
        "which sets the link up and writes its routes",
    )))
}

/// A tenant can forge a client's address, so this is never more than a warning.
fn no_way_back(model: &Model) -> Option<Hypothesis> {
    let clients = model.unroutable_clients();
    let (client, way) = clients.first()?;
    let claim = |reason, flaw: String| {
        let message =
            format!("the DNS pod here cannot answer another node's pod at {client}: {flaw}");
        Hypothesis::new(reason, "routes/inbound", message)
    };
    let finding = match way {
        WayBack::Discarded(route) | WayBack::IntoBridge(route) => {
            let spelled = trace_words::of_route(model, route);
            let bridge = host_only_bridge(model, route);
            let effect = if bridge.is_some() {
                "takes"
            } else {
                "discards"
            };
            let finding = claim(
                Reason::RouteDrops,
                format!("the route \"{spelled}\" {effect} the replies"),
            )
            .on_node("the main table", spelled);
            match bridge {
                Some(bridge) => finding.observed(&bridge.name, HOST_ONLY).fixes([
                    delete_bridges_route(model, route, bridge),
                    move_bridge(bridge),
                ]),
                None if model.overriding_discard(*client).is_some() => {
                    finding.fix(delete_route(model, route))
                }
                None => finding.fixes([restart_agent(model), delete_route(model, route)]),
            }
        }
        WayBack::NoTunnelPeer(tunnel) => claim(
            Reason::NeighborEntryWrong,
            format!(
                "{} lacks the neighbor or fdb entry for that node",
                tunnel.name
            ),
        )
        .on_node(
            &tunnel.name,
            "has a route to that node's pods, and no address to send them to",
        )
        .fix(restart_cni_agent(model, "which writes those entries")),
        WayBack::Missing {
            sign,
            is_sure: true,
        } => claim(
            Reason::PodRouteMissing,
            "this node has no route to it".to_owned(),
        )
        .on_node_given([
            route(model, *client),
            Evidence::inferred("it should have one", sign),
        ])
        .fix(restart_agent(model)),
        WayBack::Missing {
            sign,
            is_sure: false,
        } => {
            let message = format!(
                "another node's pod at {client} asks the DNS pod here, and only the network's \
                 routes lead back to it"
            );
            Hypothesis::new(Reason::PodRouteMissing, "routes/inbound", message)
                .harmless()
                .with_evidence([
                    route(model, *client),
                    Evidence::inferred("it may need a route", sign),
                ])
                .fix(restart_cni_agent(model, "if that pod gets no answers"))
        }
    };
    let shown = clients.iter().take(CLIENTS_SHOWN).map(|(client, _)| client);
    Some(finding.observed("queries have come from", list(shown)))
}
