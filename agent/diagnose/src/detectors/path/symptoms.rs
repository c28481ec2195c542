//! The finding for a hop that fails, whatever the cause.

use std::net::IpAddr;

use node53_facts::{
    Carrier, ComponentKind, Hop, Outcome, Probe, Protocol, Signal,
    text::{list, quote},
};

use crate::{
    detectors::{commands, network::enforcer, steps, steps::Placed, trace_words},
    hypothesis::{Effect, Hypothesis},
    model::{
        Model, SenderClass,
        path::{Flow, State, Target},
        trace::{Obstacle, Place},
    },
    report::{Affects, Evidence, Fix, Reason},
};

entries! {
    ApiServiceUnreachable =>
        "A DNS pod cannot reach the API server, and so cannot learn about Services.",
        "A TCP connection is opened from inside the DNS pod, to the address that the pod itself uses.",
        "If the report names a cause, fix that. Otherwise check the API server and the network in between.",
        "CoreDNS": "dial tcp ...:443: i/o timeout",
        "CoreDNS": "starting server with unsynced Kubernetes API",
        "CoreDNS": "plugin/ready: Still waiting on: \"kubernetes\"";

    DnsEndpointUnreachable =>
        "A DNS pod does not answer at its pod IP.",
        "Each of the Service's endpoints is queried from inside a pod. A lost query is retried, also from other pods and from the node.",
        "If the report names a cause, fix that. Otherwise run node53 on that pod's node.";

    CacheUpstreamUnreachable =>
        "NodeLocal DNSCache gets no answer from the address that it forwards cluster names to.",
        "That address is queried from the cache's network namespace, over the protocol that its Corefile sets.",
        "If the report names a cause, fix that. Otherwise check the Service kube-dns-upstream.";

    DnsServiceUnreachable =>
        "The nameserver in pods' resolv.conf does not resolve cluster names.",
        "It is queried over UDP and TCP from inside a pod, and a failure is confirmed from a second pod.",
        "If the report names a cause, fix that. Otherwise compare with another node.",
        "dig, nslookup": "no servers could be reached",
        "glibc, and so Python, Ruby and PHP": "Temporary failure in name resolution",
        "musl": "getaddrinfo ... Try again",
        "Java": "UnknownHostException",
        "Netty": "DnsNameResolverTimeoutException",
        "Node.js": "EAI_AGAIN",
        "Python": "gaierror",
        "curl": "Could not resolve host",
        "BusyBox": "bad address",
        "Go": "lookup ... on ...:53: ... i/o timeout";

    UpstreamUnreachable =>
        "A DNS pod's upstream server does not answer, so external names do not resolve.",
        "Each upstream is queried from inside the DNS pod. Any reply counts as reachable, even REFUSED or NXDOMAIN.",
        "If the report names a cause, fix that. Otherwise check the server and the network path to it.",
        "CoreDNS": "plugin/errors: ... read udp ...:53: i/o timeout";
}

const EVIDENCE_LIMIT: usize = 12;

/// One for each broken hop. Where `causes` explain some of its addresses, it is about the others.
pub fn of(model: &Model, causes: &[Hypothesis]) -> Vec<Hypothesis> {
    let mut symptoms = Vec::new();
    for &hop in &model.path.broken {
        let mut failed: Vec<&Target> = model.path.failing(hop).collect();
        let mut apart = failed.clone();
        apart.retain(|target| {
            fails_elsewhere(model, target)
                && !causes
                    .iter()
                    .any(|cause| cause.explains(&Effect::of(target)))
        });
        if !apart.is_empty()
            && failed.iter().any(|target| {
                causes
                    .iter()
                    .any(|cause| cause.explains(&Effect::of(target)))
            })
        {
            failed = apart;
        }
        let effects: Vec<Effect> = failed.iter().copied().map(Effect::of).collect();
        symptoms.extend(word(model, hop, &failed).map(|symptom| {
            symptom
                .breaks(effects.clone())
                .depends_on(effects)
                .depends_on(dependencies(model, hop))
        }));
    }
    symptoms
}

/// Whether its probes are seen to get across this node. Others may share a cause that has a name.
fn fails_elsewhere(model: &Model, target: &Target) -> bool {
    target.failed_flows().any(|flow| match &flow.traced {
        Some(traced) if traced.ending.is_some() => traced.ended_elsewhere(model),
        _ => flow.left_unanswered(),
    })
}

