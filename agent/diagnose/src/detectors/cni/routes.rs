//! A configuration that gives pods no route to cluster DNS, or a gateway that is not there.

use node53_facts::{Hop, Pod, text::list};

use super::config::no_agent_writes;
use crate::{
    hypothesis::{Effect, Hypothesis},
    model::{Model, Setup, is_one_tenant, path::HOPS},
    report::{Affects, Evidence, Fix, Reason},
};

/// A pod has to show it, since something else may correct its routes.
pub fn detect(model: &Model) -> Option<Hypothesis> {
    let setup = super::setup(model)?;
    missing_route(model, setup).or_else(|| silent_gateway(model, setup))
}

fn silent_gateway(model: &Model, setup: &Setup) -> Option<Hypothesis> {
    let (gateways, path) = (model.outside_gateways(), &setup.file.path);
    let flows = || {
        model
            .path
            .targets
            .iter()
            .flat_map(|target| target.failed_flows().map(move |own| (target, own)))
    };
    let gateway =
        flows().find_map(|(_, own)| own.silent_neighbor().filter(|own| gateways.contains(own)))?;
    let cut_off = || flows().filter(|(_, own)| own.silent_neighbor() == Some(gateway));
    let message = format!("{path} gives pods the gateway {gateway}, which does not answer");
    // A tenant can drop its own pods' ARP.
    let is_one_tenants = is_one_tenant(cut_off().filter_map(|(_, own)| own.pod));
    let claim = Hypothesis::new(Reason::CniConfigInvalid, path, message)
        .breaks((!is_one_tenants).then_some(Effect::NewPods))
        .breaks(cut_off().map(|(target, _)| Effect::of(target)));
    let evidence = [Evidence::observed(
        "no ARP or NDP reply reaches",
        list(cut_off().map(|(_, own)| own.sender())),
    )];
    // Where older pods fail too, it may be a router that is down.
    let finding = claim
        .with_evidence(evidence)
        .on_node_if(!is_one_tenants && model.path.tested_by().is_some());
    let summary = format!(
        r#"correct "gw", "gateway" or "isGateway" in {path}; then recreate the pods that have that gateway"#
    );
    Some(finding.fix(Fix::new(Affects::Node, summary).needs(no_agent_writes(path))))
}

fn missing_route(model: &Model, setup: &Setup) -> Option<Hypothesis> {
    let unrouted = || {
        let probes = model
            .facts
            .probes
            .iter()
            .filter(|probe| HOPS.contains(&probe.question.hop));
        probes.filter(|probe| {
            probe.had_no_route() && setup.gives_no_route_to(probe.question.target.ip())
        })
    };
    let lookups = unrouted().filter(|probe| probe.question.hop == Hop::Service);
    let mut lookups = lookups
        .filter_map(|probe| Some((model.facts.sender_of(probe)?, probe.question.target.ip())));
    let (first, address) = lookups.find(|(pod, server)| pod.has_family(*server))?;
    let pods: Vec<&Pod> = std::iter::once(first)
        .chain(lookups.map(|(pod, _)| pod))
        .collect();

    let (path, default) = (
        &setup.file.path,
        if address.is_ipv4() {
            "0.0.0.0/0"
        } else {
            "::/0"
        },
    );
    let routes = setup
        .main_plugin()
        .and_then(|plugin| plugin.routes.as_deref())
        .unwrap_or_default();
    let summary = format!(
        r#"add {{"dst": "{default}"}} to "routes" in the "ipam" section of {path}; then recreate the pods that have no route"#
    );
    let message = format!("{path} gives pods no route to cluster DNS at {address}");
    let finding = Hypothesis::new(Reason::CniConfigInvalid, path, message)
        .breaks([Effect::NewPods])
        .on_node(
            "its routes",
            if routes.is_empty() {
                "none".to_owned()
            } else {
                list(routes)
            },
        )
        .observed(
            "the network is unreachable in",
            list(pods.iter().map(|pod| pod.full_name())),
        )
        .fix(Fix::new(Affects::Node, summary).needs(no_agent_writes(path)));
    Some(finding.breaks(
        unrouted().map(|probe| Effect::Flows(probe.question.hop, probe.question.target.ip())),
    ))
}
