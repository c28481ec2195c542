use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// CoreDNS's configuration, reduced to where it listens and what it does with a name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Corefile {
    pub servers: Vec<ServerBlock>,
    /// Set when an import could not be followed, so that a missing directive proves nothing.
    pub incomplete: bool,
}

impl Corefile {
    /// The cluster domains that it serves, without the reverse zones.
    pub fn cluster_domains(&self) -> impl Iterator<Item = &str> {
        let zones = self
            .servers
            .iter()
            .flat_map(|server| &server.cluster_zones)
            .map(String::as_str);
        zones.filter(|zone| !zone.ends_with(".arpa") && !zone.contains('/'))
    }
}

/// One server of a Corefile: its zones, and the plugins that handle them.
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
    /// That plugin is told where the API server is, and does not use the API service.
    pub names_api: bool,
    /// The HTTP listeners: `health`, `ready` and `prometheus`.
    pub http: Vec<HttpListener>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<Override>,
}

/// A line that can keep a name from the `kubernetes` plugin or from `forward`, whatever its place
/// in the block.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Override {
    pub line: usize,
    /// The imported file that has the line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    pub directive: String,
    /// Empty for every zone of the block.
    pub zones: Vec<String>,
    /// The zones that it leaves alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<String>,
    /// Empty for every record type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub types: Vec<String>,
    /// Regular expressions for the name with its final dot. Empty for every name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<String>,
    pub effect: Effect,
    /// False if it also turns on something that is not read: the client, a file or an expression.
    pub is_sure: bool,
}

/// What an overriding Corefile line does to the queries that it applies to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Effect {
    /// It has no answer and no `fallthrough`, so the query fails.
    TakesAll,
    /// With this response code.
    Answers(u16),
    /// `to` has `{N}` for the pattern's groups. `goes_on` lets later rewrites see the new name.
    Renames {
        to: String,
        goes_on: bool,
    },
    /// It answers from data of its own.
    TakesSome,
    Denies,
    /// An option of the `kubernetes` plugin that leaves Services out.
    Hides,
    /// A plugin or an option that CoreDNS 1.8 to 1.14 does not have.
    Unknown,
}

/// A Corefile's `forward` directive: a zone, and the upstreams that its queries go to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Forward {
    pub line: usize,
    /// The imported file that has the line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    pub zone: String,
    pub to: Vec<Upstream>,
    pub force_tcp: bool,
    /// It asks its upstreams in order, and not at random.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sequential: bool,
    /// The response codes after which it asks the next upstream, in upper case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failover: Vec<String>,
    /// The zones below its own that it leaves alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<String>,
}

/// One destination of a `forward`: a server's address, or a resolv.conf that lists servers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Upstream {
    File(String),
    Address(IpAddr, u16),
    /// TLS, gRPC or a placeholder.
    Other,
}

/// The address on which a CoreDNS plugin serves health checks or metrics.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpListener {
    pub plugin: String,
    pub address: Option<IpAddr>,
    pub port: u16,
}
