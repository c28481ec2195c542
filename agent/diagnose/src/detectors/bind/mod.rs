//! May a DNS pod bind its port here?

mod fixes;
mod wording;

use node53_facts::{
    Facts, Launch, RuntimeKind, Signal, Unreadable,
    formats::{docker::empties_capabilities, oci::NET_BIND_SERVICE},
};

use crate::{
    detectors::lifecycle,
    hypothesis::{Effect, Hypothesis},
    model::{
        Model, Server,
        bind_rules::{Privilege, effective_after_exec},
    },
    report::Reason,
};

entries! {
    ExecDenied =>
        "The kernel refuses to execute the DNS server: the binary has a file capability that the pod drops.",
        "The file's capabilities are compared with the container's bounding set, and the log is searched for `exec ...: operation not permitted`.",
        "Add the capability to the container. Running as root does not help.",
        "pod log": "exec /coredns: operation not permitted";

    BindDenied =>
        "A DNS pod lacks the privilege to bind its port. This never means that the port is taken.",
        "The kernel's bind rules are applied to the container's UID, capability sets, no_new_privs, file capability and the pod's own `ip_unprivileged_port_start`. The log is searched for `bind: permission denied`.",
        "Set `net.ipv4.ip_unprivileged_port_start` for the pod (kubelet 1.22 or later), or let the runtime do so (containerd 1.6 or later). With older ones, use an image whose binary has the file capability. The host's value matters only to a host-network pod.",
        "CoreDNS": "listen tcp ...:53: bind: permission denied";

    SysctlUnsupported =>
        "The runtime is configured to set `ip_unprivileged_port_start` in every pod, but this kernel has no such sysctl, so no pod sandbox starts.",
        "The runtime's setting is compared with `/proc/sys/net/ipv4`. The sysctl dates from Linux 4.11.",
        "Turn the runtime's setting off, or upgrade the kernel.",
        "pod event": "open /proc/sys/net/ipv4/ip_unprivileged_port_start: no such file or directory";

    BindWouldBeDenied =>
        "A DNS server will get `permission denied` for its port the next time it starts here.",
        "The kernel's bind rules are applied to a running server with today's settings. Before any DNS pod runs, it is also reported if the kernel lacks `ip_unprivileged_port_start` and Docker drops all capabilities of non-root users.",
        "Restore the sysctl, or upgrade the runtime or the OS.";
}

/// Fixed, on a kernel without the sysctl.
const KERNEL_DEFAULT: u16 = 1024;

/// Whether the kernel will let a DNS server start and bind its ports, given its privileges.
pub enum Prediction {
    Allowed(&'static str),
    Denied { port: u16 },
    ExecRefused,
}

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let of_servers = model
        .servers()
        .filter_map(|server| of_server(model, server));
    of_old_kernel(model).into_iter().chain(of_servers).collect()
}

fn of_server(model: &Model, server: Server) -> Option<Hypothesis> {
    let facts = model.facts;
    let logged_port = server
        .last_log_lines()
        .iter()
        .find_map(|line| match line.signal {
            Signal::BindDenied { port } => Some(port),
            _ => None,
        });
    let is_exec_denied = server
        .exited_with(|signal| signal == Signal::ExecDenied)
        .is_some();
    let found = match (predict(facts, server), logged_port) {
        (Ok(Prediction::Denied { port }), _) | (Err(_), Some(port)) => {
            wording::denied(facts, server, port)
        }
        // The kernel's rules would no longer give that denial.
        (Ok(_), Some(port)) => wording::denied_unexplained(facts, server, port),
        (Ok(Prediction::ExecRefused), _) => wording::exec_denied(facts, server),
        _ if is_exec_denied => wording::exec_denied(facts, server),
        _ => return None,
    };
    if found.reason == Reason::BindWouldBeDenied {
        return Some(found);
    }
    // The audit log may show who refused it.
    let programs = model
        .lifecycle_of(server.pod())
        .into_iter()
        .flat_map(|own| &own.programs);
    Some(
        found
            .breaks(Effect::of_dns_pod(model, server.pod()))
            .with_evidence(programs.flat_map(lifecycle::exit::denials)),
    )
}

/// What a kernel without the sysctl does to pods that have yet to come.
fn of_old_kernel(model: &Model) -> Option<Hypothesis> {
    let facts = model.facts;
    let config = facts
        .runtime_config
        .get()
        .filter(|_| facts.port_start.is_absent())?;
    if config.opens_low_ports == Some(true) {
        return Some(wording::sysctl_unsupported(facts, config));
    }
    let runtime = facts.runtime.get()?;
    let applies = config.kind == RuntimeKind::Docker && empties_capabilities(&runtime.version);
    (applies && model.servers.is_empty())
        .then(|| wording::docker_empties_capabilities(facts, runtime))
}

pub(super) fn may_bind(facts: &Facts, server: Server) -> Option<bool> {
    predict(facts, server)
        .ok()
        .map(|prediction| matches!(prediction, Prediction::Allowed(_)))
}

/// A user namespace has no power over a network that it does not own.
fn owns_network(facts: &Facts, server: Server, launch: &Launch) -> bool {
    let borrowed_network = facts.placement.own_user_namespace && !facts.placement.own_network;
    !(server.pod().host_network && (launch.user_namespace || borrowed_network))
}

/// What the kernel would say to the server's next start.
pub fn predict(facts: &Facts, server: Server) -> Result<Prediction, Unreadable> {
    let container = server.container;
    let cannot = |cause| {
        Unreadable::new(
            format_args!(
                "the privileges of {} in pod {}",
                container.container,
                server.pod().name
            ),
            cause,
        )
    };
    let launch = container
        .launch
        .known()
        .and_then(|launch| launch.ok_or_else(|| cannot("the runtime does not tell")));
    let effective = launch.clone().and_then(|launch| {
        // Whatever the file carries, root's capabilities are its bounding set.
        let file = launch.file_capability.known().or_else(|error| {
            if launch.uid == 0 {
                Ok(None)
            } else {
                Err(error)
            }
        })?;
        Ok(effective_after_exec(launch, file.copied()))
    });
    if effective == Ok(None) {
        return Ok(Prediction::ExecRefused);
    }
    let known_port = container
        .listeners
        .iter()
        .map(|listener| listener.port)
        .min();
    let port = known_port.unwrap_or(53);
    let port_start = server
        .dns
        .port_start
        .known()?
        .copied()
        .unwrap_or(KERNEL_DEFAULT);
    if port >= port_start {
        return Ok(Prediction::Allowed("without a capability"));
    }
    let launch = launch?;
    let has_capability = effective?.is_some_and(|set| set & NET_BIND_SERVICE != 0);
    if (Privilege {
        port_start,
        has_capability,
        owns_network: owns_network(facts, server, launch),
    })
    .allows(port)
    {
        Ok(Prediction::Allowed(if launch.uid == 0 {
            "as root with NET_BIND_SERVICE"
        } else {
            "with NET_BIND_SERVICE"
        }))
    } else if launch.wrapped {
        Err(cannot("a wrapper starts the server"))
    } else if known_port.is_none() {
        Err(container
            .corefile
            .error()
            .cloned()
            .unwrap_or_else(|| cannot("its port is not known")))
    } else {
        Ok(Prediction::Denied { port })
    }
}
