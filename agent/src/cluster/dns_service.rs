//! The DNS Service, its Endpoints and its Corefile, in the ways that kubelet's credentials allow.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use serde::Deserialize;

use super::{Api, ApiError, node::Metadata};
use crate::{
    facts::{Corefile, DnsService, Endpoint},
    formats::corefile,
};

/// One for each node of the largest cluster.
const ENDPOINT_LIMIT: usize = 5_000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Services {
    items: Vec<Service>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Service {
    metadata: Metadata,
    spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    #[serde(rename = "clusterIP")]
    address: String,
    #[serde(rename = "clusterIPs")]
    addresses: Vec<String>,
    ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Port {
    port: u16,
    protocol: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Endpoints {
    subsets: Vec<Subset>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Subset {
    addresses: Vec<Address>,
    not_ready_addresses: Vec<Address>,
    ports: Vec<Port>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Address {
    ip: IpAddr,
    node_name: Option<String>,
    target_ref: Option<Metadata>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigMap {
    data: BTreeMap<String, String>,
}

/// The Service that kubelet points at, else the one that it should.
pub async fn service(api: &Api, cluster_dns: &[IpAddr]) -> Result<DnsService, ApiError> {
    let labelled: Services =
        api.get("/api/v1/namespaces/kube-system/services?labelSelector=k8s-app%3Dkube-dns&resourceVersion=0").await?;
    let describe = |namespace: &str, service: Service| {
        let listed =
            if service.spec.addresses.is_empty() { vec![service.spec.address] } else { service.spec.addresses };
        let addresses: Vec<IpAddr> = listed.iter().filter_map(|address| address.parse().ok()).collect();
        let serves_dns = !addresses.is_empty() && service.spec.ports.iter().any(|port| port.port == 53);
        serves_dns.then(|| DnsService { namespace: namespace.to_owned(), name: service.metadata.name, addresses })
    };
    let rank = |service: &DnsService| {
        (
            !service.addresses.iter().any(|own| cluster_dns.contains(own)),
            service.name.ends_with("-upstream"),
            service.name != "kube-dns",
        )
    };
    if let Some(best) =
        labelled.items.into_iter().filter_map(|service| describe("kube-system", service)).min_by_key(rank)
    {
        return Ok(best);
    }
    let by_name = match api.get("/api/v1/namespaces/kube-system/services/kube-dns").await {
        Err(error) if error.is_not_found() => {
            describe("openshift-dns", api.get("/api/v1/namespaces/openshift-dns/services/dns-default").await?)
        }
        other => describe("kube-system", other?),
    };
    by_name.ok_or_else(|| ApiError::new("the Service has no address on port 53"))
}

pub async fn endpoints(api: &Api, service: &DnsService) -> Result<Vec<Endpoint>, ApiError> {
    let object: Endpoints =
        api.get(&format!("/api/v1/namespaces/{}/endpoints/{}", service.namespace, service.name)).await?;
    let mut endpoints = Vec::new();
    for subset in object.subsets {
        let Some(port) = subset.ports.iter().find(|port| port.protocol == "UDP").map(|port| port.port) else {
            continue;
        };
        for (addresses, ready) in [(subset.addresses, true), (subset.not_ready_addresses, false)] {
            endpoints.extend(addresses.into_iter().map(|address| Endpoint {
                address: SocketAddr::new(address.ip, port),
                ready,
                pod: address.target_ref.map(|pod| pod.name),
                node: address.node_name,
            }));
        }
    }
    endpoints.truncate(ENDPOINT_LIMIT);
    Ok(endpoints)
}

pub async fn corefile(api: &Api) -> Result<Corefile, ApiError> {
    let map: ConfigMap = api.get("/api/v1/namespaces/kube-system/configmaps/coredns").await?;
    corefile::parse(map.data.get("Corefile").map_or("", String::as_str), 53, &corefile::Nowhere).map_err(ApiError::new)
}
