//! What a pod's spec says about its lookups.

use node53_facts::{Fact, Protocol, client::PodSpec};
use serde_json::Value;

use super::Api;
use crate::fleet::encode;

pub async fn read(api: &Api, namespace: &str, name: &str) -> Fact<PodSpec> {
    api.fact(
        "the pod",
        &format!("/api/v1/namespaces/{namespace}/pods/{name}"),
    )
    .await
    .map(|pod| describe(&pod))
}

/// A kind of object that has a pod template.
pub struct WorkloadKind {
    /// As kubectl takes them: singular, plural, and perhaps short.
    pub names: &'static [&'static str],
    group: &'static str,
}

const WORKLOAD_KINDS: [WorkloadKind; 6] = [
    WorkloadKind {
        names: &["deployment", "deployments", "deploy"],
        group: "apps",
    },
    WorkloadKind {
        names: &["statefulset", "statefulsets", "sts"],
        group: "apps",
    },
    WorkloadKind {
        names: &["daemonset", "daemonsets", "ds"],
        group: "apps",
    },
    WorkloadKind {
        names: &["replicaset", "replicasets", "rs"],
        group: "apps",
    },
    WorkloadKind {
        names: &["job", "jobs"],
        group: "batch",
    },
    WorkloadKind {
        names: &["cronjob", "cronjobs", "cj"],
        group: "batch",
    },
];

impl WorkloadKind {
    /// `kubectl get -o name` adds the group, as in `deployment.apps`.
    pub fn named(word: &str) -> Option<&'static Self> {
        let word = word.split('.').next()?.to_lowercase();
        WORKLOAD_KINDS
            .iter()
            .find(|kind| kind.names.contains(&word.as_str()))
    }

    /// The workload's newest running pod, else its newest, else its template, which has no phase.
    pub async fn pod(&self, api: &Api, namespace: &str, name: &str) -> Fact<PodSpec> {
        let path = format!(
            "/apis/{}/v1/namespaces/{namespace}/{}/{name}",
            self.group, self.names[1]
        );
        let workload = match api
            .fact::<Value>(&format!("the {}", self.names[0]), &path)
            .await
        {
            Fact::Read(workload) => workload,
            other => return other.map(|_| PodSpec::default()),
        };
        let template = workload
            .pointer("/spec/jobTemplate/spec/template")
            .unwrap_or(&workload["spec"]["template"]);
        let template = PodSpec {
            namespace: namespace.to_owned(),
            name: format!("{}/{name}", self.names[0]),
            ..describe(template)
        };
        let labels: Vec<String> = template
            .labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        let path = format!(
            "/api/v1/namespaces/{namespace}/pods?limit=500&labelSelector={}",
            encode(&labels.join(","))
        );
        api.items::<Value>("the pods", &path).await.map(|pods| {
            let own = pods.iter().filter(|pod| {
                let owner = text(&pod["metadata"]["ownerReferences"][0]["name"]);
                // A Deployment's and a CronJob's pods belong to an object with one more part to its name.
                owner == name
                    || owner
                        .rsplit_once('-')
                        .is_some_and(|(start, _)| start == name)
            });
            let rank = |pod: &&Value| {
                let (metadata, phase) = (&pod["metadata"], &pod["status"]["phase"]);
                (
                    metadata["deletionTimestamp"].is_null(),
                    phase == "Running",
                    text(&metadata["creationTimestamp"]),
                )
            };
            own.max_by_key(rank).map_or(template, describe)
        })
    }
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
