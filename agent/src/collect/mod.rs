//! All reading of the node. Each collector takes the view and returns facts.

pub mod backends;
pub mod cni;
pub mod components;
pub mod conntrack;
mod cri;
mod dns_pod;
mod file_capability;
pub mod holders;
pub mod kubelet;
mod modules;
mod netlink;
pub mod network;
pub mod pods;
pub mod prerequisites;
pub mod resolver;
pub mod rules;
pub mod runtime;
mod runtime_files;
pub mod sockets;
pub mod sysctls;

use crate::facts::Fact;

/// A file's text through a parser whose error is the cause.
fn parsed<T>(path: &str, text: Fact<String>, parse: impl FnOnce(&str) -> Result<T, String>) -> Fact<T> {
    text.and_then(|text| parse(&text).map_or_else(|cause| Fact::unreadable(path, cause), Fact::Read))
}
