//! Do kubelet and the runtime really run without root? Only their processes can say.

use super::{Notes, Outcome, Verdict, cni, commands};
use crate::{
    facts::{Component, Delegation, Fact, Facts, IdRange, Prerequisites, Unreadable},
    report::{Affects, Finding, Fix, Reason, Rootless, Severity},
    text::{list, quote},
};

/// Images use UIDs up to `nobody`.
const IDS_NEEDED: u64 = 65_535;

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Rootless,
    Root,
    /// A non-root user with no user namespace, which cannot run containers.
    PlainUser,
}

fn standing(process: &Component) -> Standing {
    let maps_root = process.uid_map.iter().any(|range| range.outside == 0);
    match (process.host_uid, process.user_namespace) {
        (0, _) => Standing::Root,
        (_, Some(true)) if maps_root => Standing::Root,
        (_, Some(true)) => Standing::Rootless,
        _ => Standing::PlainUser,
    }
}

pub(super) fn state(facts: &Facts) -> Result<Rootless, Unreadable> {
    use Standing::{PlainUser, Root};
    let (kubelet, runtime) = (facts.kubelet_process.known()?, facts.runtime_process.known()?);
    match (kubelet.map(standing), runtime.map(standing)) {
        (None, None) => Ok(Rootless::None),
        (Some(Standing::Rootless), Some(Standing::Rootless)) => Ok(Rootless::Rootless),
        (Some(Root) | None, Some(Root) | None) => Ok(Rootless::Rootful),
        (Some(Standing::Rootless), Some(_)) | (Some(_), Some(Standing::Rootless)) => Ok(Rootless::Mixed),
        (Some(Standing::Rootless), None) => {
            Err(Unreadable::new("the runtime's user namespace", "kubelet runs without root, and no runtime runs"))
        }
        (None, Some(Standing::Rootless)) => {
            Err(Unreadable::new("kubelet's user namespace", "the runtime runs without root, and no kubelet runs"))
        }
        _ => {
            let plain = [kubelet, runtime].into_iter().flatten().filter(|process| standing(process) == PlainUser);
            let who = list(
                plain.map(|process| format!("{} (pid {}) runs as uid {}", process.name, process.pid, process.host_uid)),
            );
            Err(Unreadable::new(
                "the node's user namespace",
                format_args!("{who} without one, which no real node does"),
            ))
        }
    }
}

fn describe(process: &Component) -> String {
    let map = list(process.uid_map.iter().map(|range| format!("{} {} {}", range.inside, range.outside, range.count)));
    match process.user_namespace {
        Some(true) => format!("host uid {}, in a user namespace with the map {map}", process.host_uid),
        Some(false) => format!("host uid {}, in the initial user namespace", process.host_uid),
        None => format!("host uid {}", process.host_uid),
    }
}

fn with_processes(finding: Finding, processes: &[&Component]) -> Finding {
    processes.iter().fold(finding, |finding, process| {
        finding.observed(format_args!("{} (pid {})", process.name, process.pid), describe(process))
    })
}

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Outcome {
    let pair: Vec<&Component> =
        [&facts.kubelet_process, &facts.runtime_process].into_iter().filter_map(Fact::get).collect();
    let names = list(pair.iter().map(|process| &process.name));
    let in_vain: Vec<&Component> = (pair.iter().copied())
        .filter(|process| process.user_namespace == Some(true) && standing(process) == Standing::Root)
        .collect();
    if !in_vain.is_empty() {
        let message = format!(
            "the user namespace of {} maps the host's root, so the node is not rootless",
            list(in_vain.iter().map(|process| &process.name))
        );
        let finding = Finding::new(Reason::UserNamespaceMapsRoot, Severity::Warning, "node", message);
        notes.add(
            with_processes(finding, &in_vain)
                .fix(Fix::new(Affects::Node, "start the namespace as an unprivileged user, with subordinate IDs")),
        );
    }
    if let Some(kubelet) = facts.kubelet_process.get() {
        let field = notes
            .optional("the Node's runningInUserNamespace", &facts.cluster.node)
            .and_then(|node| node.running_in_user_namespace);
        field
            .and_then(|field| status_mismatch(facts, kubelet, field))
            .into_iter()
            .for_each(|finding| notes.add(finding));
    }
    Ok(Verdict::Verified(match state(facts)? {
        Rootless::Rootless => {
            if let Some(prerequisites) = notes.optional("the rootless prerequisites", &facts.prerequisites) {
                missing_prerequisites(facts, pair[0], prerequisites, notes);
            }
            format!(
                "yes: {names} run in a user namespace as host uid {}",
                list(pair.iter().map(|process| process.host_uid))
            )
        }
        Rootless::Mixed => {
            let (without, with) =
                if standing(pair[0]) == Standing::Rootless { (pair[0], pair[1]) } else { (pair[1], pair[0]) };
            let message =
                format!("{} runs without root, but {} does not: the node is not rootless", without.name, with.name);
            let fix =
                Fix::new(Affects::Node, format!("start {} inside the user namespace of {}", with.name, without.name));
            notes.add(
                with_processes(Finding::new(Reason::RootlessMixed, Severity::Warning, "node", &message), &pair)
                    .fix(fix),
            );
            message
        }
        Rootless::Rootful => format!("no: {names} {} as root", if pair.len() == 1 { "runs" } else { "run" }),
        Rootless::None | Rootless::Unknown => "neither kubelet nor a container runtime runs here".to_owned(),
    }))
}

