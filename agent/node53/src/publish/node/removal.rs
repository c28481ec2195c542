//! Which of a Node's keys are the agent's, and the one patch that takes them off. Pure.

use std::collections::BTreeMap;

use node53_facts::text::is_in_zone;
use serde_json::{Value, json};

use super::condition::KINDS;
use crate::cluster::{ANNOTATION_PREFIX, Node};

pub struct Removal {
    annotations: Vec<String>,
    pub label: Option<String>,
    /// A label that the Node calls the agent's, and that stays.
    pub doubtful_label: Option<String>,
}

impl Removal {
    /// `None` when the Node has nothing of the agent's. `trusted_label` is the key that the
    /// caller's settings name.
    pub fn of(node: &Node, trusted_label: &str) -> Option<Self> {
        let keys = node.metadata.annotations.keys();
        let annotations: Vec<String> = keys
            .filter(|key| key.starts_with(ANNOTATION_PREFIX))
            .cloned()
            .collect();
        if annotations.is_empty() && KINDS.iter().all(|kind| node.condition(kind).is_none()) {
            return None;
        }
        Some(match claimed_label(node) {
            // A node writes its own annotations, and must not shed a label by them that it could
            // not remove itself.
            Some(key) if key != trusted_label && is_closed_to_kubelet(&key) => Self {
                annotations,
                label: None,
                doubtful_label: Some(key),
            },
            label => Self {
                annotations,
                label,
                doubtful_label: None,
            },
        })
    }

    /// A strategic merge patch of `nodes/status`.
    pub fn patch(&self) -> Value {
        let annotations: BTreeMap<_, _> = self
            .annotations
            .iter()
            .map(|key| (key, Value::Null))
            .collect();
        let conditions = KINDS.map(|kind| json!({"type": kind, "$patch": "delete"}));
        let mut patch =
            json!({"metadata": {"annotations": annotations}, "status": {"conditions": conditions}});
        if let Some(key) = &self.label {
            patch["metadata"]["labels"] = json!({key: null});
        }
        patch
    }
}

/// Read apart from the other details, which a newer agent may have written.
fn claimed_label(node: &Node) -> Option<String> {
    let details: Value = serde_json::from_str(node.annotation("details")?).ok()?;
    let (key, value) = node
        .metadata
        .labels
        .get_key_value(details["label"].as_str()?)?;
    matches!(value.as_str(), "true" | "false").then(|| key.clone())
}

/// As the NodeRestriction admission plugin has it.
fn is_closed_to_kubelet(label: &str) -> bool {
    let Some((prefix, _)) = label.split_once('/') else {
        return false;
    };
    let is_under = |domains: [&str; 2]| domains.iter().any(|domain| is_in_zone(prefix, domain));
    is_under(["kubernetes.io", "k8s.io"])
        && !is_under(["node.kubernetes.io", "kubelet.kubernetes.io"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_cannot_have_a_label_removed_by_calling_it_the_agents() {
        let restricted = "node-restriction.kubernetes.io/quarantined";
        for (key, value, trusted, is_removed) in [
            ("node.kubernetes.io/rootless", "false", "", true),
            ("example.org/rootless", "true", "", true),
            ("example.org/team", "payments", "", false),
            ("node-role.kubernetes.io/master", "true", "", false),
            (restricted, "true", "", false),
            (restricted, "true", restricted, true),
        ] {
            let annotations =
                json!({"node53/details": json!({"v": 7, "findings": 1, "label": key}).to_string()});
            let node = json!({"metadata": {"labels": {key: value}, "annotations": annotations}});
            let removal = Removal::of(&serde_json::from_value(node).unwrap(), trusted).unwrap();
            assert_eq!(
                removal.patch()["metadata"].get("labels").is_some(),
                is_removed,
                "{key}"
            );
        }
    }
}
