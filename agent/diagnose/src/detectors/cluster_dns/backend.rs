//! A DNS server that forwards to another in its own pod, which is gone.

use node53_facts::{Facts, Hop, text::quote};

use crate::{
    detectors::{commands, steps},
    hypothesis::{Effect, Hypothesis},
    model::{Model, Server},
    report::{Affects, Fix, Reason},
};

entries! {
    DnsBackendDown =>
        "In a kube-dns pod, dnsmasq forwards cluster names to a local port that nothing listens on.",
        "dnsmasq's `--server` flags are compared with the sockets in the pod.",
        "Read the backend container's log.";
}

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    model
        .servers()
        .filter_map(|server| backend_down(model, server))
        .collect()
}

fn read_log(facts: &Facts, server: Server) -> String {
    commands::in_node(
        facts,
        format!("tail -n 30 {}", quote(&server.container.log_path)),
    )
}

fn backend_down(model: &Model, server: Server) -> Option<Hypothesis> {
    let sockets = if server.pod().host_network {
        &model.facts.sockets
    } else {
        &server.dns.sockets
    }
    .get()?;
    let port = server
        .container
        .backend_ports()
        .find(|&port| sockets.iter().all(|socket| socket.port != port))?;
    let mut in_pod = model
        .servers()
        .filter(|other| other.pod().uid == server.pod().uid);
    let backend = in_pod.find(|other| other.listeners().any(|listener| listener.port == port));
    let is_starting =
        backend.is_some_and(|backend| backend.just_started() && backend.last_exit().is_none());
    (server.is_listening() && !is_starting).then(|| word(model, server, port, backend))
}

/// `backend` is the container that should listen on the port.
fn word(model: &Model, server: Server, port: u16, backend: Option<Server>) -> Hypothesis {
    let facts = model.facts;
    let message = format!(
        "{} forwards to port {port} in its own pod, where nothing listens",
        server.name()
    );
    let exit = backend.and_then(|backend| backend.last_exit());
    Hypothesis::new(Reason::DnsBackendDown, server.subject(), message)
        .breaks(Effect::of_dns_pod(model, server.pod()))
        .depends_on([
            Effect::DnsPod(server.pod().uid.clone()),
            Effect::Hop(Hop::Api),
        ])
        .on_node(format_args!("the pod's sockets on port {port}"), "none")
        .observed_if(
            "the backend's container",
            exit.map(|exit| format!("exit code {}", exit.code)),
        )
        .fixes(backend.map(|backend| {
            Fix::new(Affects::Pod, "read the backend's log").read(read_log(facts, backend))
        }))
        .fix(
            Fix::new(Affects::Pod, "recreate the pod")
                .run_all(steps::cluster::recreate(facts, [server.pod()])),
        )
}
