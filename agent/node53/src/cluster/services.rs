//! The Services that a name could mean. Only `why` lists them.

use node53_facts::{
    Fact,
    client::{Members, Service},
};
use serde_json::Value;

use super::{Api, client_pod::text};

/// Those of other namespaces and names, among which only a typo is looked for.
const OTHERS: usize = 500;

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
        api.items::<Value>("the Services", &format!("/api/v1/services?{query}"))
            .await
    });
    let mut services = Vec::new();
    for list in futures_util::future::join_all(lists).await {
        match list {
            Fact::Read(items) => services.extend(items.iter().map(describe)),
            other => return other.map(|_| Vec::new()),
        }
    }
    services.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    services.dedup();
    Fact::Read(services)
}

fn describe(service: &Value) -> Service {
    let (metadata, spec) = (&service["metadata"], &service["spec"]);
    let external_name = spec["externalName"]
        .as_str()
        .filter(|_| spec["type"] == "ExternalName");
    Service {
        namespace: text(&metadata["namespace"]),
        name: text(&metadata["name"]),
        is_headless: spec["clusterIP"] == "None",
        external_name: external_name.map(|name| name.trim_end_matches('.').to_owned()),
        selector: serde_json::from_value(spec["selector"].clone()).unwrap_or_default(),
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
