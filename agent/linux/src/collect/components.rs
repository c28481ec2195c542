//! The processes of kubelet, the runtime and kube-proxy.

use std::os::unix::fs::MetadataExt;

use node53_facts::{
    Component, Fact, Proxy, Unreadable, formats,
    formats::flags::Flags,
    known::layout::{RUNTIMES, RuntimeLayout},
};

use super::parsed;
use crate::view::{Proc, Root, View};

pub fn describe(view: &View, process: &Proc) -> Component {
    // An agent inside a user namespace sees UIDs as they are there, and its own map leads out.
    let seen = process.owner.uid;
    let mapped = view.agent.uid_map.iter().find_map(|range| {
        let offset = seen
            .checked_sub(range.inside)
            .filter(|&offset| offset < range.count)?;
        range.outside.checked_add(offset)
    });
    Component {
        name: process.full_name(),
        pid: process.pid,
        host_uid: mapped.unwrap_or(seen),
        user_namespace: process.in_user_namespace(),
        uid_map: process.uid_map.clone(),
        unit: process
            .cgroups
            .unit()
            .filter(|unit| unit.name.ends_with(".service")),
        started_at: process.started_at(),
    }
}

/// The runtime's process, when its socket does not say which one it is.
pub fn runtime_by_name(view: &View, layout: &RuntimeLayout) -> Result<Option<Proc>, Unreadable> {
    let mut candidates = view.processes.named(&[layout.process], |process| {
        view.pod_of(process).is_none() && !process.is_set_uid_program()
    })?;
    // A stopped runtime's state shows whose it is; nobody else's process takes its place.
    let claimant = view
        .root
        .metadata(layout.state_folder)
        .ok()
        .map(|meta| meta.uid());
    let claimant = claimant.or(view.kubelet.is_none().then_some(view.owner_uid));
    if let Some(uid) = claimant {
        candidates.retain(|process| process.owner.uid == uid && view.shares_network(process));
    }
    let rank = |process: &Proc| {
        (
            !view.shares_network(process),
            process.owner.uid != view.owner_uid,
            process.start_ticks,
        )
    };
    Ok(candidates.into_iter().min_by_key(rank))
}

pub fn is_runtime(process: &Proc) -> bool {
    RUNTIMES
        .iter()
        .any(|layout| layout.process == process.short_name)
}

pub fn proxy(view: &View) -> Fact<(Component, Fact<Proxy>)> {
    Fact::from(view.daemons(&["kube-proxy"])).and_then(|found| match found.first() {
        Some(process) => Fact::Read((describe(view, process), proxy_settings(process))),
        None => Fact::Absent,
    })
}

pub fn proxy_unit_exists(view: &View) -> bool {
    super::kubelet::unit_exists(&view.root, "kube-proxy.service")
}

fn proxy_settings(process: &Proc) -> Fact<Proxy> {
    let place = format!("/proc/{}/root", process.pid);
    let ranges = |list: &str| {
        list.split(',')
            .filter_map(|range| range.trim().parse().ok())
            .collect()
    };
    Fact::from_io(&place, process.arguments()).and_then(|arguments| {
        let flags = Flags::parse(&arguments);
        let Some(path) = flags.last("config") else {
            return Fact::Read(Proxy {
                cluster_ranges: ranges(flags.last("cluster-cidr").unwrap_or_default()),
            });
        };
        // In a pod, the file is in the pod's root.
        let owner = Some(process.owner.clone()).filter(|owner| owner.uid != 0);
        let root = Fact::from_io(&place, process.handle("root"))
            .map(|root| Root::new(root).with_rights_of(owner));
        parsed(
            path,
            root.and_then(|root| root.text(path)),
            formats::yaml::<serde_json::Value>,
        )
        .map(|config| Proxy {
            cluster_ranges: ranges(config["clusterCIDR"].as_str().unwrap_or_default()),
        })
    })
}
