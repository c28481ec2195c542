//! Who holds port 53, and does that stop a DNS pod?

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use super::{
    Notes, Outcome, Verdict, bind,
    bind_rules::{Endpoint, collides},
    commands,
    dns_pods::{self, Server},
    holders, network,
};
use crate::{
    facts::{Facts, Listener, Protocol, ServerKind, Signal, Socket},
    report::{Affects, Finding, Fix, HolderKind, Reason, Severity},
    text::list,
};

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Outcome {
    let sockets = facts.sockets.known()?.map_or(&[][..], Vec::as_slice);
    for server in dns_pods::servers(facts).filter(|server| server.pod().host_network) {
        notes.add_all(collision(facts, server, sockets, Reason::PortInUse));
        notes.add_all(collision(facts, server, sockets, Reason::HealthPortInUse));
    }
    notes.add_all(network::captured_by_nat(facts));
    let on_53: Vec<&Socket> = sockets.iter().filter(|socket| socket.port == 53).collect();
    if on_53.is_empty() {
        return Ok(Verdict::Verified("nothing listens on port 53".to_owned()));
    }
    on_53.iter().try_for_each(|socket| socket.holders.known().map(drop))?;
    facts.dns_pods.known()?;
    for server in
        dns_pods::servers(facts).filter(|server| server.pod().host_network && server.container.listeners.is_empty())
    {
        notes.optional(&format!("where {} listens", server.pod().name), &server.container.corefile);
    }
    Ok(Verdict::Verified(format!("{}; no conflict", holders::overview(on_53))))
}

/// Go sets `SO_REUSEADDR` on TCP listeners, and CoreDNS `SO_REUSEPORT` on all.
fn wanted_endpoint(facts: &Facts, server: Server, listener: Listener, protocol: Protocol) -> Endpoint {
    let is_dnsmasq = server.container.kind == ServerKind::Dnsmasq;
    let map = facts.runtime_process.get().map(|runtime| runtime.uid_map.as_slice()).unwrap_or_default();
    let host_uid = |uid: u32| {
        map.iter()
            .find_map(|range| uid.checked_sub(range.inside).filter(|&n| n < range.count)?.checked_add(range.outside))
    };
    Endpoint {
        protocol,
        address: listener.address.unwrap_or(Ipv6Addr::UNSPECIFIED.into()),
        v6_only: Some(false),
        device: Some(0),
        uid: server.container.launch.get().and_then(|launch| host_uid(launch.uid)),
        reuse_address: Some(is_dnsmasq || protocol == Protocol::Tcp),
        reuse_port: Some(matches!(server.container.kind, ServerKind::CoreDns | ServerKind::NodeCache)),
    }
}

/// The kernel does not tell a socket's reuse options; those of the common holders are known.
fn held_endpoint(socket: &Socket) -> Endpoint {
    use HolderKind::*;
    let kind = holders::main_holder(socket).map(holders::kind);
    let known = matches!(kind, Some(SystemdResolved | Dnsmasq | NetworkmanagerDnsmasq | LibvirtDnsmasq));
    Endpoint {
        protocol: socket.protocol,
        address: socket.address,
        v6_only: socket.v6_only,
        device: socket.device,
        uid: Some(socket.uid),
        reuse_address: known.then_some(true),
        reuse_port: known.then_some(false),
    }
}