/// What a hop needs, nearest first.
fn dependencies(model: &Model, hop: Hop) -> Vec<Effect> {
    use Effect::{Endpoints, Lookups, PodNetwork};
    match hop {
        Hop::Service => vec![
            Lookups,
            Endpoints,
            Effect::Hop(Hop::Cache),
            Effect::Hop(Hop::Endpoint),
            Effect::Hop(Hop::Api),
            Effect::Component(ComponentKind::ControlPlane),
            PodNetwork,
        ],
        Hop::Cache => vec![Endpoints, Effect::Hop(Hop::Endpoint), PodNetwork],
        // The API server is then a pod of this node.
        Hop::Api if model.needs_control_plane() => [&[PodNetwork], &Effect::POD_HOSTS[..]].concat(),
        _ => vec![PodNetwork],
    }
}

fn reason_of(hop: Hop) -> Reason {
    match hop {
        Hop::Service => Reason::DnsServiceUnreachable,
        Hop::Cache => Reason::CacheUpstreamUnreachable,
        Hop::Endpoint => Reason::DnsEndpointUnreachable,
        Hop::Api => Reason::ApiServiceUnreachable,

        _ => Reason::UpstreamUnreachable,
    }
}

fn word(model: &Model, hop: Hop, failed: &[&Target]) -> Option<Hypothesis> {
    let first = *failed.first()?;
    let loss = first.failed_flows().find_map(Flow::loss)?;
    let (subject, message) = message(model, failed, loss);
    let watched = first.failed_flows().find(|flow| flow.place().is_some());
    // A Service's query ends now here and now there.
    let end = watched
        .filter(|_| !first.is_virtual)
        .and_then(|flow| ending(model, flow));
    let message = message + &end.map_or(String::new(), |end| format!("; {end}"));
    let blindness = is_helper_blind(model, first)
        .then_some("; that is slirp4netns, whose sandbox cannot read the host's /etc/resolv.conf");
    let claim = Hypothesis::new(
        reason_of(hop),
        subject,
        message + blindness.unwrap_or_default(),
    );
    let finding = if is_helper_silent(model, first) {
        claim.on_node(
            first.address.ip(),
            "is slirp4netns or pasta, which passes queries on to the host's resolver",
        )
    } else {
        claim.in_cluster_if(is_clusters(model, first, loss))
    };
    let flows = failed
        .iter()
        .flat_map(|target| target.flows.iter().map(move |flow| (target, flow)));
    let counted = flows
        .filter(|(_, flow)| flow.exclusion.is_none())
        .take(EVIDENCE_LIMIT);
    let finding =
        finding.with_evidence(counted.filter_map(|(target, flow)| evidence(target, flow)));
    let finding = finding
        .with_evidence(
            watched
                .into_iter()
                .flat_map(|flow| trace_words::evidence(model, flow)),
        )
        .observed_if(
            "what stopped it",
            first
                .failed_flows()
                .find_map(|flow| trace_words::cause(model, flow)),
        );
    let logged = |wanted| {
        model
            .servers()
            .flat_map(|server| server.current_lines())
            .find(|line| line.signal == wanted)
            .map(|line| &line.text)
    };
    let finding = match hop {
        Hop::Endpoint => with_route(model, first.address.ip(), finding)
            .observed_if("its last error", last_error(model, first.address.ip())),
        Hop::Api => finding.observed_if("log", logged(Signal::ApiUnreachable)),
        Hop::Upstream => finding.observed_if("log", logged(Signal::UpstreamTimeout)),
        Hop::Service
            if loss.outcome == Outcome::Timeout
                && watched.is_none_or(|own| open_tunnel(own).is_some()) =>
        {
            with_offload(model, finding)
        }
        _ => finding,
    };
    let mut same_address = model
        .path
        .on(hop)
        .filter(|target| target.address == first.address);
    let is_all_lost = same_address.all(|target| target.best_answered().is_none());
    Some(
        finding
            .leads(watched.filter(|_| is_all_lost).and_then(open_tunnel))
            .leads([next_step(model, first)])
            .leads(enforcer::ask(model).filter(|_| first.may_be_policy)),
    )
}

/// Of a DNS pod on this node.
fn last_error<'a>(model: &Model<'a>, address: IpAddr) -> Option<&'a str> {
    let server = model
        .servers()
        .find(|server| !server.pod().host_network && server.pod().addresses.contains(&address))?;
    let program = model
        .lifecycle_of(server.pod())?
        .program(&server.container.container)?;
    Some(&program.latest.log.get()?.last.as_ref()?.text)
}

