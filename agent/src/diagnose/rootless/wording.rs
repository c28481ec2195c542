//! The words for a node that is less rootless than it seems, or that lacks something from its host.

use super::{Fault, Standing, standing};
use crate::{
    diagnose::steps,
    facts::{Component, Delegation, Facts},
    report::{Affects, Claim, Evidence, Finding, Fix, Reason, Severity, Step},
    text::{list, quote},
};

const DELEGATE: &str = "Delegate=cpu cpuset io memory pids";

pub fn word(facts: &Facts, fault: Fault) -> Finding {
    match fault {
        Fault::MapsRoot(processes) => maps_root(&processes),
        Fault::StatusMismatch { kubelet, field } => status_mismatch(facts, kubelet, field),
        Fault::Mixed(pair) => mixed(pair),
        Fault::TooFewIds { kubelet, ids } => too_few_ids(&owner(facts, kubelet), kubelet, ids),
        Fault::ControllersMissing { kubelet, delegation, lacking } => {
            controllers_missing(&owner(facts, kubelet), delegation, &lacking)
        }
        Fault::ModuleMissing(module) => module_missing(module),
    }
}

fn owner(facts: &Facts, kubelet: &Component) -> String {
    facts.prerequisites.get().and_then(|host| host.user_name.clone()).unwrap_or_else(|| kubelet.host_uid.to_string())
}

fn evidence(process: &Component) -> Evidence {
    let map = list(process.uid_map.iter().map(|range| format!("{} {} {}", range.inside, range.outside, range.count)));
    let namespace = match process.user_namespace {
        Some(true) => format!(", in a user namespace with the map {map}"),
        Some(false) => ", in the initial user namespace".to_owned(),
        None => String::new(),
    };
    Evidence::observed(
        format_args!("{} (pid {})", process.name, process.pid),
        format_args!("host uid {}{namespace}", process.host_uid),
    )
}

fn maps_root(processes: &[&Component]) -> Finding {
    let names = list(processes.iter().map(|process| &process.name));
    let message = format!("the user namespace of {names} maps the host's root, so the node is not rootless");
    Claim::new(Reason::UserNamespaceMapsRoot, Severity::Warning, "node", message)
        .on_node_given(processes.iter().copied().map(evidence))
        .fix(Fix::new(Affects::Node, "start the namespace as an unprivileged user, with subordinate IDs"))
}

fn mixed(pair @ [kubelet, runtime]: [&Component; 2]) -> Finding {
    let (without, with) = if standing(kubelet) == Standing::Rootless { (kubelet, runtime) } else { (runtime, kubelet) };
    let message = format!("{} runs without root, but {} does not: the node is not rootless", without.name, with.name);
    Claim::new(Reason::RootlessMixed, Severity::Warning, "node", message)
        .on_node_given(pair.map(evidence))
        .fix(Fix::new(Affects::Node, format!("start {} inside the user namespace of {}", with.name, without.name)))
}

fn status_mismatch(facts: &Facts, kubelet: &Component, field: bool) -> Finding {
    let really = if field { "does not run" } else { "runs" };
    let message = format!("the Node says runningInUserNamespace: {field}, but kubelet {really} in one");
    let fix =
        Fix::new(Affects::Node, "make sure that no other kubelet uses this node's name, and let this one report again");
    Claim::new(Reason::RootlessStatusMismatch, Severity::Warning, format_args!("node/{}", facts.node_name), message)
        .on_node_given([evidence(kubelet)])
        .observed("status.nodeInfo.runningInUserNamespace", field)
        .fix(fix.run(steps::units::restart_kubelet(facts)))
}

fn prerequisite(subject: &str, message: String) -> Claim {
    Claim::new(Reason::RootlessPrerequisiteMissing, Severity::Warning, subject, message)
}

fn too_few_ids(user: &str, kubelet: &Component, ids: u64) -> Finding {
    let first = 1_000_000 + u64::from(kubelet.host_uid % 10_000) * 65_536;
    let range = format!("{first}-{}", first + 65_535);
    let usermod = |verb: &str| format!("usermod --{verb}-subuids {range} --{verb}-subgids {range} {}", quote(user));
    let fix = Fix::new(Affects::Node, format!("give {user} subordinate IDs, then start the rootless node anew"))
        .run(Step::change(usermod("add"), usermod("del")))
        .risk("The range must not overlap another user's in /etc/subuid and /etc/subgid.");
    let message = format!(
        "the user namespace has {ids} of the 65536 UIDs that images need, so a non-root pod such as CoreDNS cannot start"
    );
    prerequisite("subordinate-ids", message).on_node_given([evidence(kubelet)]).fix(fix)
}

fn controllers_missing(user: &str, delegation: &Delegation, lacking: &[&str]) -> Finding {
    let fix = match delegation.unified {
        true if delegation.cgroup.contains("/user@") => {
            Fix::new(Affects::Node, format!("delegate them, then log {user} out and in"))
                .run(steps::files::create(
                    "/etc/systemd/system/user@.service.d/zz-delegate.conf",
                    &["[Service]", DELEGATE],
                ))
                .run(Step::Reload("systemctl daemon-reload".to_owned()))
        }
        true => Fix::new(Affects::Node, format!("set {DELEGATE} in the unit that starts the node")),
        false => Fix::new(
            Affects::Node,
            "boot the host with cgroup v2 (systemd.unified_cgroup_hierarchy=1), and delegate them",
        ),
    };
    prerequisite("cgroup-delegation", format!("{user} has not been delegated the cgroup controllers {}", list(lacking)))
        .on_node(format_args!("controllers in {}", delegation.cgroup), list(&delegation.controllers))
        .fix(fix)
}

fn module_missing(module: &str) -> Finding {
    let message = format!("the kernel module {module} is not loaded, and a rootless node cannot load it");
    prerequisite(&format!("module/{module}"), message)
        .on_node("the kernel", format_args!("provides nothing of {module}"))
        .fix(
            Fix::new(Affects::Node, "load it on the host, now and at boot").run_all(steps::kernel::load_module(module)),
        )
}
