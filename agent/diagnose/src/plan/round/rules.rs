//! When the firewall's rules are listed, and whose counters are read.

use std::time::Instant;

use node53_facts::{Fact, Facts, Hop, NextBoot};

use super::{Context, Request};
use crate::{
    model::{Model, Node, traffic::Measured},
    report::CheckId,
};

/// Above this, reading the rules once more costs too much.
const RECOUNTED_BYTES: usize = 1 << 20;

pub(super) fn if_selected(cx: &mut Context) -> Option<Request> {
    let readers = [CheckId::Network, CheckId::Port53, CheckId::Traffic];
    if !readers.into_iter().any(|check| cx.selects(check)) {
        return None;
    }
    if_due(cx, loses_traffic(cx.facts))
}

pub(super) fn if_traffic_is_lost(cx: &mut Context) -> Option<Request> {
    if !loses_traffic(cx.facts) {
        return None;
    }
    if_due(cx, true)
}

/// Whether the rules could say more about a loss among the counted queries.
fn loses_traffic(facts: &Facts) -> bool {
    let Some(traffic) = facts.traffic.get() else {
        return false;
    };
    let mut windows = traffic.watched.iter().chain(&traffic.probed);
    windows.any(|window| window.has_loss())
        && Measured::of(&Model::new(facts)).is_some_and(|measured| measured.needs_rules())
}

fn if_due(cx: &mut Context, loses_traffic: bool) -> Option<Request> {
    let mut hops = Model::new(cx.facts).hops_that_need_rules();
    // Not `Service`, so that a probe that fails later has the rules listed anew.
    hops.extend(loses_traffic.then_some(Hop::Lookup));
    let now = cx.now;
    if let Some(kept) = cx.pacing.rules.kept(&hops, now) {
        if hops.is_empty() && has_unprobed_flows(cx.facts) {
            return unprobed(cx);
        }
        cx.facts.rules = kept;
        return None;
    }
    cx.then(count_candidates);
    if loses_traffic {
        cx.then(total_suspects);
    }
    cx.then(move |cx| {
        cx.pacing.rules.record(hops, cx.facts.rules.clone(), now);
        None
    });
    Some(Request::DumpRules)
}

/// Where the walk is left with candidates, the probe is sent again to see whose counter moves.
fn count_candidates(cx: &mut Context) -> Option<Request> {
    let dumps = &cx.facts.rules.get()?.dumps;
    let bytes: usize = dumps.iter().map(|dump| dump.text.len()).sum();
    if !cx.has_confirmations() || bytes > RECOUNTED_BYTES {
        return None;
    }
    let (question, candidates) = Model::new(cx.facts).undecided_rules()?;
    Some(Request::CountRules(question, candidates))
}

/// The counters of the rules that might drop the lost queries.
fn total_suspects(cx: &mut Context) -> Option<Request> {
    cx.facts.rules.get()?;
    let loss = Measured::of(&Model::new(cx.facts))?.loss?;
    let suspects = loss.suspects.candidates.iter().map(|hit| hit.rule_place());
    Some(Request::ReadRuleTotals(suspects.collect()))
}

/// No probe from here can test other nodes' way in, pods that are yet to come, or the next boot.
fn has_unprobed_flows(facts: &Facts) -> bool {
    facts.peers.has_items() || looks_ahead(facts)
}

fn looks_ahead(facts: &Facts) -> bool {
    facts.next_boot.get().is_some_and(NextBoot::loads_rules) || Node::new(facts).is_about_to_join()
}

fn unprobed(cx: &mut Context) -> Option<Request> {
    let now = cx.now;
    if let Some(kept) = cx.pacing.inbound.kept_rules(now) {
        cx.facts.rules = kept;
        return None;
    }
    cx.then(move |cx| keep_unprobed(cx, now));
    Some(Request::DumpFilters)
}

/// Rules that only let the other nodes in are not worth their memory.
fn keep_unprobed(cx: &mut Context, listed_at: Instant) -> Option<Request> {
    let is_needed = looks_ahead(cx.facts) || Model::new(cx.facts).shut_out().is_some();
    let kept = if is_needed {
        cx.facts.rules.clone()
    } else {
        Fact::NotCollected
    };
    cx.pacing.inbound.record_rules(kept, listed_at);
    None
}
