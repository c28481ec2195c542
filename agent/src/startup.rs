//! The process's own settings, changed while it has one thread. The project's only `unsafe` is here.
#![allow(unsafe_code)]

/// Must be the first thing that `main` does.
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

/// Go passes over an empty or odd entry, and kube-rs refuses the whole list.
fn valid_hosts(list: &str) -> String {
    let is_valid =
        |entry: &&str| !entry.is_empty() && entry.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:/*[]".contains(c));
    list.split(',').map(str::trim).filter(is_valid).collect::<Vec<_>>().join(",")
}
