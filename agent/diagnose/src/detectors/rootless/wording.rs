//! The words for a node that is less rootless than it seems.

use node53_facts::{Component, Facts, text::list};

use super::{Standing, standing};
use crate::{
    detectors::steps,
    hypothesis::Hypothesis,
    report::{Affects, Evidence, Fix, Reason},
};

pub fn evidence(process: &Component) -> Evidence {
    let map = list(
        process
            .uid_map
            .iter()
            .map(|range| format!("{} {} {}", range.inside, range.outside, range.count)),
    );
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

pub fn maps_root(processes: &[&Component]) -> Hypothesis {
    let names = list(processes.iter().map(|process| &process.name));
    let message =
        format!("the user namespace of {names} maps the host's root, so the node is not rootless");
    Hypothesis::new(Reason::UserNamespaceMapsRoot, "node", message)
        .on_node_given(processes.iter().copied().map(evidence))
        .fix(Fix::new(
            Affects::Node,
            "start the namespace as an unprivileged user, with subordinate IDs",
        ))
}

pub fn mixed(pair @ [kubelet, runtime]: [&Component; 2]) -> Hypothesis {
    let (without, with) = if standing(kubelet) == Standing::Rootless {
        (kubelet, runtime)
    } else {
        (runtime, kubelet)
    };
    let message = format!(
        "{} runs without root, but {} does not: the node is not rootless",
        without.name, with.name
    );
    Hypothesis::new(Reason::RootlessMixed, "node", message)
        .on_node_given(pair.map(evidence))
        .fix(Fix::new(
            Affects::Node,
            format!(
                "start {} inside the user namespace of {}",
                with.name, without.name
            ),
        ))
}

pub fn status_mismatch(facts: &Facts, kubelet: &Component, field: bool) -> Hypothesis {
    let really = if field { "does not run" } else { "runs" };
    let message =
        format!("the Node says runningInUserNamespace: {field}, but kubelet {really} in one");
    let fix = Fix::new(
        Affects::Node,
        "make sure that no other kubelet uses this node's name, and let this one report again",
    );
    Hypothesis::new(
        Reason::RootlessStatusMismatch,
        format_args!("node/{}", facts.node_name),
        message,
    )
    .on_node_given([evidence(kubelet)])
    .observed("status.nodeInfo.runningInUserNamespace", field)
    .fix(fix.run(steps::units::restart_kubelet(facts)))
}
