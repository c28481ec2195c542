//! The check `path`.

use node53_facts::{Hop, Outcome, Unreadable, text::list};

use super::{Coverage, Notes, skipped};
use crate::{
    hypothesis::{Domain, Hypothesis},
    model::{
        Model,
        path::{Exclusion, HOPS, State, succeeded},
    },
};

pub fn cover(
    model: &Model,
    hypotheses: &[Hypothesis],
    notes: &mut Notes,
) -> Result<Coverage, Unreadable> {
    let (facts, path) = (model.facts, &model.path);
    if !facts.probes.is_collected() {
        return match facts.placement.untrusted_owner {
            Some(uid) => skipped(&format!(
                "kubelet belongs to uid {uid}; root probes from the host's network only with \
                 --kubelet-user {uid}"
            )),
            None => skipped("probes are switched off"),
        };
    }
    let probes = facts.probes.as_ref().required("the probes' answers")?;
    note_excluded(model, hypotheses, notes);
    if path.is_by_service_alone {
        notes.unverified("each DNS pod by itself (they answer pods only through the Service)");
    }
    facts.pods.known()?;
    facts.kubelet.known()?;
    for probe in probes
        .iter()
        .filter(|probe| HOPS.contains(&probe.question.hop) && probe.question.pod_uid.is_some())
    {
        match &probe.outcome {
            // One pod's network being out of reach costs nothing while another pod could ask.
            Outcome::NotSent(error)
                if path
                    .on(probe.question.hop)
                    .any(|target| target.state != State::Untested) =>
            {
                notes.unverified(error.to_string())
            }
            Outcome::NotSent(error) => return Err(error.clone()),
            _ => {}
        }
    }
    let mut lookups = probes
        .iter()
        .filter(|probe| probe.question.is_lookup())
        .peekable();
    let is_accounted_for = path.resolves().is_some() || path.excluded().next().is_some();
    if !is_accounted_for && lookups.peek().is_some() && lookups.all(|probe| !succeeded(probe)) {
        return Err(Unreadable::new(
            "an answer from cluster DNS",
            "none came, and no query that counts could be repeated",
        ));
    } else if path
        .targets
        .iter()
        .all(|target| target.state == State::Untested)
    {
        return skipped("there is no pod to ask from");
    }
    let answered = HOPS
        .into_iter()
        .filter(|&hop| path.answers(hop))
        .map(|hop| match hop {
            Hop::Service => "the Service",
            Hop::Cache => "the cache's upstream",
            Hop::Endpoint => "its endpoints",
            Hop::Api => "the API server",
            _ => "the upstream",
        });
    Ok(Coverage::Verified(format!(
        "answers from {}",
        list(answered)
    )))
}

/// The probes that do not count, unless their namespace has a finding of its own.
fn note_excluded(model: &Model, hypotheses: &[Hypothesis], notes: &mut Notes) {
    let mut stopped: Vec<(&str, String)> = Vec::new();
    for (target, flow, exclusion) in model.path.excluded() {
        match flow.pod {
            _ if *exclusion == Exclusion::NoHairpin => notes.unverified(
                "the Service: only a DNS pod could ask, and the bridge has no hairpin mode",
            ),
            Some(pod) => stopped.push((
                &pod.namespace,
                format!(
                    "{} {} from {}",
                    target.protocol,
                    target.address,
                    flow.sender()
                ),
            )),
            None => {}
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
        match left.outcome {
            None => intercepted.push(pod),
            Some(_) => stopped.push((
                &left.namespace,
                format!("{} {} from pod {pod}", asked.protocol, asked.target),
            )),
        }
    }
    for pod in intercepted {
        notes.unverified(format!(
            "pod {pod}, whose queries are answered or redirected inside it"
        ));
    }
    for (namespace, what) in stopped {
        let subject = format!("namespace/{namespace}");
        if !hypotheses
            .iter()
            .any(|own| own.domain == Domain::Tenant && own.subject == subject)
        {
            notes.unverified(format!("{what}, which that pod's own policy seems to stop"));
        }
    }
}
