//! The rule or policy that stops a failed probe.

use std::net::{IpAddr, SocketAddr};

use super::{Cause, Context, Failure, firewall_fixes, worst};
use crate::{
    diagnose::hops,
    facts::{Backend, Facts, Hop, Probe, Protocol},
    firewall::{End, Hit, Hook, Packet, Verdict},
    report::{Affects, Finding, Fix, Reason, Scope, Severity},
    text::{clip, list},
};

/// kube-proxy refuses a Service that has no endpoints. That is no firewall.
pub fn is_proxys(hit: &Hit) -> bool {
    hit.table == "kube-proxy" || ["KUBE-SERVICES", "KUBE-EXTERNAL-SERVICES"].contains(&hit.chain)
}

pub fn place(hit: &Hit) -> String {
    let table = if hit.dump.backend == Backend::Nftables {
        format!("{} {}", hit.family, hit.table)
    } else {
        hit.table.to_owned()
    };
    let position = hit.rule.map_or(String::new(), |(position, _)| format!(", rule {position}"));
    format!("{}, table {table}, chain {}{position}", hit.dump.backend, hit.chain)
}

fn quoted(hit: &Hit) -> String {
    let policy =
        if hit.dump.backend == Backend::Nftables { "policy drop".to_owned() } else { format!("-P {} DROP", hit.chain) };
    hit.rule.map_or(policy, |(_, text)| clip(text, 300))
}

fn describe(packet: &Packet) -> String {
    let end = |end: End| end.address.map_or("another node".to_owned(), |address| address.to_string());
    let service = if packet.is_reply { packet.source } else { packet.destination };
    let links = [("in", packet.input), ("out", packet.output)]
        .into_iter()
        .filter_map(|(way, link)| Some(format!(", {way} {}", link.filter(|name| !name.is_empty())?)));
    format!(
        "{}{} port {} from {} to {}{}",
        if packet.is_reply { "the reply on " } else { "" },
        packet.protocol,
        service.port.unwrap_or_default(),
        end(packet.source),
        end(packet.destination),
        links.collect::<String>()
    )
}

