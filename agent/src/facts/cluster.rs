use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Fact;

/// What the API server said.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub node: Fact<NodeObject>,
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
        Self { node: Fact::unreadable(what, cause) }
    }
}
