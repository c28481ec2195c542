//! Reads as much of the cluster as a change calls for. It writes nothing.

use std::collections::BTreeSet;

use node53_facts::{
    DnsService, Fact, Kubelet, PodStatus, Unreadable,
    change::{Change, LiveCluster},
    client::{PodSpec, Policies},
    formats::kubelet_config,
};
use serde_json::Value;

use crate::{
    cluster::{Api, client_pod, dns_service, pods, policies},
    fleet::Connection,
};

/// What cannot be read is left to the files alone.
pub async fn read(connection: &Connection, change: &Change) -> LiveCluster {
    let api = &connection.api;
    if !api.takes_connections().await {
        let cause = format!("{} takes no connection", api.authority());
        return unreached(Unreadable::new(&connection.context, cause));
    }
    let service = match dns_service::service(api, &[]).await {
        Ok(service) => service,
        Err(error) => {
            return unreached(Unreadable::new(
                format_args!("the DNS Service of {}", connection.context),
                error,
            ));
        }
    };
    let mut live = LiveCluster {
        context: Some(connection.context.clone()),
        ..LiveCluster::default()
    };
    let dns_pods = policies::dns_pods(api, Some(&service)).await;
    let dns_pod =
        dns_pods.and_then(|pods| pods.into_iter().next().map_or(Fact::Absent, Fact::Read));
    live.kubelet = kubelet(api, dns_pod.get()).await;
    if change.has_corefile() || !change.kubelet_configs.is_empty() {
        live.corefile = corefile(api, &service, dns_pod.get()).await;
    }
    if change.has_corefile() {
        live.dns_pod = dns_pod.and_then(status_of);
        live.service_namespaces = service_namespaces(connection).await.into();
    }
    if !change.policies.is_empty() {
        live.policy_groups = policies::groups(api).await;
        live.policies = policies_and_pods(connection, change, &service, &live.policy_groups)
            .await
            .into();
    }
    LiveCluster {
        dns_service: Fact::Read(service),
        ..live
    }
}

/// A cluster of which nothing could be read.
pub fn unreached(error: Unreadable) -> LiveCluster {
    LiveCluster {
        dns_service: error.fact(),
        ..LiveCluster::default()
    }
}

fn status_of(pod: Value) -> Fact<PodStatus> {
    serde_json::from_value::<pods::Object>(pod)
        .map_or(Fact::Absent, |own| Fact::Read(own.pod_status()))
}

/// That of a DNS pod's node, which is one that works.
async fn kubelet(api: &Api, dns_pod: Option<&Value>) -> Fact<Kubelet> {
    let Some(node) =
        dns_pod.and_then(|pod| crate::cluster::Node::path(pod["spec"]["nodeName"].as_str()?))
    else {
        return Fact::NotCollected;
    };
    let reply = api
        .fact::<Value>("a kubelet's settings", &format!("{node}/proxy/configz"))
        .await;
    reply.map(|own| kubelet_config::settings_of("configz", &own["kubeletconfig"]))
}

/// Distributions give its ConfigMap names of their own, so the DNS pod's volumes are asked first.
async fn corefile(api: &Api, service: &DnsService, dns_pod: Option<&Value>) -> Fact<String> {
    let volumes = dns_pod
        .and_then(|pod| pod["spec"]["volumes"].as_array())
        .into_iter()
        .flatten();
    let mounted = volumes.filter_map(|volume| volume["configMap"]["name"].as_str());
    for name in mounted.chain(["coredns"]) {
        let path = format!("/api/v1/namespaces/{}/configmaps/{name}", service.namespace);
        let text = api
            .fact::<Value>("the Corefile", &path)
            .await
            .and_then(|map| {
                map["data"]["Corefile"]
                    .as_str()
                    .map_or(Fact::Absent, |text| Fact::Read(text.to_owned()))
            });
        if !text.is_absent() {
            return text;
        }
    }
    Fact::Absent
}

async fn service_namespaces(connection: &Connection) -> Result<Vec<String>, Unreadable> {
    let mut namespaces = BTreeSet::new();
    let add = |service: Value| {
        namespaces.extend(service["metadata"]["namespace"].as_str().map(str::to_owned))
    };
    let listed = connection
        .list("services", "/api/v1/services?labelSelector=", add)
        .await;
    listed.map_err(|error| Unreadable::new("the Services", error.to_string()))?;
    Ok(Vec::from_iter(namespaces))
}

/// A policy for the whole cluster, or beside the DNS pods, bears on every namespace.
async fn policies_and_pods(
    connection: &Connection,
    change: &Change,
    service: &DnsService,
    groups: &[String],
) -> Result<(Policies, Vec<PodSpec>), Unreadable> {
    let named = change.policies.iter().map(|own| {
        own.policy
            .namespace
            .as_deref()
            .filter(|&own| own != service.namespace)
    });
    let namespaces: Option<Vec<&str>> = named.collect::<Option<BTreeSet<_>>>().map(Vec::from_iter);
    let all = policies::read(
        &connection.api,
        namespaces.as_deref(),
        Some(service),
        groups,
    )
    .await?;
    let mut pods = Vec::new();
    for within in policies::path_prefixes(namespaces.as_deref()) {
        let path = format!(
            "/api/v1{within}/pods?fieldSelector=status.phase!%3DSucceeded,status.phase!%3DFailed"
        );
        let listed = connection
            .list("pods", &path, |pod: Value| {
                pods.push(client_pod::describe(&pod))
            })
            .await;
        listed.map_err(|error| Unreadable::new("the pods", error.to_string()))?;
    }
    Ok((all, pods))
}
