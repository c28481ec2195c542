//! What a pod's spec says about its lookups.

use node53_facts::{Fact, Protocol, client::PodSpec};
use serde_json::Value;

use super::Api;

pub async fn read(api: &Api, namespace: &str, name: &str) -> Fact<PodSpec> {
    api.fact(
        "the pod",
        &format!("/api/v1/namespaces/{namespace}/pods/{name}"),
    )
    .await
    .map(|pod| describe(&pod))
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(super) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn describe(pod: &Value) -> PodSpec {
    let (metadata, spec, status) = (&pod["metadata"], &pod["spec"], &pod["status"]);
    let named_port = |port: &Value| {
        let protocol = if port["protocol"] == "UDP" {
            Protocol::Udp
        } else {
            Protocol::Tcp
        };
        Some((
            port["name"].as_str()?.to_owned(),
            protocol,
            port["containerPort"].as_u64()?.try_into().ok()?,
        ))
    };
    PodSpec {
        namespace: text(&metadata["namespace"]),
        name: text(&metadata["name"]),
        labels: serde_json::from_value(metadata["labels"].clone()).unwrap_or_default(),
        service_account: text(&spec["serviceAccountName"]),
        node_name: text(&spec["nodeName"]),
        phase: text(&status["phase"]),
        host_network: spec["hostNetwork"] == true,
        addresses: items(&status["podIPs"])
            .filter_map(|own| own["ip"].as_str()?.parse().ok())
            .collect(),
        dns_policy: text(&spec["dnsPolicy"]),
        nameservers: items(&spec["dnsConfig"]["nameservers"])
            .filter_map(|own| own.as_str()?.parse().ok())
            .collect(),
        named_ports: items(&spec["containers"])
            .flat_map(|container| items(&container["ports"]))
            .filter_map(named_port)
            .collect(),
    }
}
