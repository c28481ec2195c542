//! The ways to let a DNS pod bind its port, narrowest first.

use node53_facts::{
    Distribution, Facts, Launch, PORT_START, RuntimeKind,
    formats::oci::{NET_BIND_SERVICE, capability_names},
    known::{
        managers::Asset,
        versions::{POD_PORT_SYSCTL, UNPRIVILEGED_PORTS_OPTION},
    },
    text::{list, version},
};
use serde_json::json;

use crate::{
    detectors::{commands, steps, steps::cluster::patch_pod_spec},
    model::Server,
    report::{Affects, Fix, Need, Step},
};

fn container_patch(
    facts: &Facts,
    server: Server,
    security_context: serde_json::Value,
) -> Option<Step> {
    patch_pod_spec(
        facts,
        server.pod(),
        json!({"containers": [{"name": server.container.container, "securityContext": security_context}]}),
    )
}

/// The list replaces the pod's, so it repeats what a pod that drops everything has added.
pub fn add_capabilities(facts: &Facts, server: Server, needed: u64) -> Fix {
    let kept = server
        .container
        .launch
        .get()
        .map_or(0, |launch| launch.bounding);
    Fix::new(
        Affects::Cluster,
        format!(
            "add {} to the container's capabilities",
            list(capability_names(needed))
        ),
    )
    .run_all(container_patch(
        facts,
        server,
        json!({"capabilities": {"add": capability_names(kept | needed)}}),
    ))
}

pub fn denial_fixes(facts: &Facts, server: Server, port: u16) -> Vec<Fix> {
    let launch = server.container.launch.get();
    let has_sysctl = !facts.port_start.is_absent();
    let mut fixes = Vec::new();
    if has_sysctl && server.pod().host_network {
        fixes.push(
            Fix::new(
                Affects::Node,
                format!("let every user bind ports from {port} up on this node"),
            )
            .run_all(steps::kernel::set_sysctl(
                facts,
                PORT_START,
                port,
                facts.port_start.get().unwrap_or(&1024),
            ))
            .run_all(if server.is_listening() {
                Vec::new()
            } else {
                steps::cluster::recreate(facts, [server.pod()])
            })
            .risk(format_args!(
                "Any local user can then take a free port between {port} and 1023."
            )),
        );
    } else if has_sysctl {
        // The list replaces the pod's. ping_group_range is the runtime's own addition.
        let kept = server.dns.sysctls.iter().filter(|(name, _)| {
            ![PORT_START, "net.ipv4.ping_group_range"].contains(&name.as_str())
        });
        let mut sysctls: Vec<_> = kept
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        sysctls.push(json!({"name": PORT_START, "value": port.to_string()}));
        fixes.push(
            Fix::new(
                Affects::Cluster,
                format!(
                    "let this pod bind low ports: set {PORT_START}={port} in its securityContext"
                ),
            )
            .run_all(patch_pod_spec(
                facts,
                server.pod(),
                json!({"securityContext": {"sysctls": sysctls}}),
            ))
            .needs(Need::Version(POD_PORT_SYSCTL)),
        );
        fixes.extend(runtime_default_fix(facts));
    } else {
        fixes.push(upgrade_fix(facts));
    }
    if launch.is_some_and(|launch| launch.uid == 0 && launch.bounding & NET_BIND_SERVICE == 0) {
        fixes.push(add_capabilities(facts, server, NET_BIND_SERVICE));
    }
    // An old Docker empties the permitted set, and then no_new_privs keeps the file from filling
    // it.
    let file_would_help = |launch: &Launch| {
        !launch.no_new_privs || launch.bounding & !launch.permitted & NET_BIND_SERVICE == 0
    };
    if let Some(launch) =
        launch.filter(|own| own.uid != 0 && own.file_capability.is_absent() && file_would_help(own))
    {
        let summary = format!(
            "use an image whose {} has cap_net_bind_service=+ep, and keep NET_BIND_SERVICE added",
            launch.executable
        );
        fixes.push(Fix::new(Affects::Cluster, summary));
    }
    if launch.is_none_or(|launch| launch.uid != 0) {
        let kept = launch.map_or(0, |launch| launch.bounding);
        let as_root = json!({"runAsUser": 0, "runAsNonRoot": false, "capabilities": {"add": capability_names(kept | NET_BIND_SERVICE)}});
        fixes.push(
            Fix::new(
                Affects::Cluster,
                "as a last resort, run it as root (runAsUser: 0)",
            )
            .run_all(container_patch(facts, server, as_root))
            .risk("A flaw in the DNS server then gives root in its container, on every node."),
        );
    }
    fixes
}

fn runtime_default_fix(facts: &Facts) -> Option<Fix> {
    let config = facts
        .runtime_config
        .get()
        .filter(|config| config.opens_low_ports != Some(true))?;
    let own = facts
        .installation
        .get()
        .zip(facts.distribution().layout().runtime.as_ref());
    let file = own
        .map(|(installation, own)| installation.expand(own.template))
        .or(config.file.clone());
    let setting = match config.kind {
        RuntimeKind::Containerd => format!(
            "set enable_unprivileged_ports = true in the CRI table of {}",
            file.as_deref().unwrap_or("containerd's config.toml")
        ),
        RuntimeKind::CriO => {
            format!("add \"{PORT_START}=0\" to default_sysctls in a file of /etc/crio/crio.conf.d")
        }
        RuntimeKind::Docker
            if facts
                .runtime
                .get()
                .is_some_and(|docker| version(&docker.version)[..] < [20, 10][..]) =>
        {
            "upgrade Docker to 20.10 or later".to_owned()
        }
        RuntimeKind::Docker => return None,
    };
    let restart = commands::systemctl(facts, "restart", &commands::runtime_unit(facts));
    let summary = format!(
        "open low ports for every new pod here: {setting}, run `{restart}` and recreate the pod"
    );
    let fix = Fix::new(Affects::Node, summary).needs(Need::Unmanaged(Asset::HostFiles));
    Some(match config.kind {
        RuntimeKind::Containerd => fix.needs(Need::Version(UNPRIVILEGED_PORTS_OPTION)),
        RuntimeKind::CriO | RuntimeKind::Docker => fix,
    })
}

pub fn upgrade_fix(facts: &Facts) -> Fix {
    let is_docker = facts
        .runtime_config
        .get()
        .is_some_and(|config| config.kind == RuntimeKind::Docker);
    let containerd = match facts.distribution() {
        Distribution::K3s => "run k3s without --docker",
        Distribution::Minikube => "start minikube with --container-runtime=containerd",
        _ => "use containerd",
    };
    let runtimes = if is_docker {
        format!("upgrade Docker to 24.0.6 or later, or {containerd}, or ")
    } else {
        String::new()
    };
    Fix::new(
        Affects::Node,
        format!("{runtimes}move to an OS with Linux 4.11 or later"),
    )
}