/// A node cannot read another's address, so it cannot tell a wrong gateway from a node that is
/// down.
fn with_route(model: &Model, address: IpAddr, finding: Hypothesis) -> Hypothesis {
    let Some(network) = model.facts.network.get() else {
        return finding;
    };
    // A routing rule may have chosen that table, as Calico's does for WireGuard.
    if network
        .routes
        .iter()
        .any(|route| !route.is_main() && route.destination.contains(&address))
    {
        return finding;
    }
    let route = network.route_to(address);
    let is_direct = model
        .link_to(address)
        .is_some_and(|link| link.tunnel_port.is_none());
    let route = route.filter(|route| {
        is_direct
            && route
                .gateway
                .is_some_and(|gateway| !model.is_local(gateway))
            && route.destination.prefix_len() > 0
    });
    let peer = model
        .endpoint_at(address)
        .and_then(|endpoint| endpoint.node.as_deref());
    let Some((route, peer)) = route.zip(peer) else {
        return finding;
    };
    let hint = format!(
        "{}; its gateway should be {peer}, or a router on the way",
        trace_words::of_route(model, route)
    );
    finding.observed(format_args!("the route to {address}"), hint)
}

/// Where it ended, unless that is a finding of its own.
fn ending(model: &Model, flow: &Flow) -> Option<String> {
    let traced = flow.traced.as_ref()?;
    match &traced.obstacle {
        Some(obstacle @ Obstacle::Unresolved { .. }) => {
            Some(trace_words::of_obstacle(model, obstacle))
        }
        _ => trace_words::place(model, traced).filter(|_| traced.ended_elsewhere(model)),
    }
}

fn open_tunnel(flow: &Flow) -> Option<Fix> {
    // A refusal has come back through it.
    let is_silent = flow.losses().all(|probe| probe.outcome == Outcome::Timeout);
    let ending = flow
        .ending()
        .filter(|ending| is_silent && ending.place == Place::LeftNode)?;
    let outer = ending.last()?.packet.tunnel?;
    let kind = if let Carrier::Udp(_) = outer.carrier {
        "port"
    } else {
        "protocol"
    };
    let summary = format!(
        "run node53 check on the node at {to}; if it is ok, open the {kind} for {} both ways between {} and {to}, in the network's firewall or security group",
        outer.carrier,
        outer.source,
        to = outer.destination
    );
    Some(Fix::new(Affects::Cluster, summary))
}

fn message(model: &Model, failed: &[&Target], loss: &Probe) -> (&'static str, String) {
    let (first, outcome) = (failed[0], &loss.outcome);
    let over = if first.protocol == Protocol::Tcp {
        " over TCP"
    } else {
        ""
    };
    let addresses = list(failed.iter().map(|target| target.address.ip()));
    // A server that always refuses some and always answers others has an ACL.
    let is_by_client = first.state == State::Lossy
        && outcome.arrived()
        && first
            .failed_flows()
            .all(|flow| flow.state() == State::Lost && flow.probes.len() > 2);
    let pods = match admits_system_pods_alone(first) {
        _ if !first.is_asked_by_pods() => "with no pod to ask from, the node's own queries",
        true => "pods outside kube-system",
        false if is_by_client => "some pods",
        false => "pods",
    };
    let at_times = if first.state == State::Lossy && !is_by_client {
        "at times "
    } else {
        ""
    };
    match first.hop {
        Hop::Service => (
            "dns-service",
            format!(
                "{at_times}{pods} cannot resolve cluster names at {addresses}{over}: {outcome}"
            ),
        ),
        Hop::Endpoint => {
            let names = list(failed.iter().map(|target| endpoint_name(model, target)));
            (
                "dns-endpoints",
                format!("{at_times}{pods} get no answer from the DNS pod {names}{over}: {outcome}"),
            )
        }
        Hop::Cache => (
            "cache-upstream",
            format!(
                "{at_times}NodeLocal DNSCache gets no answer from cluster DNS at \
                 {addresses}{over}: {outcome}"
            ),
        ),
        Hop::Api => (
            "api-service",
            format!(
                                "{at_times}the DNS pod cannot reach the API server at {}: {outcome}{}",
                first.address,
                dead_advertised_address(model, first).map_or(String::new(), |(dead, own)| {
                    format!("; the Service kubernetes leads to {dead}, while the API server answers this node at {own}")
                })
            ),
        ),
        _ => (
            "upstream",
            format!(
                "{at_times}the DNS pod gets no answer from its upstream {addresses}: {outcome}"
            ),
        ),
    }
}

