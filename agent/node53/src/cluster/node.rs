//! The parts of a Node object that are read.

use std::collections::BTreeMap;

use jiff::Timestamp;
use node53_facts::NodeObject;
use serde::Deserialize;

pub const ANNOTATION_PREFIX: &str = "node53/";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    #[serde(rename = "podCIDRs")]
    pub pod_ranges: Vec<String>,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

impl Taint {
    /// Whether it keeps away a pod with these tolerations.
    pub fn repels(&self, tolerations: &[Toleration]) -> bool {
        let fits = |toleration: &Toleration| {
            (toleration.effect.is_empty() || toleration.effect == self.effect)
                && (toleration.key.is_empty() || toleration.key == self.key)
                && (toleration.operator == "Exists" || toleration.value == self.value)
        };
        self.effect != "PreferNoSchedule" && !tolerations.iter().any(fits)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub conditions: Vec<Condition>,
    pub node_info: NodeInfo,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    #[serde(deserialize_with = "time_if_valid")]
    pub last_transition_time: Option<Timestamp>,
    #[serde(deserialize_with = "time_if_valid")]
    pub last_heartbeat_time: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    pub kubelet_version: String,
    pub running_in_user_namespace: Option<bool>,
}

/// A node writes its own times, and the server accepts some that `Timestamp` cannot hold.
pub fn time_if_valid<'de, D: serde::Deserializer<'de>>(
    input: D,
) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(input)?.and_then(|text| text.parse().ok()))
}

impl Node {
    /// `None` for a name that no Node can have, and that must not reach a URL.
    pub fn path(name: &str) -> Option<String> {
        let valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.');
        valid.then(|| format!("/api/v1/nodes/{name}"))
    }

    /// One of the agent's, by its name without the prefix.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata
            .annotations
            .get(&format!("{ANNOTATION_PREFIX}{key}"))
            .map(String::as_str)
    }

    pub fn runs_linux(&self) -> bool {
        self.metadata
            .labels
            .get("kubernetes.io/os")
            .is_none_or(|os| os == "linux")
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.kind == kind)
    }

    pub fn facts(&self) -> NodeObject {
        NodeObject {
            running_in_user_namespace: self.status.node_info.running_in_user_namespace,
            pod_ranges: self
                .spec
                .pod_ranges
                .iter()
                .filter_map(|range| range.parse().ok())
                .collect(),
            kubelet_version: self.status.node_info.kubelet_version.clone(),
            zone: self
                .metadata
                .labels
                .get("topology.kubernetes.io/zone")
                .cloned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_out_of_range_does_not_spoil_the_node() {
        let json = r#"{"status": {"conditions": [{"type": "Ready", "lastTransitionTime": "9999-12-31T23:59:59Z"}]}}"#;
        assert_eq!(
            serde_json::from_str::<Node>(json)
                .unwrap()
                .condition("Ready")
                .unwrap()
                .last_transition_time,
            None
        );
    }

    #[test]
    fn the_user_namespace_field_is_spelled_as_kubernetes_spells_it() {
        use k8s_openapi::api::core::v1;
        for value in [None, Some(false), Some(true)] {
            let node_info = v1::NodeSystemInfo {
                running_in_user_namespace: value,
                ..Default::default()
            };
            let status = v1::NodeStatus {
                node_info: Some(node_info),
                ..Default::default()
            };
            let json = serde_json::to_string(&v1::Node {
                status: Some(status),
                ..Default::default()
            })
            .unwrap();
            assert_eq!(
                serde_json::from_str::<Node>(&json)
                    .unwrap()
                    .facts()
                    .running_in_user_namespace,
                value
            );
        }
    }
}
