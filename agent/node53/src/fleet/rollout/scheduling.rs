//! Whether the DaemonSet controller wants a pod on a node. Pure.

use serde::Deserialize;

use super::objects::PodSpec;
use crate::cluster::{Node, Taint};

/// The controller adds a toleration for each of these by itself.
const PASSING_STATES: &[&str] = &[
    "not-ready",
    "unreachable",
    "disk-pressure",
    "memory-pressure",
    "pid-pressure",
    "unschedulable",
    "network-unavailable",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Requirement {
    fn holds_for(&self, value: Option<&String>) -> bool {
        let number = |text: Option<&String>| text?.parse::<i64>().ok();
        let numbers = number(value).zip(number(self.values.first()));
        match self.operator.as_str() {
            "In" => value.is_some_and(|value| self.values.contains(value)),
            "NotIn" => value.is_none_or(|value| !self.values.contains(value)),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
            _ => false,
        }
    }
}

impl Term {
    fn matches(&self, node: &Node) -> bool {
        !(self.match_expressions.is_empty() && self.match_fields.is_empty())
            && self
                .match_expressions
                .iter()
                .all(|rule| rule.holds_for(node.metadata.labels.get(&rule.key)))
            && self
                .match_fields
                .iter()
                .all(|rule| rule.holds_for(Some(&node.metadata.name)))
    }
}

pub fn tolerates(pod: &PodSpec, taint: &Taint) -> bool {
    let is_passing = taint
        .key
        .strip_prefix("node.kubernetes.io/")
        .is_some_and(|state| PASSING_STATES.contains(&state));
    is_passing || !taint.repels(&pod.tolerations)
}

pub fn belongs_on(pod: &PodSpec, node: &Node) -> bool {
    let terms = &pod.affinity["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    (pod.node_name.is_empty() || pod.node_name == node.metadata.name)
        && pod
            .node_selector
            .iter()
            .all(|(key, value)| node.metadata.labels.get(key) == Some(value))
        && Vec::<Term>::deserialize(terms)
            .map_or(true, |terms| terms.iter().any(|term| term.matches(node)))
        && node.spec.taints.iter().all(|taint| tolerates(pod, taint))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn belongs(pod: &Value) -> bool {
        let node = json!({"metadata": {"name": "a", "labels": {"os": "linux", "cores": "8"}}, "spec": {"taints": [
            {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}, {"key": "soft", "effect": "PreferNoSchedule"}]}});
        belongs_on(
            &PodSpec::deserialize(pod).unwrap(),
            &Node::deserialize(node).unwrap(),
        )
    }

    #[test]
    fn selectors_and_required_affinity_decide_where_a_daemon_set_runs() {
        let requiring = |term: Value| json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{}, term]}}}});
        let rule = |key, operator, value| {
            requiring(
                json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]}),
            )
        };
        for (pod, expected) in [
            (json!({}), true),
            (json!({"nodeSelector": {"os": "windows"}}), false),
            (rule("os", "In", "linux"), true),
            (rule("os", "NotIn", "linux"), false),
            (rule("gpu", "NotIn", "yes"), true),
            (rule("gpu", "Exists", ""), false),
            (rule("cores", "Gt", "10"), false),
            (rule("cores", "Lt", "10"), true),
            (
                requiring(
                    json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}),
                ),
                false,
            ),
        ] {
            assert_eq!(belongs(&pod), expected, "{pod}");
        }
    }

    #[test]
    fn a_toleration_must_fit_key_value_and_effect() {
        let taint = Taint {
            key: "k".into(),
            value: "true".into(),
            effect: "NoSchedule".into(),
        };
        for (toleration, expected) in [
            (json!({"operator": "Exists"}), true),
            (json!({"operator": "Exists", "effect": "NoExecute"}), false),
            (json!({"key": "k", "value": "true"}), true),
            (
                json!({"key": "k", "operator": "Equal", "value": "false"}),
                false,
            ),
            (json!({"key": "other", "operator": "Exists"}), false),
        ] {
            let pod = PodSpec::deserialize(json!({"tolerations": [toleration]})).unwrap();
            assert_eq!(tolerates(&pod, &taint), expected, "{toleration}");
        }
    }
}
