//! What a rootless node lacks from its host, while it runs and when it does not start.

use node53_facts::{
    APPARMOR_USER_NAMESPACES, Component, ComponentKind, Delegation, Facts, MAX_USER_NAMESPACES,
    Nesting, Prerequisites, UserNamespaceBan,
    known::kubelet_errors::needs_user_namespace_gate,
    text::{list, quote},
};

use super::wording::evidence;
use crate::{
    detectors::{commands, steps},
    hypothesis::{Effect, Hypothesis},
    model::Model,
    report::{Affects, Fix, Reason, Rootless, Step},
};

entries! {
    RootlessPrerequisiteMissing =>
        "A rootless node lacks something that only the host's root can give: the right to make a user namespace, cgroup delegation, subordinate IDs or a kernel module. Or its kubelet lacks the feature gate `KubeletInUserNamespace`.",
        "The user's delegated cgroup controllers, the size of the UID map and the loaded modules are read. While the node is down, so are kubelet's last error, the sysctls that forbid user namespaces, and AppArmor's refusals.",
        "Set it up on the host, and restart the rootless node. For Kubernetes inside a pod with `hostUsers: false`, the host is the node of that pod.",
        "kubelet": "cgroup ... has some missing controllers",
        "kubelet": "failed to create kubelet: open /dev/kmsg",
        "RootlessKit": "failed to start the child: fork/exec /proc/self/exe",
        "RootlessKit": "apparmor_restrict_unprivileged_userns is set to 1",
        "CRI-O, Podman": "potentially insufficient UIDs or GIDs available in user namespace";
}

/// Images use UIDs up to `nobody`.
const IDS_NEEDED: u64 = 65_535;
const DELEGATE: &str = "Delegate=cpu cpuset io memory pids";

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let Some(host) = model.facts.prerequisites.get() else {
        return Vec::new();
    };
    let mut found =
        Vec::from_iter(of_stopped_node(model, host).filter(|_| model.is_kubelet_down()));
    if let (Ok(Rootless::Rootless), Some(kubelet)) =
        (super::state(model.facts), model.facts.kubelet_process.get())
    {
        found.extend(of_running_node(model, host, kubelet));
    }
    found
}

fn of_running_node(model: &Model, host: &Prerequisites, kubelet: &Component) -> Vec<Hypothesis> {
    let user = host
        .user_name
        .clone()
        .unwrap_or_else(|| kubelet.host_uid.to_string());
    let ids: u64 = kubelet
        .uid_map
        .iter()
        .map(|range| u64::from(range.count))
        .sum();
    let mut found =
        Vec::from_iter((ids < IDS_NEEDED).then(|| too_few_ids(host, &user, kubelet, ids)));
    found.extend(
        host.delegation
            .get()
            .and_then(|own| controllers_missing(host, &user, own, &Delegation::NEEDED)),
    );
    let missing = host
        .modules
        .iter()
        .filter(|(module, state)| state.is_absent() && needs_module(model, module));
    found.extend(missing.map(|(module, _)| module_missing(host, module)));
    found
}

/// Only what is certain to stop the node, or what kubelet's own error points at, is given as the
/// cause.
fn of_stopped_node(model: &Model, host: &Prerequisites) -> Option<Hypothesis> {
    let (user, error) = (
        host.user_name.as_deref().unwrap_or("kubelet's user"),
        model.kubelet_error().unwrap_or_default(),
    );
    let cause = if let Some(ban) = &host.user_namespace_ban {
        Some(banned(user, ban))
    } else if needs_user_namespace_gate(error) {
        Some(gate_missing(model.facts, error))
    } else if error.contains("cgroup") && !error.contains("cgroup v1") {
        let mut needed = Delegation::NEEDED.to_vec();
        needed.extend(Some("cpuset").filter(|controller| error.contains(controller)));
        let missing = host
            .delegation
            .get()
            .and_then(|own| controllers_missing(host, user, own, &needed));
        missing.map(|finding| finding.observed("kubelet's log", error))
    } else {
        None
    };
    Some(cause?.breaks([Effect::Component(ComponentKind::Kubelet)]))
}

/// Whether this node uses the kernel module.
pub fn needs_module(model: &Model, module: &str) -> bool {
    match module {
        "br_netfilter" => model.needs_bridge_filter(),
        "overlay" => model
            .facts
            .runtime
            .get()
            .is_some_and(|runtime| runtime.snapshotter.as_deref() == Some("overlayfs")),
        _ => model.facts.runs_kube_proxy(),
    }
}

fn prerequisite(subject: &str, message: String) -> Hypothesis {
    Hypothesis::new(Reason::RootlessPrerequisiteMissing, subject, message)
}

fn too_few_ids(host: &Prerequisites, user: &str, kubelet: &Component, ids: u64) -> Hypothesis {
    let first = 1_000_000 + u64::from(kubelet.host_uid % 10_000) * 65_536;
    let range = format!("{first}-{}", first + 65_535);
    let usermod = |verb: &str| {
        format!(
            "usermod --{verb}-subuids {range} --{verb}-subgids {range} {}",
            quote(user)
        )
    };
    let fix = match host.nested_in {
        Some(_) => Fix::new(
            Affects::Node,
            "on the machine outside, give this node's container 65536 IDs",
        ),
        None => Fix::new(
            Affects::Node,
            format!("give {user} subordinate IDs, then start the rootless node anew"),
        )
        .run(Step::change(usermod("add"), usermod("del")))
        .risk("The range must not overlap another user's in /etc/subuid and /etc/subgid."),
    };
    let message = format!(
        "the user namespace has {ids} of the 65536 UIDs that images need, so a non-root pod such \
         as CoreDNS cannot start"
    );
    prerequisite("subordinate-ids", message)
        .on_node_given([evidence(kubelet)])
        .fix(fix)
}

