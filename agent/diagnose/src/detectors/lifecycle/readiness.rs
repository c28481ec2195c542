//! A pod that runs, and fails kubelet's probes.

use node53_facts::{
    Fact, HealthAction, HealthCheck, HealthKind, HttpListener, Lifecycle, Outcome, Pod, ServerKind,
    Signal,
    text::{list, quote},
};
use serde_json::json;

use super::{Account, current_errors, name, restart, roll_back, title};
use crate::{
    detectors::{commands, steps, trace_words},
    hypothesis::Domain,
    model::{
        Model, Server,
        lifecycle::{Check, Unready, status_of},
    },
    report::{Affects, Evidence, Fix},
};

fn kind(check: &HealthCheck) -> &'static str {
    match check.kind {
        HealthKind::Startup => "startup",
        HealthKind::Readiness => "readiness",
        HealthKind::Liveness => "liveness",
    }
}

pub fn word(model: &Model, lifecycle: &Lifecycle, unready: &Unready) -> Account {
    let undo = lifecycle.pod().and_then(|pod| roll_back(model, pod));
    let mut account = match unready {
        Unready::Closed(check) => closed(model, check).fixes(undo),
        Unready::Denied(check, outcome @ Outcome::Http { status: 404, .. }) => {
            let server = model.server_in(lifecycle, &check.program.name);
            let fix = server.and_then(|server| point_at_plugin(model, server, &check.check));
            of_check(
                model,
                check,
                Domain::Cluster,
                format!("asks for {}, and gets {outcome}", path(&check.check)),
            )
            .fixes(fix)
            .fixes(undo)
        }
        Unready::Denied(check, outcome) => denied(model, check, outcome),
        Unready::Lost(check, target) => {
            let flow = target.by_node();
            let outcome = flow
                .and_then(|flow| flow.loss())
                .map_or(String::new(), |probe| probe.outcome.to_string());
            let mut account = of_check(
                model,
                check,
                Domain::Unknown,
                format!(
                    "gets no answer from port {}, which is open: {outcome}",
                    target.address.port()
                ),
            );
            account.evidence.extend(
                flow.into_iter()
                    .flat_map(|flow| trace_words::evidence(model, flow)),
            );
            account.fixes([restart(model, lifecycle)])
        }
        Unready::Unchecked(check) => match &check.check.action {
            HealthAction::UnknownPort(port) => of_check(
                model,
                check,
                Domain::Cluster,
                format!("names the port {port}, which the container does not declare"),
            ),
            HealthAction::Connect {
                host: Some(host), ..
            } => of_check(
                model,
                check,
                Domain::Cluster,
                format!("goes to the host {host}, and not to the pod"),
            ),
            _ => of_check(
                model,
                check,
                Domain::Unknown,
                "fails; it runs a command or names a host, so node53 does not repeat it".to_owned(),
            ),
        }
        .fixes(undo),
        Unready::Delayed(check) => of_check(
            model,
            check,
            Domain::Cluster,
            format!(
                "has an initialDelaySeconds of {}",
                check.check.initial_delay
            ),
        )
        .fixes(undo),
        Unready::Gates(gates) => Account::new(
            Domain::Cluster,
            format!(
                "{} is not ready: it waits for the readiness gate {}",
                title(lifecycle),
                list(*gates)
            ),
        )
        .fixes(undo),
        Unready::Unknown => Account::new(
            Domain::Unknown,
            format!("{} runs on this node, and is not ready", title(lifecycle)),
        )
        .fixes([restart(model, lifecycle)]),
    };
    if account.domain != Domain::Cluster {
        account.evidence.extend(current_errors(model, lifecycle));
    }
    account
}

fn of_check(model: &Model, check: &Check, domain: Domain, what: String) -> Account {
    let (who, kind) = (
        name(model, check.lifecycle, &check.program.name),
        kind(&check.check),
    );
    let lead = match check.check.kind {
        HealthKind::Liveness if check.program.previous.is_some() => {
            format!("kubelet keeps restarting {who}")
        }
        _ => format!("{who} is not ready"),
    };
    let mut account = Account::new(domain, format!("{lead}: its {kind} probe {what}"));
    let sent = check
        .question
        .as_ref()
        .map(|question| format!("{}{}", question.target, question.name));
    account
        .evidence
        .extend(sent.map(|sent| match check.is_assumed {
            true => Evidence::inferred("the probe, going by the Corefile", sent),
            false => Evidence::observed(format_args!("{kind}Probe"), sent),
        }));
    account
}

