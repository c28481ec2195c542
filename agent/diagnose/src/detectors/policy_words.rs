//! Words for what a network policy does to DNS, and the rule that it lacks.

use std::net::IpAddr;

use node53_facts::{
    client::{NAMESPACE_LABEL, PodSpec, Policy},
    known::{enforcers::Engine, policy_kinds::NETWORK_POLICY},
};
use serde_json::{Value, json};

use crate::{
    model::network_policy::{Connection, Denial, Direction, End},
    report::Evidence,
};

pub fn title(policy: &Policy) -> String {
    format!("the {} {}", policy.kind.title, policy.full_name())
}

pub fn is_standard(policy: &Policy) -> bool {
    policy.kind.resource == NETWORK_POLICY.resource
}

pub fn rules(policy: &Policy, direction: Direction) -> &[Value] {
    policy.specs[0][direction.key()]
        .as_array()
        .map_or(&[], Vec::as_slice)
}

/// As a clause that follows the policy's title.
pub fn effect(connection: &Connection, denial: &Denial, who: &str) -> String {
    let (direction, key) = (denial.direction, denial.direction.key());
    let port = format!(
        "{} port {}",
        connection.protocol.to_string().to_uppercase(),
        connection.port
    );
    let receiver = match connection.to {
        End::Node(address) | End::Address(address) => address.to_string(),
        End::Pod(_) => "the DNS pods".to_owned(),
    };
    match direction {
        _ if denial.is_by_rule => {
            format!("has an {key} rule that denies queries from {who} to {receiver} on {port}")
        }
        Direction::Egress => format!("lets {who} send nothing to {receiver} on {port}"),
        Direction::Ingress => format!("lets nothing from {who} reach {receiver} on {port}"),
    }
}

/// Why a range that seems to hold the DNS pods does not help.
pub fn about_ranges(
    connection: &Connection,
    policies: &[&Policy],
    direction: Direction,
) -> Option<Evidence> {
    let meaning = match connection.engine {
        Engine::Cilium => "Cilium matches no pod by an address range, not even by 0.0.0.0/0",
        Engine::Aws if direction == Direction::Egress => {
            "AWS's agent judges before the Service's address is translated, so a range must hold that address"
        }
        _ => return None,
    };
    (has_range(policies, direction) && connection.service.is_some())
        .then(|| Evidence::inferred("its address ranges", meaning))
}

/// Whether a rule of theirs goes by addresses.
pub fn has_range(policies: &[&Policy], direction: Direction) -> bool {
    let mut texts = policies
        .iter()
        .flat_map(|policy| rules(policy, direction))
        .map(Value::to_string);
    texts.any(|rule| {
        ["ipBlock", "CIDR", "\"nets\"", "\"networks\""]
            .iter()
            .any(|key| rule.contains(key))
    })
}

/// For a NetworkPolicy.
pub fn missing_rule(connection: &Connection, direction: Direction) -> Value {
    let ports =
        ["UDP", "TCP"].map(|protocol| json!({"protocol": protocol, "port": connection.port}));
    let in_namespace = |pod: &PodSpec| json!({"matchLabels": {NAMESPACE_LABEL: pod.namespace}});
    let block = |address: &IpAddr| json!({"ipBlock": {"cidr": ipnet::IpNet::from(*address)}});
    let selector = connection
        .service
        .and_then(|service| service.spec.get())
        .map(|spec| &spec.selector);
    match (direction, connection.to) {
        (Direction::Ingress, _) if connection.from.host_network => {
            json!({"from": Vec::from_iter(connection.from.addresses.iter().map(block)), "ports": ports})
        }
        // Cluster DNS is for every namespace.
        (Direction::Ingress, _) => json!({"from": [{"namespaceSelector": {}}], "ports": ports}),
        (_, End::Node(address) | End::Address(address)) => {
            json!({"to": [block(&address)], "ports": ports})
        }
        (_, End::Pod(pod)) if pod.host_network => json!({"ports": ports}),
        (_, End::Pod(pod)) => {
            json!({"to": [{"namespaceSelector": in_namespace(pod), "podSelector": {"matchLabels": selector}}], "ports": ports})
        }
    }
}
