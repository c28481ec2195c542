//! Kernel modules. Asking netfilter about a part that is not loaded would load it.

use crate::view::View;

pub fn is_loaded_module(name: &str) -> bool {
    std::fs::read_to_string("/proc/modules").is_ok_and(|list| {
        list.lines()
            .any(|line| line.split(' ').next() == Some(name))
    })
}

/// Whether a query can load nothing: the part is loaded or built in, or this kernel takes no
/// modules.
pub fn is_safe_to_query(view: &View, name: &str) -> bool {
    let is_built_in = || {
        let release = nix::sys::utsname::uname()
            .ok()?
            .release()
            .to_string_lossy()
            .into_owned();
        Some(
            view.host
                .text(&format!("/lib/modules/{release}/modules.builtin"))
                .ok()?
                .contains(&format!("/{name}.ko")),
        )
    };
    std::fs::exists("/proc/modules").is_ok_and(|exists| !exists)
        || is_loaded_module(name)
        || is_built_in() == Some(true)
}
