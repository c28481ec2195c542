//! What `why` reads for a pod that it cannot enter.

use jiff::Timestamp;
use node53_diagnose::model::case::Case;
use node53_facts::{Fact, Facts, client::PodSpec};

use crate::cluster::{Api, dns_service, policies, services};

pub async fn facts(api: &Api, spec: &PodSpec) -> Facts {
    let mut facts = Facts {
        collected_at: Timestamp::now(),
        node_name: spec.node_name.clone(),
        ..Facts::default()
    };
    facts.cluster.dns_service = match dns_service::service(api, &[]).await {
        Ok(service) => Fact::Read(service),
        Err(error) => Fact::unreadable("the DNS Service", error),
    };
    facts
}

pub async fn read_objects(api: &Api, spec: PodSpec, case: &mut Case) {
    let name = case.service_name();
    let wanted: Vec<(&str, &str)> = name
        .readings
        .iter()
        .map(|own| (own.namespace.as_str(), own.service.as_str()))
        .collect();
    if !wanted.is_empty() {
        case.services = services::near(api, &wanted).await;
    }
    case.policy_groups = policies::groups(api).await;
    case.policies = policies::read(
        api,
        Some(&[&spec.namespace]),
        case.facts.dns_service(),
        &case.policy_groups,
    )
    .await
    .into();
    if let Some(service) = case.service().filter(|service| service.is_headless) {
        case.members = services::members(api, service).await;
    }
    case.spec = Fact::Read(spec);
}
