//! The DNS Service's endpoints: from its EndpointSlices, or for credentials that may not list those,
//! as kubelet's may not, from its Endpoints object.

use std::net::{IpAddr, SocketAddr};

use http::StatusCode;
use jiff::Timestamp;
use node53_facts::{DnsService, Endpoint, Hints};
use serde::Deserialize;

use super::{Api, ApiError, dns_service::Managed};

/// One for each node of the largest cluster.
const ENDPOINT_LIMIT: usize = 5_000;

/// With when they were last written.
type Listed = (Vec<Endpoint>, Option<Timestamp>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Port {
    port: u16,
    protocol: String,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Endpoints {
    metadata: Managed,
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
    target_ref: Option<Named>,
}

#[derive(Deserialize)]
struct Slices {
    items: Vec<Slice>,
}

/// An empty one has null for its lists.
#[derive(Deserialize)]
struct Slice {
    metadata: Managed,
    endpoints: Option<Vec<Member>>,
    ports: Option<Vec<Port>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Member {
    addresses: Vec<String>,
    conditions: Conditions,
    hints: MemberHints,
    node_name: Option<String>,
    target_ref: Option<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conditions {
    ready: Option<bool>,
    terminating: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MemberHints {
    for_nodes: Vec<Named>,
    for_zones: Vec<Named>,
}

/// A refusal of the slices is remembered in `may_not_list_slices`, so that it is met once.
pub async fn read(
    api: &Api,
    service: &DnsService,
    may_not_list_slices: &mut bool,
) -> Result<Listed, ApiError> {
    let DnsService {
        namespace, name, ..
    } = service;
    if !*may_not_list_slices {
        match api.get(&slices_of(service)).await {
            Err(error) if error.is_not_found() || error.status == Some(StatusCode::FORBIDDEN) => {
                *may_not_list_slices = true
            }
            slices => {
                return Ok(of_slices(
                    slices?,
                    service.addresses.first().is_some_and(IpAddr::is_ipv6),
                ));
            }
        }
    }
    Ok(of_object(
        api.get(&format!("/api/v1/namespaces/{namespace}/endpoints/{name}"))
            .await?,
    ))
}

pub fn slices_of(
    DnsService {
        namespace, name, ..
    }: &DnsService,
) -> String {
    format!(
        "/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices?labelSelector=kubernetes.io%2Fservice-name%3D{name}"
    )
}

fn udp_port(ports: &[Port]) -> Option<u16> {
    ports
        .iter()
        .find(|port| port.protocol == "UDP")
        .map(|port| port.port)
}

fn names(objects: Vec<Named>) -> Vec<String> {
    objects.into_iter().map(|object| object.name).collect()
}

/// As in an Endpoints object: the Service's first family alone, and no pod that is leaving.
fn of_slices(Slices { items }: Slices, is_ipv6: bool) -> Listed {
    let written_at = items
        .iter()
        .filter_map(|slice| slice.metadata.written_at())
        .max();
    let mut endpoints = Vec::new();
    for slice in items {
        let Some(port) = udp_port(&slice.ports.unwrap_or_default()) else {
            continue;
        };
        let staying = slice
            .endpoints
            .into_iter()
            .flatten()
            .filter(|member| !member.conditions.terminating);
        endpoints.extend(staying.filter_map(|member| {
            Some(Endpoint {
                address: SocketAddr::new(member.addresses.first()?.parse().ok()?, port),
                ready: member.conditions.ready != Some(false),
                pod: member.target_ref.map(|pod| pod.name),
                node: member.node_name,
                hints: Hints {
                    for_nodes: names(member.hints.for_nodes),
                    for_zones: names(member.hints.for_zones),
                },
            })
        }));
    }
    endpoints.retain(|endpoint| endpoint.address.is_ipv6() == is_ipv6);
    // One that moves between two slices is in both for a moment.
    endpoints.sort_by_key(|endpoint| endpoint.address);
    endpoints.dedup_by_key(|endpoint| endpoint.address);
    endpoints.truncate(ENDPOINT_LIMIT);
    (endpoints, written_at)
}

fn of_object(object: Endpoints) -> Listed {
    let mut endpoints = Vec::new();
    for subset in object.subsets {
        let Some(port) = udp_port(&subset.ports) else {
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
                hints: Hints::default(),
            }));
        }
    }
    endpoints.truncate(ENDPOINT_LIMIT);
    (endpoints, object.metadata.written_at())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn slices_give_one_family_with_its_hints_and_no_pod_that_is_leaving() {
        let slice = |endpoints| json!({"metadata": {}, "ports": [{"port": 9153, "protocol": "TCP"}, {"port": 1053, "protocol": "UDP"}], "endpoints": endpoints});
        let items = [
            slice(json!([
                {"addresses": ["10.0.0.1"], "conditions": {}, "hints": {"forZones": [{"name": "a"}]}},
                {"addresses": ["10.0.0.2"], "conditions": {"ready": false}},
                {"addresses": ["10.0.0.3"], "conditions": {"ready": false, "terminating": true}},
            ])),
            slice(json!([{"addresses": ["fd00::1"]}])),
            json!({"metadata": {}, "ports": null, "endpoints": null}),
        ];
        let (endpoints, _) = of_slices(
            serde_json::from_value(json!({"items": items})).unwrap(),
            false,
        );
        let read: Vec<_> = endpoints
            .iter()
            .map(|endpoint| (endpoint.address.to_string(), endpoint.ready))
            .collect();
        assert_eq!(
            read,
            [
                ("10.0.0.1:1053".into(), true),
                ("10.0.0.2:1053".into(), false)
            ]
        );
        assert_eq!(endpoints[0].hints.for_zones, ["a"]);
    }
}
