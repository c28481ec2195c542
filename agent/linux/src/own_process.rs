//! The process's own memory and environment.
#![allow(unsafe_code)]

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

/// Go ignores an empty or odd entry, and kube-rs refuses the whole list.
fn valid_hosts(list: &str) -> String {
    let is_valid = |entry: &&str| {
        !entry.is_empty()
            && entry
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || ".-_:/*[]".contains(c))
    };
    list.split(',')
        .map(str::trim)
        .filter(is_valid)
        .collect::<Vec<_>>()
        .join(",")
}
