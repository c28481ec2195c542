//! Does each hop answer, asked from inside a pod?

use std::net::SocketAddr;

use super::{
    Notes, Outcome, Verdict, dns_pods,
    hops::{self, Target},
    is_member,
};
use crate::{
    facts::{DnsRole, Facts, Hop, Outcome as Answer, Probe, Protocol, Signal},
    report::{Affects, Finding, Fix, HopState, Path, PathHop, ProbeFacts, Reason, Scope, Severity},
    text::{inert, list},
};

const HOPS: [Hop; 4] = [Hop::Service, Hop::Endpoint, Hop::Api, Hop::Upstream];

/// A hop with at least one address that failed.
pub struct Broken<'a> {
    pub reason: Reason,
    pub severity: Severity,
    /// UDP first.
    pub failed: Vec<Target<'a>>,
}

impl<'a> Broken<'a> {
    pub fn probes(&self) -> impl Iterator<Item = &'a Probe> {
        self.failed.iter().filter_map(Target::failure)
    }
}

pub fn broken_hops(facts: &Facts) -> Vec<Broken<'_>> {
    HOPS.into_iter().filter_map(|hop| broken(facts, hop)).collect()
}

fn broken(facts: &Facts, hop: Hop) -> Option<Broken<'_>> {
    let asked = hops::targets(facts).into_iter().filter(|target| target.hop() == hop && target.attempts() > 0);
    let (mut failed, working): (Vec<Target>, Vec<Target>) = asked.partition(|target| target.failure().is_some());
    failed.retain(|target| !cannot_turn_round(facts, target));
    failed.sort_by_key(Target::protocol);
    // A single timeout may be a lost packet.
    let is_sure = |target: &Target| {
        target.attempts() > 1 || target.failure().is_some_and(|probe| probe.outcome != Answer::Timeout)
    };
    let service_fails = hops::service_resolves(facts) == Some(false);
    if failed.is_empty() || !(failed.iter().any(is_sure) || failed.len() > 1 || service_fails) {
        return None;
    }
    let udp_works = working.iter().any(|target| target.protocol() == Protocol::Udp);
    let some_endpoint_is_dead = || {
        let endpoints: Vec<Target> =
            hops::targets(facts).into_iter().filter(|target| target.hop() == Hop::Endpoint).collect();
        let answers = |target: &Target| target.protocol() == Protocol::Udp && target.success().is_some();
        let is_dead = |target: &Target| {
            target.failure().is_some()
                && !endpoints.iter().any(|same| same.address() == target.address() && answers(same))
        };
        endpoints.iter().any(is_dead) && endpoints.iter().any(answers)
    };
    let (reason, failing) = match hop {
        // With one dead endpoint among others, a query to the Service fails by chance.
        Hop::Service
            if some_endpoint_is_dead()
                && failed.iter().all(|target| target.failure().is_some_and(|probe| probe.outcome.was_stopped())) =>
        {
            return None;
        }
        Hop::Service => (Reason::DnsServiceUnreachable, !udp_works),
        // A NetworkPolicy may let pods through the Service alone.
        Hop::Endpoint => (Reason::DnsEndpointUnreachable, !udp_works && hops::service_resolves(facts) != Some(true)),
        // A running CoreDNS answers from what it has learnt.
        Hop::Api => (
            Reason::ApiServiceUnreachable,
            hops::service_resolves(facts) != Some(true)
                || dns_pods::servers(facts).any(|server| !server.is_listening()),
        ),
        _ => (Reason::UpstreamUnreachable, working.is_empty()),
    };
    Some(Broken { reason, severity: Severity::failing_if(failing), failed })
}

