//! All reading of the node. Each collector takes the view and returns facts.

mod audit;
pub mod backends;
pub mod client;
pub mod cni;
pub mod components;
pub mod conntrack;
mod cri;
pub mod data_planes;
pub mod datapath;
pub mod dns_pod;
mod docker;
mod file_capability;
pub mod holders;
mod inputs;
mod journal;
pub mod kubelet;
mod libraries;
pub mod lifecycle;
pub mod load;
mod modules;
mod netlink;
pub mod network;
pub mod next_boot;
mod overrides;
mod pod_resolvers;
pub mod pods;
pub mod prerequisites;
pub mod pressure;
mod reachable_chains;
pub mod resolver;
pub mod rule_counters;
pub mod rules;
pub mod runtime;
mod runtime_files;
pub mod runtime_location;
pub mod sandbox;
pub mod sockets;
pub mod sync_errors;
pub mod sysctls;

use node53_facts::{Cause, Fact};

pub use self::overrides::{MissingPath, Overrides};

/// A file's text through a parser whose error is the cause.
fn parsed<T, E: Cause>(
    path: &str,
    text: Fact<String>,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Fact<T> {
    text.and_then(|text| {
        parse(&text).map_or_else(|cause| Fact::unreadable(path, cause), Fact::Read)
    })
}
