//! Do outside names resolve for pods, and do the pods' resolver files still fit?

pub(super) mod names;
mod pods;
mod search;

use node53_facts::{Hop, text::list};

use super::{Notes, Outcome, Verdict};
use crate::{
    model::{
        Model,
        lookup::{BELOW_ROOT, Fault, Lookups, Name, Purpose},
    },
    report::{Finding, Reason},
};

pub(super) fn check(model: &Model, notes: &mut Notes) -> Outcome {
    let skipped = |why: &str| Ok(Verdict::Skipped(why.to_owned()));
    if !model.is_member() {
        return skipped("this host has joined no cluster");
    }
    notes.add_all(search::line_too_long(model));
    if let Some(error) = model.facts.probes.error() {
        return Err(error.clone());
    }
    let lookups = Lookups::new(model);
    if !model
        .facts
        .probes
        .items()
        .iter()
        .any(|probe| probe.question.hop == Hop::Lookup)
    {
        let is_cut_off = model.path.resolves() == Some(false)
            || model.path.failing(Hop::Upstream).next().is_some();
        return skipped(if is_cut_off {
            "the path has to work first"
        } else {
            "no outside name was asked for"
        });
    }
    let mut names = lookups.names();
    if names[0].text == "." && !names[0].works() && lookups.drops_root_alone() {
        notes.unverified("the root zone, for which an upstream drops queries");
        names[0] = lookups.name(BELOW_ROOT, Purpose::Root, Vec::new());
    }
    for name in &names {
        notes.add_all(of_name(&lookups, name, &notes.findings));
    }
    notes.add_all(search::stops_musl(&lookups, &names[0], &notes.findings));
    pods::note(model, notes);
    if lookups.forwarding.is_none() && model.uses_dns_service() {
        notes.unverified(
            "stub zones and single upstreams (only a DNS pod's node can read the Corefile)",
        );
    }
    for name in names
        .iter()
        .filter(|name| name.by_cluster.is_none() && name.purpose == Purpose::Host)
    {
        notes.unverified(format!("{}, for which no answer is at hand", name.text));
    }
    let working = names.iter().filter(|name| name.works());
    let working: Vec<&str> = working
        .map(|name| {
            if name.purpose == Purpose::Root {
                "public names"
            } else {
                &name.text
            }
        })
        .collect();
    let is_air_gapped = notes
        .findings
        .iter()
        .any(|finding| finding.reason == Reason::AirGapped);
    Ok(match (working.is_empty(), is_air_gapped) {
        (true, false) => {
            Verdict::Skipped("no answer for an outside name can be believed".to_owned())
        }
        (true, true) => {
            Verdict::Verified("public names do not resolve, as in an air gap".to_owned())
        }
        (false, _) => Verdict::Verified(format!("cluster DNS answers for {}", list(working))),
    })
}

/// The cause first. A fault that the root zone shows already is not reported again for each name
/// below it.
fn of_name(lookups: &Lookups, name: &Name, known: &[Finding]) -> Vec<Finding> {
    let Some(fault) = name.fault() else {
        return Vec::new();
    };
    let mut cause = match fault {
        Fault::Unknown if name.purpose == Purpose::Root => Some(names::air_gap(name)),
        Fault::Unknown => None,
        _ => Some(names::word(lookups, name, &fault)),
    };
    let is_same = |own: &Finding, other: &&Finding| {
        other.id == own.id
            || (other.reason == own.reason && own.reason != Reason::ForwardedZoneFails)
    };
    cause = cause.map(|own| {
        known
            .iter()
            .find(|other| is_same(&own, other))
            .cloned()
            .unwrap_or(own)
    });
    let is_lottery = matches!(fault, Fault::UpstreamsDisagree { .. });
    let has_failed = is_lottery
        || name
            .by_cluster
            .is_some_and(|heard| !name.works() && heard.is_repeated());
    if name.purpose != Purpose::Host || !has_failed {
        return Vec::from_iter(cause);
    }
    let mut symptom = names::probe_name_fails(name, is_lottery);
    symptom.caused_by = cause.as_ref().map(|cause| cause.id.clone());
    cause.into_iter().chain([symptom]).collect()
}
