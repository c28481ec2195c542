//! The commands that fixes are made of, with this node's names in them.

use serde_json::{Value, json};

use crate::{
    facts::{Component, Fact, Facts, Origin, Pod, RuntimeKind, Unit, Workload},
    text::{parent, quote},
};

/// Runs a command where kubelet runs. Entering the user namespace too keeps root from running the owner's files.
pub fn in_node(facts: &Facts, command: impl AsRef<str>) -> String {
    let (command, placement) = (command.as_ref(), &facts.placement);
    let Some(pid) = placement.enter_through else { return command.to_owned() };
    let user = if placement.own_user_namespace { " -U" } else { "" };
    let pids = if placement.own_pid_namespace { " -p" } else { "" };
    match command.contains(['>', '&', '|']) {
        true => format!("nsenter -t {pid}{user} -m -n{pids} sh -c {}", quote(command)),
        false => format!("nsenter -t {pid}{user} -m -n{pids} {command}"),
    }
}

pub fn systemctl(facts: &Facts, verb: &str, unit: &Unit) -> String {
    let name = quote(unit.name.strip_suffix(".service").unwrap_or(&unit.name));
    match unit.user {
        // A node in a container has a systemd of its own.
        _ if facts.placement.own_pid_namespace && facts.placement.enter_through.is_some() => {
            in_node(facts, format!("systemctl {verb} {name}"))
        }
        Some(uid) => format!("systemctl --user -M {uid}@ {verb} {name}"),
        None => format!("systemctl {verb} {name}"),
    }
}

fn restart(facts: &Facts, process: &Fact<Component>, usual_unit: &str) -> String {
    let unit = process.get().and_then(|process| process.unit.clone());
    systemctl(facts, "restart", &unit.unwrap_or(Unit { name: usual_unit.to_owned(), user: None }))
}

/// The end of a unit's log.
pub fn journal(facts: &Facts, unit: &str) -> String {
    let command = format!("journalctl -n 30 --no-pager -u {}", quote(unit));
    if facts.placement.own_pid_namespace { in_node(facts, command) } else { command }
}

pub fn pods_on_this_node(facts: &Facts) -> String {
    format!("kubectl get pods -A -o wide --field-selector {}", quote(format!("spec.nodeName={}", facts.node_name)))
}

pub fn restart_kubelet(facts: &Facts) -> String {
    restart(facts, &facts.kubelet_process, "kubelet")
}

pub fn restart_runtime(facts: &Facts) -> String {
    match facts.runtime_config.get().map(|config| config.kind).unwrap_or_default() {
        RuntimeKind::Containerd => restart(facts, &facts.runtime_process, "containerd"),
        RuntimeKind::CriO => restart(facts, &facts.runtime_process, "crio"),
        RuntimeKind::Docker => restart(facts, &Fact::Absent, "cri-docker"),
    }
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
    let remove = fixed.iter().map(|pod| in_node(facts, format!("crictl rmp -f {}", quote(&pod.sandbox))));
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

pub fn set_sysctl(facts: &Facts, key: &str, value: impl std::fmt::Display) -> Vec<String> {
    set_sysctl_on_host(key, value).into_iter().map(|command| in_node(facts, command)).collect()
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

/// A text setting of kubelet's, by both of its names.
pub struct KubeletSetting<'a> {
    pub key: &'a str,
    pub flag: &'a str,
    pub origin: &'a Origin,
    pub old: &'a str,
}

impl KubeletSetting<'_> {
    pub fn place(&self) -> String {
        match self.origin {
            Origin::Default => format!("{} (kubelet's default)", self.key),
            Origin::File(file) => format!("{} in {file}", self.key),
            Origin::Flag(Some(file)) => format!("--{} in {file}", self.flag),
            Origin::Flag(None) => format!("kubelet's --{}", self.flag),
        }
    }

    /// Changes it where it is set and restarts kubelet. `None` when no simple edit is sure to work.
    pub fn change(&self, facts: &Facts, new: &str) -> Option<Vec<String>> {
        let edits = match self.origin {
            Origin::File(file) if !file.ends_with(".json") && self.old.is_empty() => {
                vec![format!(
                    "sed -i --follow-symlinks {} {}",
                    quote(format!("s#^{0}:.*#{0}: {new}#", self.key)),
                    quote(file)
                )]
            }
            _ if self.old.is_empty() && *self.origin != Origin::Default => return None,
            // A list's items stand on the lines after their key.
            Origin::File(file) => vec![substitute(file, &format!("/{}/,+3", self.key), self.old, new)],
            Origin::Flag(Some(file)) => {
                let lines = format!("/--{}/", self.flag.replace('-', "[-_]"));
                vec![substitute(file, &lines, self.old, new)]
            }
            Origin::Flag(None) => return None,
            Origin::Default => {
                let file = facts.kubelet.get()?.config_file.as_ref().filter(|file| !file.ends_with(".json"))?;
                vec![format!("printf '\\n%s\\n' {} >> {}", quote(format!("{}: {new}", self.key)), quote(file))]
            }
        };
        let mut commands: Vec<String> = edits.into_iter().map(|edit| in_node(facts, edit)).collect();
        if matches!(self.origin, Origin::Flag(Some(file)) if file.contains("/systemd/")) {
            commands.push(if facts.placement.own_pid_namespace {
                in_node(facts, "systemctl daemon-reload")
            } else {
                "systemctl daemon-reload".to_owned()
            });
        }
        commands.push(restart_kubelet(facts));
        Some(commands)
    }
}
