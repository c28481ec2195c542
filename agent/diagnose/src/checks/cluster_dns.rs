//! The check `cluster-dns`.

use node53_facts::{Unreadable, text::list};

use super::{Coverage, Notes, skipped};
use crate::model::{Model, Suspicion, path::succeeded};

pub fn cover(model: &Model, notes: &mut Notes) -> Result<Coverage, Unreadable> {
    let facts = model.facts;
    if facts.runtime.is_absent() {
        notes.unverified("this node's DNS pods (no runtime answers)");
    }
    notes.optional(
        "the state of the DNS pods, kube-proxy and the CNI's agent",
        &facts.lifecycles,
    );
    notes.optional("why pods are pending", &facts.sync_errors);
    for lifecycle in model
        .lifecycles()
        .filter(|lifecycle| model.stall(lifecycle).is_some())
    {
        notes.optional("the pod's status", &lifecycle.status);
    }
    let service = notes.optional("the DNS Service", &facts.cluster.dns_service);
    let endpoints = service.and_then(|_| notes.optional("its endpoints", &facts.cluster.endpoints));
    let Some(kubelet) = model.kubelet.known()?.filter(|kubelet| kubelet.configured) else {
        return skipped("kubelet has no configuration");
    };
    if kubelet.is_assumed() {
        notes.unverified(
            "kubelet's clusterDNS and clusterDomain (this version keeps them in memory; the usual \
             ones are assumed)",
        );
    }
    facts.runtime.known()?;
    require_what_could_explain(model)?;
    let here = facts.dns_pods.known()?.map_or(0, Vec::len);
    let ready = endpoints.map_or(String::new(), |endpoints| {
        format!(
            "{} ready in the cluster, ",
            endpoints.iter().filter(|endpoint| endpoint.ready).count()
        )
    });
    Ok(Coverage::Verified(format!(
        "{} for {}; DNS pods: {ready}{here} on this node",
        list(&kubelet.cluster_dns.value),
        kubelet.cluster_domain.value
    )))
}

/// A healthy node can do without these. Beside a sign of trouble, they say how bad it is.
fn require_what_could_explain(model: &Model) -> Result<(), Unreadable> {
    let facts = model.facts;
    if model.suspicion() == Suspicion::Unwell {
        facts.lifecycles.readable()?;
    }
    let last_start = facts.pods.iter().map(|pod| pod.created_at).max();
    if facts
        .pending_pods
        .iter()
        .any(|pending| Some(pending.since) > last_start)
    {
        facts.sync_errors.readable()?;
    }
    let mut lookups = facts
        .probes
        .iter()
        .filter(|probe| probe.question.is_lookup())
        .peekable();
    if lookups.peek().is_some() && !lookups.any(succeeded) {
        facts.cluster.dns_service.readable()?;
        facts.cluster.endpoints.readable()?;
    }
    Ok(())
}
