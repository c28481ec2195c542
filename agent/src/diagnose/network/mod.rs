//! What on this node stops those packets? Every cause that the node shows is reported, each with the hops that
//! it explains. A probe that succeeds overrules all of this.

mod conntrack;
mod firewall;
mod firewall_fixes;
mod routes;
mod services;
mod sysctls;

use std::net::IpAddr;

use ipnet::IpNet;

pub use self::{
    conntrack::is_gone,
    firewall::{captured_by_nat, stops_every_client},
};
use super::{Notes, Outcome, Verdict, cni, hops, is_member, path};
use crate::{
    facts::{Facts, Hop, IPV4_BRIDGE_FILTER, IPV6_BRIDGE_FILTER, Network, Probe, Sysctls, Unreadable},
    firewall::{End, Node, Packet, Ruleset, Walk},
    report::{Finding, Reason, Severity},
};

/// A failed probe, and what the rules do with it.
struct Failure<'a> {
    symptom: Reason,
    severity: Severity,
    probe: &'a Probe,
    /// The pod's address.
    source: IpAddr,
    walk: Option<Walk<'a>>,
}

impl Failure<'_> {
    fn hop(&self) -> Hop {
        self.probe.question.hop
    }

    fn target(&self) -> IpAddr {
        self.probe.question.target.ip()
    }

    fn is_translated(&self) -> bool {
        self.walk.iter().flat_map(|walk| &walk.requests).any(|request| request.dnat)
    }

    /// Where it is really headed. A Service's address that nothing translates leads nowhere.
    fn destinations(&self, node: &Context) -> Vec<IpAddr> {
        match &self.walk {
            Some(walk) if self.is_translated() => {
                walk.requests.iter().filter_map(|request| request.destination.address).collect()
            }
            _ if node.is_service(self) => Vec::new(),
            _ => vec![self.target()],
        }
    }
}

struct Context<'a> {
    facts: &'a Facts,
    network: &'a Network,
    sysctls: &'a Sysctls,
    ruleset: Option<Ruleset<'a>>,
}

/// A finding with the failures that it explains.
type Cause<'f, 'a> = (Finding, Vec<&'f Failure<'a>>);

impl<'a> Context<'a> {
    fn new(facts: &'a Facts) -> Result<Self, Unreadable> {
        let never_read = || Unreadable::new("the node's network", "it was not collected");
        Ok(Self {
            facts,
            network: facts.network.known()?.ok_or_else(never_read)?,
            sysctls: facts.sysctls.known()?.ok_or_else(never_read)?,
            ruleset: facts.rules.get().map(|rules| Ruleset::index(rules)),
        })
    }

    fn walk(&self, packet: Packet<'a>) -> Option<Walk<'a>> {
        let filter = self.sysctls.get(if packet.ipv6 { IPV6_BRIDGE_FILTER } else { IPV4_BRIDGE_FILTER });
        Some(
            self.ruleset
                .as_ref()?
                .walk(packet, &Node { network: self.network, filters_bridges: filter.get() == Some(&1) }),
        )
    }

    fn walk_probe(&self, probe: &Probe) -> Option<Walk<'a>> {
        self.walk(Packet::new(probe.question.protocol, End::from(probe.source?), probe.question.target))
    }

    fn failures(&self) -> Vec<Failure<'a>> {
        let mut failures = Vec::new();
        for broken in path::broken_hops(self.facts) {
            for probe in broken.probes().take(3) {
                let own = hops::pod_of(self.facts, probe).and_then(|pod| pod.addresses.first().copied());
                let Some(source) = probe.source.map(|source| source.ip()).or(own) else { continue };
                let walk = probe.outcome.was_stopped().then(|| self.walk_probe(probe)).flatten();
                failures.push(Failure { symptom: broken.reason, severity: broken.severity, probe, source, walk });
            }
        }
        failures
    }

    /// Whether the failed address is a virtual one, which exists only in rules.
    fn is_service(&self, failure: &Failure) -> bool {
        let by_url = failure.hop() == Hop::Api && failure.probe.question.target.port() != 443;
        let is_held = self.network.is_local(failure.target())
            && self.facts.sockets.items().iter().any(|socket| socket.address == failure.target());
        matches!(failure.hop(), Hop::Service | Hop::Api) && !by_url && !is_held
    }

    fn local_subnets(&self) -> Vec<IpNet> {
        cni::setup(self.facts).map(|setup| setup.subnets()).unwrap_or_default()
    }

    /// Every range that is known to hold pods.
    fn pod_ranges(&self) -> Vec<IpNet> {
        let cluster = cni::setup(self.facts).map(|setup| cni::cluster_ranges(self.facts, &setup)).unwrap_or_default();
        cluster.into_iter().map(|(_, range)| range).chain(self.local_subnets()).collect()
    }

    /// The widest of them that holds the address: pods on other nodes need the same fix.
    fn pod_range_of(&self, address: IpAddr) -> IpNet {
        let holding = self.pod_ranges().into_iter().filter(|range| range.contains(&address));
        holding.min_by_key(IpNet::prefix_len).unwrap_or_else(|| address.into())
    }

    fn provider(&self) -> Option<&'a str> {
        cni::setup(self.facts).map(|setup| crate::known::cni::name_of(setup.network))
    }

    /// A VPC CNI gives pods addresses that the network itself routes.
    fn is_in_uplink_subnet(&self, address: IpAddr) -> bool {
        self.network
            .uplink(address.is_ipv6())
            .is_some_and(|link| link.addresses.iter().any(|own| own.contains(&address)))
    }
}

