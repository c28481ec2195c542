//! Do kubelet and the runtime really run without root? Only their processes can say.

pub mod prerequisites;
mod wording;

use node53_facts::{Component, Fact, Facts, IdRange, Unreadable, text::list};

use crate::{hypothesis::Hypothesis, model::Model, report::Rootless};

entries! {
    RootlessMixed =>
        "Only one of kubelet and the runtime runs without root.",
        "The user namespace and the real host UID of both processes are read.",
        "Run both in one user namespace, and do not treat the node as rootless until then.";

    UserNamespaceMapsRoot =>
        "kubelet or the runtime runs in a user namespace that maps the host's root user. The node is not rootless, even if the Node reports `runningInUserNamespace: true`.",
        "The process's host UID and its UID map are read.",
        "Start the namespace as an unprivileged user.";

    RootlessStatusMismatch =>
        "The Node's `status.nodeInfo.runningInUserNamespace` contradicts kubelet's process.",
        "The field is compared with kubelet's user namespace. A missing field is not a mismatch.",
        "Check that no other kubelet reports under this node's name, and restart kubelet.";
}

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

pub fn state(facts: &Facts) -> Result<Rootless, Unreadable> {
    use Standing::{PlainUser, Root};
    let (kubelet, runtime) = (
        facts.kubelet_process.known()?,
        facts.runtime_process.known()?,
    );
    match (kubelet.map(standing), runtime.map(standing)) {
        (None, None) => Ok(Rootless::None),
        (Some(Standing::Rootless), Some(Standing::Rootless)) => Ok(Rootless::Rootless),
        (Some(Root) | None, Some(Root) | None) => Ok(Rootless::Rootful),
        (Some(Standing::Rootless), Some(_)) | (Some(_), Some(Standing::Rootless)) => {
            Ok(Rootless::Mixed)
        }
        (Some(Standing::Rootless), None) => Err(Unreadable::new(
            "the runtime's user namespace",
            "kubelet runs without root, and no runtime runs",
        )),
        (None, Some(Standing::Rootless)) => Err(Unreadable::new(
            "kubelet's user namespace",
            "the runtime runs without root, and no kubelet runs",
        )),
        _ => {
            let plain = [kubelet, runtime]
                .into_iter()
                .flatten()
                .filter(|process| standing(process) == PlainUser);
            let who = list(plain.map(|process| {
                format!(
                    "{} (pid {}) runs as uid {}",
                    process.name, process.pid, process.host_uid
                )
            }));
            Err(Unreadable::new(
                "the node's user namespace",
                format_args!("{who} without one, which no real node does"),
            ))
        }
    }
}

/// kubelet's and the runtime's, as far as they run.
pub fn processes(facts: &Facts) -> Vec<&Component> {
    [&facts.kubelet_process, &facts.runtime_process]
        .into_iter()
        .filter_map(Fact::get)
        .collect()
}

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let (facts, pair) = (model.facts, processes(model.facts));
    let mixed = (state(facts) == Ok(Rootless::Mixed)).then(|| wording::mixed([pair[0], pair[1]]));
    let mut mapping = pair;
    mapping.retain(|process| {
        process.user_namespace == Some(true) && standing(process) == Standing::Root
    });
    let maps_root = (!mapping.is_empty()).then(|| wording::maps_root(&mapping));
    [maps_root, status_mismatch(facts), mixed]
        .into_iter()
        .flatten()
        .collect()
}

/// The Node's `runningInUserNamespace` says the opposite of kubelet's process.
fn status_mismatch(facts: &Facts) -> Option<Hypothesis> {
    let (kubelet, field) = (
        facts.kubelet_process.get()?,
        facts.cluster.node.get()?.running_in_user_namespace?,
    );
    // kubelet may judge by the map alone, and so miss a namespace that has the identity map.
    let could_miss_it = !field && kubelet.uid_map == [IdRange::IDENTITY];
    (kubelet.user_namespace? != field && !could_miss_it)
        .then(|| wording::status_mismatch(facts, kubelet, field))
}
