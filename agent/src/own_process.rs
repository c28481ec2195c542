//! The process's own memory and environment. The project's only `unsafe` is here.
#![allow(unsafe_code)]

use procfs::process::{MMPermissions, MemoryMap, Process};

/// Must run before any thread is started.
pub fn prepare() {
    // Each round's short-lived threads would otherwise leave an arena each behind.
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes two integers, and no other thread allocates yet.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
    for name in ["NO_PROXY", "no_proxy"] {
        if let Ok(list) = std::env::var(name) {
            // SAFETY: no other thread exists that could read the environment.
            unsafe { std::env::set_var(name, valid_hosts(&list)) };
        }
    }
}

/// Gives the kernel back what a round needed only while it ran.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes an integer, and touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

/// Unmaps the pages of the program's file that starting up has touched. Those that rounds use come back by themselves.
pub fn forget_start_up_pages() {
    let Ok(maps) = Process::myself().and_then(|own| own.maps()) else { return };
    let here = forget_start_up_pages as fn() as usize as u64;
    let Some(code) = maps.iter().find(|map| (map.address.0..map.address.1).contains(&here)) else { return };
    // The file's first part holds constants and the table of relocations. Later read-only parts have been relocated.
    let is_unchanged = |map: &&MemoryMap| {
        let is_program = (map.dev, map.inode) == (code.dev, code.inode) && map.inode != 0;
        is_program && !map.perms.contains(MMPermissions::WRITE) && (map.offset == 0 || map.address == code.address)
    };
    for (start, end) in maps.iter().filter(is_unchanged).map(|map| map.address) {
        // SAFETY: these pages equal the file's, from which the kernel maps them again at their next use.
        unsafe { nix::libc::madvise(start as *mut _, (end - start) as usize, nix::libc::MADV_DONTNEED) };
    }
}

/// Go passes over an empty or odd entry, and kube-rs refuses the whole list.
fn valid_hosts(list: &str) -> String {
    let is_valid =
        |entry: &&str| !entry.is_empty() && entry.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:/*[]".contains(c));
    list.split(',').map(str::trim).filter(is_valid).collect::<Vec<_>>().join(",")
}
