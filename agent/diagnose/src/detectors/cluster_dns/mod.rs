//! Do kubelet, the Service and the DNS pods agree, and do the pods run?

pub mod address;
pub mod backend;
pub mod cache;
pub mod components;
pub mod domain;
pub mod endpoints;
pub mod reload;
pub mod sandboxes;
pub mod service;
pub mod zone;

use node53_facts::{Kubelet, Origin, Outcome as Answer, text::list};

use super::{Notes, Outcome, Verdict, lifecycle};
use crate::{
    model::Model,
    report::{Reason, Severity},
};

const OLD_PODS: &str = "Running pods keep the old setting until they are recreated.";

pub(super) fn check(model: &Model, notes: &mut Notes) -> Outcome {
    let facts = model.facts;
    if !model.is_member() {
        return Ok(Verdict::Skipped(
            "this host has joined no cluster".to_owned(),
        ));
    }
    components::check(model, notes);
    if facts.runtime.is_absent() {
        notes.unverified("this node's DNS pods (no runtime answers)");
    }
    backend::check(model, notes);
    lifecycle::check(model, notes);
    notes.add_all(sandboxes::detect(model).map(|stuck| sandboxes::word(model, &stuck)));
    if let Some(fault) = model.service_fault() {
        service::note(model, &fault, notes);
    }
    let service = notes.optional("the DNS Service", &facts.cluster.dns_service);
    let endpoints = service.and_then(|_| notes.optional("its endpoints", &facts.cluster.endpoints));
    let no_endpoints = endpoints::detect(model).map(|fault| endpoints::word(model, fault));
    notes.add_all(no_endpoints.or_else(|| {
        endpoints::of_cache(model).filter(|_| endpoints.is_none() || !model.endpoints.is_empty())
    }));
    let Some(kubelet) = model.kubelet.known()?.filter(|kubelet| kubelet.configured) else {
        return Ok(Verdict::Skipped("kubelet has no configuration".to_owned()));
    };
    match cache::detect(model) {
        Some(down) => cache::note(model, &down, notes),
        None => notes.add_all(
            address::detect(model, kubelet).map(|fault| address::word(model, kubelet, fault)),
        ),
    }
    if let Some(finding) = address::foreign_fallback(model, kubelet) {
        notes
            .explains
            .push((Reason::DnsServiceUnreachable, finding.id.clone()));
        notes.add(finding);
    }
    if [&kubelet.cluster_dns.origin, &kubelet.cluster_domain.origin].contains(&&Origin::Assumed) {
        notes.unverified(
            "kubelet's clusterDNS and clusterDomain (this version keeps them in memory; the usual \
             ones are assumed)",
        );
    } else if let Some(fault) = zone::detect(model, kubelet) {
        notes.add(zone::word(&fault));
    } else {
        notes.add_all(
            domain::detect(model, kubelet).map(|fault| domain::word(model, kubelet, &fault)),
        );
    }
    facts.runtime.known()?;
    let here = facts.dns_pods.known()?.map_or(0, Vec::len);
    let ready = endpoints.map_or(String::new(), |endpoints| {
        format!(
            "{} ready in the cluster, ",
            endpoints.iter().filter(|endpoint| endpoint.ready).count()
        )
    });
    Ok(Verdict::Verified(format!(
        "{} for {}; DNS pods: {ready}{here} on this node",
        list(&kubelet.cluster_dns.value),
        kubelet.cluster_domain.value
    )))
}

fn resolves(answer: Option<&Answer>) -> bool {
    matches!(answer, Some(Answer::Answered { code: 0, .. }))
}

/// Whether the cluster was changed under a running kubelet, whose setting may then be every node's.
fn changed_after_kubelet(model: &Model, changed_at: Option<jiff::Timestamp>) -> bool {
    let started_at = model
        .facts
        .kubelet_process
        .get()
        .and_then(|kubelet| kubelet.started_at);
    changed_at
        .zip(started_at)
        .is_some_and(|(changed, started)| changed > started)
}

/// A setting that kubelet has yet to read breaks nothing until it restarts.
fn unless_unapplied(kubelet: &Kubelet) -> Severity {
    Severity::failing_if(kubelet.changed_since_start.is_none())
}
