use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Corefile, Fact, Unreadable};

/// What the API server said.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub node: Fact<NodeObject>,
    pub dns_service: Fact<DnsService>,
    pub endpoints: Fact<Vec<Endpoint>>,
    /// From its ConfigMap, which kubelet may read only where a DNS pod runs.
    pub corefile: Fact<Corefile>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DnsService {
    pub namespace: String,
    pub name: String,
    pub addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub ready: bool,
    pub pod: Option<String>,
    pub node: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeObject {
    pub running_in_user_namespace: Option<bool>,
    pub pod_ranges: Vec<IpNet>,
    pub kubelet_version: String,
}

impl Cluster {
    pub fn unread(what: &str, cause: &str) -> Self {
        let error = Unreadable::new(what, cause);
        Self { node: error.fact(), dns_service: error.fact(), endpoints: error.fact(), corefile: error.fact() }
    }
}
