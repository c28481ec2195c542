//! Where the container runtime is, before it is asked.

use node53_facts::{
    Installation,
    formats::flags::Flags,
    known::layout::{CONTAINERD_SOCKET, DOCKERSHIM_SOCKET, RUNTIMES},
};

use crate::{collect::Overrides, view::View};

#[derive(Clone, Default)]
pub struct RuntimeLocation {
    pub socket: String,
    pub installation: Installation,
    /// The built-in dockershim takes its settings from these.
    pub kubelet_flags: Flags,
    pub overrides: Overrides,
}

/// The socket that kubelet is told to use, else a well-known one that exists.
pub fn socket(view: &View, endpoint: Option<&str>) -> String {
    let known =
        std::iter::once(DOCKERSHIM_SOCKET).chain(RUNTIMES.iter().map(|layout| layout.socket));
    let existing = || known.into_iter().find(|socket| view.root.exists(socket));
    endpoint
        .or_else(existing)
        .unwrap_or(CONTAINERD_SOCKET)
        .to_owned()
}
