//! Finds the processes that hold some sockets without walking every descriptor on the node.
//!
//! The search widens in steps, from likely processes to all of them, and stops once every socket
//! has a holder. A holder's relatives are then asked about that one descriptor, which a fork keeps
//! at the same number.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs, io,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::Path,
};

use node53_facts::{
    Fact, Holder, Socket, Unreadable, formats::flags::Flags, known::dns::SERVER_NAMES,
};

use crate::view::{Proc, ProcessTable, View, has_exited};

/// A cgroup of this size is a service, and all of it is searched.
const SERVICE_SIZE: usize = 32;
/// Servers open their listeners early, and systemd passes sockets from 3 up.
const EARLY_DESCRIPTORS: std::ops::Range<u32> = 3..11;
const CGROUP_LIMIT: usize = 20_000;

/// The last round's answer, by inode. It only says where to look first.
#[derive(Clone, Default)]
pub struct Remembered(BTreeMap<u64, BTreeSet<i32>>);

struct Search<'a> {
    view: &'a View,
    /// By inode: the processes, each with its descriptor.
    found: BTreeMap<u64, BTreeMap<i32, u32>>,
    searched: HashSet<i32>,
    denied: Option<Unreadable>,
}

pub fn attach(view: &View, sockets: &mut [Socket], remembered: &Remembered) -> Remembered {
    if sockets.is_empty() {
        return Remembered::default();
    }
    let found = sockets
        .iter()
        .map(|socket| (socket.inode, BTreeMap::new()))
        .collect();
    let mut search = Search {
        view,
        found,
        searched: HashSet::new(),
        denied: None,
    };
    search.run(sockets, remembered);

    let pids: BTreeSet<i32> = search
        .found
        .values()
        .flat_map(BTreeMap::keys)
        .copied()
        .collect();
    let holders: BTreeMap<i32, Holder> = pids
        .into_iter()
        .filter_map(|pid| Some((pid, describe(view, &Proc::open(pid).ok()??))))
        .collect();
    for socket in sockets {
        let own: Vec<Holder> = search.found[&socket.inode]
            .keys()
            .filter_map(|pid| holders.get(pid).cloned())
            .collect();
        socket.holders = match (own.is_empty(), &search.denied) {
            (false, _) => Fact::Read(own),
            (true, Some(denied)) => Fact::Unreadable(denied.clone()),
            (true, None) => Fact::Absent,
        };
    }
    Remembered(
        search
            .found
            .into_iter()
            .map(|(inode, pids)| (inode, pids.into_keys().collect()))
            .collect(),
    )
}

impl Search<'_> {
    fn run(&mut self, sockets: &[Socket], remembered: &Remembered) {
        let table = &self.view.processes;
        let known = remembered
            .0
            .iter()
            .filter(|(inode, _)| self.found.contains_key(inode))
            .flat_map(|(_, pids)| pids);
        let likely: Vec<i32> = known
            .copied()
            .chain(table.pids_named(SERVER_NAMES))
            .chain([1])
            .collect();
        likely.into_iter().for_each(|pid| self.all_descriptors(pid));

        // The kernel's own sockets have no holder; one full search for each is enough.
        let ownerless =
            |inode: &u64| *inode == 0 || remembered.0.get(inode).is_some_and(BTreeSet::is_empty);
        let missing = |search: &Self| {
            search
                .found
                .iter()
                .any(|(inode, pids)| pids.is_empty() && !ownerless(inode))
        };
        let mut crowded = Vec::new();
        if missing(self) {
            let unfound = sockets
                .iter()
                .filter(|socket| self.found[&socket.inode].is_empty());
            for members in cgroup_members(unfound.filter_map(|socket| socket.cgroup_id).collect()) {
                match members.len() {
                    ..=SERVICE_SIZE => members
                        .into_iter()
                        .for_each(|pid| self.all_descriptors(pid)),
                    _ => crowded.extend(members),
                }
            }
        }
        if missing(self) {
            let uids: HashSet<u32> = sockets.iter().map(|socket| socket.uid).collect();
            let crowded: HashSet<i32> = crowded.into_iter().collect();
            let has_uid = |pid| {
                fs::metadata(format!("/proc/{pid}")).is_ok_and(|meta| uids.contains(&meta.uid()))
            };
            let mut rest: Vec<i32> = table.pids().collect();
            // Among equals, the process with the rarest name first: a crowd tends to share one.
            let counts = table.name_counts();
            rest.sort_by_cached_key(|&pid| {
                (
                    !crowded.contains(&pid),
                    !has_uid(pid),
                    table.short_name(pid).map(|name| counts[name]),
                )
            });
            for pid in rest {
                self.all_descriptors(pid);
                if !missing(self) {
                    break;
                }
            }
        }
        if missing(self) {
            // The holder may have started since the processes were listed.
            ProcessTable::scan()
                .unwrap_or_default()
                .pids()
                .for_each(|pid| self.all_descriptors(pid));
        }
        self.relatives();
    }

    fn relatives(&mut self) {
        let mut asked = HashSet::new();
        while let Some((pid, descriptor)) = self
            .found
            .values()
            .flatten()
            .map(|(&pid, &descriptor)| (pid, descriptor))
            .find(|held| !asked.contains(held))
        {
            asked.insert((pid, descriptor));
            if pid == 1 {
                // Socket activation: the service has its own copy.
                if asked.insert((1, u32::MAX)) {
                    for service in children(1) {
                        EARLY_DESCRIPTORS
                            .for_each(|descriptor| self.one_descriptor(service, descriptor));
                    }
                }
                continue;
            }
            let Ok(Some(process)) = Proc::open(pid) else {
                continue;
            };
            let same_name: Vec<i32> = self
                .view
                .processes
                .pids_named(&[&process.short_name])
                .collect();
            for other in same_name {
                asked.insert((other, descriptor));
                self.one_descriptor(other, descriptor);
            }
            let family = children(pid);
            match family.len() {
                ..=SERVICE_SIZE => family
                    .into_iter()
                    .for_each(|child| self.all_descriptors(child)),
                _ => family
                    .into_iter()
                    .for_each(|child| self.one_descriptor(child, descriptor)),
            }
            self.all_descriptors(process.parent);
        }
    }

    fn all_descriptors(&mut self, pid: i32) {
        if self.searched.contains(&pid) {
            return;
        }
        match fs::read_dir(format!("/proc/{pid}/fd")) {
            Ok(entries) => {
                let descriptors = entries
                    .flatten()
                    .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
                descriptors.for_each(|descriptor| self.one_descriptor(pid, descriptor));
            }
            Err(error) => self.note(pid, &error),
        }
        self.searched.insert(pid);
    }

    fn one_descriptor(&mut self, pid: i32, descriptor: u32) {
        if self.searched.contains(&pid) {
            return;
        }
        match fs::read_link(format!("/proc/{pid}/fd/{descriptor}")) {
            Ok(target) => {
                let inode = target.to_str().and_then(|link| {
                    link.strip_prefix("socket:[")?
                        .strip_suffix(']')?
                        .parse()
                        .ok()
                });
                if let Some(holders) = inode.and_then(|inode| self.found.get_mut(&inode)) {
                    holders.insert(pid, descriptor);
                }
            }
            Err(error) => self.note(pid, &error),
        }
    }

    fn note(&mut self, pid: i32, error: &io::Error) {
        if !has_exited(error) && self.denied.is_none() {
            self.denied = Some(Unreadable::new(format_args!("/proc/{pid}/fd"), error));
        }
    }
}