/// Without hairpin mode, a DNS pod's query cannot come back to it through the Service, while other pods' would.
fn cannot_turn_round(facts: &Facts, target: &Target) -> bool {
    let by_dns_pods = target.probes.iter().all(|probe| {
        probe.outcome == Answer::Timeout && hops::pod_of(facts, probe).is_some_and(|pod| pod.dns_role.is_some())
    });
    let ports = || facts.network.get().into_iter().flat_map(|network| &network.links).filter_map(|link| link.hairpin);
    target.hop() == Hop::Service && by_dns_pods && ports().next().is_some() && ports().all(|hairpin| !hairpin)
}

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Outcome {
    let skipped = |why: String| Ok(Verdict::Skipped(why));
    if let Some(uid) = facts.placement.untrusted_owner {
        return skipped(format!(
            "kubelet belongs to uid {uid}; root probes its addresses only with --kubelet-user {uid}"
        ));
    }
    if !is_member(facts) {
        return skipped("this host has joined no cluster".to_owned());
    }
    let Some(probes) = facts.probes.known()? else { return skipped("probes are switched off".to_owned()) };
    notes.add_all(broken_hops(facts).iter().map(|broken| finding(facts, broken)));
    facts.pods.known()?;
    facts.kubelet.known()?;
    let targets = hops::targets(facts);
    for probe in probes.iter().filter(|probe| HOPS.contains(&probe.question.hop)) {
        match (&probe.outcome, &probe.question.pod_uid) {
            (Answer::NotSent(error), _) => return Err(error.clone()),
            (_, Some(uid)) if hops::is_isolated(facts, uid) => {
                notes.unverified(format!(
                    "{}, which alone gets no answer, as under a NetworkPolicy",
                    hops::origin(facts, probe)
                ));
            }
            _ => {}
        }
    }
    if targets.iter().any(|target| cannot_turn_round(facts, target)) {
        notes.unverified("the Service: only a DNS pod could ask, and the bridge has no hairpin mode");
    }
    let answered = targets.iter().filter(|target| target.is_on_path() && target.success().is_some());
    let mut answered: Vec<Hop> = answered.map(Target::hop).collect();
    answered.dedup();
    let name = |hop: &Hop| match hop {
        Hop::Service => "the Service",
        Hop::Endpoint => "its endpoints",
        Hop::Api => "the API server",
        _ => "the upstream",
    };
    match targets.iter().any(Target::is_on_path) {
        true => Ok(Verdict::Verified(format!("answers from {}", list(answered.iter().map(name))))),
        false => skipped("there is no pod to ask from".to_owned()),
    }
}

fn endpoint_name(facts: &Facts, address: SocketAddr) -> String {
    let endpoint = hops::endpoints(facts).into_iter().find(|endpoint| endpoint.address == address);
    match endpoint.map(|endpoint| (endpoint.pod, endpoint.node)) {
        Some((Some(pod), Some(node))) => format!("{pod} at {} on {node}", address.ip()),
        _ => address.ip().to_string(),
    }
}

fn finding(facts: &Facts, broken: &Broken) -> Finding {
    let first = broken.probes().next().unwrap_or(broken.failed[0].probes[0]);
    let (target, outcome) = (first.question.target, &first.outcome);
    let over = if first.question.protocol == Protocol::Tcp { " over TCP" } else { "" };
    let addresses = list(broken.failed.iter().map(|target| target.address().ip()));
    let compare = "compare with another node: if it fails there too, the cause is not this node";
    let (subject, message, fix) = match first.question.hop {
        Hop::Service => {
            ("dns-service", format!("pods get no cluster name resolved by {addresses}{over}: {outcome}"), compare)
        }
        Hop::Endpoint => (
            "dns-endpoints",
            format!(
                "pods get no answer from the DNS pod {}{over}: {outcome}",
                list(broken.failed.iter().map(|target| endpoint_name(facts, target.address())))
            ),
            "run node53 check on that pod's node, and check what lies between the two nodes",
        ),
        Hop::Api => (
            "api-service",
            format!("the DNS pod cannot reach the API server at {target}: {outcome}"),
            "check that the API server runs, and that this node reaches it",
        ),
        _ => (
            "upstream",
            format!("the DNS pod gets no answer from its upstream {addresses}: {outcome}"),
            "check that server and the way to it, or use another upstream",
        ),
    };
    let from_node = broken.failed.iter().find_map(Target::by_node);
    let scope = match outcome {
        Answer::Answered { .. } => Scope::Cluster,
        Answer::Refused if from_node.is_some_and(|probe| probe.outcome == Answer::Refused) => Scope::Cluster,
        _ => Scope::Undetermined,
    };
    let mut finding = Finding::new(broken.reason, broken.severity, subject, message).scope(scope);
    for probe in broken.failed.iter().flat_map(|target| &target.probes) {
        let source =
            format!("{} {} from {}", probe.question.protocol, probe.question.target, hops::origin(facts, probe));
        if finding.evidence.iter().all(|known| known.source != source) {
            finding = finding.observed(source, &probe.outcome);
        }
    }
    let logged = |wanted| {
        dns_pods::servers(facts).flat_map(|server| server.current_lines()).find(move |line| line.signal == wanted)
    };
    match first.question.hop {
        Hop::Api => finding.observed_if("log", logged(Signal::ApiUnreachable).map(|line| &line.text)),
        Hop::Upstream => finding.observed_if("log", logged(Signal::UpstreamTimeout).map(|line| &line.text)),
        Hop::Service if *outcome == Answer::Timeout => with_offload(facts, finding),
        _ => finding,
    }
    .fix(Fix::new(Affects::Cluster, fix))
}

