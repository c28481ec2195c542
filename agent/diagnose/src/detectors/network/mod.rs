//! What on this node stops those packets? Every cause that the node shows is reported, each with
//! the hops that it explains. A probe that succeeds overrules all of this.

pub mod boot;
pub mod bridge_filter;
pub mod claimed;
pub mod conntrack;
pub mod drops;
mod failure;
pub mod firewall;
pub(super) mod firewall_fixes;
pub mod forwarding;
mod ipvs;
pub mod mtu;
pub mod ranges;
pub mod routes;
pub mod services;
pub mod stale_conntrack;
pub mod stale_endpoint;

use node53_facts::{Fact, Hop, Unreadable, text::list};

use self::failure::{Cause, Failure, matching};
use super::{Notes, Outcome, Verdict, path::reason_of};
use crate::{
    model::{Model, Walked, path::Target, traffic::Measured},
    report::{Finding, Reason, Scope, Severity},
};

pub(super) fn check(model: &Model, measured: Option<&Measured>, notes: &mut Notes) -> Outcome {
    let facts = model.facts;
    if !model.is_member() {
        notes.add_all(
            facts
                .sysctls
                .get()
                .into_iter()
                .flat_map(|sysctls| boot::findings(model, sysctls)),
        );
        return Ok(Verdict::Skipped(
            "this host has joined no cluster".to_owned(),
        ));
    }
    facts.network.as_ref().required("the node's network")?;
    let sysctls = facts.sysctls.as_ref().required("the node's sysctls")?;
    let failures = failure::all(model);
    let stopped = matching(&failures, |failure| failure.probe.outcome.was_stopped());

    let mut causes: Vec<Cause> = forwarding::causes(model, sysctls, &stopped)?;
    causes.extend(bridge_filter::causes(model, sysctls, &failures)?);
    let claimed = Vec::from_iter(claimed::detect(model, &failures));
    causes.extend(services::rules_missing(
        model,
        &unexplained(&stopped, &claimed),
    ));
    causes.extend(claimed);
    causes.extend(ranges::overlap(model, &stopped));
    causes.extend(conntrack::full(model, sysctls, &stopped));
    let health_checks = failure::of_health_checks(model);
    causes.extend(firewall::blocks(
        model,
        &[&stopped[..], &health_checks].concat(),
    ));
    let is_plain = |failure: &Failure| !drops::may_be_missing_route(model, failure);
    let obstacles = drops::obstacles(model, &matching(&unexplained(&stopped, &causes), is_plain));
    causes.extend(routes::missing(model, &unexplained(&stopped, &obstacles)));
    causes.extend(obstacles);
    // These rest on less, so they speak only for what nothing else explains.
    causes.extend(drops::obstacles(model, &unexplained(&stopped, &causes)));
    let walked = matching(&failures, |failure| {
        failure.probe.outcome.was_stopped() || failure.attempt.went_astray
    });
    causes.extend(drops::rewritten::detect(
        model,
        &unexplained(&walked, &causes),
    ));
    let silent = drops::gateway::detect(model, &unexplained(&stopped, &causes));
    add_unless_part_of_another(&mut causes, silent);
    causes.extend(ranges::masquerade_missing(
        model,
        &unexplained(&stopped, &causes),
    ));
    causes.extend(firewall::candidates(model, &unexplained(&stopped, &causes)));
    let unnamed = drops::unnamed(model, &unexplained(&stopped, &causes));
    add_unless_part_of_another(&mut causes, unnamed);
    causes.extend(stale_endpoint::detect(
        model,
        &unexplained(&stopped, &causes),
    ));
    explain_health_checks(model, &health_checks, &mut causes);
    let open = unexplained(&stopped, &causes);
    if causes
        .iter()
        .all(|(finding, _)| finding.reason != Reason::FirewallBlocks)
    {
        notes.add_all(
            model
                .shut_out()
                .and_then(|shut| firewall::shuts_out(model, &shut)),
        );
    }
    notes.add_all(routes::fallen_tunnel(model));
    // What stops this node's own pods is likely to be the same fault.
    if causes.is_empty() {
        notes.add_all(forwarding::inbound(model).or_else(|| routes::no_way_back(model)));
    }
    note_unwatched(model, &stopped, notes);

    for (finding, explained) in causes {
        notes.explains.extend(
            explained
                .iter()
                .map(|failure| (reason_of(failure.hop()), finding.id.clone())),
        );
        if explained.iter().any(|failure| failure.hop() == Hop::Health) {
            notes
                .explains
                .push((Reason::DnsPodCrashing, finding.id.clone()));
        }
        notes.add(finding);
    }
    notes.add_all(mtu::detect(model).map(|loss| mtu::word(model, &loss)));
    notes.add_all(conntrack::stale(model));
    notes.add_all(boot::findings(model, sysctls));
    notes.optional("the settings for the next boot", &sysctls.at_boot);
    notes.optional("stale conntrack entries", &facts.dns_flows);
    let is_accounted_for = |hop| {
        matching(&open, |failure| failure.hop() == hop)
            .iter()
            .any(|failure| lies_elsewhere(model, failure))
    };
    let summary = if open.iter().any(|failure| !is_accounted_for(failure.hop())) {
        note_unread_rules(model, &open, notes)?;
        return Ok(Verdict::Skipped(
            "nothing seen on this node explains the failed probes".to_owned(),
        ));
    } else if measured.is_some_and(Measured::is_lost_on_node) {
        return Ok(Verdict::Skipped(
            "this node loses some queries; see traffic".to_owned(),
        ));
    } else if !open.is_empty() {
        "this node's network is not what stops the probes"
    } else if facts
        .probes
        .items()
        .iter()
        .any(|probe| probe.question.pod_uid.is_some())
    {
        "nothing on this node stops the probes"
    } else {
        "the sysctls are in order; without probes, no rule was read"
    };
    Ok(Verdict::Verified(summary.to_owned()))
}

