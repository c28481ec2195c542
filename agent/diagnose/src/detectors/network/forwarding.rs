//! A node that does not forward pods' packets.

use std::net::IpAddr;

use node53_facts::{Hop, IPV4_FORWARDING, IPV6_FORWARDING, Unreadable};

use super::{
    boot,
    failure::{Failure, matching},
};
use crate::{
    detectors::network::failure,
    hypothesis::{Effect, Hypothesis},
    model::Model,
    report::{Affects, Fix, Reason},
};

entries! {
    ForwardingDisabled =>
        "IP forwarding is off, so pods' packets cannot leave the node.",
        "The forwarding sysctls are read, globally and for each interface on the path. The finding names the sysctl.d file that sets them.",
        "Turn forwarding on, now and in that file.";
}

pub fn detect<'m>(model: &'m Model<'m>) -> Result<Vec<Hypothesis>, Unreadable> {
    let (Some(sysctls), true) = (model.facts.sysctls.get(), model.is_member()) else {
        return Ok(Vec::new());
    };
    let (failures, mut causes) = (failure::stopped(model), Vec::new());
    for (ipv6, global) in [(false, IPV4_FORWARDING), (true, IPV6_FORWARDING)] {
        if !model.has_pods(ipv6) || model.data_plane.bypasses_forwarding {
            continue;
        }
        sysctls.get(global).known()?;
        if let Some((key, explained)) = switched_off(model, ipv6, &failures) {
            let untested = (explained.is_empty() && !ipv6).then_some(Effect::Lookups);
            causes.push(
                word(model, &key, "this node forwards none of the pods' packets")
                    .stops(&explained)
                    .breaks(untested)
                    .breaks([Effect::Forwarding]),
            );
        }
    }
    Ok(causes)
}

/// Forwarding is off on a link by which other nodes' queries come in, and which no probe has
/// crossed.
pub fn inbound(model: &Model) -> Option<Hypothesis> {
    let crossed = crossed_links(model, false);
    let peers = model
        .facts
        .peers
        .iter()
        .filter(|peer| !crossed.contains(&Some(peer.link)));
    let key = peers
        .map(|peer| peer.pod_range.addr())
        .filter(IpAddr::is_ipv4)
        .find_map(|own| model.forwarding_off_for(own))?;
    let finding = word(
        model,
        &key,
        "other nodes' queries do not get to the DNS pod here",
    );
    Some(finding.inferred("not tested", "no probe from this node takes that way"))
}

/// The sysctl that is off, and the failures that have to cross its link.
fn switched_off<'m>(
    model: &Model,
    ipv6: bool,
    failures: &[Failure<'m>],
) -> Option<(String, Vec<Failure<'m>>)> {
    let crossed = crossed_links(model, ipv6);
    let off_for = |address: IpAddr| {
        let link = model.link_to(address).map(|link| link.index);
        let is_overruled = if ipv6 {
            !crossed.is_empty()
        } else {
            crossed.contains(&link)
        };
        model
            .forwarding_off_for(address)
            .filter(|_| address.is_ipv6() == ipv6 && !is_overruled)
    };
    // A packet is forwarded by the link that it comes in at: the pod's, and the reply's.
    let key_of = |failure: &Failure| {
        let destinations = failure.destinations();
        let is_unwalked = destinations.is_empty() && failure.walked().is_none();
        let leaves = is_unwalked
            || destinations
                .iter()
                .any(|&to| needs_forwarding(model, failure.hop(), failure.source, to));
        [failure.source]
            .into_iter()
            .chain(destinations)
            .find_map(off_for)
            .filter(|_| leaves)
    };
    let explained = matching(failures, |failure| key_of(failure).is_some());
    let untested = || {
        model
            .networked_pods()
            .flat_map(|pod| &pod.addresses)
            .find_map(|&address| off_for(address))
            .filter(|_| crossed.is_empty())
    };
    Some((
        explained.first().and_then(key_of).or_else(untested)?,
        explained,
    ))
}

/// Only what ends at the node, or crosses its bridge untranslated, needs none.
fn needs_forwarding(model: &Model, hop: Hop, source: IpAddr, destination: IpAddr) -> bool {
    !(model.is_local(destination)
        || (hop == Hop::Endpoint && model.share_a_bridge(source, destination)))
}

/// The links that an answered probe was forwarded between.
fn crossed_links(model: &Model, ipv6: bool) -> Vec<Option<u32>> {
    let mut links = Vec::new();
    for target in model
        .path
        .targets
        .iter()
        .filter(|target| target.address.is_ipv6() == ipv6)
    {
        for flow in target
            .flows
            .iter()
            .filter(|flow| flow.pod.is_some_and(|pod| !pod.host_network) && !flow.is_failing())
        {
            let receiver = flow.probes.iter().find_map(|probe| probe.receiver());
            let ends = flow
                .source()
                .zip(receiver.or((!target.is_virtual).then(|| target.address.ip())));
            let ends = ends.filter(|&(from, to)| needs_forwarding(model, Hop::Endpoint, from, to));
            links.extend(
                ends.into_iter()
                    .flat_map(|(from, to)| [from, to])
                    .map(|end| model.link_to(end).map(|link| link.index)),
            );
        }
    }
    links
}

fn word(model: &Model, key: &str, effect: &str) -> Hypothesis {
    let facts = model.facts;
    let set_by = boot::turned_off(facts, key).map_or(String::new(), |setting| {
        format!(", as {} sets it", setting.file)
    });
    let message = format!("{key} is 0{set_by}, so {effect}");
    Hypothesis::new(
        Reason::ForwardingDisabled,
        format_args!("sysctl/{key}"),
        message,
    )
    .on_node(key, 0)
    .with_evidence(boot::line_that_turns_off(facts, key))
    .fix(
        Fix::new(Affects::Node, "turn forwarding on, now and at boot")
            .run_all(boot::turn_on(facts, key)),
    )
}
