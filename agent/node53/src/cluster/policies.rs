//! The NetworkPolicies on the way from a pod to DNS. kubelet's credentials may not read them.

use futures_util::future::join_all;
use node53_facts::{
    DnsService, Fact, Unreadable,
    client::{NetworkPolicy, Policies},
    known::cni::POLICY_GROUPS,
};
use serde_json::Value;

use super::{
    Api,
    client_pod::{self, text},
};

pub async fn read(
    api: &Api,
    namespace: &str,
    service: Option<&DnsService>,
) -> Result<Policies, Unreadable> {
    let mut namespaces = vec![namespace];
    namespaces.extend(
        service
            .map(|service| service.namespace.as_str())
            .filter(|own| *own != namespace),
    );
    let of_namespace = async |name: &&str| {
        let (policies, object) = (
            format!("/apis/networking.k8s.io/v1/namespaces/{name}/networkpolicies"),
            format!("/api/v1/namespaces/{name}"),
        );
        tokio::join!(
            api.items::<Value>("the NetworkPolicies", &policies),
            api.fact::<Value>("the namespace", &object)
        )
    };
    let (found, dns_pods) = tokio::join!(
        join_all(namespaces.iter().map(of_namespace)),
        dns_pods(api, service)
    );
    let mut all = Policies::default();
    for (name, (policies, object)) in namespaces.into_iter().zip(found) {
        for policy in policies.required("the NetworkPolicies")? {
            let (namespace, name) = (name.to_owned(), text(&policy["metadata"]["name"]));
            let spec = serde_json::from_value(policy["spec"].clone()).map_err(|error| {
                Unreadable::new(
                    format_args!("the NetworkPolicy {namespace}/{name}"),
                    error.to_string(),
                )
            })?;
            all.policies.push(NetworkPolicy {
                namespace,
                name,
                spec,
            });
        }
        let labels = serde_json::from_value(object.required(name)?["metadata"]["labels"].clone());
        all.namespace_labels
            .insert(name.to_owned(), labels.unwrap_or_default());
    }
    all.dns_pods = dns_pods
        .into_known()?
        .iter()
        .flatten()
        .map(client_pod::describe)
        .collect();
    all.dns_pods.retain(|pod| !pod.addresses.is_empty());
    Ok(all)
}

/// A few stand for all: they have one template.
async fn dns_pods(api: &Api, service: Option<&DnsService>) -> Fact<Vec<Value>> {
    let Some((service, spec)) = service.and_then(|own| Some((own, own.spec.get()?))) else {
        return Fact::Absent;
    };
    let labels: Vec<String> = spec
        .selector
        .iter()
        .map(|(key, value)| format!("{key}%3D{value}"))
        .collect();
    if labels.is_empty() {
        return Fact::Absent;
    }
    let query = format!(
        "labelSelector={}&fieldSelector=status.phase%3DRunning&limit=8",
        labels.join(",")
    );
    api.items(
        "the DNS pods",
        &format!("/api/v1/namespaces/{}/pods?{query}", service.namespace),
    )
    .await
}

/// The API groups of a CNI's own policy kinds that this cluster has.
pub async fn other_kinds(api: &Api) -> Vec<String> {
    let groups = api
        .fact::<Value>("the API groups", "/apis")
        .await
        .ok()
        .unwrap_or_default();
    let names = groups["groups"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|group| text(&group["name"]));
    names
        .filter(|name| POLICY_GROUPS.contains(&name.as_str()))
        .collect()
}
