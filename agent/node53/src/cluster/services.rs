//! The Services that a name could mean, and those whose addresses are compared with DNS.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use node53_facts::{
    Fact, ServiceRecord,
    client::{Labels, Members, Service},
};
use serde::Deserialize;
use serde_json::Value;

use super::{Api, ApiError, client::within, client_pod::text, time_if_valid};

/// A check is not held up for longer by a comparison that it can do without.
const SEARCH_DEADLINE: Duration = Duration::from_secs(2);
/// Those of other namespaces and names, among which only a typo is looked for.
const OTHERS: usize = 500;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    #[serde(deserialize_with = "time_if_valid")]
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(rename = "type")]
    kind: String,
    #[serde(rename = "clusterIP")]
    address: String,
    #[serde(rename = "clusterIPs")]
    addresses: Vec<String>,
    external_name: String,
    selector: Labels,
    ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Port {
    name: String,
    protocol: String,
}

pub async fn of_api(api: &Api) -> Result<ServiceRecord, ApiError> {
    let service = api
        .get("/api/v1/namespaces/default/services/kubernetes")
        .await?;
    Ok(describe(service).record())
}

/// Of those that every replica should know by `now`. The server answers from its cache.
/// A headless or ExternalName Service has no address to compare, and is passed over.
pub async fn newest(api: &Api, now: Timestamp) -> Fact<ServiceRecord> {
    let list = async {
        Ok(api
            .items::<Object>("the Services", "/api/v1/services?resourceVersion=0")
            .await)
    };
    let listed = within(SEARCH_DEADLINE, list).await;
    listed
        .unwrap_or_else(|error| Fact::unreadable("the Services from the API server", error))
        .and_then(|all| {
            let lasting = all
                .into_iter()
                .filter(|own| own.metadata.deletion_timestamp.is_none());
            let settled = lasting
                .map(|own| describe(own).record())
                .filter(|own| own.is_settled(now));
            settled
                .max_by_key(|own| own.created_at)
                .map_or(Fact::Absent, Fact::Read)
        })
}

/// Those of these pairs of a namespace and a name that exist.
pub async fn exactly(api: &Api, wanted: &[(&str, &str)]) -> Fact<Vec<Service>> {
    let mut services = Vec::new();
    for (namespace, name) in wanted {
        let path = format!("/api/v1/namespaces/{namespace}/services/{name}");
        match api.fact("the Service", &path).await {
            Fact::Unreadable(error) => return error.fact(),
            found => services.extend(found.ok().map(describe)),
        }
    }
    Fact::Read(services)
}

/// `wanted` are pairs of a namespace and a name.
pub async fn near(api: &Api, wanted: &[(&str, &str)]) -> Fact<Vec<Service>> {
    let selectors = wanted.iter().flat_map(|(namespace, name)| {
        [
            format!("fieldSelector=metadata.namespace%3D{namespace}"),
            format!("fieldSelector=metadata.name%3D{name}"),
        ]
    });
    let mut queries: Vec<String> = selectors
        .map(|selector| selector + "&resourceVersion=0")
        .collect();
    queries.push(format!("limit={OTHERS}"));
    let lists = queries.iter().map(async |query| {
        api.items::<Object>("the Services", &format!("/api/v1/services?{query}"))
            .await
    });
    let mut services = Vec::new();
    for list in futures_util::future::join_all(lists).await {
        match list {
            Fact::Read(items) => services.extend(items.into_iter().map(describe)),
            other => return other.map(|_| Vec::new()),
        }
    }
    services.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    services.dedup();
    Fact::Read(services)
}

/// For a user who may not list the whole cluster's. One refusal makes it unreadable, since the
/// Service could be there, unless the name is that of one which was found.
pub async fn of_namespaces(api: &Api, wanted: &[(&str, &str)]) -> Fact<Vec<Service>> {
    let (mut services, mut refusal) = (Vec::new(), None);
    for namespace in BTreeSet::from_iter(wanted.iter().map(|own| own.0)) {
        let what = format!("the Services of {namespace}");
        match api
            .items(&what, &format!("/api/v1/namespaces/{namespace}/services"))
            .await
        {
            Fact::Unreadable(error) => refusal = Some(error),
            listed => services.extend(listed.ok().into_iter().flatten().map(describe)),
        }
    }
    let is_found = services
        .iter()
        .any(|own| wanted.contains(&(&own.namespace, &own.name)));
    refusal
        .filter(|_| !is_found)
        .map_or(Fact::Read(services), |error| error.fact())
}

fn describe(Object { metadata, spec }: Object) -> Service {
    let addresses = [&spec.address]
        .into_iter()
        .chain(spec.addresses.iter().skip(1));
    let named = spec.ports.iter().filter(|port| !port.name.is_empty());
    Service {
        namespace: metadata.namespace,
        name: metadata.name,
        addresses: addresses.filter_map(|own| own.parse().ok()).collect(),
        created_at: metadata.creation_timestamp,
        ports: named
            .map(|port| format!("_{}._{}", port.name, port.protocol.to_lowercase()))
            .collect(),
        is_headless: spec.address == "None",
        external_name: (spec.kind == "ExternalName")
            .then(|| spec.external_name.trim_end_matches('.').to_owned()),
        selector: spec.selector,
    }
}

pub async fn members(api: &Api, service: &Service) -> Fact<Members> {
    let path = format!(
        "/api/v1/namespaces/{}/endpoints/{}",
        service.namespace, service.name
    );
    api.fact("the Service's endpoints", &path)
        .await
        .map(|endpoints: Value| {
            let names = |key: &str| {
                let subsets = endpoints["subsets"].as_array().into_iter().flatten();
                let addresses = subsets.flat_map(|subset| subset[key].as_array()).flatten();
                let name = |own: &Value| {
                    [&own["hostname"], &own["targetRef"]["name"], &own["ip"]]
                        .into_iter()
                        .find(|name| name.is_string())
                        .map(text)
                };
                addresses.filter_map(name).collect()
            };
            Members {
                ready: names("addresses"),
                unready: names("notReadyAddresses"),
            }
        })
}
