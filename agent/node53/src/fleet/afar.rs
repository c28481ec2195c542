//! What `why` reads for a pod that it cannot enter, with whatever rights the user has.

use jiff::Timestamp;
use node53_diagnose::{model::case::Case, report::Answer, why::afar};
use node53_facts::{Fact, Facts, client::PodSpec};

use crate::cluster::{Api, dns_service, policies, services};

/// `state` says why no query was sent.
pub async fn answer(api: &Api, spec: PodSpec, name: &str, state: &str) -> Answer {
    let mut facts = Facts {
        collected_at: Timestamp::now(),
        node_name: spec.node_name.clone(),
        ..Facts::default()
    };
    facts.cluster.dns_service = match dns_service::service(api, &[]).await {
        Ok(service) => Fact::Read(service),
        Err(error) => Fact::unreadable("the DNS Service", error),
    };
    match afar::supposed_case(facts, &spec, name) {
        Ok(mut case) => {
            read_objects(api, spec, &mut case).await;
            afar::explain(case, state)
        }
        Err(limit) => Answer::unknown(
            &spec.node_name,
            Timestamp::now(),
            &spec.name,
            name,
            &limit.to_string(),
        ),
    }
}

async fn read_objects(api: &Api, spec: PodSpec, case: &mut Case) {
    let name = case.service_name();
    let wanted: Vec<(&str, &str)> = name
        .readings
        .iter()
        .map(|own| (own.namespace.as_str(), own.service.as_str()))
        .collect();
    if !wanted.is_empty() {
        case.services = services::near(api, &wanted).await;
    }
    if case.services.error().is_some() {
        case.services = services::of_namespaces(api, &wanted).await;
        case.has_other_services = true;
    }
    case.policy_groups = policies::groups(api).await;
    let own = [spec.namespace.as_str()];
    let mut all = policies::read(
        api,
        Some(&own),
        case.facts.dns_service(),
        &case.policy_groups,
    )
    .await;
    if all.is_err() && case.facts.dns_service().is_some() {
        all = policies::read(api, Some(&own), None, &case.policy_groups).await;
    }
    case.policies = all.into();
    if let Some(service) = case.service().filter(|service| service.is_headless) {
        case.members = services::members(api, service).await;
    }
    case.spec = Fact::Read(spec);
}
