//! Pods that stand in for those that are not known, or do not run yet.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::IpNet;
use node53_facts::{
    DnsService, Fact, Protocol, ServicePort, ServiceSpec,
    client::{Labels, NAMESPACE_LABEL, PodSpec, Policies, Policy},
    known::dns::SYSTEM_NAMESPACES,
};
use serde_json::Value;

use super::items;

pub const POD_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 244, 0, 2));
/// For a server whose address only the nodes know.
pub const OUTSIDE_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 53));
/// How the kinds of policy say which pods they are for.
const SUBJECT_KEYS: [&str; 3] = ["podSelector", "endpointSelector", "subject"];

fn usual_labels() -> Labels {
    Labels::from([("k8s-app".to_owned(), "kube-dns".to_owned())])
}

/// kubeadm's.
pub fn dns_service() -> DnsService {
    let port = |protocol| ServicePort {
        name: String::new(),
        protocol,
        port: 53,
        target: "53".to_owned(),
    };
    DnsService {
        namespace: "kube-system".to_owned(),
        name: "kube-dns".to_owned(),
        addresses: vec![[10, 96, 0, 10].into()],
        spec: Fact::Read(ServiceSpec {
            selector: usual_labels(),
            ports: [Protocol::Udp, Protocol::Tcp].map(port).into(),
            ..ServiceSpec::default()
        }),
    }
}

/// kubeadm's.
pub fn dns_pod() -> PodSpec {
    PodSpec {
        namespace: "kube-system".to_owned(),
        labels: usual_labels(),
        service_account: "coredns".to_owned(),
        addresses: vec![POD_ADDRESS],
        named_ports: vec![
            ("dns".to_owned(), Protocol::Udp, 53),
            ("dns-tcp".to_owned(), Protocol::Tcp, 53),
        ],
        ..PodSpec::default()
    }
}

/// One that the policy selects, and one that has no label. Neither has a name.
pub fn clients_for(policy: &Policy) -> [PodSpec; 2] {
    let subjects = policy
        .specs
        .iter()
        .flat_map(|spec| SUBJECT_KEYS.map(|key| &spec[key]));
    let plain = PodSpec {
        namespace: "default".to_owned(),
        ..PodSpec::default()
    };
    let selected = PodSpec {
        namespace: policy.namespace.clone().unwrap_or(plain.namespace.clone()),
        labels: subjects.flat_map(wanted_labels).collect(),
        ..plain.clone()
    };
    [selected, plain]
}

/// The same policies once for each peer of a rule that may be for DNS, with DNS pods that have the
/// labels and the addresses which that peer asks for. What all of them deny, any cluster denies.
pub fn favourable_worlds(all: &Policies) -> Vec<Policies> {
    let specs = all.policies.iter().flat_map(|policy| &policy.specs);
    let rules = specs
        .flat_map(|spec| items(&spec["egress"]))
        .filter(|rule| may_be_for_dns(rule));
    let peers = rules.flat_map(|rule| {
        let listed = [&rule["to"], &rule["toEndpoints"]]
            .into_iter()
            .flat_map(items);
        listed.chain([rule])
    });
    let wishes: BTreeSet<_> = peers
        .map(|peer| (wanted_labels(peer), wanted_addresses(peer)))
        .collect();
    let world = |(mut labels, addresses): (Vec<(String, String)>, Vec<IpAddr>)| {
        labels.retain(|(key, value)| {
            key != NAMESPACE_LABEL || SYSTEM_NAMESPACES.contains(&value.as_str())
        });
        let mut world = all.clone();
        for pod in &mut world.dns_pods {
            world
                .namespace_labels
                .entry(pod.namespace.clone())
                .or_default()
                .extend(labels.clone());
            pod.labels.extend(labels.clone());
            pod.addresses.extend(&addresses);
        }
        world
    };
    wishes.into_iter().map(world).collect()
}

/// It names no port, or one that could be DNS's or a DNS pod's own.
fn may_be_for_dns(rule: &Value) -> bool {
    let parts = descendants(rule).into_iter();
    let ports: Vec<&Value> = parts.filter(|own| !own["port"].is_null()).collect();
    ports.is_empty()
        || ports.iter().any(|own| {
            !own["endPort"].is_null()
                || own["port"].is_string()
                || own["port"].as_u64().is_some_and(|port| port % 100 == 53)
        })
}

/// One in each range. A single address is a Service's or a cache's, since a pod's changes.
fn wanted_addresses(value: &Value) -> Vec<IpAddr> {
    let ranges = descendants(value)
        .into_iter()
        .filter_map(|own| own.as_str()?.parse::<IpNet>().ok());
    ranges
        .filter(|own| own.prefix_len() < own.max_prefix_len())
        .map(|own| own.addr())
        .collect()
}

/// Those that satisfy the selectors in a value.
fn wanted_labels(value: &Value) -> Vec<(String, String)> {
    let mut labels = Vec::new();
    for part in descendants(value) {
        let listed = part["matchLabels"].as_object().into_iter().flatten();
        labels.extend(listed.filter_map(|(key, value)| {
            Some((
                key.trim_start_matches("k8s:").to_owned(),
                value.as_str()?.to_owned(),
            ))
        }));
        if let (Some(key), Some("In" | "Exists")) =
            (part["key"].as_str(), part["operator"].as_str())
        {
            labels.push((
                key.to_owned(),
                part["values"][0].as_str().unwrap_or_default().to_owned(),
            ));
        }
    }
    labels
}

/// The value, and all that is in it.
fn descendants(value: &Value) -> Vec<&Value> {
    let fields = value
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.values());
    let inner = fields.chain(value.as_array().into_iter().flatten());
    [value]
        .into_iter()
        .chain(inner.flat_map(descendants))
        .collect()
}