impl<'a> Context<'a> {
    /// The verdicts on the probe, and on the tunnel's packets that would carry its reply.
    fn verdicts(&self, failure: &Failure<'a>) -> Vec<Verdict<'a>> {
        // Untranslated, a Service's address meets rules that its real packets never would.
        let Some(walk) = failure.walk.as_ref().filter(|_| failure.is_translated() || !self.is_service(failure)) else {
            return Vec::new();
        };
        let mut verdicts = vec![walk.verdict.clone()];
        let ports: Option<Vec<u16>> =
            failure.destinations(self).iter().map(|&address| self.network.link_to(address)?.tunnel_port).collect();
        let uplink = self
            .network
            .uplink(false)
            .and_then(|link| Some((link, link.addresses.iter().find(|own| own.addr().is_ipv4())?)));
        if let (Some(&[port, ..]), Some((link, own))) = (ports.as_deref(), uplink) {
            let mut outer = Packet::new(Protocol::Udp, End::default(), SocketAddr::new(own.addr(), port));
            (outer.input, outer.expects_reply) = (Some(link.name.as_str()), false);
            verdicts.extend(self.walk(outer).map(|walk| walk.verdict));
        }
        verdicts
    }
}

fn victims(failures: &[&Failure]) -> String {
    list(failures.iter().map(|failure| match failure.hop() {
        Hop::Service | Hop::Endpoint => "cluster DNS",
        Hop::Api => "the API server",
        _ => "the upstream",
    }))
}

/// One finding for all of them: a firewall that lacks a rule for pods is one fault, wherever it bites.
pub fn blocks<'f, 'a>(node: &Context<'a>, failures: &[&'f Failure<'a>]) -> Option<Cause<'f, 'a>> {
    let (mut hits, mut explained): (Vec<Hit>, Vec<&Failure>) = Default::default();
    for &failure in failures {
        let before = hits.len();
        for verdict in node.verdicts(failure) {
            if let Verdict::Blocks(found) = verdict {
                hits.extend(found.into_iter().filter(|hit| !is_proxys(hit)));
            }
        }
        explained.extend((hits.len() > before).then_some(failure));
    }
    let first = hits.first()?;
    let owner = firewall_fixes::owner(node, first);
    let message = format!(
        "{owner} stops pods on their way to {}: {} in chain {}",
        victims(&explained),
        clip(quoted(first).split(" # handle ").next().unwrap_or_default(), 120),
        first.chain
    );
    let mut finding = Finding::new(Reason::FirewallBlocks, worst(&explained), "firewall", message);
    let mut shown = Vec::new();
    for hit in &hits {
        if !shown.contains(&place(hit)) {
            finding = finding.observed(place(hit), quoted(hit)).inferred("the packet", describe(&hit.packet));
            shown.push(place(hit));
        }
    }
    let accepted = explained.iter().flat_map(|failure| &failure.walk).flat_map(|walk| &walk.accepted_by);
    if let Some(other) =
        accepted.into_iter().find(|hit| hit.hook == first.hook && hit.dump.backend != first.dump.backend)
    {
        let why = format!(
            "{} accepts it, but {} gets its own say, and one drop is enough",
            other.dump.backend, first.dump.backend
        );
        finding = finding.observed(place(other), quoted(other)).inferred("no help", why);
    }
    Some((finding.fixes(firewall_fixes::fixes(node, &hits)), explained))
}

pub fn candidates<'f, 'a>(node: &Context<'a>, failures: &[&'f Failure<'a>]) -> Option<Cause<'f, 'a>> {
    let (mut rules, mut explained): (Vec<(String, String)>, Vec<&Failure>) = Default::default();
    for &failure in failures {
        let undecided = node
            .verdicts(failure)
            .into_iter()
            .flat_map(|verdict| if let Verdict::Undecidable(hits) = verdict { hits } else { Vec::new() });
        // A refusal is not the work of a rule that drops.
        let fits = |hit: &Hit| {
            failure.probe.outcome == crate::facts::Outcome::Timeout || quoted(hit).to_lowercase().contains("reject")
        };
        let found: Vec<_> =
            undecided.filter(|hit| !is_proxys(hit) && fits(hit)).map(|hit| (place(&hit), quoted(&hit))).collect();
        explained.extend((!found.is_empty()).then_some(failure));
        rules.extend(found);
    }
    rules.sort();
    rules.dedup();
    if rules.is_empty() {
        return None;
    }
    let message = format!(
        "a firewall rule may stop pods on their way to {}; it depends on a match that node53 cannot judge",
        victims(&explained)
    );
    let severity = explained.iter().map(|failure| failure.severity).max()?;
    let finding =
        Finding::new(Reason::FirewallBlocks, severity, "firewall/undecided", message).scope(Scope::Undetermined);
    let finding = rules
        .iter()
        .take(8)
        .fold(finding, |finding, (place, rule)| finding.inferred(format_args!("candidate: {place}"), rule));
    Some((
        finding.fix(Fix::new(Affects::Node, "run node53 check again, and see which candidate's counter rises")),
        explained,
    ))
}

/// Whether the rules that stop one pod would stop a pod at any other address too. A DNS pod's own query gets by
/// many such rules, since kube-proxy marks and accepts what turns round.
pub fn stops_every_client(facts: &Facts) -> bool {
    let stops_another = |probe: &Probe| {
        let (node, source) = (Context::new(facts).ok()?, probe.source?.ip());
        let is_free = |address: &IpAddr| {
            !node.network.is_local(*address) && facts.pods.items().iter().all(|pod| !pod.addresses.contains(address))
        };
        let subnet = node.local_subnets().into_iter().find(|subnet| subnet.contains(&source))?;
        let other = End { address: Some(subnet.hosts().skip(1).take(1024).find(is_free)?), port: None };
        let mut packet = Packet::new(probe.question.protocol, other, probe.question.target);
        // A rule for one pod's own link is that pod's policy.
        packet.input = Some(&node.network.link_to(source).filter(|link| link.kind.as_deref() == Some("bridge"))?.name);
        let Verdict::Blocks(hits) = node.walk(packet)?.verdict else { return None };
        Some(
            hits.iter().any(|hit| {
                firewall_fixes::owner(&node, hit) != firewall_fixes::Owner::NetworkPolicy && !is_proxys(hit)
            }),
        )
    };
    hops::contradicted_by_dns_pod_alone(facts).and_then(stops_another) == Some(true)
}

pub fn captured_by_nat(facts: &Facts) -> Option<Finding> {
    let (probe, receiver) = facts.probes.items().iter().find_map(|probe| Some((probe, probe.redirected_to?)))?;
    let resolver = probe.question.target.ip();
    let pod = facts.pods.items().iter().find(|pod| !pod.host_network && pod.addresses.contains(&receiver));
    let taker = pod.map_or(receiver.to_string(), |pod| format!("pod {}/{}", pod.namespace, pod.name));
    let message = format!("a NAT rule for port 53 sends the host's queries for {resolver} to {taker}");
    let mut finding =
        Finding::new(Reason::PortCapturedByNat, Severity::Warning, format_args!("address/{resolver}"), message)
            .observed(format_args!("a query to {resolver}"), format_args!("went to {receiver}, by conntrack"));
    let node = Context::new(facts).ok();
    if let Some(hit) =
        node.and_then(|node| node.walk_probe(probe)?.translated_by).filter(|hit| hit.hook == Hook::Output)
    {
        finding = finding.observed(place(&hit), quoted(&hit));
    }
    let fix = format!(
        "give the hostPort of {taker} a hostIP that is not loopback, or give it or its LoadBalancer Service another port"
    );
    Some(finding.fix(Fix::new(Affects::Pod, fix)))
}
