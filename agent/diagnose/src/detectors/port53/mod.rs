//! Who holds port 53, and does that stop a DNS pod?

pub mod nat;
mod wording;

use std::net::Ipv6Addr;

use node53_facts::{Facts, Listener, LogLine, Protocol, ServerKind, Signal, Socket};

use super::{bind, holders};
use crate::{
    hypothesis::Hypothesis,
    model::{
        Model, Server,
        bind_rules::{Endpoint, collides},
    },
    report::HolderKind,
};

entries! {
    PortInUse =>
        "A `hostNetwork` DNS pod needs an address and port that another process is listening on. A pod with its own network namespace never conflicts with the host.",
        "The node's listening sockets are compared with the addresses that the pod binds. The log is searched for `address already in use`.",
        "Move the other process to another address or turn off its DNS listener, or bind the pod to other addresses.",
        "CoreDNS": "listen tcp ...:53: bind: address already in use";

    HealthPortInUse =>
        "A `hostNetwork` DNS pod cannot bind its health, readiness or metrics port, because another process is listening on it.",
        "The Corefile's `health`, `ready` and `prometheus` addresses are compared with the node's sockets.",
        "Change the port in the Corefile and in the pod's probes, or stop the other process.",
        "CoreDNS": "listen tcp ...:8080: bind: address already in use";
}

#[derive(Clone, Copy, PartialEq)]
enum Port {
    Dns,
    /// Health, readiness or metrics.
    Http,
}

/// A port that a host-network DNS pod wants and others hold.
struct Collision<'a> {
    server: Server<'a>,
    kind: Port,
    port: u16,
    listeners: Vec<Listener>,
    blocking: Vec<&'a Socket>,
    logged: Option<&'a LogLine>,
    /// The server is denied the port before it can find it taken.
    is_hidden: bool,
}

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let mut found = Vec::new();
    for server in model.servers().filter(|server| server.pod().host_network) {
        for kind in [Port::Dns, Port::Http] {
            found
                .extend(collision(model.facts, server, kind).map(|own| wording::word(model, &own)));
        }
    }
    found
}

/// Go sets `SO_REUSEADDR` on TCP listeners, and CoreDNS `SO_REUSEPORT` on all.
fn wanted_endpoint(
    facts: &Facts,
    server: Server,
    listener: Listener,
    protocol: Protocol,
) -> Endpoint {
    let is_dnsmasq = server.container.kind == ServerKind::Dnsmasq;
    let map = facts
        .runtime_process
        .get()
        .map(|runtime| runtime.uid_map.as_slice())
        .unwrap_or_default();
    let host_uid = |uid: u32| {
        map.iter().find_map(|range| {
            uid.checked_sub(range.inside)
                .filter(|&n| n < range.count)?
                .checked_add(range.outside)
        })
    };
    Endpoint {
        protocol,
        address: listener.address.unwrap_or(Ipv6Addr::UNSPECIFIED.into()),
        v6_only: Some(false),
        device: Some(0),
        uid: server
            .container
            .launch
            .get()
            .and_then(|launch| host_uid(launch.uid)),
        reuse_address: Some(is_dnsmasq || protocol == Protocol::Tcp),
        reuse_port: Some(matches!(
            server.container.kind,
            ServerKind::CoreDns | ServerKind::NodeCache
        )),
    }
}

/// The kernel does not tell a socket's reuse options; those of the common holders are known.
fn held_endpoint(socket: &Socket) -> Endpoint {
    use HolderKind::*;
    let kind = holders::main_holder(socket).map(holders::kind);
    let known = matches!(
        kind,
        Some(SystemdResolved | Dnsmasq | NetworkmanagerDnsmasq | LibvirtDnsmasq)
    );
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

/// `is_logged` says that the server reported this very port as taken.
fn blocks(
    facts: &Facts,
    server: Server,
    listener: Listener,
    socket: &Socket,
    is_logged: bool,
) -> bool {
    if listener.port != socket.port || server.owns(socket) {
        return false;
    }
    match collides(
        &wanted_endpoint(facts, server, listener, socket.protocol),
        &held_endpoint(socket),
    ) {
        // A socket with no holder may be the server's own, closed since.
        Some(true) => is_logged || socket.holders.get().is_some(),
        Some(false) => false,
        None => is_logged,
    }
}

fn collision<'a>(facts: &'a Facts, server: Server<'a>, kind: Port) -> Option<Collision<'a>> {
    if server.is_listening() {
        return None;
    }
    let logged = server
        .last_log_lines()
        .iter()
        .find_map(|line| match line.signal {
            Signal::AddressInUse { port } => Some((port, line)),
            _ => None,
        });
    let listeners = match (kind, logged) {
        (Port::Dns, Some((port, _))) if server.container.listeners.is_empty() => vec![Listener {
            address: None,
            port,
        }],
        (Port::Dns, _) => server.container.listeners.clone(),
        (Port::Http, _) => server.container.http_listeners(),
    };
    let mut blocking = Vec::new();
    for socket in facts
        .sockets
        .iter()
        .filter(|socket| kind == Port::Dns || socket.protocol == Protocol::Tcp)
    {
        let is_logged = logged.is_some_and(|(port, _)| port == socket.port);
        if listeners
            .iter()
            .any(|&listener| blocks(facts, server, listener, socket, is_logged))
        {
            blocking.push(socket);
        }
    }
    let port = blocking.first()?.port;
    Some(Collision {
        server,
        kind,
        port,
        listeners,
        blocking,
        logged: logged
            .filter(|&(logged_port, _)| logged_port == port)
            .map(|(_, line)| line),
        is_hidden: bind::may_bind(facts, server) == Some(false),
    })
}