fn path(check: &HealthCheck) -> &str {
    match &check.action {
        HealthAction::Connect { path, .. } => path,
        _ => "",
    }
}

fn denied(model: &Model, check: &Check, outcome: &Outcome) -> Account {
    let mut account = of_check(model, check, Domain::Unknown, format!("gets {outcome}"));
    let server = model.server_in(check.lifecycle, &check.program.name);
    let waits = server.and_then(|server| {
        server
            .current_lines()
            .find(|line| line.signal == Signal::ApiUnreachable)
    });
    account
        .evidence
        .extend(waits.map(|line| Evidence::observed("log", &line.text)));
    let blocks = server.into_iter().flat_map(Server::blocks);
    let names_api = blocks.into_iter().any(|block| block.names_api);
    let look = Fix::new(
        Affects::Cluster,
        "check the API server that the Corefile's kubernetes plugin names, by endpoint or \
         kubeconfig",
    );
    let look = server
        .filter(|_| names_api)
        .map(|server| look.run(steps::cluster::edit_corefile(server.pod())));
    let lacks_api = waits.is_some()
        || matches!(outcome, Outcome::Http { body, .. } if body.contains("kubernetes"));
    let access = check.lifecycle.api_access.as_ref();
    let tests = access.into_iter().flat_map(|own| {
        [
            (&own.certificate, "the API server's certificate"),
            (&own.rights, "its ServiceAccount's rights"),
        ]
    });
    account
        .evidence
        .extend(tests.filter_map(|(flaw, what)| match flaw {
            Fact::Absent => Some(Evidence::observed(what, "in order")),
            _ => Some(Evidence::observed(
                what,
                format_args!("not tested: {}", flaw.error()?),
            )),
        }));
    let next = match check.lifecycle.pod() {
        Some(_)
            if lacks_api
                && access
                    .is_some_and(|own| own.rights.is_absent() && own.certificate.is_absent()) =>
        {
            let again = restart(model, check.lifecycle);
            let summary = format!(
                "its token is what is left: see that its ServiceAccount exists, and {}",
                again.summary
            );
            again.reworded(summary)
        }
        Some(pod) if lacks_api => way_to_api(model, pod),
        _ => restart(model, check.lifecycle),
    };
    account.fixes(look).fixes([next])
}

/// For a CoreDNS that has yet to list the cluster's Services. A new pod would wait just the same.
fn way_to_api(model: &Model, pod: &Pod) -> Fix {
    if model.is_api_silent() {
        let summary = "get the API server to answer; CoreDNS then turns ready by itself";
        return Fix::new(Affects::Cluster, summary).read("kubectl get --raw '/readyz?verbose'");
    }
    let (kubectl, namespace) = (commands::kubectl(model.facts), quote(&pod.namespace));
    let account = format!(
        "$({kubectl} -n {namespace} get pod {} -o 'jsonpath={{.spec.serviceAccountName}}')",
        quote(&pod.name)
    );
    let summary = "see whether its ClusterRole lets it list and watch services, namespaces and endpointslices";
    Fix::new(Affects::Cluster, summary).read(format!(
        "kubectl auth can-i --list --as system:serviceaccount:{namespace}:{account}"
    ))
}

/// The plugin of CoreDNS that a probe is meant for.
fn plugin_for(check: &HealthCheck) -> &'static str {
    match path(check) {
        "/health" => "health",
        "/ready" => "ready",
        _ if check.kind == HealthKind::Readiness => "ready",
        _ => "health",
    }
}

/// `None` unless it is CoreDNS and its whole Corefile is known.
fn http_listeners<'a>(server: Server<'a>) -> Option<Vec<&'a HttpListener>> {
    let corefile = server
        .container
        .corefile
        .get()
        .filter(|file| !file.incomplete && server.container.kind == ServerKind::CoreDns)?;
    Some(
        corefile
            .servers
            .iter()
            .flat_map(|block| &block.http)
            .collect(),
    )
}

