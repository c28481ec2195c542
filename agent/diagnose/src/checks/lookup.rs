//! The check `lookup`.

use node53_facts::{Hop, Unreadable, text::list};

use super::{Coverage, Notes, skipped};
use crate::{
    detectors::lookup::pods::failed_probes,
    hypothesis::Hypothesis,
    model::{
        Model,
        lookup::{Lookups, Purpose, outdated},
    },
    report::Reason,
};

fn note_uncompared(lookups: &Lookups, notes: &mut Notes) {
    notes.optional(
        "whether the DNS pods know the newest Service",
        &lookups.model.facts.cluster.newest_service,
    );
    for dispute in lookups
        .disputes()
        .iter()
        .filter(|own| lookups.may_be_hidden(own))
    {
        notes.unverified(format!(
            "why {} does not resolve: the DNS pods' view is stale, or their Corefile leaves it out",
            dispute.record.name
        ));
    }
}

pub fn cover(
    model: &Model,
    hypotheses: &[Hypothesis],
    notes: &mut Notes,
) -> Result<Coverage, Unreadable> {
    model.facts.probes.readable()?;
    let lookups = Lookups::new(model);
    let names = lookups.judged_names();
    let Some(root) = names.first() else {
        let is_cut_off = model.path.resolves() == Some(false)
            || model.path.failing(Hop::Upstream).next().is_some();
        return skipped(if is_cut_off {
            "the path has to work first"
        } else {
            "no outside name was asked for"
        });
    };
    if root.text != lookups.public_name() {
        notes.unverified("the root zone, for which an upstream drops queries");
    }
    for group in outdated(model)
        .iter()
        .filter(|group| failed_probes(model, group).is_some_and(|probes| probes.len() < 2))
    {
        notes.unverified(format!(
            "the resolv.conf of {}, which is not kubelet's present one, and may be the pod's \
             own choice",
            list(group.pods.iter().map(|pod| pod.full_name()))
        ));
    }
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
    note_uncompared(&lookups, notes);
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
    if !working.is_empty() {
        Ok(Coverage::Verified(format!(
            "cluster DNS answers for {}",
            list(working)
        )))
    } else if hypotheses.iter().any(|own| own.reason == Reason::AirGapped) {
        Ok(Coverage::Verified(
            "public names do not resolve, as in an air gap".to_owned(),
        ))
    } else {
        skipped("no answer for an outside name can be believed")
    }
}
