//! Whether the NetworkPolicies let a pod's query through, by Kubernetes's own rules.

use std::net::IpAddr;

use node53_facts::{
    Protocol,
    client::{
        LabelSelector, Labels, NetworkPolicy, NetworkRule, PodSpec, Policies, PolicyPeer,
        PolicyPort,
    },
};
use serde_json::Value;

/// One side of a connection as a NetworkPolicy sees it: a pod, or a bare address.
#[derive(Clone, Copy)]
pub enum End<'a> {
    Pod(&'a PodSpec),
    Address(IpAddr),
}

/// A pod's traffic to one destination and port, to be checked against NetworkPolicies.
#[derive(Clone, Copy)]
pub struct Connection<'a> {
    pub from: &'a PodSpec,
    /// After a Service's address is translated.
    pub to: End<'a>,
    pub protocol: Protocol,
    pub port: u16,
}

/// Which of a NetworkPolicy's rules apply: those for a pod's outgoing or incoming traffic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Egress,
    Ingress,
}

/// The NetworkPolicies that isolate one end of a connection, and have no rule that allows it.
pub struct Denial<'a> {
    pub direction: Direction,
    pub policies: Vec<&'a NetworkPolicy>,
}

impl Direction {
    pub fn rules(self, policy: &NetworkPolicy) -> &[NetworkRule] {
        if self == Self::Egress {
            &policy.spec.egress
        } else {
            &policy.spec.ingress
        }
    }
}

impl<'a> Connection<'a> {
    /// The sender's end first.
    pub fn denials(&self, all: &'a Policies) -> Vec<Denial<'a>> {
        let receiver = if let End::Pod(pod) = self.to {
            Some(pod)
        } else {
            None
        };
        let ends = [
            (Direction::Egress, Some(self.from), self.to),
            (Direction::Ingress, receiver, End::Pod(self.from)),
        ];
        ends.into_iter()
            .filter_map(|(direction, pod, other)| self.denial(all, direction, pod?, other))
            .collect()
    }

    fn denial(
        &self,
        all: &'a Policies,
        direction: Direction,
        pod: &PodSpec,
        other: End,
    ) -> Option<Denial<'a>> {
        let kind = if direction == Direction::Egress {
            "Egress"
        } else {
            "Ingress"
        };
        let isolates = |policy: &&NetworkPolicy| {
            let has_type = policy.spec.policy_types.iter().any(|own| own == kind);
            has_type
                && !pod.host_network
                && policy.namespace == pod.namespace
                && selects(&policy.spec.pod_selector, &pod.labels)
        };
        let allows = |rule: &NetworkRule| {
            (rule.peers.is_empty()
                || rule
                    .peers
                    .iter()
                    .any(|peer| is_peer(all, &pod.namespace, peer, other)))
                && (rule.ports.is_empty() || rule.ports.iter().any(|port| self.has_port(port)))
        };
        let policies: Vec<&NetworkPolicy> = all.policies.iter().filter(isolates).collect();
        let is_allowed = policies.is_empty()
            || policies
                .iter()
                .flat_map(|policy| direction.rules(policy))
                .any(allows);
        (!is_allowed).then_some(Denial {
            direction,
            policies,
        })
    }

    fn has_port(&self, port: &PolicyPort) -> bool {
        let is_it = match (&port.port, self.to) {
            (Value::String(name), End::Pod(pod)) => {
                pod.named_ports
                    .contains(&(name.clone(), self.protocol, self.port))
            }
            (Value::String(_), End::Address(_)) => false,
            (number, _) => number.as_u64().is_none_or(|first| {
                (first..=port.end_port.unwrap_or(first)).contains(&self.port.into())
            }),
        };
        is_it
            && port
                .protocol
                .as_deref()
                .unwrap_or("TCP")
                .eq_ignore_ascii_case(&self.protocol.to_string())
    }
}

fn is_peer(all: &Policies, own_namespace: &str, peer: &PolicyPeer, end: End) -> bool {
    match (&peer.ip_block, end) {
        (Some(block), _) => {
            let holds = |address: &IpAddr| {
                block.cidr.contains(address)
                    && !block.except.iter().any(|range| range.contains(address))
            };
            match end {
                End::Pod(pod) => pod.addresses.iter().any(holds),
                End::Address(address) => holds(&address),
            }
        }
        // To a policy engine, a pod on the host's network is the node.
        (None, End::Pod(pod)) if !pod.host_network => {
            let is_in_namespace = match &peer.namespace_selector {
                Some(selector) => all
                    .namespace_labels
                    .get(&pod.namespace)
                    .is_some_and(|labels| selects(selector, labels)),
                None => pod.namespace == own_namespace,
            };
            is_in_namespace
                && peer
                    .pod_selector
                    .as_ref()
                    .is_none_or(|selector| selects(selector, &pod.labels))
        }
        (None, _) => false,
    }
}

fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    selector
        .match_labels
        .iter()
        .all(|(key, value)| labels.get(key) == Some(value))
        && selector.match_expressions.iter().all(|requirement| {
            let value = labels.get(&requirement.key);
            let is_listed = value.is_some_and(|value| requirement.values.contains(value));
            match requirement.operator.as_str() {
                "In" => is_listed,
                "NotIn" => !is_listed,
                "Exists" => value.is_some(),
                _ => value.is_none(),
            }
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Direction::*, *};

    fn pod(namespace: &str, app: &str, address: &str) -> PodSpec {
        PodSpec {
            namespace: namespace.into(),
            labels: [("app".into(), app.into())].into(),
            addresses: vec![address.parse().unwrap()],
            named_ports: vec![("dns".into(), Protocol::Udp, 53)],
            ..PodSpec::default()
        }
    }

    fn denied(specs: &[(&str, Value)]) -> Vec<Direction> {
        let policy = |(namespace, spec): &(&str, Value)| NetworkPolicy {
            namespace: (*namespace).into(),
            name: "p".into(),
            spec: serde_json::from_value(spec.clone()).unwrap(),
        };
        let all = Policies {
            policies: specs.iter().map(policy).collect(),
            namespace_labels: ["shop", "dns"]
                .map(|name| (name.into(), [("name".into(), name.into())].into()))
                .into(),
            ..Policies::default()
        };
        let (from, to) = (
            pod("shop", "web", "10.244.0.9"),
            pod("dns", "coredns", "10.244.1.2"),
        );
        let connection = Connection {
            from: &from,
            to: End::Pod(&to),
            protocol: Protocol::Udp,
            port: 53,
        };
        connection
            .denials(&all)
            .iter()
            .map(|denial| denial.direction)
            .collect()
    }

    #[test]
    fn an_egress_rule_must_fit_both_the_peer_and_the_port() {
        let dns = json!({"matchLabels": {"name": "dns"}});
        for (rule, is_allowed) in [
            (json!({}), true),
            (json!({"ports": [{"port": 53}]}), false),
            (json!({"ports": [{"port": 53, "protocol": "UDP"}]}), true),
            (json!({"ports": [{"protocol": "UDP"}]}), true),
            (json!({"ports": [{"port": "dns", "protocol": "UDP"}]}), true),
            (
                json!({"ports": [{"port": "web", "protocol": "UDP"}]}),
                false,
            ),
            (
                json!({"ports": [{"port": 50, "endPort": 60, "protocol": "UDP"}]}),
                true,
            ),
            (json!({"to": [{"podSelector": {}}]}), false),
            (json!({"to": [{"namespaceSelector": {}}]}), true),
            (
                json!({"to": [{"namespaceSelector": dns, "podSelector": {"matchLabels": {"app": "web"}}}]}),
                false,
            ),
            (
                json!({"to": [{"namespaceSelector": dns}, {"podSelector": {"matchLabels": {"app": "web"}}}]}),
                true,
            ),
            (
                json!({"to": [{"namespaceSelector": {"matchExpressions": [{"key": "name", "operator": "NotIn", "values": ["dns"]}]}}]}),
                false,
            ),
            (
                json!({"to": [{"ipBlock": {"cidr": "10.96.0.10/32"}}]}),
                false,
            ),
            (json!({"to": [{"ipBlock": {"cidr": "0.0.0.0/0"}}]}), true),
            (
                json!({"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}}]}),
                false,
            ),
        ] {
            let denials = denied(&[("shop", json!({"policyTypes": ["Egress"], "egress": [rule]}))]);
            assert_eq!(denials.is_empty(), is_allowed, "{rule}");
        }
    }

    #[test]
    fn policies_add_up_and_each_end_has_its_own() {
        let closed = json!({"policyTypes": ["Ingress", "Egress"]});
        let from_shop = json!({"policyTypes": ["Ingress"], "ingress": [{"from": [{"namespaceSelector": {"matchLabels": {"name": "shop"}}}]}]});
        let for_others =
            json!({"podSelector": {"matchLabels": {"app": "db"}}, "policyTypes": ["Egress"]});
        assert_eq!(
            denied(&[("shop", closed.clone()), ("dns", closed.clone())]),
            [Egress, Ingress]
        );
        assert_eq!(denied(&[("dns", closed), ("dns", from_shop.clone())]), []);
        assert_eq!(denied(&[("shop", from_shop), ("shop", for_others)]), []);
    }
}
