//! The check `network`.

use node53_facts::{Fact, Hop, Unreadable, text::list};

use super::{Coverage, Notes, skipped};
use crate::{
    detectors::network::failure::{self, Failure, matching},
    hypothesis::{Effect, Hypothesis},
    model::{Model, traffic::Measured},
    report::CheckId,
};

pub fn cover(
    model: &Model,
    hypotheses: &[Hypothesis],
    notes: &mut Notes,
) -> Result<Coverage, Unreadable> {
    let facts = model.facts;
    facts.network.as_ref().required("the node's network")?;
    let sysctls = facts.sysctls.as_ref().required("the node's sysctls")?;
    let stopped = failure::stopped(model);
    note_unwatched(model, &stopped, notes);
    notes.optional("the settings for the next boot", &sysctls.at_boot);
    note_next_boot(model, notes);
    notes.optional("stale conntrack entries", &facts.dns_flows);
    note_unread_data_plane(model, &stopped, notes);
    let unread = note_unread_rules(model, &stopped, notes);
    let open = matching(&stopped, |failure| {
        let mut own = hypotheses
            .iter()
            .filter(|own| own.check == CheckId::Network);
        !own.any(|own| own.explains(&Effect::Hop(failure.hop())))
    });
    let is_accounted_for = |hop| {
        open.iter()
            .any(|failure| failure.hop() == hop && lies_elsewhere(model, failure))
    };
    let summary = if open.iter().any(|failure| !is_accounted_for(failure.hop())) {
        // A node that is merely degraded must not turn `unknown` for want of a tool.
        return match unread.filter(|_| model.has_outage()) {
            Some(error) => Err(error),
            None => skipped("nothing seen on this node explains the failed probes"),
        };
    } else if model
        .measured
        .as_ref()
        .is_some_and(Measured::is_lost_on_node)
    {
        return skipped("this node loses some queries; see traffic");
    } else if !open.is_empty() {
        "this node's network is not what stops the probes"
    } else if !model.path.targets.is_empty() {
        "nothing on this node stops the probes"
    } else {
        "the sysctls are in order; without probes, no rule was read"
    };
    Ok(Coverage::Verified(summary.to_owned()))
}

pub fn note_next_boot(model: &Model, notes: &mut Notes) {
    if let Some(next) = notes.optional("the units of the next boot", &model.facts.next_boot) {
        notes.unread(next.unread.iter().chain(next.firewalld.error()));
    }
}

/// Whether the probe was seen to get across, or had nowhere to go.
fn lies_elsewhere(model: &Model, failure: &Failure) -> bool {
    let has_no_endpoint =
        failure.target.is_virtual && failure.hop() != Hop::Api && model.has_no_endpoint();
    has_no_endpoint
        || failure.is_refused_by_proxy()
        || failure
            .traced()
            .is_some_and(|traced| traced.ended_elsewhere(model))
}

fn note_unwatched(model: &Model, failures: &[Failure], notes: &mut Notes) {
    let Some(datapath) = notes.optional(
        "the kernel's routes, links and neighbors",
        &model.facts.datapath,
    ) else {
        return;
    };
    notes.unread(&datapath.unread);
    let traces = || {
        failures
            .iter()
            .flat_map(|failure| failure.flow.losses())
            .map(|probe| &probe.trace)
    };
    match (traces().find_map(Fact::get), traces().find_map(Fact::error)) {
        (Some(trace), _) if trace.drops.is_absent() => {
            notes.unverified("the kernel's drop reasons (they take Linux 5.17, with BTF)")
        }
        (Some(trace), _) => drop(notes.optional("the kernel's drop reasons", &trace.drops)),
        (None, Some(error)) => notes.unverified(format!("where the probes were lost ({error})")),
        (None, None) if failures.is_empty() => {}
        (None, None) => notes.unverified("where the probes were lost (capturing is switched off)"),
    }
}

fn note_unread_data_plane(model: &Model, failures: &[Failure], notes: &mut Notes) {
    let state = notes.optional("what the data plane says", &model.facts.data_plane);
    let of_state = state.into_iter().flat_map(|state| {
        let pods = state.pods.values().find_map(Fact::error);
        [state.agent.error(), state.services.error(), pods]
    });
    let counters = failures
        .iter()
        .find_map(|failure| failure.ending()?.trace.data_plane_drops.error());
    notes.unread(of_state.chain([counters]).flatten());
}

/// Returns why the rules that these probes met are not all known, if they are not.
fn note_unread_rules(model: &Model, failures: &[Failure], notes: &mut Notes) -> Option<Unreadable> {
    let (rules, mut walks) = (
        &model.facts.rules,
        failures.iter().filter_map(Failure::walked),
    );
    if failures
        .iter()
        .all(|failure| lies_elsewhere(model, failure))
    {
        return None;
    }
    if let Some(tables) = rules
        .get()
        .map(|rules| &rules.other_tables)
        .filter(|tables| !tables.is_empty())
    {
        notes.unverified(format!(
            "the nftables tables {}, which are not walked",
            list(tables)
        ));
    }
    if !rules.is_collected() {
        notes.unverified("the rules, which are listed at most three times a minute");
    }
    let past_limit = walks.any(|walked| walked.walk.exhausted).then(|| {
        Unreadable::new(
            "the rules",
            "they are past the limit of 2,000,000 steps or 64 levels",
        )
    });
    let error = rules
        .error()
        .or_else(|| rules.get()?.unread.first())
        .cloned()
        .or(past_limit)?;
    notes.unverified(format!("the rules ({error})"));
    Some(error)
}
