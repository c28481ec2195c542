//! What a rootless node needs from its host and cannot set up itself.

use std::{fs, os::unix::fs::MetadataExt};

use crate::{
    facts::{CONNTRACK_COUNT, Delegation, Fact, IPV4_BRIDGE_FILTER, Prerequisites},
    view::{Proc, View},
};

pub fn collect(view: &View, cgroup_root: Option<&str>) -> Fact<Prerequisites> {
    let Some(kubelet) = view.kubelet.as_ref().filter(|kubelet| kubelet.in_user_namespace() == Some(true)) else {
        return Fact::Absent;
    };
    // A built-in module may be missing from /sys/module, so each is known by what it provides.
    let provides = |sysctl| view.netns.sysctl::<i64>(sysctl).map(|_| ());
    let overlay = Fact::from_io("/proc/filesystems", fs::read_to_string("/proc/filesystems"))
        .and_then(|list| if list.contains("\toverlay") { Fact::Read(()) } else { Fact::Absent });
    Fact::Read(Prerequisites {
        user_name: user_name(view, kubelet.owner.uid),
        delegation: delegation(view, kubelet, cgroup_root),
        modules: vec![
            ("br_netfilter".to_owned(), provides(IPV4_BRIDGE_FILTER)),
            ("nf_conntrack".to_owned(), provides(CONNTRACK_COUNT)),
            ("overlay".to_owned(), overlay),
        ],
    })
}

fn user_name(view: &View, uid: u32) -> Option<String> {
    crate::formats::passwd_entries(&view.host.text("/etc/passwd").ok()?)
        .find(|entry| entry.1 == uid)
        .map(|entry| entry.0.to_owned())
}

fn delegation(view: &View, kubelet: &Proc, cgroup_root: Option<&str>) -> Fact<Delegation> {
    let owned = |meta: fs::Metadata| meta.uid() == kubelet.owner.uid;
    if kubelet.cgroups.path("memory").is_some() {
        // cgroup v1 has no delegation of its own: the pods' cgroup must belong to the user.
        let cgroup = cgroup_root.unwrap_or("/").to_owned();
        let mut controllers = Vec::new();
        for controller in Delegation::NEEDED {
            let hierarchy = format!("/sys/fs/cgroup/{controller}");
            let mounted = view.root.metadata(&hierarchy).required(&hierarchy);
            match mounted.and_then(|_| view.root.metadata(&format!("{hierarchy}/{cgroup}")).into_known()) {
                Ok(meta) => controllers.extend(meta.is_some_and(owned).then(|| controller.to_owned())),
                Err(error) => return Fact::Unreadable(error),
            }
        }
        return Fact::Read(Delegation { cgroup, unified: false, controllers });
    }
    let Some(path) = kubelet.cgroups.path("") else { return Fact::Absent };
    // The delegated subtree starts at the topmost cgroup that the user owns.
    let ancestors = path.match_indices('/').map(|(at, _)| &path[..at]).skip(1).chain([path]);
    let mut folders = ancestors.map(|cgroup| (cgroup, format!("/sys/fs/cgroup{cgroup}")));
    match folders.find(|(_, folder)| view.host.metadata(folder).ok().is_some_and(owned)) {
        Some((cgroup, folder)) => view.host.text(&format!("{folder}/cgroup.controllers")).map(|list| Delegation {
            cgroup: cgroup.to_owned(),
            unified: true,
            controllers: list.split_whitespace().map(str::to_owned).collect(),
        }),
        None => view.host.metadata(&format!("/sys/fs/cgroup{path}")).map(|_| Delegation {
            cgroup: path.to_owned(),
            unified: true,
            controllers: Vec::new(),
        }),
    }
}