/// What on this node stops the one pod that `why` has asked from.
pub(super) fn cause_for_one_pod<'m>(
    model: &'m Model<'m>,
    target: &'m Target<'m>,
    severity: Severity,
) -> Option<Finding> {
    let attempt = target.attempts.first()?;
    let failures = [Failure {
        target,
        attempt,
        probe: attempt.loss()?,
        source: attempt.source()?,
        severity,
    }];
    let cause = firewall::blocks(model, &failures)
        .or_else(|| drops::obstacles(model, &failures).into_iter().next())
        .or_else(|| firewall::candidates(model, &failures));
    cause.map(|(finding, _)| finding)
}

/// Whatever on this node stops pods' packets is taken to stop kubelet's too.
fn explain_health_checks<'m>(model: &Model, checks: &[Failure<'m>], causes: &mut Vec<Cause<'m>>) {
    let open = unexplained(checks, causes);
    if let Some((_, explained)) = causes
        .iter_mut()
        .find(|(known, _)| known.scope == Scope::Node)
    {
        return explained.extend(open);
    }
    causes.extend(drops::obstacles(model, &open));
    causes.extend(firewall::candidates(model, &unexplained(checks, causes)));
}

/// A loss whose own cause does not show is taken for part of the fault that does.
fn add_unless_part_of_another<'m>(causes: &mut Vec<Cause<'m>>, vague: Option<Cause<'m>>) {
    match (
        causes
            .first_mut()
            .filter(|(known, _)| known.scope == Scope::Node),
        vague,
    ) {
        (Some((_, known)), Some((_, explained))) => known.extend(explained),
        (_, vague) => causes.extend(vague),
    }
}

/// Whether the probe was seen to get across, or had nowhere to go.
fn lies_elsewhere(model: &Model, failure: &Failure) -> bool {
    let has_no_endpoint =
        failure.target.is_virtual && failure.hop() != Hop::Api && model.endpoints.is_empty();
    has_no_endpoint
        || failure.walked().is_some_and(Walked::is_refused_by_proxy)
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
    datapath
        .unread
        .iter()
        .for_each(|error| notes.unverified(format!("{} ({})", error.what, error.cause)));
    let traces = || {
        failures
            .iter()
            .flat_map(|failure| failure.attempt.losses())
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

fn unexplained<'m>(failures: &[Failure<'m>], causes: &[Cause]) -> Vec<Failure<'m>> {
    matching(failures, |failure| {
        causes
            .iter()
            .flat_map(|(_, explained)| explained)
            .all(|known| known.hop() != failure.hop())
    })
}

fn note_unread_rules(model: &Model, open: &[Failure], notes: &mut Notes) -> Result<(), Unreadable> {
    let rules = &model.facts.rules;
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
    let exhausted = open
        .iter()
        .filter_map(Failure::walked)
        .any(|walked| walked.walk.exhausted);
    let past_limit = exhausted.then(|| {
        Unreadable::new(
            "the rules",
            "they are past the limit of 2,000,000 steps or 64 levels",
        )
    });
    let unread = rules
        .error()
        .or_else(|| rules.get()?.unread.first())
        .cloned();
    match unread.or(past_limit) {
        Some(error)
            if open
                .iter()
                .any(|failure| failure.severity == Severity::Failing) =>
        {
            return Err(error);
        }
        // A node that is merely degraded must not turn `unknown` for want of a tool.
        Some(error) => notes.unverified(format!("the rules ({error})")),
        None if !rules.is_collected() => {
            notes.unverified("the rules, which are listed at most three times a minute")
        }
        None => {}
    }
    Ok(())
}