fn pids_in(path: impl AsRef<Path>) -> Vec<i32> {
    fs::read_to_string(path)
        .unwrap_or_default()
        .split_whitespace()
        .filter_map(|pid| pid.parse().ok())
        .collect()
}

fn children(pid: i32) -> Vec<i32> {
    pids_in(format!("/proc/{pid}/task/{pid}/children"))
}

/// The host's: a container's own shows only the container.
fn cgroup_mount() -> &'static Path {
    Some(Path::new("/proc/1/root/sys/fs/cgroup"))
        .filter(|path| path.exists())
        .unwrap_or(Path::new("/sys/fs/cgroup"))
}

/// The processes of each cgroup. A cgroup's id is its folder's inode in the unified hierarchy.
fn cgroup_members(mut ids: BTreeSet<u64>) -> Vec<Vec<i32>> {
    let mounts = ["", "unified"].map(|hierarchy| cgroup_mount().join(hierarchy));
    let mut folders: std::collections::VecDeque<_> = mounts
        .into_iter()
        .filter(|mount| mount.join("cgroup.controllers").exists())
        .collect();
    let mut members = Vec::new();
    // The root cgroup narrows nothing.
    folders
        .iter()
        .filter_map(|mount| mount.metadata().ok())
        .for_each(|meta| _ = ids.remove(&meta.ino()));
    for _ in 0..CGROUP_LIMIT {
        let Some(folder) = folders.pop_front().filter(|_| !ids.is_empty()) else {
            break;
        };
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if ids.remove(&entry.ino()) {
                    members.push(pids_in(entry.path().join("cgroup.procs")));
                }
                folders.push_back(entry.path());
            }
        }
    }
    members
}

fn describe(view: &View, process: &Proc) -> Holder {
    let name = process.full_name();
    let pod_uid = view.pod_of(process);
    let unit = process.cgroups.unit().filter(|_| pod_uid.is_none());
    let service = unit.as_ref().filter(|unit| unit.name.ends_with(".service"));
    let config_file = (name == "dnsmasq").then(|| {
        let flags = Flags::parse(&process.arguments().unwrap_or_default());
        flags
            .last("conf-file")
            .or(flags.last("C"))
            .unwrap_or("/etc/dnsmasq.conf")
            .to_owned()
    });
    Holder {
        pid: process.pid,
        leads_unit: service
            .is_some_and(|unit| unit.name.contains(&name) || is_first_in_cgroup(process)),
        transient_unit: service.is_some_and(|unit| {
            view.host
                .exists(&format!("/run/systemd/transient/{}", unit.name))
        }),
        config_file: config_file.filter(|path| path.starts_with('/') && path != "/dev/null"),
        name,
        unit,
        pod_uid,
    }
}

fn is_first_in_cgroup(process: &Proc) -> bool {
    let Some(path) = process.cgroups.systemd_path() else {
        return false;
    };
    let hierarchy = if process.cgroups.path("name=systemd").is_some() {
        "/systemd"
    } else {
        ""
    };
    let members = pids_in(cgroup_mount().join(format!(".{hierarchy}{path}/cgroup.procs")));
    let is_elder = |other: Proc| {
        other.start_ticks < process.start_ticks && other.short_name != process.short_name
    };
    (1..=SERVICE_SIZE).contains(&members.len())
        && !members
            .into_iter()
            .filter_map(|pid| Proc::open(pid).ok()?)
            .any(is_elder)
}
