//! Pods whose queries say nothing about cluster DNS.

use std::collections::BTreeMap;

use node53_facts::{Hop, Protocol, text::quote};

use crate::{
    detectors::Notes,
    model::{Model, path::Excuse},
    report::{Affects, Claim, Evidence, Finding, Fix, Reason, Severity},
};

entries! {
    PodDnsBlocked =>
        "Pods of one namespace cannot reach cluster DNS because of their own NetworkPolicy or rules. It is only `info`: the node is not at fault.",
        "The rule that blocks their queries matches only those pods, or other pods get answers from the same address.",
        "If the pods need DNS, allow egress to port 53 in their NetworkPolicy.";
}

pub fn note(model: &Model, notes: &mut Notes) {
    let mut blocked: BTreeMap<&str, Vec<Evidence>> = BTreeMap::new();
    let mut partly: Vec<(&str, String)> = Vec::new();
    let is_lookup = |hop, protocol| (hop, protocol) == (Hop::Service, Protocol::Udp);
    for (target, attempt, excuse) in model.path.excused() {
        let Some((pod, probe)) = attempt.pod.zip(attempt.loss()) else {
            continue;
        };
        let what = format!(
            "{} {} from {}",
            target.protocol,
            target.address,
            attempt.sender()
        );
        if *excuse == Excuse::NoHairpin {
            notes.unverified(
                "the Service: only a DNS pod could ask, and the bridge has no hairpin mode",
            );
        } else if is_lookup(target.hop, target.protocol) && pod.dns_role.is_none() {
            blocked
                .entry(&pod.namespace)
                .or_default()
                .extend([Evidence::observed(what, &probe.outcome), explain(excuse)]);
        } else {
            partly.push((&pod.namespace, what));
        }
    }
    let mut intercepted: Vec<String> = model
        .path
        .intercepted
        .iter()
        .map(|pod| pod.full_name())
        .collect();
    for left in &model.facts.left_out {
        let (asked, pod) = (&left.question, format!("{}/{}", left.namespace, left.pod));
        let what = format!("{} {} from pod {pod}", asked.protocol, asked.target);
        match &left.outcome {
            None => intercepted.push(pod),
            Some(outcome) if is_lookup(asked.hop, asked.protocol) => {
                blocked
                    .entry(&left.namespace)
                    .or_default()
                    .push(Evidence::observed(
                        what,
                        format_args!("{outcome} when last asked, while others were answered"),
                    ));
            }
            Some(_) => partly.push((&left.namespace, what)),
        }
    }
    for pod in intercepted {
        notes.unverified(format!(
            "pod {pod}, whose queries are answered or redirected inside it"
        ));
    }
    for (_, what) in partly
        .into_iter()
        .filter(|(namespace, _)| !blocked.contains_key(namespace))
    {
        notes.unverified(format!("{what}, which that pod's own policy seems to stop"));
    }
    notes.add_all(
        blocked
            .into_iter()
            .map(|(namespace, evidence)| word(namespace, evidence)),
    );
}

fn explain(excuse: &Excuse) -> Evidence {
    match excuse {
        Excuse::OwnPolicy(place, rule) => Evidence::observed(place, rule),
        Excuse::InsidePod => {
            Evidence::inferred("likely cause", "the pod's own rules, routes or addresses")
        }
        _ => Evidence::inferred("likely cause", "a NetworkPolicy, since others are answered"),
    }
}

fn word(namespace: &str, evidence: Vec<Evidence>) -> Finding {
    let message = format!(
        "pods in the namespace {namespace} cannot reach cluster DNS, because of rules that apply \
         only to them"
    );
    let fix = Fix::new(
        Affects::Pod,
        "if they need DNS, let their NetworkPolicy allow egress to port 53, over UDP and TCP",
    )
    .read(format!(
        "kubectl -n {} get networkpolicies",
        quote(namespace)
    ));
    Claim::new(
        Reason::PodDnsBlocked,
        Severity::Info,
        format_args!("namespace/{namespace}"),
        message,
    )
    .in_cluster()
    .with_evidence(evidence)
    .fix(fix)
}
