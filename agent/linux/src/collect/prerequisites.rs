//! What a rootless node needs from its host and cannot set up itself.

use std::{fs, os::unix::fs::MetadataExt};

use node53_facts::{
    APPARMOR_USER_NAMESPACES, CONNTRACK_COUNT, Delegation, Fact, IPV4_BRIDGE_FILTER,
    MAX_USER_NAMESPACES, Nesting, Prerequisites, USER_NAMESPACE_CLONE, UserNamespaceBan,
    formats::audit::Denial, known::components::USER_NAMESPACE_MAKERS,
};

use super::audit;
use crate::view::{Proc, View};

pub fn collect(view: &View, cgroup_root: Option<&str>) -> Fact<Prerequisites> {
    let nested_in = nesting(&view.init);
    // While a nested node's kubelet is down, its init process has the same rights.
    match view.kubelet.as_ref().or(nested_in.map(|_| &view.init)) {
        Some(process) if process.in_user_namespace() == Some(true) => Fact::Read(Prerequisites {
            user_name: user_name(view, process.owner.uid).filter(|_| process.owner.uid != 0),
            delegation: delegation(view, process, cgroup_root),
            modules: modules(view),
            nested_in,
            user_namespace_ban: None,
        }),
        None if view.owner_uid != 0 => Fact::Read(of_stopped_node(view)),
        _ => Fact::Absent,
    }
}

fn nesting(init: &Proc) -> Option<Nesting> {
    // kubelet mounts a hosts file of its own making into every pod.
    let is_pods = |mount: &str| {
        ["/pods/", "/etc-hosts", " /etc/hosts "]
            .iter()
            .all(|part| mount.contains(part))
    };
    let is_pod = || {
        init.text("mountinfo")
            .is_ok_and(|mounts| mounts.lines().any(is_pods))
    };
    (init.in_user_namespace() == Some(true)).then(|| {
        if is_pod() {
            Nesting::Pod
        } else {
            Nesting::Container
        }
    })
}

fn of_stopped_node(host: &View) -> Prerequisites {
    let (uid, user_name) = (host.owner_uid, user_name(host, host.owner_uid));
    // A UID with no name is a container's, whose namespace root makes.
    let makes_its_own = user_name.is_some() && !has_user_namespace(host, uid);
    Prerequisites {
        delegation: unified_delegation(
            host,
            &format!("/user.slice/user-{uid}.slice/user@{uid}.service"),
        ),
        user_namespace_ban: makes_its_own.then(|| user_namespace_ban(host)).flatten(),
        user_name,
        ..Prerequisites::default()
    }
}

fn has_user_namespace(host: &View, uid: u32) -> bool {
    let is_users =
        |pid: &i32| fs::metadata(format!("/proc/{pid}")).is_ok_and(|meta| meta.uid() == uid);
    let mut processes = host
        .processes
        .pids()
        .filter(is_users)
        .filter_map(|pid| Proc::open(pid).ok()?);
    processes
        .any(|process| process.in_user_namespace() == Some(true) && !process.uid_map.is_empty())
}

fn user_namespace_ban(host: &View) -> Option<UserNamespaceBan> {
    let is = |key: &str, value: u64| host.netns.sysctl(key).ok() == Some(value);
    if let Some(key) = [MAX_USER_NAMESPACES, USER_NAMESPACE_CLONE]
        .into_iter()
        .find(|key| is(key, 0))
    {
        return Some(UserNamespaceBan::Sysctl(key.to_owned()));
    }
    // It is on by default, and spares each program that has a profile, so only a refusal is
    // evidence.
    let denials = is(APPARMOR_USER_NAMESPACES, 1).then(|| audit::denials(host))?;
    let is_it = |denial: &Denial| {
        denial.is_about_user_namespaces()
            && USER_NAMESPACE_MAKERS.contains(&denial.process.as_str())
            && denial.at >= host.init.started_at()
    };
    let denial = denials.into_iter().rfind(is_it)?;
    let mut paths = ["/usr/local/bin", "/usr/bin"]
        .into_iter()
        .map(|folder| format!("{folder}/{}", denial.process));
    let path = paths
        .find(|path| host.host.exists(path))
        .filter(|path| !host.host.is_link(path));
    Some(UserNamespaceBan::AppArmor {
        program: denial.process,
        path,
        denied: denial.what,
    })
}

/// A built-in module may be missing from /sys/module, so each is known by what it provides.
fn modules(view: &View) -> Vec<(String, Fact<()>)> {
    let provides = |sysctl| view.netns.sysctl::<i64>(sysctl).map(|_| ());
    let overlay = Fact::from_io("/proc/filesystems", fs::read_to_string("/proc/filesystems"))
        .and_then(|list| {
            if list.contains("\toverlay") {
                Fact::Read(())
            } else {
                Fact::Absent
            }
        });
    vec![
        ("br_netfilter".to_owned(), provides(IPV4_BRIDGE_FILTER)),
        ("nf_conntrack".to_owned(), provides(CONNTRACK_COUNT)),
        ("overlay".to_owned(), overlay),
    ]
}

fn user_name(view: &View, uid: u32) -> Option<String> {
    node53_facts::formats::passwd_entries(&view.host.text("/etc/passwd").ok()?)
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
            match mounted.and_then(|_| {
                view.root
                    .metadata(&format!("{hierarchy}/{cgroup}"))
                    .into_known()
            }) {
                Ok(meta) => {
                    controllers.extend(meta.is_some_and(owned).then(|| controller.to_owned()))
                }
                Err(error) => return Fact::Unreadable(error),
            }
        }
        return Fact::Read(Delegation {
            cgroup,
            unified: false,
            controllers,
        });
    }
    let Some(path) = kubelet.cgroups.path("") else {
        return Fact::Absent;
    };
    // The delegated subtree starts at the topmost cgroup that the user owns. Inside a container,
    // that is the root.
    let mut ancestors = path
        .match_indices('/')
        .map(|(at, _)| &path[..at.max(1)])
        .chain([path]);
    let metadata = |cgroup: &str| view.host.metadata(&format!("/sys/fs/cgroup{cgroup}"));
    match ancestors.find(|cgroup| metadata(cgroup).ok().is_some_and(owned)) {
        Some(cgroup) => unified_delegation(view, cgroup),
        None => metadata(path).map(|_| Delegation {
            cgroup: path.to_owned(),
            unified: true,
            controllers: Vec::new(),
        }),
    }
}

fn unified_delegation(view: &View, cgroup: &str) -> Fact<Delegation> {
    view.host
        .text(&format!("/sys/fs/cgroup{cgroup}/cgroup.controllers"))
        .map(|list| Delegation {
            cgroup: cgroup.to_owned(),
            unified: true,
            controllers: list.split_whitespace().map(str::to_owned).collect(),
        })
}
