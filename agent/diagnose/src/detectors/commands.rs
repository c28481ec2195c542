//! How a command is spelled on this node: in which namespaces it runs, for which units, and with
//! which kubectl.

use node53_facts::{
    ComponentKind, Distribution, Facts, Mounts, RunAs, RuntimeKind, Unit,
    known::distributions::RKE2_KUBECTL, text::quote,
};

use crate::hypothesis::Hypothesis;

/// Runs a command where kubelet runs. Entering the user namespace too keeps root from running the
/// owner's files.
pub fn in_node(facts: &Facts, command: impl AsRef<str>) -> String {
    let command = command.as_ref();
    facts
        .placement
        .enter_through
        .map_or_else(|| command.to_owned(), |pid| enter(facts, pid, command))
}

fn enter(facts: &Facts, pid: i32, command: &str) -> String {
    let placement = &facts.placement;
    let user = if placement.own_user_namespace {
        " -U"
    } else {
        ""
    };
    let pids = if placement.own_pid_namespace {
        " -p"
    } else {
        ""
    };
    match command.contains(['<', '>', '&', '|', ';', '*', '$']) {
        true => format!(
            "nsenter -t {pid}{user} -m -n{pids} sh -c {}",
            quote(command)
        ),
        false => format!("nsenter -t {pid}{user} -m -n{pids} {command}"),
    }
}

/// Runs a command on the runtime's files, which kubelet's mount namespace may lack.
pub fn in_runtime(facts: &Facts, command: impl AsRef<str>) -> String {
    match facts.placement.runtime_mounts {
        Some(Mounts::Host) => command.as_ref().to_owned(),
        Some(Mounts::Of(pid)) => enter(facts, pid, command.as_ref()),
        None => in_node(facts, command),
    }
}

/// Runs a command on the files that the boot reads. A rootless node sees the host's, and has no
/// right to change them.
pub fn on_system_files(facts: &Facts, command: impl AsRef<str>) -> String {
    match !facts.placement.own_network
        || (facts.placement.own_user_namespace && !has_own_systemd(facts))
    {
        true => command.as_ref().to_owned(),
        false => in_node(facts, command),
    }
}

/// The host's boot does not set the sysctls of a rootless node's own network.
pub fn reads_sysctl_files(facts: &Facts) -> bool {
    !facts.placement.own_network || has_own_systemd(facts)
}

/// A node in a container has a systemd of its own. Rootless k3s has only a PID namespace.
pub fn has_own_systemd(facts: &Facts) -> bool {
    let placement = &facts.placement;
    placement.own_pid_namespace
        && placement.enter_through.is_some()
        && facts.distribution() != Distribution::K3s
}

pub fn systemctl(facts: &Facts, verb: &str, unit: &Unit) -> String {
    let name = quote(unit.stem());
    with_manager(facts, unit, &format!("{verb} {name}"))
}

/// A `systemctl` command for the service manager that has this unit.
pub fn with_manager(facts: &Facts, unit: &Unit, arguments: &str) -> String {
    match unit.user {
        _ if has_own_systemd(facts) => in_node(facts, format!("systemctl {arguments}")),
        Some(uid) => format!("systemctl --user -M {uid}@ {arguments}"),
        None => format!("systemctl {arguments}"),
    }
}

pub fn system_unit(name: &str) -> Unit {
    Unit {
        name: name.to_owned(),
        user: None,
    }
}

/// The end of a unit's log.
pub fn journal(facts: &Facts, unit: &Unit) -> String {
    let name = quote(unit.stem());
    match unit.user {
        _ if has_own_systemd(facts) => {
            in_node(facts, format!("journalctl -n 30 --no-pager -u {name}"))
        }
        Some(uid) => format!(
            "journalctl -n 30 --no-pager _UID={uid} _SYSTEMD_USER_UNIT={}",
            quote(&unit.name)
        ),
        None => format!("journalctl -n 30 --no-pager -u {name}"),
    }
}

/// Some distributions bring their own, and install no `kubectl`.
pub fn kubectl(facts: &Facts) -> &'static str {
    match facts.distribution() {
        // RKE2 puts it on no PATH, and only a server has credentials for it.
        Distribution::Rke2 if kubelet_unit(facts).name.starts_with("rke2-server") => RKE2_KUBECTL,
        other => other.layout().kubectl,
    }
}

/// For a command that starts with it. Elsewhere in a command, `kubectl` has to be called.
pub fn use_own_kubectl(facts: &Facts, finding: &mut Hypothesis) {
    for fix in &mut finding.fixes {
        fix.rewrite(|command| match command.strip_prefix("kubectl ") {
            Some(arguments) => format!("{} {arguments}", kubectl(facts)),
            None => command.to_owned(),
        });
    }
}

/// `minikube start` with this cluster's profile, which a node is named after unless it is the host
/// itself.
pub fn minikube_start(facts: &Facts, flag: &str) -> String {
    let (first, number) = facts.node_name.rsplit_once("-m").unwrap_or_default();
    let profile = if number.parse::<u8>().is_ok() {
        first
    } else {
        &facts.node_name
    };
    match profile == "minikube" || facts.placement.enter_through.is_none() {
        true => format!("minikube start {}", quote(flag)),
        false => format!("minikube start -p {} {}", quote(profile), quote(flag)),
    }
}

pub fn pods_on_this_node(facts: &Facts) -> String {
    format!(
        "kubectl get pods -A -o wide --field-selector {}",
        quote(format!("spec.nodeName={}", facts.node_name))
    )
}

pub fn kubelet_unit(facts: &Facts) -> Unit {
    let known = facts
        .installation
        .get()
        .map(|installation| &installation.unit)
        .filter(|unit| !unit.name.is_empty());
    let stopped = facts
        .lifecycles
        .iter()
        .find_map(|lifecycle| match &lifecycle.host {
            RunAs::Unit(unit) if lifecycle.kind == ComponentKind::Kubelet => Some(unit),
            _ => None,
        });
    known
        .or(stopped)
        .cloned()
        .unwrap_or_else(|| system_unit("kubelet"))
}

/// What serves the CRI and reads the CNI files.
pub fn runtime_unit(facts: &Facts) -> Unit {
    let config = facts.runtime_config.get();
    let endpoint = facts
        .kubelet
        .get()
        .and_then(|kubelet| kubelet.runtime_endpoint.as_deref());
    let own = facts.distribution().layout().runtime.as_ref();
    let own = own.filter(|own| {
        endpoint
            .is_none_or(|socket| socket.starts_with("/run/k3s/") || socket.ends_with(own.socket))
    });
    let running = facts
        .runtime_process
        .get()
        .and_then(|process| process.unit.clone());
    match (config.map(|config| config.kind).unwrap_or_default(), own) {
        (RuntimeKind::Docker, _) if facts.runtime_process.is_absent() => system_unit("docker"),
        (_, Some(own)) => own.unit.map_or_else(|| kubelet_unit(facts), system_unit),
        (RuntimeKind::Docker, _) if config.is_some_and(|config| config.shim_is_kubelet) => {
            kubelet_unit(facts)
        }
        (RuntimeKind::Docker, _) => system_unit("cri-docker"),
        (RuntimeKind::Containerd, _) => running.unwrap_or_else(|| system_unit("containerd")),
        (RuntimeKind::CriO, _) => running.unwrap_or_else(|| system_unit("crio")),
    }
}
