//! Does each hop answer, asked from inside a pod?

pub mod isolated;
mod outline;
pub mod symptoms;
mod traces;

use node53_facts::{Hop, Outcome as Answer, text::list};

pub(super) use self::{outline::describe, symptoms::reason_of};
use super::{Notes, Outcome, Verdict};
use crate::model::{
    Model, Standing,
    path::{HOPS, State},
};

pub(super) fn check(model: &Model, notes: &mut Notes) -> Outcome {
    let (facts, path) = (model.facts, &model.path);
    let skipped = |why: &str| Ok(Verdict::Skipped(why.to_owned()));
    if !model.is_member() {
        return skipped("this host has joined no cluster");
    }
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
    notes.add_all(
        path.broken
            .iter()
            .filter_map(|broken| symptoms::word(model, broken)),
    );
    isolated::note(model, notes);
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
            Answer::NotSent(error)
                if path
                    .on(probe.question.hop)
                    .any(|target| target.state != State::Untested) =>
            {
                notes.unverified(error.to_string())
            }
            Answer::NotSent(error) => return Err(error.clone()),
            _ => {}
        }
    }
    if path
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
    Ok(Verdict::Verified(format!(
        "answers from {}",
        list(answered)
    )))
}

/// The end of a healthy node's summary. It has no counts or names, since each change is a write to
/// the Node.
pub(super) fn tested(model: &Model) -> &'static str {
    match model.path.tested_by() {
        Some(Standing::Tenant) => ": a pod's query was answered",
        Some(Standing::System) => ": a system pod's query was answered, and no other pod could ask",
        Some(_) => ": a DNS pod's own query was answered, and no other pod could ask",
        None if model.path.resolves().is_some() => ", apart from what is ignored",
        None if model.facts.probes.is_collected() => ", but no pod could ask",
        None => ", but no probe was sent",
    }
}
