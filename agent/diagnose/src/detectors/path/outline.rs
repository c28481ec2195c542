//! The report's `path`: each hop's state, and the probes that were sent.

use std::collections::BTreeSet;

use node53_facts::{Hop, Outcome, Probe, text::escaped};

use crate::{
    model::{
        Model, Server,
        path::{HOPS, State, succeeded},
    },
    report::{HopState, Path, PathHop, ProbeFacts},
};

pub fn describe(model: &Model) -> Option<Path> {
    let facts = model.facts;
    let sent = || facts.probes.iter().filter(|probe| !probe.carried_over);
    sent().find(|probe| HOPS.contains(&probe.question.hop))?;
    let describe = |probe: &Probe| ProbeFacts {
        hop: probe.question.hop,
        pod: facts.sender_of(probe).map(|pod| escaped(pod.full_name())),
        target: probe.question.target,
        protocol: probe.question.protocol,
        ok: succeeded(probe) && !matches!(probe.outcome, Outcome::Http { status: 400.., .. }),
        result: escaped(probe.outcome.to_string()),
        seconds: probe.microseconds as f64 / 1e6,
    };
    Some(Path {
        hops: HOPS
            .into_iter()
            .filter_map(|hop| outline(model, hop))
            .collect(),
        probes: sent().map(describe).collect(),
        traces: super::traces::describe(model),
        unreached_nodes: unreached_nodes(model),
    })
}

fn unreached_nodes(model: &Model) -> Vec<String> {
    let lost = model
        .path
        .failing(Hop::Endpoint)
        .filter(|target| target.state == State::Lost);
    let nodes = lost.filter_map(|target| model.endpoint_at(target.address.ip())?.node.as_ref());
    BTreeSet::from_iter(nodes.filter(|node| **node != model.facts.node_name))
        .into_iter()
        .map(escaped)
        .collect()
}

fn outline(model: &Model, hop: Hop) -> Option<PathHop> {
    let path = &model.path;
    let is_broken = |hop| path.broken.contains(&hop);
    let is_down = |server: &Server| server.is_cluster_dns() && server.last_exit().is_some();
    let down_here = model
        .servers()
        .find(is_down)
        .filter(|_| path.resolves() != Some(true));
    let is_known = down_here.is_some() || model.facts.cluster.endpoints.get().is_some();
    let no_endpoint = model.endpoints.is_empty() && is_known && model.uses_dns_service();
    let state = match hop {
        // The Service is not to blame for what lies behind it.
        Hop::Service
            if is_broken(hop)
                && (no_endpoint || is_broken(Hop::Cache) || is_broken(Hop::Endpoint)) =>
        {
            HopState::Unprobed
        }
        Hop::Endpoint if no_endpoint => HopState::Broken,
        _ if is_broken(hop) => HopState::Broken,
        Hop::Service if path.resolves() == Some(true) => HopState::Ok,
        _ if path.answers(hop) => HopState::Ok,
        _ => HopState::Unprobed,
    };
    let label = match (
        hop,
        path.failing(hop)
            .chain(path.on(hop))
            .next()
            .map(|target| target.address.ip()),
    ) {
        (Hop::Endpoint, address) => {
            let pod = address.and_then(|address| model.endpoint_at(address)?.pod.as_ref());
            pod.or(down_here.map(|server| &server.pod().name))
                .map_or("DNS pod", String::as_str)
                .to_owned()
        }
        (Hop::Service, Some(address)) if model.cache_at(address).is_some() => {
            format!("cache {address}")
        }
        (Hop::Cache, Some(address)) => model
            .cache_upstream()
            .and_then(|(_, upstream)| upstream.service.clone())
            .unwrap_or_else(|| address.to_string()),
        (Hop::Api, Some(_)) => "API server".to_owned(),
        (Hop::Upstream, Some(address)) => format!("upstream {address}"),
        (_, Some(address)) => address.to_string(),
        (Hop::Service, None) => "DNS Service".to_owned(),
        (_, None) => return None,
    };
    Some(PathHop {
        hop,
        label: escaped(label),
        state,
    })
}