/// Where the Service sends the pod, if the node gets no answer there either, and the other address at
/// which the node reaches the API server.
fn dead_advertised_address<'a>(model: &Model<'a>, target: &Target) -> Option<(IpAddr, &'a str)> {
    let cluster = &model.facts.cluster;
    let own = cluster
        .api_server
        .as_deref()
        .filter(|_| cluster.node.get().is_some() && !model.is_api_silent())?;
    let dead = target
        .lost_receivers()
        .next()
        .filter(|_| target.best_answered().is_none())?;
    let host = own
        .rsplit_once(':')
        .map_or(own, |(host, _)| host)
        .trim_matches(['[', ']']);
    (host.parse() != Ok(dead) && !model.is_local(dead)).then_some((dead, own))
}

fn endpoint_name(model: &Model, target: &Target) -> String {
    let address = target.address.ip();
    match model
        .endpoint_at(address)
        .map(|endpoint| (&endpoint.pod, &endpoint.node))
    {
        Some((Some(pod), Some(node))) => format!("{pod} at {address} on {node}"),
        _ => address.to_string(),
    }
}

fn admits_system_pods_alone(target: &Target) -> bool {
    target.state == State::Lost && target.best_answered() == Some(SenderClass::System)
}

/// A rootless node's network helper has no answer for the node itself either.
fn is_helper_silent(model: &Model, target: &Target) -> bool {
    let fails_the_node = target
        .by_node()
        .and_then(Flow::loss)
        .is_some_and(|probe| !probe.outcome.arrived());
    target.hop == Hop::Upstream && fails_the_node && model.is_rootless_helper(target.address.ip())
}

fn is_helper_blind(model: &Model, target: &Target) -> bool {
    is_helper_silent(model, target)
        && model
            .facts
            .resolver
            .get()
            .is_some_and(|own| own.of_helper.is_absent())
}

/// Whether the way across this node is shown to work.
fn is_clusters(model: &Model, target: &Target, loss: &Probe) -> bool {
    let refuses_the_node = || {
        target
            .by_node()
            .and_then(Flow::loss)
            .is_some_and(|probe| probe.outcome == Outcome::Refused)
    };
    match loss.outcome {
        _ if target.failed_flows().any(|flow| flow.went_astray) => false,
        // A cache on this node may be failing for a reason on this node.
        Outcome::Answered { .. } | Outcome::NoAddress => {
            model.cache_link(target.address.ip()).is_none()
        }
        Outcome::Refused if target.hop == Hop::Upstream => refuses_the_node(),
        _ => admits_system_pods_alone(target) && !target.may_be_policy,
    }
}

fn evidence(target: &Target, flow: &Flow) -> Option<Evidence> {
    let outcome = &flow.loss().or(flow.probes.first().copied())?.outcome;
    let (lost, sent) = (flow.losses().count(), flow.probes.len());
    let share = if lost > 0 && lost < sent {
        format!(" for {lost} of {sent}")
    } else {
        String::new()
    };
    let died_here = flow.place() == Some(Place::OnNode);
    let trace = if flow.left_unanswered() && !died_here {
        "; it passed this node, and no reply came"
    } else {
        ""
    };
    Some(Evidence::observed(
        format_args!(
            "{} {} from {}",
            target.protocol,
            target.address,
            flow.sender()
        ),
        format_args!("{outcome}{share}{trace}"),
    ))
}

fn is_unrouted_in_sender(flow: &Flow) -> bool {
    flow.losses().all(Probe::had_no_route) || flow.silent_neighbor().is_some()
}

/// Then the Service has an endpoint, even where none can be read.
fn was_translated(target: &Target) -> bool {
    let mut destinations = target
        .failed_flows()
        .flat_map(|flow| target.destinations(flow));
    destinations.any(|own| own != target.address.ip())
}

