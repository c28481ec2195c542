//! The parts of pods and DaemonSets that the stock-taking reads.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::Toleration;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DaemonSet {
    pub metadata: Metadata,
    pub spec: DaemonSetSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DaemonSetSpec {
    pub template: Pod,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub creation_timestamp: Option<Timestamp>,
}

impl Metadata {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    /// Each has its name, and one more key that names its kind.
    pub volumes: Vec<Value>,
    pub host_users: Option<bool>,
    pub host_network: bool,
    pub node_name: String,
    pub node_selector: BTreeMap<String, String>,
    pub affinity: Value,
    pub tolerations: Vec<Toleration>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub security_context: SecurityContext,
    pub volume_mounts: Vec<Named>,
    pub volume_devices: Vec<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SecurityContext {
    pub privileged: bool,
}

#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerStatus {
    /// One key: `waiting`, `running` or `terminated`.
    pub state: BTreeMap<String, ContainerState>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerState {
    #[serde(deserialize_with = "crate::cluster::time_if_valid")]
    pub started_at: Option<Timestamp>,
    pub reason: Option<String>,
    pub exit_code: i32,
}

impl Pod {
    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.spec
            .containers
            .iter()
            .chain(&self.spec.init_containers)
    }
}
