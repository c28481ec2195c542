//! The resolver library of each program that runs in a container. Nothing is run: the files'
//! headers tell.

use std::os::unix::fs::FileExt;

use node53_facts::{
    Library,
    formats::{elf, elf::Linkage},
};

use crate::view::{Proc, View};

const PROCESS_LIMIT: usize = 32;

/// `containers` are their IDs, each with the PID that the runtime gives for it.
pub fn of_containers(view: &View, containers: &[(String, i32)]) -> Vec<(String, Option<Library>)> {
    let mut programs: Vec<(String, Option<Library>)> = Vec::new();
    for (id, pid) in containers {
        for process in processes(view, id, *pid) {
            let name = process.full_name();
            if programs.iter().all(|(known, _)| *known != name) {
                programs.push((name, library(view, &process)));
            }
        }
    }
    programs
}

/// The first process and what it has started. In a nested node, the runtime's PID is not the
/// host's.
fn processes(view: &View, id: &str, pid: i32) -> Vec<Proc> {
    let open = |pid: i32| {
        Proc::open(pid)
            .ok()
            .flatten()
            .filter(|process| process.cgroups.mentions(id))
    };
    let Some(first) = open(pid) else {
        let is_inside = |pid: &i32| {
            std::fs::read_to_string(format!("/proc/{pid}/cgroup"))
                .is_ok_and(|text| text.contains(id))
        };
        return view
            .processes
            .pids()
            .filter(is_inside)
            .filter_map(open)
            .take(PROCESS_LIMIT)
            .collect();
    };
    let (mut found, mut next) = (vec![first], 0);
    while let Some(parent) = found.get(next) {
        let children = parent
            .text(&format!("task/{}/children", parent.pid))
            .unwrap_or_default();
        let children = children
            .split_whitespace()
            .filter_map(|pid| pid.parse().ok())
            .take(PROCESS_LIMIT - found.len());
        found.extend(children.filter_map(open).collect::<Vec<_>>());
        next += 1;
    }
    found
}

fn library(view: &View, process: &Proc) -> Option<Library> {
    let program = process.open_file("exe").ok()?;
    let read = |offset: u64, size: usize| {
        let mut bytes = vec![0; size];
        let size = program.read_at(&mut bytes, offset).unwrap_or_default();
        bytes[..size].to_vec()
    };
    Some(match elf::linkage(read)? {
        Linkage::Own(library) => library,
        Linkage::Musl(loader) => {
            let root = view.runtime_root().elsewhere(process.handle("root").ok()?);
            elf::musl(root.bytes(&loader).list().unwrap_or_default())
        }
    })
}
