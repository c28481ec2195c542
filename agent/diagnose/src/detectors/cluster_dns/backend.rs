//! A DNS pod on this node that keeps exiting, would at its next start, or whose backend is gone.

use jiff::SignedDuration;
use node53_facts::{DnsRole, Endpoint, Exit, Facts, LogLine, Signal, text::quote};

use crate::{
    detectors::{Notes, commands, lifecycle, steps},
    model::{Model, Server},
    report::{Affects, Claim, Finding, Fix, Reason, Severity},
};

entries! {
    DnsBackendDown =>
        "In a kube-dns pod, dnsmasq forwards cluster names to a local port that nothing listens on.",
        "dnsmasq's `--server` flags are compared with the sockets in the pod.",
        "Read the backend container's log.";
}

struct BackendDown<'a> {
    port: u16,
    /// The container that should listen there.
    backend: Option<Server<'a>>,
}

pub fn check(model: &Model, notes: &mut Notes) {
    let facts = model.facts;
    for server in model.servers() {
        notes.add_all(
            detect_backend_down(model, server)
                .map(|fault| word_backend_down(facts, server, &fault)),
        );
        notes.add_all(detect_crash(model, server).map(|exit| word_crash(model, server, exit)));
    }
    notes.add_all(
        model
            .servers()
            .find_map(|server| Some(word_failed_reload(server, server.failed_reload()?))),
    );
}

fn word_failed_reload(server: Server, line: &LogLine) -> Finding {
    let message = format!(
        "{} has refused the edited Corefile, and runs on the old one until it restarts: {}",
        server.name(),
        line.text
    );
    let fix = Fix::new(
        Affects::Cluster,
        "correct the Corefile, and restart no DNS pod before that",
    );
    Claim::new(
        Reason::CorefileReloadFailed,
        Severity::Warning,
        "corefile",
        message,
    )
    .in_cluster()
    .observed(format_args!("the log of {}", server.pod().name), &line.text)
    .fix(fix.run(steps::cluster::edit_corefile(server.pod())))
}

fn read_log(facts: &Facts, server: Server) -> String {
    commands::in_node(
        facts,
        format!("tail -n 30 {}", quote(&server.container.log_path)),
    )
}

/// A pod that is being deleted also has an exited container, for a while.
fn detect_crash<'a>(model: &Model, server: Server<'a>) -> Option<&'a Exit> {
    let (facts, exit) = (model.facts, server.last_exit()?);
    let status = model
        .lifecycle_of(server.pod())
        .and_then(|lifecycle| lifecycle.status.get());
    if status.is_some_and(|status| status.is_terminating) && !model.has_outage() {
        return None;
    }
    let is_wanted =
        status.is_some_and(|status| !status.is_terminating) && server.container.attempt > 0;
    if ![0, 137, 143].contains(&exit.code) || exit.reason == "OOMKilled" || is_wanted {
        return Some(exit);
    }
    // Endpoints keep a pod that is not ready, and drop one that is terminating.
    let is_listed = |endpoints: &Vec<Endpoint>| {
        endpoints
            .iter()
            .any(|endpoint| endpoint.pod.as_ref() == Some(&server.pod().name))
    };
    let is_terminating = server.pod().dns_role == Some(DnsRole::Cluster)
        && facts
            .cluster
            .endpoints
            .get()
            .is_some_and(|all| !is_listed(all));
    // kubelet restarts a container at once the first time, so a first exit that lasts is a slow
    // deletion.
    let patience = SignedDuration::from_secs(if server.container.attempt == 0 { 15 } else { 3 });
    let has_lasted = exit
        .at
        .is_none_or(|at| facts.collected_at.duration_since(at) > patience);
    let is_replaced =
        is_terminating && (server.container.attempt == 0 || !model.endpoints.is_empty());
    (has_lasted && server.container.exit.is_some() && !is_replaced).then_some(exit)
}

fn word_crash(model: &Model, server: Server, exit: &Exit) -> Finding {
    let finding = lifecycle::exit::of_server(model, server, exit).into_finding(
        Reason::DnsPodCrashing,
        Severity::Failing,
        server.subject(),
    );
    let has_own_fault = server
        .exited_with(|signal| matches!(signal, Signal::ConfigError | Signal::Fatal))
        .is_some();
    let misses_api = server
        .exited_with(|signal| signal == Signal::ApiUnreachable)
        .is_some();
    Finding {
        stands_alone: if has_own_fault {
            !misses_api
        } else {
            finding.stands_alone
        },
        ..finding
    }
}

fn detect_backend_down<'a>(model: &Model<'a>, server: Server<'a>) -> Option<BackendDown<'a>> {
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
    let backend = in_pod.find(|other| {
        other
            .container
            .listeners
            .iter()
            .any(|listener| listener.port == port)
    });
    let is_starting =
        backend.is_some_and(|backend| backend.just_started() && backend.last_exit().is_none());
    (server.is_listening() && !is_starting).then_some(BackendDown { port, backend })
}

fn word_backend_down(
    facts: &Facts,
    server: Server,
    &BackendDown { port, backend }: &BackendDown,
) -> Finding {
    let message = format!(
        "{} forwards to port {port} in its own pod, where nothing listens",
        server.name()
    );
    let exit = backend.and_then(|backend| backend.last_exit());
    Claim::new(
        Reason::DnsBackendDown,
        Severity::Failing,
        server.subject(),
        message,
    )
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
