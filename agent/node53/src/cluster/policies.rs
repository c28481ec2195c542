//! The network policies on the way from a pod to DNS. kubelet's credentials may not read them.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use node53_facts::{
    DnsService, Fact, Unreadable,
    client::{Policies, Policy},
    known::{
        cni::POLICY_GROUPS,
        policy_kinds::{CUSTOM_KINDS, NETWORK_POLICY, PolicyKind},
    },
};
use serde_json::Value;

use super::{
    Api,
    client_pod::{self, text},
};
use crate::fleet::encode;

/// Those of these namespaces and of the DNS pods', or of all. `groups` are the API groups that
/// [`groups`] has found.
pub async fn read(
    api: &Api,
    namespaces: Option<&[&str]>,
    service: Option<&DnsService>,
    groups: &[String],
) -> Result<Policies, Unreadable> {
    let with_dns = namespaces.map(|named| {
        let all: BTreeSet<&str> = named
            .iter()
            .copied()
            .chain(service.map(|own| own.namespace.as_str()))
            .collect();
        Vec::from_iter(all)
    });
    let namespaces = with_dns.as_deref();
    let installed = CUSTOM_KINDS.iter().filter(|kind| {
        groups
            .iter()
            .any(|group| group == kind.plural_and_group().1)
    });
    let (standard, custom, objects, dns_pods) = tokio::join!(
        of_kind(api, &NETWORK_POLICY, namespaces),
        join_all(installed.map(|kind| of_kind(api, kind, namespaces))),
        namespace_objects(api, namespaces),
        dns_pods(api, service)
    );
    let mut all = Policies {
        policies: standard?,
        ..Policies::default()
    };
    for listed in custom {
        match listed {
            Ok(policies) => all.policies.extend(policies),
            Err(error) => all.unread.push(error),
        }
    }
    for object in objects? {
        let labels = serde_json::from_value(object["metadata"]["labels"].clone());
        all.namespace_labels.insert(
            text(&object["metadata"]["name"]),
            labels.unwrap_or_default(),
        );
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

/// What stands before a resource in the path of each list.
pub fn path_prefixes(namespaces: Option<&[&str]>) -> Vec<String> {
    match namespaces {
        Some(named) => named
            .iter()
            .map(|name| format!("/namespaces/{}", encode(name)))
            .collect(),
        None => vec![String::new()],
    }
}

/// One that does not exist yet has no object.
async fn namespace_objects(
    api: &Api,
    namespaces: Option<&[&str]>,
) -> Result<Vec<Value>, Unreadable> {
    if namespaces.is_none() {
        return api
            .items("the namespaces", "/api/v1/namespaces")
            .await
            .required("the namespaces");
    }
    let mut objects = Vec::new();
    for path in path_prefixes(namespaces) {
        objects.extend(
            api.fact("the namespace", &format!("/api/v1{path}"))
                .await
                .into_known()?,
        );
    }
    Ok(objects)
}

/// A kind that this release of its group lacks has no objects.
async fn of_kind(
    api: &Api,
    kind: &'static PolicyKind,
    namespaces: Option<&[&str]>,
) -> Result<Vec<Policy>, Unreadable> {
    let (plural, group) = kind.plural_and_group();
    let mut policies = Vec::new();
    for within in path_prefixes(namespaces.filter(|_| kind.is_namespaced)) {
        let listed = api
            .items::<Value>(
                kind.resource,
                &format!("/apis/{group}/{}{within}/{plural}", kind.version),
            )
            .await;
        policies.extend(listed.into_known()?.iter().flatten().map(|object| {
            Policy::of(
                kind,
                object["metadata"]["namespace"].as_str().map(str::to_owned),
                object,
            )
        }));
    }
    Ok(policies)
}

/// A few stand for all: they have one template.
pub async fn dns_pods(api: &Api, service: Option<&DnsService>) -> Fact<Vec<Value>> {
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
pub async fn groups(api: &Api) -> Vec<String> {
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
