//! The words for each way that a DNS pod is refused its port.

use node53_facts::{
    Fact, Facts, FileCapability, Launch, PORT_START, Runtime, RuntimeConfig, Signal,
    formats::oci::{NET_BIND_SERVICE, capability_names},
    text::list,
};

use super::{
    fixes::{add_capabilities, denial_fixes, upgrade_fix},
    owns_network,
};
use crate::{
    detectors::{holders, steps},
    hypothesis::{Effect, Hypothesis},
    model::Server,
    report::{Affects, Evidence, Fix, Reason},
};

pub fn sysctl_unsupported(facts: &Facts, config: &RuntimeConfig) -> Hypothesis {
    let message = "the runtime sets ip_unprivileged_port_start in every pod, and this \
                           kernel has no such sysctl";
    let fix = "turn that setting of the runtime off (enable_unprivileged_ports, \
                       default_sysctls), and restart it";
    let finding = Hypothesis::new(Reason::SysctlUnsupported, "runtime", message)
        .breaks([Effect::NewPods])
        .on_node(&config.source, "low ports are opened for every pod");
    with_old_kernel(facts, finding.fix(Fix::new(Affects::Node, fix)))
}

pub fn docker_empties_capabilities(facts: &Facts, runtime: &Runtime) -> Hypothesis {
    let message = "a CoreDNS that runs as non-root, as it does from 1.11, could not bind \
                           port 53 here";
    let docker = Evidence::inferred(
        format_args!("Docker {}", runtime.version),
        "empties the capabilities of a non-root user",
    );
    with_old_kernel(
        facts,
        Hypothesis::new(Reason::BindWouldBeDenied, "runtime", message).on_node_given([docker]),
    )
}

fn with_old_kernel(facts: &Facts, finding: Hypothesis) -> Hypothesis {
    finding
        .observed(
            format_args!("kernel {}", facts.kernel),
            "has no setting for low ports",
        )
        .fix(upgrade_fix(facts))
}

pub fn denied(facts: &Facts, server: Server, port: u16) -> Hypothesis {
    let (name, launch) = (server.name(), server.container.launch.get());
    let claim = if server.is_listening() {
        let message = format!(
            "{name} has port {port} now, and will not be allowed to bind it again when its container restarts"
        );
        Hypothesis::new(Reason::BindWouldBeDenied, server.subject(), message)
    } else {
        let who = launch.map_or(String::new(), |launch| format!(" as uid {}", launch.uid));
        let message = format!(
            "{name} runs{who} without an effective NET_BIND_SERVICE, so it is not allowed to bind port {port}"
        );
        Hypothesis::new(Reason::BindDenied, server.subject(), message)
    };
    let mut evidence = container_evidence(server);
    evidence.extend(launch.map(|launch| Evidence::inferred("why", why(facts, server, launch))));
    evidence.extend(port_evidence(facts, server, port));
    claim
        .on_node_given(evidence)
        .fixes(denial_fixes(facts, server, port))
}

pub fn denied_unexplained(facts: &Facts, server: Server, port: u16) -> Hypothesis {
    let message = format!(
        "{} was denied port {port}, although its privileges should now suffice",
        server.name()
    );
    let fix = Fix::new(
        Affects::Pod,
        "start it again; if it fails anew, read the audit log",
    )
    .run_all(steps::cluster::recreate(facts, [server.pod()]));
    Hypothesis::new(Reason::BindDenied, server.subject(), message)
        .inferred(
            "likely cause",
            "fixed since its last start; or SELinux, AppArmor or a nosuid mount",
        )
        .with_evidence(container_evidence(server))
        .with_evidence(port_evidence(facts, server, port))
        .fix(fix)
}

fn container_evidence(server: Server) -> Vec<Evidence> {
    let Some(launch) = server.container.launch.get() else {
        return Vec::new();
    };
    let mut evidence = vec![Evidence::observed("container", privileges(launch))];
    if let Some(capability) = file_capability(&launch.file_capability) {
        evidence.push(Evidence::observed(&launch.executable, capability));
    }
    evidence
}

fn port_evidence(facts: &Facts, server: Server, port: u16) -> Vec<Evidence> {
    let mut evidence = Vec::new();
    let place = if server.pod().host_network {
        "on the host, whose network the pod uses"
    } else {
        "in the pod"
    };
    if let Some(start) = server.dns.port_start.get() {
        evidence.push(Evidence::observed(
            format_args!("{PORT_START} {place}"),
            start,
        ));
    } else if server.dns.port_start.is_absent() {
        evidence.push(Evidence::observed(
            format_args!("kernel {}", facts.kernel),
            "ports below 1024 always take the capability",
        ));
    }
    if let Some(line) = server.exited_with(|signal| matches!(signal, Signal::BindDenied { .. })) {
        evidence.push(Evidence::observed("log", &line.text));
    }
    let on_port = facts
        .sockets
        .iter()
        .filter(|socket| socket.port == port && !server.owns(socket));
    let holders: Vec<String> = on_port.map(holders::label).collect();
    if !holders.is_empty() && !server.pod().host_network {
        let elsewhere = format!(
            "{} holds port {port} on the host, in another network namespace",
            list(holders)
        );
        evidence.push(Evidence::inferred("not the cause", elsewhere));
    }
    evidence
}

fn privileges(launch: &Launch) -> String {
    let has = |set: u64| {
        if set & NET_BIND_SERVICE != 0 {
            "yes"
        } else {
            "no"
        }
    };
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
            if file.effective {
                ""
            } else {
                ", not effective"
            }
        )),
        Fact::Absent => Some("no file capability".to_owned()),
        Fact::Unreadable(_) | Fact::NotCollected => None,
    }
}

fn why(facts: &Facts, server: Server, launch: &Launch) -> &'static str {
    let carried = launch
        .file_capability
        .get()
        .is_some_and(|file| file.effective && file.permitted & NET_BIND_SERVICE != 0);
    if !owns_network(facts, server, launch) {
        "a capability in a user namespace does not reach the host's network"
    } else if launch.bounding & NET_BIND_SERVICE == 0 {
        "the pod drops NET_BIND_SERVICE"
    } else if carried {
        "the runtime empties a non-root user's permitted set, and no_new_privs keeps the file from \
         filling it"
    } else {
        "the pod adds NET_BIND_SERVICE, but a non-root process keeps it only through a file \
         capability, which a copy of the binary loses"
    }
}

pub fn exec_denied(facts: &Facts, server: Server) -> Hypothesis {
    let launch = server.container.launch.get();
    let dropped =
        launch.and_then(|launch| Some(launch.file_capability.get()?.permitted & !launch.bounding));
    let dropped = dropped.filter(|&set| set != 0).unwrap_or(NET_BIND_SERVICE);
    let program = launch.map_or("its executable", |launch| &launch.executable);
    let message = format!(
        "{} cannot start: {program} carries the file capability {}, which its pod drops",
        server.name(),
        list(capability_names(dropped))
    );
    Hypothesis::new(Reason::ExecDenied, server.subject(), message)
        .in_cluster()
        .observed_if("container", launch.map(privileges))
        .observed_if(
            program,
            launch.and_then(|launch| file_capability(&launch.file_capability)),
        )
        .observed_if(
            "log",
            server
                .exited_with(|signal| signal == Signal::ExecDenied)
                .map(|line| &line.text),
        )
        .inferred(
            "no fix",
            "running as root, or a port sysctl: the kernel refuses the file before either matters",
        )
        .fix(add_capabilities(facts, server, dropped))
}
