//! A configuration that gives pods no route to cluster DNS, or a gateway that is not there.

use node53_facts::{Hop, Pod, text::list};

use super::config::no_agent_writes;
use crate::{
    detectors::{Notes, path::reason_of},
    model::{Model, Setup, Standing, path::HOPS},
    report::{Affects, Claim, Evidence, Fix, Reason, Severity},
};

/// A pod has to show it, since something else may correct its routes.
pub fn check(model: &Model, setup: &Setup, notes: &mut Notes) {
    note_missing_route(model, setup, notes);
    note_silent_gateway(model, setup, notes);
}

fn note_silent_gateway(model: &Model, setup: &Setup, notes: &mut Notes) {
    let (gateways, path) = (model.outside_gateways(), &setup.file.path);
    let attempts = || {
        model
            .path
            .targets
            .iter()
            .flat_map(|target| target.failed_attempts().map(move |own| (target, own)))
    };
    let Some(gateway) =
        attempts().find_map(|(_, own)| own.silent_neighbor().filter(|own| gateways.contains(own)))
    else {
        return;
    };
    let cut_off = || attempts().filter(|(_, own)| own.silent_neighbor() == Some(gateway));
    let message = format!("{path} gives pods the gateway {gateway}, which does not answer");
    // A tenant can drop its own pods' ARP.
    let pods = || cut_off().filter_map(|(_, own)| own.pod);
    let is_one_tenants = pods().all(|pod| {
        Standing::of(Some(pod)) == Standing::Tenant
            && pods().all(|other| other.namespace == pod.namespace)
    });
    let claim = Claim::new(
        Reason::CniConfigInvalid,
        Severity::failing_if(!is_one_tenants),
        path,
        message,
    );
    let evidence = [Evidence::observed(
        "no ARP or NDP reply reaches",
        list(cut_off().map(|(_, own)| own.sender())),
    )];
    // Where older pods fail too, it may be a router that is down.
    let finding = match model.path.tested_by() {
        Some(_) if !is_one_tenants => claim.on_node_given(evidence),
        _ => claim.undetermined().with_evidence(evidence),
    };
    let summary = format!(
        r#"correct "gw", "gateway" or "isGateway" in {path}; then recreate the pods that have that gateway"#
    );
    notes
        .explains
        .extend(cut_off().map(|(target, _)| (reason_of(target.hop), finding.id.clone())));
    notes.add(finding.fix(Fix::new(Affects::Node, summary).needs(no_agent_writes(path))));
}

fn note_missing_route(model: &Model, setup: &Setup, notes: &mut Notes) {
    let unrouted = || {
        let probes = model
            .facts
            .probes
            .items()
            .iter()
            .filter(|probe| HOPS.contains(&probe.question.hop));
        probes.filter(|probe| {
            probe.had_no_route() && setup.gives_no_route_to(probe.question.target.ip())
        })
    };
    let lookups = unrouted().filter(|probe| probe.question.hop == Hop::Service);
    let mut lookups = lookups
        .filter_map(|probe| Some((model.facts.sender_of(probe)?, probe.question.target.ip())));
    let Some((first, address)) = lookups.find(|(pod, server)| pod.has_family(*server)) else {
        return;
    };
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
    let finding = Claim::new(Reason::CniConfigInvalid, Severity::Failing, path, message)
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
    notes
        .explains
        .extend(unrouted().map(|probe| (reason_of(probe.question.hop), finding.id.clone())));
    notes.add(finding);
}