fn status_mismatch(facts: &Facts, kubelet: &Component, field: bool) -> Option<Finding> {
    // kubelet may judge by the map alone, and so miss a namespace that has the identity map.
    let could_miss_it = !field && kubelet.uid_map == [IdRange::IDENTITY];
    if kubelet.user_namespace? == field || could_miss_it {
        return None;
    }
    let message = format!(
        "the Node says runningInUserNamespace: {field}, but kubelet {} in one",
        if field { "does not run" } else { "runs" }
    );
    let finding = Finding::new(
        Reason::RootlessStatusMismatch,
        Severity::Warning,
        format_args!("node/{}", facts.node_name),
        message,
    );
    let fix =
        Fix::new(Affects::Node, "make sure that no other kubelet uses this node's name, and let this one report again");
    Some(
        with_processes(finding, &[kubelet])
            .observed("status.nodeInfo.runningInUserNamespace", field)
            .fix(fix.run(commands::restart_kubelet(facts))),
    )
}

fn missing_prerequisites(facts: &Facts, kubelet: &Component, host: &Prerequisites, notes: &mut Notes) {
    let missing = |subject: &str, message: String| {
        Finding::new(Reason::RootlessPrerequisiteMissing, Severity::Warning, subject, message)
    };
    let user = host.user_name.clone().unwrap_or_else(|| kubelet.host_uid.to_string());

    let ids: u64 = kubelet.uid_map.iter().map(|range| u64::from(range.count)).sum();
    if ids < IDS_NEEDED {
        let first = 1_000_000 + u64::from(kubelet.host_uid % 10_000) * 65_536;
        let range = format!("{first}-{}", first + 65_535);
        let fix = Fix::new(Affects::Node, format!("give {user} subordinate IDs, then start the rootless node anew"))
            .run(format!("usermod --add-subuids {range} --add-subgids {range} {}", quote(&user)))
            .risk("The range must not overlap another user's in /etc/subuid and /etc/subgid.");
        let message = format!(
            "the user namespace has {ids} of the 65536 UIDs that images need, so a non-root pod such as CoreDNS cannot start"
        );
        notes.add(with_processes(missing("subordinate-ids", message), &[kubelet]).fix(fix));
    }

    if let Some(delegation) = notes.optional("cgroup delegation", &host.delegation) {
        let lacking: Vec<_> = Delegation::NEEDED
            .into_iter()
            .filter(|needed| delegation.controllers.iter().all(|own| own != needed))
            .collect();
        let setting = ["[Service]", "Delegate=cpu cpuset io memory pids"];
        let fix = match delegation.unified {
            true if delegation.cgroup.contains("/user@") => {
                Fix::new(Affects::Node, format!("delegate them, then log {user} out and in"))
                    .run(commands::write_file("/etc/systemd/system/user@.service.d/delegate.conf", &setting))
                    .run("systemctl daemon-reload")
            }
            true => Fix::new(Affects::Node, format!("set {} in the unit that starts the node", setting[1])),
            false => Fix::new(
                Affects::Node,
                "boot the host with cgroup v2 (systemd.unified_cgroup_hierarchy=1), and delegate them",
            ),
        };
        if !lacking.is_empty() {
            let message = format!("{user} has not been delegated the cgroup controllers {}", list(lacking));
            notes.add(
                missing("cgroup-delegation", message)
                    .observed(format_args!("controllers in {}", delegation.cgroup), list(&delegation.controllers))
                    .fix(fix),
            );
        }
    }

    let is_needed = |module: &str| match module {
        "br_netfilter" => facts.runs_kube_proxy() && cni::setup(facts).is_some_and(|setup| setup.bridge().is_some()),
        "overlay" => facts.runtime.get().is_some_and(|runtime| runtime.snapshotter.as_deref() == Some("overlayfs")),
        _ => facts.runs_kube_proxy(),
    };
    for (module, state) in host.modules.iter().filter(|(module, _)| is_needed(module)) {
        notes.optional(&format!("the module {module}"), state);
        if state.is_absent() {
            let message = format!("the kernel module {module} is not loaded, and a rootless node cannot load it");
            let fix =
                Fix::new(Affects::Node, "load it on the host, now and at boot").run_all(commands::load_module(module));
            notes.add(
                missing(&format!("module/{module}"), message)
                    .observed("the kernel", format_args!("provides nothing of {module}"))
                    .fix(fix),
            );
        }
    }
}
