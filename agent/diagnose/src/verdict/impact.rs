//! Severity is impact, and what happened outranks what was read.

use node53_facts::{Hop, Protocol};

use crate::{
    hypothesis::{Domain, Effect, Hypothesis},
    model::{Model, path::Target},
    report::{Impact, Severity},
};

/// By itself, before its symptoms count.
pub fn judge(model: &Model, hypothesis: &Hypothesis) -> (Severity, Option<Impact>) {
    if hypothesis.domain == Domain::Tenant {
        let has_control = model.path.has_control(&model.facts.left_out);
        return (
            if has_control {
                Severity::Info
            } else {
                Severity::Warning
            },
            None,
        );
    }
    // A host that has not joined has no pods to fail.
    let outages =
        (hypothesis.breaks.iter()).filter(|effect| model.is_member() && is_outage(model, effect));
    match outages.map(impact_of).min() {
        Some(impact) => (Severity::Failing, Some(impact)),
        None if hypothesis.is_harmless => (Severity::Info, None),
        None => (Severity::Warning, None),
    }
}

fn impact_of(outage: &Effect) -> Impact {
    match outage {
        Effect::NewPods => Impact::NewPods,
        Effect::MostQueries => Impact::MostQueries,
        Effect::RequiredName => Impact::RequiredName,
        Effect::OutsideNames | Effect::Flows(Hop::Upstream, _) => Impact::OutsideNames,
        _ => Impact::Lookups,
    }
}

/// Whether ordinary pods here cannot resolve, new pods get no network, or a required name fails.
fn is_outage(model: &Model, effect: &Effect) -> bool {
    match *effect {
        Effect::NewPods | Effect::MostQueries | Effect::OutsideNames | Effect::RequiredName => true,
        Effect::Lookups | Effect::Endpoints => match model.path.resolves() {
            Some(resolves) => !resolves,
            // Probes that cannot be read might have overruled it.
            None => model.facts.probes.error().is_none(),
        },
        Effect::Flows(Hop::Health, _) => model.has_outage(),
        Effect::Flows(hop, address) => {
            let mut targets = model
                .path
                .failing(hop)
                .filter(|target| target.address.ip() == address);
            targets.any(|target| shows_impact(model, target)) && is_hop_down(model, hop)
        }
        _ => false,
    }
}

/// The node's own query meets other rules and policies than a pod's. A measured share says more
/// than the few probes that it took.
fn shows_impact(model: &Model, target: &Target) -> bool {
    let is_measured = model.is_lost_by_chance(target) || model.is_merely_late(target);
    target.is_asked_by_pods() && !is_measured
}

fn is_hop_down(model: &Model, hop: Hop) -> bool {
    let (path, resolves) = (&model.path, model.path.resolves());
    match hop {
        Hop::Service => resolves == Some(false),
        // A policy may let pods through the Service alone.
        Hop::Endpoint => {
            resolves != Some(true)
                && !path
                    .on(hop)
                    .any(|target| target.protocol == Protocol::Udp && target.works())
        }
        // A running CoreDNS answers from what it has learnt.
        Hop::Api => resolves != Some(true),
        _ => !path.on(hop).any(Target::works),
    }
}