fn collision(facts: &Facts, server: Server, sockets: &[Socket], reason: Reason) -> Option<Finding> {
    if server.is_listening() {
        return None;
    }
    let logged = server.last_words().iter().find_map(|line| match line.signal {
        Signal::AddressInUse { port } => Some((port, line)),
        _ => None,
    });
    let is_dns = reason == Reason::PortInUse;
    let mut listeners = if is_dns { server.container.listeners.clone() } else { server.container.http_listeners() };
    if is_dns && listeners.is_empty() {
        listeners.extend(logged.map(|(port, _)| Listener { address: None, port }));
    }
    let blocks = |socket: &Socket, listener: &Listener| {
        let confirmed = logged.is_some_and(|(port, _)| port == socket.port);
        // A socket with no holder may be the server's own, closed since.
        let certain = |collides| collides && (confirmed || socket.holders.get().is_some());
        let verdict = collides(&wanted_endpoint(facts, server, *listener, socket.protocol), &held_endpoint(socket));
        listener.port == socket.port
            && (is_dns || socket.protocol == Protocol::Tcp)
            && !server.owns(socket)
            && verdict.map_or(confirmed, certain)
    };
    let blocking: Vec<&Socket> =
        sockets.iter().filter(|socket| listeners.iter().any(|listener| blocks(socket, listener))).collect();
    let first = *blocking.first()?;
    let wanted: Vec<IpAddr> = listeners
        .iter()
        .filter(|listener| listener.port == first.port)
        .map(|listener| listener.address)
        .collect::<Option<_>>()
        .unwrap_or_default();

    let hidden = bind::may_bind(facts, server) == Some(false);
    let message = match hidden {
        true => format!(
            "once {} may bind, it will find port {} held by {}",
            server.name(),
            first.port,
            holders::overview(blocking.iter().copied())
        ),
        false => format!(
            "{} runs on the host's network and cannot have port {}: it is held by {}",
            server.name(),
            first.port,
            holders::overview(blocking.iter().copied())
        ),
    };
    let mut finding = Finding::new(reason, Severity::failing_if(!hidden), dns_pods::subject(server.pod()), message)
        .observed(
            "the pod wants",
            if wanted.is_empty() {
                format!("port {} on every address", first.port)
            } else {
                list(wanted.iter().map(|&ip| SocketAddr::new(ip, first.port)))
            },
        );
    for socket in blocking.iter().take(8) {
        let held_by = socket
            .holders
            .items()
            .iter()
            .map(|holder| format!("{} ({})", holder.name, holders::whereabouts(facts, holder)));
        finding = finding.observed(
            format_args!("{} {}", socket.protocol, SocketAddr::new(socket.address, socket.port)),
            list(held_by),
        );
    }
    let other_port = format!("give the pod another port than {}, in its Corefile and in its probes", first.port);
    let logged = logged.filter(|(port, _)| *port == first.port).map(|(_, line)| &line.text);
    let finding = finding.observed_if("log", logged).fixes((!is_dns).then(|| Fix::new(Affects::Cluster, other_port)));
    Some(finding.fixes(fixes(facts, server, &blocking, &wanted)))
}

/// The first fix frees the port from every holder; the holders' harsher ways follow.
fn fixes(facts: &Facts, server: Server, blocking: &[&Socket], wanted: &[IpAddr]) -> Vec<Fix> {
    let (mut first, mut later, mut seen) = (None::<Fix>, Vec::new(), Vec::new());
    for socket in blocking {
        let holder = holders::main_holder(socket).map(|holder| holder.pid);
        if seen.contains(&holder) || seen.len() == 4 {
            continue;
        }
        seen.push(holder);
        let mut fixes = holders::fixes(facts, socket, wanted).into_iter();
        first = match (first, fixes.next()) {
            (Some(all), Some(more)) => Some(Fix {
                summary: format!("{}; and {}", all.summary, more.summary),
                risk: all.risk.clone().or(more.risk),
                ..all.run_all(more.commands)
            }),
            (all, more) => all.or(more),
        };
        later.extend(fixes);
    }
    // A new pod does not wait out the crash loop's back-off.
    let with_restart =
        |fix: Fix| if fix.commands.is_empty() { fix } else { fix.run_all(commands::recreate(facts, [server.pod()])) };
    let own_addresses = Fix::new(
        Affects::Cluster,
        "give the pod addresses of its own with `bind` in its Corefile, or take hostNetwork off",
    );
    first.into_iter().chain(later).map(with_restart).chain(wanted.is_empty().then_some(own_addresses)).collect()
}
