//! Pods that stand in for those that are not known, or do not run yet.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use node53_facts::{
    DnsService, Fact, Protocol, ServicePort, ServiceSpec,
    client::{Labels, PodSpec, Policies, Policy},
};
use serde_json::Value;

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

/// The same policies, where the DNS pods and their namespace have each label and an address in each
/// range that some rule asks for. What is denied even then is denied on any cluster.
pub fn with_favoured_dns_pods(all: &Policies) -> Policies {
    let specs = || {
        all.policies
            .iter()
            .flat_map(|policy| &policy.specs)
            .flat_map(|spec| [&spec["egress"]])
    };
    let labels: Labels = specs().flat_map(wanted_labels).collect();
    let ranges = specs()
        .flat_map(descendants)
        .filter_map(|value| value.as_str()?.parse::<IpNet>().ok());
    // One address is a Service's or a cache's, since a pod's changes.
    let addresses: Vec<IpAddr> = ranges
        .filter(|own| own.prefix_len() < own.max_prefix_len())
        .map(|own| own.addr())
        .collect();
    let mut favoured = all.clone();
    for pod in &mut favoured.dns_pods {
        let of_namespace = favoured
            .namespace_labels
            .entry(pod.namespace.clone())
            .or_default();
        for known in [&mut pod.labels, of_namespace] {
            *known = labels
                .clone()
                .into_iter()
                .chain(std::mem::take(known))
                .collect();
        }
        pod.addresses.extend(&addresses);
    }
    favoured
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
