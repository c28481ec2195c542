//! A nameserver that answers none of the pod's queries.

use std::net::IpAddr;

use node53_facts::{Hop, Outcome, Protocol};

use super::{Inquiry, chain, policy, settings};
use crate::{
    detectors::{network, trace_words},
    hypothesis::Hypothesis,
    model::{Model, path::Target, trace::Place},
    report::{Affects, Evidence, Fix, Reason},
};

/// What makes cluster DNS silent for every pod of the node.
const OUTAGES: &[Reason] = &[
    Reason::DnsServiceUnreachable,
    Reason::DnsEndpointUnreachable,
    Reason::DnsNoEndpoints,
    Reason::NodeLocalDnsDown,
];

pub fn explain(inquiry: &Inquiry) -> Option<Vec<Hypothesis>> {
    let (case, model) = (inquiry.case, inquiry.model);
    let target = |server: IpAddr, protocol| {
        model
            .path
            .on(Hop::Nameserver)
            .find(|own| (own.address.ip(), own.protocol) == (server, protocol))
    };
    // A server that answers for the cluster's own name is silent only about this one.
    let is_silent = |&(server, protocol, _): &(IpAddr, Protocol, &Outcome)| {
        target(server, protocol).is_none_or(|own| own.best_answered().is_none())
    };
    let (server, protocol, outcome) = case.silent_servers().into_iter().find(is_silent)?;
    // If another server has answered, this one only costs time.
    let is_answered = case
        .lookup()
        .sent
        .iter()
        .any(|(query, reply)| query.protocol == protocol && reply.code().is_some());
    if is_answered && !case.lookup().resolves() && !case.is_cluster_dns(server) {
        return None;
    }
    let target = target(server, protocol);
    let symptom = unreachable(inquiry, server, protocol, outcome, target);
    let on_node = || network::cause_for_one_pod(model, target?);
    let outage = || {
        inquiry
            .node_cause(OUTAGES)
            .filter(|_| case.is_cluster_dns(server))
    };
    let has_left = target
        .and_then(|own| own.flows.first()?.traced.as_ref()?.place())
        .is_some_and(|place| place == Place::LeftNode);
    // A policy's egress rules act before a query leaves the node.
    let mut denials = policy::denials(inquiry, server, protocol, has_left);
    if let Some(denial) = denials.first_mut() {
        let seen = target
            .into_iter()
            .flat_map(|own| &own.flows)
            .filter_map(|own| trace_words::cause(model, own));
        denial
            .evidence
            .extend(seen.map(|cause| Evidence::observed("what stopped the query", cause)));
        return Some([denials, chain(None, symptom)].concat());
    }
    let cause = inside_pod(inquiry, server, protocol)
        .or_else(outage)
        .or_else(on_node)
        .or_else(|| {
            settings::dead_nameserver(inquiry, server)
                .map(|own| own.with_evidence(symptom.evidence.clone()))
        });
    Some(chain(cause, symptom))
}

fn unreachable(
    inquiry: &Inquiry,
    server: IpAddr,
    protocol: Protocol,
    outcome: &Outcome,
    target: Option<&Target>,
) -> Hypothesis {
    let (model, flow) = (inquiry.model, target.and_then(|own| own.flows.first()));
    let outcome = flow
        .and_then(|own| own.loss())
        .map_or(outcome, |probe| &probe.outcome);
    let over = if protocol == Protocol::Tcp {
        " over TCP"
    } else {
        ""
    };
    let place = flow
        .and_then(|own| trace_words::place(model, own.traced.as_ref()?))
        .map_or(String::new(), |place| format!("; {place}"));
    let message =
        format!("the pod gets no answer from its nameserver {server}{over}: {outcome}{place}");
    let others_resolve = inquiry.case.is_cluster_dns(server) && model.path.resolves() == Some(true);
    let next = match others_resolve {
        true => {
            "other pods of this node are answered: look for a policy on this pod, or a rule or \
             route inside it"
        }
        false => {
            "look at the place where the query was last seen; node53 check judges the node as a \
             whole"
        }
    };
    Hypothesis::new(Reason::NameserverUnreachable, inquiry.subject(), message)
        .observed(format_args!("{protocol} {server}:53 from the pod"), outcome)
        .with_evidence(
            flow.into_iter()
                .flat_map(|own| trace_words::evidence(model, own)),
        )
        .observed_if(
            "what stopped it",
            flow.and_then(|own| trace_words::cause(model, own)),
        )
        .fix(Fix::new(Affects::Pod, next))
}

fn inside_pod(inquiry: &Inquiry, server: IpAddr, protocol: Protocol) -> Option<Hypothesis> {
    let inside = Model::new(inquiry.case.inside.as_ref()?);
    let target = inside
        .path
        .on(Hop::Nameserver)
        .find(|own| (own.address.ip(), own.protocol) == (server, protocol))?;
    let hit = target.by_node()?.walked.as_ref()?.blocking.first()?;
    let message = format!(
        "a rule in the pod's own network stops its queries to {server}: {}",
        node53_facts::text::clip(&hit.quoted(), 120)
    );
    let fix = "correct what sets the pod's rules, such as an init container or a sidecar, and \
               recreate the pod";
    let finding = Hypothesis::new(Reason::FirewallBlocks, inquiry.subject(), message).in_cluster();
    Some(
        finding
            .observed(
                format_args!("inside the pod, {}", hit.place()),
                hit.quoted(),
            )
            .fix(Fix::new(Affects::Pod, fix)),
    )
}