fn next_step(model: &Model, target: &Target) -> Fix {
    let policies =
        |summary: &str| Fix::new(Affects::Cluster, summary).read(enforcer::list_policies(model));
    let summary = match target.hop {
        _ if is_helper_blind(model, target) => {
            let summary = "on the host, make /etc/resolv.conf a file, or a link that stays within /etc and /run; the sandbox has no other folder";
            return Fix::new(Affects::Node, summary).read("namei /etc/resolv.conf");
        }
        _ if is_helper_silent(model, target) => {
            let summary = "on the host, get the first nameserver in /etc/resolv.conf to answer; \
                           if it does, restart the rootless node, and with it its helper";
            return Fix::new(Affects::Node, summary).read("grep ^nameserver /etc/resolv.conf");
        }
        _ if target.may_be_policy => {
            return policies(
                "see whether a NetworkPolicy denies these pods' egress to port 53, or the DNS pods' \
                 ingress; node53 cannot read what enforces it here",
            );
        }
        _ if !target.is_asked_by_pods() && target.failed_flows().all(Flow::left_unanswered) => {
            "start a pod here and check again; a NetworkPolicy on the DNS pods may admit pods and not nodes"
        }
        _ if admits_system_pods_alone(target) => {
            return policies("let the NetworkPolicy on the DNS pods admit every namespace");
        }
        _ if target.failed_flows().all(is_unrouted_in_sender) => {
            "the queries never leave the pods: compare their addresses and routes with the CNI's \
             config, and recreate them"
        }
        Hop::Service if let Some(unit) = model.unit_serving(target.address.ip()) => {
            let summary = format!(
                "read the log of {}, which serves that address, and restart it",
                unit.stem()
            );
            let fix = Fix::new(Affects::Node, summary).read(commands::journal(model.facts, unit));
            return fix.run(steps::units::restart(model.facts, unit));
        }
        Hop::Service if model.cache_link(target.address.ip()).is_some() => {
            "read the log of this node's DNS cache, and check its way to the DNS pods"
        }
        Hop::Service if target.failed_flows().any(|flow| flow.went_astray) => {
            "the reply is no DNS pod's own: look at this node's NAT rules for that address"
        }
        Hop::Service
            if target
                .failed_flows()
                .filter_map(Flow::loss)
                .any(|probe| probe.outcome.arrived()) =>
        {
            let fix = Fix::new(
                Affects::Cluster,
                "cluster DNS itself gives that answer: look at its Corefile and its log",
            );
            return fix.run_all(
                model
                    .servers()
                    .next()
                    .map(|server| steps::cluster::edit_corefile(server.pod())),
            );
        }
        Hop::Service
            if !model.endpoints.is_empty()
                && model
                    .endpoints
                    .iter()
                    .all(|own| model.is_pod_here(own.address.ip())) =>
        {
            "the DNS pod is on this node: look at its process and its log, and at this node's \
             rules for the Service"
        }
        Hop::Service if model.has_no_endpoint() && !was_translated(target) => "get a DNS pod ready",
        Hop::Service => {
            "compare with another node: if it fails there too, the cause is not this node"
        }
        Hop::Cache => "check that the Service at that address has the DNS pods for its endpoints",
        Hop::Endpoint if model.is_pod_here(target.address.ip()) => {
            "look at that pod: its process, its log and its own rules"
        }
        Hop::Endpoint => {
            "run node53 check on that pod's node, and check what lies between the two nodes"
        }
        Hop::Api if dead_advertised_address(model, target).is_some() => {
            let summary = "set the API server's --advertise-address to one that the nodes reach, or open the way to that one";
            return Fix::new(Affects::Cluster, summary)
                .read("kubectl -n default get endpointslices kubernetes");
        }
        Hop::Api => "check that the API server runs, and that this node reaches it",
        _ => "check that server and the way to it, or use another upstream",
    };
    Fix::new(Affects::Cluster, summary)
}

/// NAT spoils an offloaded checksum inside VXLAN on some kernels, and only traffic to a Service is
/// translated.
fn with_offload(model: &Model, finding: Hypothesis) -> Hypothesis {
    let answering = model
        .path
        .on(Hop::Endpoint)
        .filter(|target| target.state == State::Answered);
    let mut links = answering.filter_map(|target| model.link_to(target.address.ip()));
    let Some(tunnel) = links.find(|link| link.tunnel_port.is_some()) else {
        return finding;
    };
    let mut offloads = model.facts.rules.each(|rules| &rules.checksum_offload);
    let offload = offloads
        .find(|(link, _)| *link == tunnel.name)
        .and_then(|(_, on)| on.get());
    if offload == Some(&false) {
        return finding;
    }
    let step = steps::kernel::switch(
        &format!("ethtool -K {} tx-checksum-ip-generic", quote(&tunnel.name)),
        "off",
        "on",
    );
    let summary =
        "turn checksum offload off on the tunnel; if that helps, repeat it from a udev rule";
    finding
        .observed(
            "the endpoint's own address",
            format_args!("answers across {}", tunnel.name),
        )
        .observed_if(
            format_args!("checksum offload on {}", tunnel.name),
            offload.map(|_| "on"),
        )
        .inferred(
            "likely cause",
            "checksum offload, which some kernels and drivers get wrong after NAT inside VXLAN",
        )
        .fix(Fix::new(Affects::Node, summary).run(step.in_node(model.facts)))
}
