//! May a DNS pod bind its port here?

use super::{
    Notes, Outcome, Verdict,
    bind_fixes::{add_capabilities, denial_fixes, upgrade_fix},
    bind_rules::{Privilege, effective_after_exec},
    commands,
    dns_pods::{self, Server},
    holders,
};
use crate::{
    facts::{Fact, Facts, FileCapability, Launch, PORT_START, RuntimeKind, Signal, Unreadable},
    formats::oci::{NET_BIND_SERVICE, capability_names},
    report::{Affects, Finding, Fix, Reason, Scope, Severity},
    text::{list, version},
};

/// Fixed, on a kernel without the sysctl.
const KERNEL_DEFAULT: u16 = 1024;

enum Prediction {
    Allowed(&'static str),
    Denied { port: u16 },
    ExecRefused,
}

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Outcome {
    let host = facts.port_start.known()?.map_or("this kernel has no ip_unprivileged_port_start".to_owned(), |start| {
        format!("the host's ip_unprivileged_port_start is {start}")
    });
    notes.add_all(old_kernel(facts));
    facts.dns_pods.known()?;
    let (mut verdicts, mut unknown) = (Vec::new(), None);
    for server in dns_pods::servers(facts) {
        let prediction = predict(facts, server);
        let logged_port = server.last_words().iter().find_map(|line| match line.signal {
            Signal::BindDenied { port } => Some(port),
            _ => None,
        });
        let logged_exec = server.died_saying(|signal| signal == Signal::ExecDenied).is_some();
        match (prediction, logged_port) {
            (Ok(Prediction::Denied { port }), _) => notes.add(denied(facts, server, port, true)),
            (prediction, Some(port)) => notes.add(denied(facts, server, port, prediction.is_err())),
            _ if logged_exec => notes.add(exec_denied(server)),
            (Ok(Prediction::ExecRefused), _) => notes.add(exec_denied(server)),
            (Ok(Prediction::Allowed(how)), _) => verdicts.push(format!("{} may bind {how}", server.name())),
            (Err(error), _) if server.is_listening() => {
                notes.unverified(format!("whether {} could bind again ({error})", server.pod().name));
                verdicts.push(format!("{} has its port", server.name()));
            }
            (Err(error), _) => unknown = Some(error),
        }
    }
    let verdict = if verdicts.is_empty() { "no DNS pod runs here".to_owned() } else { list(verdicts) };
    unknown.map_or(Ok(Verdict::Verified(format!("{verdict}; {host}"))), Err)
}

pub(super) fn may_bind(facts: &Facts, server: Server) -> Option<bool> {
    predict(facts, server).ok().map(|prediction| matches!(prediction, Prediction::Allowed(_)))
}

/// A user namespace has no power over a network that it does not own.
fn owns_network(facts: &Facts, server: Server, launch: &Launch) -> bool {
    let borrowed_network = facts.placement.own_user_namespace && !facts.placement.own_network;
    !(server.pod().host_network && (launch.user_namespace || borrowed_network))
}

fn predict(facts: &Facts, server: Server) -> Result<Prediction, Unreadable> {
    let container = server.container;
    let cannot = |cause| {
        Unreadable::new(format_args!("the privileges of {} in pod {}", container.container, server.pod().name), cause)
    };
    let launch = container.launch.known().and_then(|launch| launch.ok_or_else(|| cannot("the runtime does not tell")));
    let effective = launch.clone().and_then(|launch| {
        // Whatever the file carries, root's capabilities are its bounding set.
        let file =
            launch.file_capability.known().or_else(|error| if launch.uid == 0 { Ok(None) } else { Err(error) })?;
        Ok(effective_after_exec(launch, file.copied()))
    });
    if effective == Ok(None) {
        return Ok(Prediction::ExecRefused);
    }
    let known_port = container.listeners.iter().map(|listener| listener.port).min();
    let port = known_port.unwrap_or(53);
    let port_start = server.dns.port_start.known()?.copied().unwrap_or(KERNEL_DEFAULT);
    if port >= port_start {
        return Ok(Prediction::Allowed("without a capability"));
    }
    let launch = launch?;
    let has_capability = effective?.is_some_and(|set| set & NET_BIND_SERVICE != 0);
    if (Privilege { port_start, has_capability, owns_network: owns_network(facts, server, launch) }).allows(port) {
        Ok(Prediction::Allowed(if launch.uid == 0 { "as root with NET_BIND_SERVICE" } else { "with NET_BIND_SERVICE" }))
    } else if launch.wrapped {
        Err(cannot("a wrapper starts the server"))
    } else if known_port.is_none() {
        Err(container.corefile.error().cloned().unwrap_or_else(|| cannot("its port is not known")))
    } else {
        Ok(Prediction::Denied { port })
    }
}

/// `explained` is false when the log reports a denial that the kernel's rules would no longer give.
fn denied(facts: &Facts, server: Server, port: u16, explained: bool) -> Finding {
    let (name, launch, subject) = (server.name(), server.container.launch.get(), dns_pods::subject(server.pod()));
    let who = launch.map_or(String::new(), |launch| format!(" as uid {}", launch.uid));
    let mut finding = if server.is_listening() {
        let message = format!("{name} has port {port} now, and may not bind it again when its container restarts");
        Finding::new(Reason::BindWouldBeDenied, Severity::Warning, subject, message)
    } else if explained {
        let message = format!("{name} runs{who} without an effective NET_BIND_SERVICE and may not bind port {port}");
        Finding::new(Reason::BindDenied, Severity::Failing, subject, message)
    } else {
        let message = format!("{name} was denied port {port}, although its privileges should now suffice");
        Finding::new(Reason::BindDenied, Severity::Failing, subject, message)
            .scope(Scope::Undetermined)
            .inferred("likely cause", "mended since its last start; or SELinux, AppArmor or a nosuid mount")
    };
    if let Some(launch) = launch {
        finding = finding
            .observed("container", privileges(launch))
            .observed_if(&launch.executable, file_capability(&launch.file_capability));
        if explained {
            finding = finding.inferred("why", why(facts, server, launch));
        }
    }
    finding = match &server.dns.port_start {
        Fact::Read(start) if server.pod().host_network => {
            finding.observed(format_args!("{PORT_START} on the host, whose network the pod uses"), start)
        }
        Fact::Read(start) => finding.observed(format_args!("{PORT_START} in the pod"), start),
        Fact::Absent => {
            finding.observed(format_args!("kernel {}", facts.kernel), "ports below 1024 always take the capability")
        }
        Fact::Unreadable(_) => finding,
    };
    finding = finding.observed_if(
        "log",
        server.died_saying(|signal| matches!(signal, Signal::BindDenied { .. })).map(|line| &line.text),
    );
    let on_port = facts.sockets.items().iter().filter(|socket| socket.port == port && !server.owns(socket));
    if on_port.clone().next().is_some() && !server.pod().host_network {
        let holders = list(on_port.map(holders::label));
        finding = finding.inferred(
            "not the cause",
            format_args!("{holders} holds port {port} on the host, in another network namespace"),
        );
    }
    match explained {
        true => finding.fixes(denial_fixes(facts, server, port)),
        false => finding.fix(
            Fix::new(Affects::Pod, "start it again; if it fails anew, read the audit log")
                .run_all(commands::recreate(facts, [server.pod()])),
        ),
    }
}

fn privileges(launch: &Launch) -> String {
    let has = |set: u64| if set & NET_BIND_SERVICE != 0 { "yes" } else { "no" };
    format!(
        "uid {}, no_new_privs {}; NET_BIND_SERVICE bounding {}, permitted {}, ambient {}",
        launch.uid,
        if launch.no_new_privs { "on" } else { "off" },
        has(launch.bounding),
        has(launch.permitted),
        has(launch.ambient)
    )
}

fn file_capability(file: &Fact<FileCapability>) -> Option<String> {
    match file {
        Fact::Read(file) => Some(format!(
            "file capability {}{}",
            list(capability_names(file.permitted)),
            if file.effective { "" } else { ", not effective" }
        )),
        Fact::Absent => Some("no file capability".to_owned()),
        Fact::Unreadable(_) => None,
    }
}

fn why(facts: &Facts, server: Server, launch: &Launch) -> &'static str {
    let carried =
        launch.file_capability.get().is_some_and(|file| file.effective && file.permitted & NET_BIND_SERVICE != 0);
    if !owns_network(facts, server, launch) {
        "a capability in a user namespace does not reach the host's network"
    } else if launch.bounding & NET_BIND_SERVICE == 0 {
        "the pod drops NET_BIND_SERVICE"
    } else if carried {
        "the runtime empties a non-root user's permitted set, and no_new_privs keeps the file from filling it"
    } else {
        "the pod adds NET_BIND_SERVICE, but a non-root process keeps it only through a file capability, which a copy of the binary loses"
    }
}