/// Why the Corefile does not open a port on the pod's address, and the fix; `None` if it should.
fn not_configured(
    model: &Model,
    server: Server,
    check: &HealthCheck,
    port: u16,
) -> Option<(String, Option<Fix>)> {
    let (listeners, plugin) = (http_listeners(server)?, plugin_for(check));
    let is_reachable = |own: &HttpListener| {
        own.address
            .is_none_or(|address| !address.is_loopback() || server.pod().host_network)
    };
    if listeners
        .iter()
        .any(|own| own.port == port && is_reachable(own))
    {
        return None;
    }
    let edit = |summary: String| {
        Some(Fix::new(Affects::Cluster, summary).run(steps::cluster::edit_corefile(server.pod())))
    };
    Some(match listeners.iter().find(|own| own.plugin == plugin) {
        None => (
            format!("the Corefile has no {plugin} plugin"),
            edit(format!("add the line `{plugin} :{port}` to the Corefile")),
        ),
        Some(own) if !is_reachable(own) => (
            format!("the Corefile's {plugin} plugin listens on loopback alone"),
            edit(format!("make the Corefile's line `{plugin} :{port}`")),
        ),
        Some(own) => (
            format!(
                "the Corefile's {plugin} plugin listens on port {}",
                own.port
            ),
            point_at_plugin(model, server, check),
        ),
    })
}

fn point_at_plugin(model: &Model, server: Server, check: &HealthCheck) -> Option<Fix> {
    let plugin = plugin_for(check);
    let port = http_listeners(server)?
        .into_iter()
        .find(|own| own.plugin == plugin)?
        .port;
    let request = json!({"httpGet": {"port": port, "path": format!("/{plugin}")}, "tcpSocket": null, "grpc": null});
    let container =
        json!({"name": server.container.container, format!("{}Probe", kind(check)): request});
    let step = steps::cluster::patch_pod_spec(
        model.facts,
        server.pod(),
        json!({"containers": [container]}),
    )?;
    Some(
        Fix::new(
            Affects::Cluster,
            format!(
                "point the {} probe at /{plugin} on port {port}",
                kind(check)
            ),
        )
        .run(step),
    )
}

fn closed(model: &Model, check: &Check) -> Account {
    let port = check
        .question
        .as_ref()
        .map_or(0, |question| question.target.port());
    let server = model.server_in(check.lifecycle, &check.program.name);
    match server.and_then(|server| not_configured(model, server, &check.check, port)) {
        Some((why, fix)) => of_check(
            model,
            check,
            Domain::Cluster,
            format!("is refused on port {port}, since {why}"),
        )
        .fixes(fix),
        None => of_check(
            model,
            check,
            Domain::Unknown,
            format!("is refused on port {port}"),
        )
        .fixes([restart(model, check.lifecycle)]),
    }
}

/// For a server that is down, and so cannot be asked: why kubelet is bound to kill it, and the fix.
pub fn hopeless_liveness(
    model: &Model,
    lifecycle: &Lifecycle,
    server: Server,
) -> Option<(String, Option<Fix>)> {
    let checks = &status_of(lifecycle, &server.container.container)?.health_checks;
    checks
        .iter()
        .filter(|check| check.kind != HealthKind::Readiness)
        .find_map(|check| {
            let HealthAction::Connect {
                scheme, port, path, ..
            } = &check.action
            else {
                return None;
            };
            if server.listeners().any(|own| own.port == *port) {
                return None;
            }
            let lead = format!("kubelet kills it, as its {} probe", kind(check));
            if let Some((why, fix)) = not_configured(model, server, check, *port) {
                return Some((format!("{lead} goes to port {port}, and {why}"), fix));
            }
            let plugin = &http_listeners(server)?
                .into_iter()
                .find(|own| own.port == *port)?
                .plugin;
            let is_wrong_path =
                scheme == "http" && plugin != "prometheus" && *path != format!("/{plugin}");
            is_wrong_path.then(|| {
                (
                    format!("{lead} asks for {path}, and CoreDNS serves /{plugin}"),
                    point_at_plugin(model, server, check),
                )
            })
        })
}