fn worst(failures: &[&Failure]) -> Severity {
    // The API hop is only a warning while CoreDNS lives on what it knows; cut off by this node, it is broken.
    let severity = |failure: &&Failure| if failure.hop() == Hop::Api { Severity::Failing } else { failure.severity };
    failures.iter().map(severity).max().unwrap_or(Severity::Warning)
}

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Outcome {
    if !is_member(facts) {
        notes.add_all(Context::new(facts).iter().flat_map(sysctls::at_reboot));
        return Ok(Verdict::Skipped("this host has joined no cluster".to_owned()));
    }
    let node = Context::new(facts)?;
    let failures = node.failures();
    let stopped: Vec<&Failure> = failures.iter().filter(|failure| failure.probe.outcome.was_stopped()).collect();

    let mut causes: Vec<Cause> = Vec::new();
    causes.extend(sysctls::forwarding(&node, &stopped)?);
    causes.extend(sysctls::bridge_filter(&node, &failures)?);
    causes.extend(services::rules_missing(&node, &stopped));
    causes.extend(routes::overlap(&node, &stopped));
    causes.extend(routes::route_missing(&node, &stopped));
    causes.extend(conntrack::full(&node, &stopped));
    causes.extend(firewall::blocks(&node, &stopped));
    // These two rest on less, so they speak only for what nothing else explains.
    let unexplained = |causes: &[Cause]| -> Vec<&Failure> {
        stopped
            .iter()
            .copied()
            .filter(|failure| causes.iter().flat_map(|cause| &cause.1).all(|known| known.symptom != failure.symptom))
            .collect()
    };
    let more = routes::masquerade_missing(&node, &unexplained(&causes));
    causes.extend(more);
    let more = firewall::candidates(&node, &unexplained(&causes));
    causes.extend(more);
    let open = unexplained(&causes);

    for (finding, explained) in causes {
        notes.explains.extend(explained.iter().map(|failure| (failure.symptom, finding.id.clone())));
        notes.add(finding);
    }
    notes.add_all(routes::mtu_mismatch(&node));
    notes.add_all(conntrack::stale(facts));
    notes.add_all(sysctls::at_reboot(&node));
    notes.optional("the settings for the next boot", &node.sysctls.at_boot);
    notes.optional("stale conntrack entries", &facts.stale_flows);
    if open.is_empty() {
        return Ok(Verdict::Verified(
            match facts.probes.items().iter().any(|probe| probe.question.pod_uid.is_some()) {
                true => "nothing on this node stops the probes".to_owned(),
                false => "the sysctls are in order; without probes, no rule was read".to_owned(),
            },
        ));
    }
    if let Some(tables) = facts.rules.get().map(|rules| &rules.other_tables).filter(|tables| !tables.is_empty()) {
        notes.unverified(format!("the nftables tables {}, whose families are not walked", crate::text::list(tables)));
    }
    let exhausted = open.iter().flat_map(|failure| &failure.walk).any(|walk| walk.exhausted);
    let past_limit =
        exhausted.then(|| Unreadable::new("the rules", "they are past the limit of 2,000,000 steps or 64 levels"));
    let unread = facts.rules.error().or_else(|| facts.rules.get()?.unread.first()).cloned();
    match unread.or(past_limit) {
        Some(error) if open.iter().any(|failure| failure.severity == Severity::Failing) => return Err(error),
        // A node that is merely degraded must not turn `unknown` for want of a tool.
        Some(error) => notes.unverified(format!("the rules ({error})")),
        None if facts.rules.is_absent() => notes.unverified("the rules, which are listed at most once a minute"),
        None => {}
    }
    Ok(Verdict::Verified("nothing seen on this node explains the failed probes".to_owned()))
}
