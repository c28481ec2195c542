//! A DNS pod that is gone with its node, and stays an endpoint because the control plane is gone
//! too.

use node53_facts::{ErrorKind, Hop, text::list};

use super::failure::{Failure, matching};
use crate::{
    detectors::{network::failure, trace_words},
    hypothesis::{Effect, Hypothesis, Rank},
    model::{Model, path::State},
    report::{Affects, Fix, Reason},
};

entries! {
    DnsEndpointStale =>
        "A DNS pod on another node is down, but is still a Service endpoint because the control plane is down too.",
        "Neither the API server nor one of the endpoints in the Service's rules answers.",
        "Bring the control plane back.";
}

pub fn detect<'m>(model: &'m Model<'m>) -> Option<Hypothesis> {
    let error = model
        .facts
        .cluster
        .endpoints
        .error()
        .filter(|error| error.kind == ErrorKind::Unreachable)?;
    let is_away = |failure: &Failure| {
        failure
            .traced()
            .is_none_or(|traced| traced.ending.is_none() || traced.ended_elsewhere(model))
    };
    let is_dead = |failure: &Failure| {
        failure.hop() == Hop::Endpoint
            && failure.target.state == State::Lost
            && !model.is_pod_here(failure.address())
            && is_away(failure)
    };
    let failures = &failure::stopped(model);
    let dead = matching(failures, is_dead);
    let first = dead.first()?;
    let to_api = matching(failures, |failure| {
        failure.hop() == Hop::Api && is_away(failure)
    });
    let message = format!(
        "the DNS pod at {} does not answer, and stays an endpoint because the API server does not \
         answer either",
        list(dead.iter().map(Failure::address))
    );
    let claim = Hypothesis::new(Reason::DnsEndpointStale, "dns-endpoints", message)
        .ranked(Rank::LastResort)
        .breaks(
            dead.iter()
                .chain(&to_api)
                .map(|failure| Effect::of(failure.target)),
        );
    // A node that is cut off sees the same, unless something else beyond it answers.
    let mut beyond = model
        .path
        .targets
        .iter()
        .filter(|target| matches!(target.hop, Hop::Endpoint | Hop::Upstream));
    let is_connected = beyond.any(|target| {
        target.best_answered().is_some()
            && !model.is_pod_here(target.address.ip())
            && !model.is_local(target.address.ip())
    });
    let finding = claim.in_cluster_if(is_connected)
    .with_evidence(trace_words::evidence(model, first.flow))
    .observed_if("on the way", trace_words::cause(model, first.flow))
    .observed("the API server", &error.cause)
    .inferred(
        "why it stays",
        "only the control plane removes an endpoint, and kube-proxy keeps its rules until then",
    )
    .fix(Fix::new(
        Affects::Cluster,
        "bring the control plane back, or this node's way to it; the endpoint then goes by itself",
    ));
    Some(finding)
}
