//! The DNS Service, its Endpoints and its Corefile, in the ways that kubelet's credentials allow.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use jiff::Timestamp;
use node53_facts::{
    Corefile, DnsService, Endpoint, Fact, Protocol, ServicePort, formats::corefile,
};
use serde::Deserialize;
use serde_json::Value;

use super::{Api, ApiError, node::Metadata};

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
    metadata: Managed,
    spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceSpec {
    #[serde(rename = "clusterIP")]
    address: String,
    #[serde(rename = "clusterIPs")]
    addresses: Vec<String>,
    ports: Vec<Port>,
    selector: BTreeMap<String, String>,
    internal_traffic_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    name: String,
    target_port: Value,
    port: u16,
    protocol: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Endpoints {
    metadata: Managed,
    subsets: Vec<Subset>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Managed {
    name: String,
    labels: BTreeMap<String, String>,
    creation_timestamp: Option<Timestamp>,
    managed_fields: Vec<Write>,
}

impl Managed {
    fn written_at(&self) -> Option<Timestamp> {
        self.managed_fields
            .iter()
            .filter_map(|write| write.time)
            .max()
    }
}

#[derive(Deserialize)]
struct Write {
    time: Option<Timestamp>,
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
    metadata: Managed,
    data: BTreeMap<String, String>,
}

/// The Service that kubelet points at, else the one that it should.
pub async fn service(api: &Api, cluster_dns: &[IpAddr]) -> Result<DnsService, ApiError> {
    let labelled: Services = api
        .get(
            "/api/v1/namespaces/kube-system/services?labelSelector=k8s-app%3Dkube-dns&\
             resourceVersion=0",
        )
        .await?;
    let rank = |service: &DnsService| {
        (
            !service
                .addresses
                .iter()
                .any(|own| cluster_dns.contains(own)),
            service.name.ends_with("-upstream"),
            service.name != "kube-dns",
        )
    };
    let serves_dns = |service: &Service| service.spec.ports.iter().any(|port| port.port == 53);
    let labelled = labelled
        .items
        .into_iter()
        .filter(serves_dns)
        .map(|service| describe("kube-system", service));
    let best = labelled
        .filter(|service| !service.addresses.is_empty())
        .min_by_key(rank);
    // NodeLocal DNSCache's second Service must not stand in for a broken first one.
    let fallback = match best {
        Some(best) if !best.name.ends_with("-upstream") => return Ok(best),
        other => other,
    };
    let by_name = match api
        .get("/api/v1/namespaces/kube-system/services/kube-dns")
        .await
    {
        Err(error) if error.is_not_found() => api
            .get("/api/v1/namespaces/openshift-dns/services/dns-default")
            .await
            .map(|service| describe("openshift-dns", service)),
        other => other.map(|service| describe("kube-system", service)),
    };
    by_name.or_else(|error| fallback.ok_or(error))
}

fn describe(namespace: &str, Service { metadata, spec }: Service) -> DnsService {
    let listed = if spec.addresses.is_empty() {
        vec![spec.address]
    } else {
        spec.addresses
    };
    let port = |port: Port| {
        let protocol = match port.protocol.as_str() {
            "UDP" => Protocol::Udp,
            "TCP" | "" => Protocol::Tcp,
            _ => return None,
        };
        let target = match port.target_port {
            Value::String(name) => name,
            number => number.as_u64().unwrap_or(port.port.into()).to_string(),
        };
        Some(ServicePort {
            name: port.name,
            protocol,
            port: port.port,
            target,
        })
    };
    DnsService {
        namespace: namespace.to_owned(),
        name: metadata.name,
        addresses: listed
            .iter()
            .filter_map(|address| address.parse().ok())
            .collect(),
        spec: Fact::Read(node53_facts::ServiceSpec {
            created_at: metadata.creation_timestamp,
            selector: spec.selector,
            ports: spec.ports.into_iter().filter_map(port).collect(),
            is_node_local: spec.internal_traffic_policy == "Local",
            proxy_name: metadata.labels.get(node53_facts::PROXY_NAME_LABEL).cloned(),
        }),
    }
}

/// With when they were last written.
pub async fn endpoints(
    api: &Api,
    service: &DnsService,
) -> Result<(Vec<Endpoint>, Option<Timestamp>), ApiError> {
    let object: Endpoints = api
        .get(&format!(
            "/api/v1/namespaces/{}/endpoints/{}",
            service.namespace, service.name
        ))
        .await?;
    let mut endpoints = Vec::new();
    for subset in object.subsets {
        let Some(port) = subset
            .ports
            .iter()
            .find(|port| port.protocol == "UDP")
            .map(|port| port.port)
        else {
            continue;
        };
        for (addresses, ready) in [
            (subset.addresses, true),
            (subset.not_ready_addresses, false),
        ] {
            endpoints.extend(addresses.into_iter().map(|address| Endpoint {
                address: SocketAddr::new(address.ip, port),
                ready,
                pod: address.target_ref.map(|pod| pod.name),
                node: address.node_name,
            }));
        }
    }
    endpoints.truncate(ENDPOINT_LIMIT);
    Ok((endpoints, object.metadata.written_at()))
}

/// With when it was last edited.
pub async fn corefile(api: &Api) -> Result<(Corefile, Option<Timestamp>), ApiError> {
    let ConfigMap { metadata, data } = api
        .get("/api/v1/namespaces/kube-system/configmaps/coredns")
        .await?;
    let edited_at = metadata
        .written_at()
        .filter(|&at| Some(at) > metadata.creation_timestamp);
    let parsed = corefile::parse(
        data.get("Corefile").map_or("", String::as_str),
        53,
        &corefile::Nowhere,
    );
    Ok((parsed.map_err(ApiError::new)?, edited_at))
}
