//! Asks the API server which of its rights a DNS pod's ServiceAccount lacks. No token is needed for
//! that, and nothing is stored.

use std::collections::BTreeSet;

use node53_facts::RefusalKind;
use serde_json::{Value, json};

use super::{Api, ApiError};

/// What CoreDNS lists and watches, from 1.8.1 on.
const RESOURCES: [&str; 3] = ["services", "namespaces", "endpointslices.discovery.k8s.io"];

/// `None` if it has them all.
pub async fn missing(
    api: &Api,
    namespace: &str,
    account: &str,
) -> Result<Option<RefusalKind>, ApiError> {
    let user = format!("system:serviceaccount:{namespace}:{account}");
    let groups = [
        "system:authenticated",
        "system:serviceaccounts",
        &format!("system:serviceaccounts:{namespace}"),
    ];
    let mut resources = BTreeSet::new();
    for (name, verb) in RESOURCES
        .into_iter()
        .flat_map(|name| [(name, "list"), (name, "watch")])
    {
        let (resource, group) = name.split_once('.').unwrap_or((name, ""));
        let attributes = json!({"verb": verb, "group": group, "resource": resource});
        let review =
            json!({"spec": {"user": user, "groups": groups, "resourceAttributes": attributes}});
        let answer: Value = api
            .create(
                "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                &review,
            )
            .await?;
        resources.extend((answer["status"]["allowed"] == false).then(|| name.to_owned()));
    }
    Ok((!resources.is_empty()).then_some(RefusalKind::Forbidden { user, resources }))
}
