use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Fact;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resolver {
    /// The file that kubelet hands out; empty when kubelet is told to use none.
    pub path: String,
    pub file: Fact<ResolvConf>,
    /// The node's other resolver files, by path.
    pub alternatives: Vec<(String, ResolvConf)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResolvConf {
    pub nameservers: Vec<Nameserver>,
    pub search: Vec<String>,
    /// Lines that name a nameserver to a person, and not to kubelet.
    pub ignored_lines: Vec<usize>,
    /// A line that makes kubelet refuse the whole file.
    pub refused_line: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nameserver {
    pub line: usize,
    /// `None` when what follows `nameserver` is no IP address.
    pub address: Option<IpAddr>,
}

impl ResolvConf {
    pub const MAX_NAMESERVERS: usize = 3;

    /// The addresses that reach a pod: kubelet cuts the list.
    pub fn inherited(&self) -> Vec<IpAddr> {
        self.nameservers.iter().take(Self::MAX_NAMESERVERS).filter_map(|server| server.address).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Corefile {
    pub servers: Vec<ServerBlock>,
    /// Set when an import could not be followed, so that a missing directive proves nothing.
    pub incomplete: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerBlock {
    /// Each zone with its port.
    pub zones: Vec<(String, u16)>,
    /// Addresses or interface names; empty means every address.
    pub bind: Vec<String>,
    pub forwards: Vec<Forward>,
    /// The zones of the `kubernetes` plugin.
    pub cluster_zones: Vec<String>,
    /// The HTTP listeners: `health`, `ready` and `prometheus`.
    pub http: Vec<HttpListener>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forward {
    pub line: usize,
    pub zone: String,
    pub to: Vec<Upstream>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Upstream {
    File(String),
    Address(IpAddr, u16),
    /// TLS, gRPC or a placeholder.
    Other,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpListener {
    pub plugin: String,
    pub address: Option<IpAddr>,
    pub port: u16,
}