/// NAT spoils an offloaded checksum inside VXLAN on some kernels, and only traffic to a Service is translated.
fn with_offload(facts: &Facts, finding: Finding) -> Finding {
    let tunnel = hops::targets(facts)
        .iter()
        .filter(|target| target.hop() == Hop::Endpoint && target.success().is_some())
        .find_map(|target| {
            facts.network.get()?.link_to(target.address().ip()).filter(|link| link.tunnel_port.is_some())
        });
    let Some(tunnel) = tunnel else { return finding };
    let offload = facts
        .rules
        .get()
        .and_then(|rules| rules.checksum_offload.iter().find(|(link, _)| *link == tunnel.name))
        .and_then(|(_, on)| on.get());
    if offload == Some(&false) {
        return finding;
    }
    let command = format!("ethtool -K {} tx-checksum-ip-generic off", crate::text::quote(&tunnel.name));
    finding
        .observed("the endpoint's own address", format_args!("answers across {}", tunnel.name))
        .observed_if(format_args!("checksum offload on {}", tunnel.name), offload.map(|_| "on"))
        .inferred("likely cause", "checksum offload, which some kernels and drivers get wrong after NAT inside VXLAN")
        .fix(
            Fix::new(
                Affects::Node,
                "turn checksum offload off on the tunnel; if that helps, repeat it from a udev rule",
            )
            .run(super::commands::in_node(facts, command)),
        )
}

pub(super) fn describe(facts: &Facts, sent: &[Probe]) -> Option<Path> {
    let targets = hops::targets(facts);
    let broken: Vec<Hop> = broken_hops(facts).iter().map(|broken| broken.failed[0].hop()).collect();
    let is_down =
        |server: &dns_pods::Server| server.pod().dns_role == Some(DnsRole::Cluster) && server.last_exit().is_some();
    let down_here = dns_pods::servers(facts).find(is_down).filter(|_| hops::service_resolves(facts) != Some(true));
    let no_endpoint =
        hops::endpoints(facts).is_empty() && (down_here.is_some() || facts.cluster.endpoints.get().is_some());
    let hop = |hop: Hop| {
        let own = || targets.iter().filter(|target| target.hop() == hop);
        let shown = own().find(|target| target.failure().is_some()).or(own().next()).map(Target::address);
        let state = match hop {
            // The Service is not to blame for what lies behind it.
            Hop::Service if broken.contains(&hop) && (no_endpoint || broken.contains(&Hop::Endpoint)) => {
                HopState::Unprobed
            }
            Hop::Endpoint if no_endpoint => HopState::Broken,
            _ if broken.contains(&hop) => HopState::Broken,
            _ if own().any(|target| target.success().is_some()) => HopState::Ok,
            _ => HopState::Unprobed,
        };
        let label = match (hop, shown) {
            (Hop::Endpoint, _) => {
                let pod = hops::endpoints(facts)
                    .into_iter()
                    .find(|endpoint| Some(endpoint.address) == shown)
                    .and_then(|endpoint| endpoint.pod);
                pod.or(down_here.map(|server| server.pod().name.clone())).unwrap_or_else(|| "DNS pod".to_owned())
            }
            (Hop::Api, Some(_)) => "API server".to_owned(),
            (Hop::Upstream, Some(address)) => format!("upstream {}", address.ip()),
            (_, Some(address)) => address.ip().to_string(),
            (Hop::Service, None) => "DNS Service".to_owned(),
            (_, None) => return None,
        };
        Some(PathHop { hop, label: inert(label), state })
    };
    let probe = |probe: &Probe| ProbeFacts {
        hop: probe.question.hop,
        pod: hops::pod_of(facts, probe).map(|pod| inert(format!("{}/{}", pod.namespace, pod.name))),
        target: probe.question.target,
        protocol: probe.question.protocol,
        ok: hops::succeeded(probe),
        result: inert(probe.outcome.to_string()),
        seconds: probe.microseconds as f64 / 1e6,
    };
    (targets.iter().any(Target::is_on_path))
        .then(|| Path { hops: HOPS.into_iter().filter_map(hop).collect(), probes: sent.iter().map(probe).collect() })
}
