//! A configuration that gives pods no route to cluster DNS.

use crate::{
    diagnose::{Notes, path::reason_of},
    facts::{Hop, Pod},
    model::{Model, Setup, path::HOPS},
    report::{Affects, Claim, Fix, Reason, Severity},
    text::list,
};

/// A chained plugin may add the route, so a pod has to show that it lacks one.
pub fn check(model: &Model, setup: &Setup, notes: &mut Notes) {
    let unrouted = || {
        let probes = model.facts.probes.items().iter().filter(|probe| HOPS.contains(&probe.question.hop));
        probes.filter(|probe| probe.had_no_route() && setup.gives_no_route_to(probe.question.target.ip()))
    };
    let lookups = unrouted().filter(|probe| probe.question.hop == Hop::Service);
    let mut lookups = lookups.filter_map(|probe| Some((model.facts.sender_of(probe)?, probe.question.target.ip())));
    let Some((first, address)) = lookups.find(|(pod, server)| pod.has_family(*server)) else { return };
    let pods: Vec<&Pod> = std::iter::once(first).chain(lookups.map(|(pod, _)| pod)).collect();

    let (path, default) = (&setup.file.path, if address.is_ipv4() { "0.0.0.0/0" } else { "::/0" });
    let routes = setup.main_plugin().and_then(|plugin| plugin.routes.as_deref()).unwrap_or_default();
    let summary = format!(
        r#"add {{"dst": "{default}"}} to "routes" in the "ipam" section of {path}; then recreate the pods that have no route"#
    );
    let message = format!("{path} gives pods no route to cluster DNS at {address}");
    let finding = Claim::new(Reason::CniConfigInvalid, Severity::Failing, path, message)
        .on_node("its routes", if routes.is_empty() { "none".to_owned() } else { list(routes) })
        .observed("the network is unreachable in", list(pods.iter().map(|pod| pod.full_name())))
        .fix(Fix::new(Affects::Node, summary));
    notes.explains.extend(unrouted().map(|probe| (reason_of(probe.question.hop), finding.id.clone())));
    notes.add(finding);
}
