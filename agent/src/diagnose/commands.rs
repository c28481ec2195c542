//! The commands that fixes are made of, with this node's names in them.

use serde_json::{Value, json};

use crate::{
    facts::{Distribution, DnsRole, Facts, Mounts, Pod, RuntimeKind, Unit, Workload},
    known::{distributions::RKE2_KUBECTL, dns::OPENSHIFT_NAMESPACE},
    report::Finding,
    text::{parent, quote},
};

/// Runs a command where kubelet runs. Entering the user namespace too keeps root from running the owner's files.
pub fn in_node(facts: &Facts, command: impl AsRef<str>) -> String {
    let command = command.as_ref();
    facts.placement.enter_through.map_or_else(|| command.to_owned(), |pid| enter(facts, pid, command))
}

fn enter(facts: &Facts, pid: i32, command: &str) -> String {
    let placement = &facts.placement;
    let user = if placement.own_user_namespace { " -U" } else { "" };
    let pids = if placement.own_pid_namespace { " -p" } else { "" };
    match command.contains(['>', '&', '|', '*', '$']) {
        true => format!("nsenter -t {pid}{user} -m -n{pids} sh -c {}", quote(command)),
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

/// Runs a command on the files that the boot reads. A rootless node sees the host's, and has no right to change them.
pub fn on_system_files(facts: &Facts, command: impl AsRef<str>) -> String {
    match !facts.placement.own_network || (facts.placement.own_user_namespace && !has_own_systemd(facts)) {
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
    placement.own_pid_namespace && placement.enter_through.is_some() && facts.distribution() != Distribution::K3s
}

pub fn systemctl(facts: &Facts, verb: &str, unit: &Unit) -> String {
    let name = quote(unit.name.strip_suffix(".service").unwrap_or(&unit.name));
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
    Unit { name: name.to_owned(), user: None }
}

/// The end of a unit's log.
pub fn journal(facts: &Facts, unit: &Unit) -> String {
    let name = quote(unit.name.strip_suffix(".service").unwrap_or(&unit.name));
    match unit.user {
        _ if has_own_systemd(facts) => in_node(facts, format!("journalctl -n 30 --no-pager -u {name}")),
        Some(uid) => format!("journalctl -n 30 --no-pager _UID={uid} _SYSTEMD_USER_UNIT={}", quote(&unit.name)),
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

pub fn use_own_kubectl(facts: &Facts, finding: &mut Finding) {
    for command in finding.fixes.iter_mut().flat_map(|fix| &mut fix.commands) {
        if let Some(arguments) = command.strip_prefix("kubectl ") {
            *command = format!("{} {arguments}", kubectl(facts));
        }
    }
}

/// `minikube start` with this cluster's profile, which a node is named after unless it is the host itself.
pub fn minikube_start(facts: &Facts, flag: &str) -> String {
    let (first, number) = facts.node_name.rsplit_once("-m").unwrap_or_default();
    let profile = if number.parse::<u8>().is_ok() { first } else { &facts.node_name };
    match profile == "minikube" || facts.placement.enter_through.is_none() {
        true => format!("minikube start {}", quote(flag)),
        false => format!("minikube start -p {} {}", quote(profile), quote(flag)),
    }
}

pub fn pods_on_this_node(facts: &Facts) -> String {
    format!("kubectl get pods -A -o wide --field-selector {}", quote(format!("spec.nodeName={}", facts.node_name)))
}

pub fn kubelet_unit(facts: &Facts) -> Unit {
    let known = facts.installation.get().map(|installation| &installation.unit).filter(|unit| !unit.name.is_empty());
    known.cloned().unwrap_or_else(|| system_unit("kubelet"))
}

pub fn restart_kubelet(facts: &Facts) -> String {
    systemctl(facts, "restart", &kubelet_unit(facts))
}

/// Restarts what serves the CRI and reads the CNI files.
pub fn restart_runtime(facts: &Facts) -> String {
    let config = facts.runtime_config.get();
    let endpoint = facts.kubelet.get().and_then(|kubelet| kubelet.runtime_endpoint.as_deref());
    let own = facts.distribution().layout().runtime.as_ref();
    let own =
        own.filter(|own| endpoint.is_none_or(|socket| socket.starts_with("/run/k3s/") || socket.ends_with(own.socket)));
    let running = facts.runtime_process.get().and_then(|process| process.unit.clone());
    let unit = match (config.map(|config| config.kind).unwrap_or_default(), own) {
        (RuntimeKind::Docker, _) if facts.runtime_process.is_absent() => system_unit("docker"),
        (_, Some(own)) => own.unit.map_or_else(|| kubelet_unit(facts), system_unit),
        (RuntimeKind::Docker, _) if config.is_some_and(|config| config.shim_is_kubelet) => kubelet_unit(facts),
        (RuntimeKind::Docker, _) => system_unit("cri-docker"),
        (RuntimeKind::Containerd, _) => running.unwrap_or_else(|| system_unit("containerd")),
        (RuntimeKind::CriO, _) => running.unwrap_or_else(|| system_unit("crio")),
    };
    systemctl(facts, "restart", &unit)
}

/// One command for each namespace.
pub fn recreate<'a>(facts: &Facts, pods: impl IntoIterator<Item = &'a Pod>) -> Vec<String> {
    let (fixed, mut managed): (Vec<&Pod>, Vec<&Pod>) =
        pods.into_iter().partition(|pod| pod.workload == Workload::Static);
    managed.sort_by_key(|pod| (&pod.namespace, &pod.name));
    managed.dedup_by_key(|pod| &pod.uid);
    let delete = |pods: &[&Pod]| {
        let names: Vec<String> = pods.iter().map(|pod| quote(&pod.name)).collect();
        format!("kubectl -n {} delete pod {}", quote(&pods[0].namespace), names.join(" "))
    };
    // Deleting a static pod's mirror leaves the pod running.
    let socket = facts
        .runtime
        .get()
        .map_or(String::new(), |runtime| format!(" -r {}", quote(format!("unix://{}", runtime.socket))));
    let remove = fixed.iter().map(|pod| in_node(facts, format!("crictl{socket} rmp -f {}", quote(&pod.sandbox))));
    managed.chunk_by(|a, b| a.namespace == b.namespace).map(delete).chain(remove).collect()
}

/// `None` for a pod whose controller is not known.
pub fn patch_pod_spec(pod: &Pod, spec: Value) -> Option<String> {
    let (kind, name) = match &pod.workload {
        Workload::Deployment(name) => ("deployment", name),
        Workload::DaemonSet(name) => ("daemonset", name),
        Workload::Static | Workload::Other => return None,
    };
    let patch = json!({"spec": {"template": {"spec": spec}}});
    Some(format!("kubectl -n {} patch {kind} {} -p {}", quote(&pod.namespace), quote(name), quote(patch.to_string())))
}

/// Every distribution names the Corefile's ConfigMap after the workload, but for OpenShift's operator, which owns it.
pub fn edit_corefile(pod: &Pod) -> String {
    let name = match &pod.workload {
        _ if pod.namespace == OPENSHIFT_NAMESPACE => {
            return "kubectl edit dns.operator.openshift.io default".to_owned();
        }
        Workload::Deployment(name) | Workload::DaemonSet(name) if name != "kube-dns" => name,
        _ if pod.dns_role == Some(DnsRole::NodeCache) => "node-local-dns",
        _ => "coredns",
    };
    format!("kubectl -n {} edit configmap {}", quote(&pod.namespace), quote(name))
}

/// Writes a file of a few lines, and its folder.
pub fn write_file(path: &str, lines: &[&str]) -> String {
    let lines: Vec<String> = lines.iter().map(quote).collect();
    format!("mkdir -p {} && printf '%s\\n' {} > {}", quote(parent(path)), lines.join(" "), quote(path))
}

/// Sets a sysctl now, and then at the next boot. The file's name sorts after every other.
pub fn set_sysctl_on_host(key: &str, value: impl std::fmt::Display) -> Vec<String> {
    let file = format!("/etc/sysctl.d/zz-{}.conf", key.replace('/', "-"));
    vec![format!("sysctl -w {}", quote(format!("{key}={value}"))), write_file(&file, &[&format!("{key} = {value}")])]
}

/// The second command is left out where no boot would read its file.
pub fn set_sysctl(facts: &Facts, key: &str, value: impl std::fmt::Display) -> Vec<String> {
    let mut commands = set_sysctl_on_host(key, value).into_iter();
    let now = commands.next().map(|command| in_node(facts, command));
    let at_boot = commands.next().filter(|_| reads_sysctl_files(facts)).map(|command| on_system_files(facts, command));
    now.into_iter().chain(at_boot).collect()
}

pub fn load_module(module: &str) -> Vec<String> {
    vec![format!("modprobe {module}"), write_file(&format!("/etc/modules-load.d/{module}.conf"), &[module])]
}

/// `sed` with `#` between its parts, on the lines that match `lines`.
pub fn substitute(file: &str, lines: &str, old: &str, new: &str) -> String {
    let escape = |text: &str, special: &str| -> String {
        text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
    };
    let script = format!("{lines}s#{}#{}#", escape(old, r"\.*[]^$#"), escape(new, r"\&#"));
    format!("sed -i --follow-symlinks {} {}", quote(script), quote(file))
}