fn exec_denied(server: Server) -> Finding {
    let launch = server.container.launch.get();
    let dropped = launch.and_then(|launch| Some(launch.file_capability.get()?.permitted & !launch.bounding));
    let dropped = dropped.filter(|&set| set != 0).unwrap_or(NET_BIND_SERVICE);
    let program = launch.map_or("its executable", |launch| &launch.executable);
    let message = format!(
        "{} cannot start: {program} carries the file capability {}, which its pod drops",
        server.name(),
        list(capability_names(dropped))
    );
    Finding::new(Reason::ExecDenied, Severity::Failing, dns_pods::subject(server.pod()), message)
        .scope(Scope::Cluster)
        .observed_if("container", launch.map(privileges))
        .observed_if(program, launch.and_then(|launch| file_capability(&launch.file_capability)))
        .observed_if("log", server.died_saying(|signal| signal == Signal::ExecDenied).map(|line| &line.text))
        .inferred("no fix", "running as root, or a port sysctl: the kernel refuses the file before either matters")
        .fix(add_capabilities(server, dropped))
}

/// What a kernel without the sysctl does to pods that have yet to come.
fn old_kernel(facts: &Facts) -> Option<Finding> {
    let config = facts.runtime_config.get().filter(|_| facts.port_start.is_absent())?;
    let finding = if config.opens_low_ports == Some(true) {
        let message = "the runtime sets ip_unprivileged_port_start in every pod, and this kernel has no such sysctl";
        Finding::new(Reason::SysctlUnsupported, Severity::Failing, "runtime", message)
            .observed(&config.source, "low ports are opened for every pod")
            .fix(Fix::new(
                Affects::Node,
                "turn that setting of the runtime off (enable_unprivileged_ports, default_sysctls), and restart it",
            ))
    } else {
        let runtime = facts
            .runtime
            .get()
            .filter(|runtime| config.kind == RuntimeKind::Docker && empties_capabilities(&runtime.version))?;
        if dns_pods::servers(facts).next().is_some() {
            return None;
        }
        let message = "a CoreDNS that runs as non-root, as it does from 1.11, could not bind port 53 here";
        Finding::new(Reason::BindWouldBeDenied, Severity::Warning, "runtime", message)
            .inferred(format_args!("Docker {}", runtime.version), "empties the capabilities of a non-root user")
    };
    Some(
        finding
            .observed(format_args!("kernel {}", facts.kernel), "has no setting for low ports")
            .fix(upgrade_fix(facts)),
    )
}

fn empties_capabilities(docker_version: &str) -> bool {
    match version(docker_version)[..] {
        [23, 0, patch, ..] => patch < 7,
        [24, 0, patch, ..] => patch < 6,
        [major, ..] => major < 23,
        [] => false,
    }
}