fn controllers_missing(
    host: &Prerequisites,
    user: &str,
    delegation: &Delegation,
    needed: &[&str],
) -> Option<Hypothesis> {
    let lacking: Vec<_> = needed
        .iter()
        .filter(|needed| delegation.controllers.iter().all(|own| own != *needed))
        .collect();
    let advice = |summary: &str| Fix::new(Affects::Node, summary);
    let fix = match (delegation.unified, host.nested_in) {
        _ if lacking.is_empty() => return None,
        (false, _) => advice(
            "boot the host with cgroup v2 (systemd.unified_cgroup_hierarchy=1), and delegate them",
        ),
        (true, Some(Nesting::Pod)) => advice(
            "give this node's pod writable cgroups: run it with a RuntimeClass whose containerd \
             handler has cgroup_writable = true",
        ),
        (true, Some(Nesting::Container)) => advice(&format!(
            "on the machine outside, set {DELEGATE} for the user who runs this node's container"
        )),
        (true, None) if delegation.cgroup.contains("/user@") => {
            advice(&format!("delegate them, then log {user} out and in"))
                .run(steps::files::create(
                    "/etc/systemd/system/user@.service.d/zz-delegate.conf",
                    &["[Service]", DELEGATE],
                ))
                .run(Step::reload("systemctl daemon-reload".to_owned()))
        }
        (true, None) => advice(&format!("set {DELEGATE} in the unit that starts the node")),
    };
    let who = if host.nested_in == Some(Nesting::Pod) {
        "the pod that this node runs in"
    } else {
        user
    };
    let message = format!("cgroup delegation to {who} lacks {}", list(lacking));
    let usable = if delegation.controllers.is_empty() {
        "none is writable".to_owned()
    } else {
        list(&delegation.controllers)
    };
    let finding = prerequisite("cgroup-delegation", message);
    Some(
        finding
            .on_node(format_args!("controllers in {}", delegation.cgroup), usable)
            .fix(fix),
    )
}

fn module_missing(host: &Prerequisites, module: &str) -> Hypothesis {
    let message =
        format!("the kernel module {module} is not loaded, and a rootless node cannot load it");
    let fix = match host.nested_in {
        Some(_) => Fix::new(
            Affects::Node,
            format!("on the machine outside, run `modprobe {module}`, and load it at boot"),
        ),
        None => Fix::new(Affects::Node, "load it on the host, now and at boot")
            .run_all(steps::kernel::load_module(module)),
    };
    prerequisite(&format!("module/{module}"), message)
        .on_node("the kernel", format_args!("provides nothing of {module}"))
        .fix(fix)
}

fn gate_missing(facts: &Facts, error: &str) -> Hypothesis {
    let message = "kubelet cannot start in a user namespace without the feature gate \
                   KubeletInUserNamespace"
        .to_owned();
    let summary = "set featureGates: {KubeletInUserNamespace: true} in kubelet's configuration, \
                   and restart it";
    prerequisite("feature-gate", message)
        .on_node("kubelet's log", error)
        .fix(
            Fix::new(Affects::Node, summary)
                .read(commands::journal(facts, &commands::kubelet_unit(facts))),
        )
}

fn banned(user: &str, ban: &UserNamespaceBan) -> Hypothesis {
    let lift = |key: &str, new: u32, old: u32| {
        Fix::new(
            Affects::Node,
            format!("set {key} to {new}, then start the rootless node"),
        )
        .run_all([
            steps::kernel::sysctl(key, new, old),
            steps::kernel::sysctl_file(key, new),
        ])
        .risk(
            "Every user of the host can then make user namespaces, which exposes more of the \
             kernel to them.",
        )
    };
    match ban {
        UserNamespaceBan::Sysctl(key) => prerequisite(
            "user-namespaces",
            format!("the user {user} is not allowed to create a user namespace: {key} is 0"),
        )
        .on_node(key, 0)
        .fix(lift(
            key,
            if key == MAX_USER_NAMESPACES {
                16_384
            } else {
                1
            },
            0,
        )),
        UserNamespaceBan::AppArmor {
            program,
            path,
            denied,
        } => {
            let message = format!(
                "AppArmor does not let {program} use a user namespace: {APPARMOR_USER_NAMESPACES} \
                 is 1"
            );
            let allow = Fix::new(
                Affects::Node,
                format!(
                    "give {program} an AppArmor profile with the rule `userns`, then start the \
                     rootless node"
                ),
            );
            prerequisite("user-namespaces", message)
                .on_node(APPARMOR_USER_NAMESPACES, 1)
                .observed(format_args!("AppArmor refused {program}"), denied)
                .fix(
                    allow.run_all(
                        path.iter()
                            .flat_map(|path| steps::kernel::allow_user_namespaces(path)),
                    ),
                )
                .fix(lift(APPARMOR_USER_NAMESPACES, 0, 1))
        }
    }
}
