//! All reading of the node. Each collector takes the view and returns facts.

pub mod cni;
pub mod components;
mod cri;
mod dns_pod;
mod file_capability;
pub mod holders;
pub mod kubelet;
pub mod network;
pub mod pods;
pub mod prerequisites;
pub mod resolver;
pub mod runtime;
pub mod sockets;

use crate::facts::Fact;

/// A file's text through a parser whose error is the cause.
fn parsed<T>(path: &str, text: Fact<String>, parse: impl FnOnce(&str) -> Result<T, String>) -> Fact<T> {
    text.and_then(|text| parse(&text).map_or_else(|cause| Fact::unreadable(path, cause), Fact::Read))
}
