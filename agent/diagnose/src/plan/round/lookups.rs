//! The last waves of a round: the names outside the cluster, and what their answers call for.

use node53_facts::{ErrorKind, Hop, Outcome, Pod, Probe, formats::corefile::zone_name};

use super::{Context, Request, without_rules};
use crate::{
    model::{
        Model, Node,
        lookup::{ResponseClass, outdated},
    },
    plan::lookups::failed_names,
    report::CheckId,
};

const FOLLOW_UP_WAVES: usize = 3;
/// Of each group of pods whose resolv.conf looks out of date.
const POLICIES_READ: usize = 32;

/// What the waves so far have left.
#[derive(Clone, Copy)]
struct Budget {
    probes: usize,
    follow_up_waves: usize,
    /// How many had to wait to their end.
    timed_out_waves: usize,
}

/// A pod's `dnsPolicy` never changes, so each is read once.
pub(super) fn dns_policies(cx: &mut Context) -> Option<Request> {
    cx.pacing.dns_policies.retain(|uid, policy| {
        let is_final = policy
            .error()
            .is_none_or(|error| error.kind != ErrorKind::Unreachable);
        is_final && cx.facts.pod(uid).is_some()
    });
    cx.facts.dns_policies.extend(cx.pacing.dns_policies.clone());
    if !cx.selects(CheckId::Lookup) || cx.facts.cluster.node.get().is_none() {
        return None;
    }
    let unread: Vec<Pod> = outdated(&Node::new(cx.facts))
        .iter()
        .flat_map(|group| group.pods.iter().take(POLICIES_READ))
        .filter(|pod| !cx.facts.dns_policies.contains_key(&pod.uid))
        .map(|&pod| pod.clone())
        .collect();
    cx.then(keep_dns_policies);
    (!unread.is_empty()).then_some(Request::ReadDnsPolicies(unread))
}

fn keep_dns_policies(cx: &mut Context) -> Option<Request> {
    cx.pacing.dns_policies = cx.facts.dns_policies.clone();
    None
}

/// A list of all Services costs the API server too much for every node's daemon.
pub(super) fn newest_service(cx: &mut Context) -> Option<Request> {
    let is_wanted = cx.is_single()
        && cx.selects(CheckId::Lookup)
        && cx.facts.cluster.api_service.get().is_some();
    let resolves = |model: &Model| model.path.resolves() == Some(true);
    (is_wanted && without_rules(cx.facts, resolves)).then_some(Request::FindNewestService)
}

/// They matter once a name that the operator needs has failed.
fn domain_routes(cx: &mut Context) -> Option<Request> {
    let has_failed = |name: &String| {
        let mut own = cx.probes().iter().filter(|probe| {
            probe.question.hop == Hop::Lookup && probe.question.name == zone_name(name)
        });
        own.any(|probe| ResponseClass::of(&probe.outcome) != Some(ResponseClass::Records))
    };
    let is_wanted =
        !cx.facts.domain_routes.is_collected() && cx.facts.probe_names.iter().any(has_failed);
    is_wanted.then_some(Request::ReadDomainRoutes)
}

pub(super) fn logged_errors(cx: &mut Context) -> Option<Request> {
    let names = failed_names(cx.facts);
    (!names.is_empty() && cx.facts.dns_pods.has_items()).then_some(Request::ReadLoggedErrors(names))
}

/// The rare probes go out with this wave. `limit` is for all the probes of the round.
pub(super) fn routine(cx: &mut Context, limit: usize) -> Option<Request> {
    let (rare, routine) = {
        let model = Model::new(cx.facts);
        let plan = cx.plan(&model);
        (plan.rare(), plan.outside_lookups().routine)
    };
    let room = limit.saturating_sub(cx.probes().len());
    let mut rare = cx.pacing.rare.due(rare, cx.now);
    rare.truncate(room);
    let room = room - rare.len();
    // One is left for a follow-up, which every air-gapped node needs.
    let granted = room.saturating_sub(1).max(room.min(1));
    cx.pacing.lookups.begin_round();
    let (questions, carried) = cx
        .pacing
        .lookups
        .ration(routine, |_| granted, cx.pacing.turn);
    let budget = Budget {
        probes: room - questions.len(),
        follow_up_waves: FOLLOW_UP_WAVES,
        timed_out_waves: 0,
    };
    cx.then(move |cx| record(cx, carried, budget));
    Some(Request::SendLookups([rare, questions].concat()))
}

fn record(cx: &mut Context, carried: Vec<Probe>, mut budget: Budget) -> Option<Request> {
    let probes = cx.take_wave()?;
    let rare: Vec<Probe> = probes
        .iter()
        .filter(|probe| matches!(probe.question.hop, Hop::LargePacket | Hop::Wildcard))
        .cloned()
        .collect();
    cx.pacing.rare.record(&rare, cx.now);
    cx.pacing.lookups.record(&probes, cx.pacing.turn);
    if probes.iter().any(|probe| probe.outcome == Outcome::Timeout) {
        budget.timed_out_waves += 1;
    }
    cx.add_probes(probes.into_iter().chain(carried));
    cx.then(move |cx| follow_up(cx, budget));
    domain_routes(cx)
}

fn follow_up(cx: &mut Context, mut budget: Budget) -> Option<Request> {
    budget.follow_up_waves = budget.follow_up_waves.checked_sub(1)?;
    let lookups = cx.plan(&Model::new(cx.facts)).outside_lookups();
    let mut wanted = lookups.routine;
    wanted.retain(|question| cx.probes().iter().any(|probe| probe.question == *question));
    wanted.extend(lookups.follow_ups);

    let is_single = cx.is_single();
    let grant = |due| match budget.timed_out_waves {
        2.. => 0,
        _ if is_single => budget.probes,
        _ => cx.pacing.confirmations.grant(due, budget.probes, cx.now),
    };
    let (questions, carried) = cx.pacing.lookups.ration(wanted, grant, cx.pacing.turn);
    if questions.is_empty() && carried.is_empty() {
        return None;
    }
    budget.probes = budget.probes.saturating_sub(questions.len());
    cx.then(move |cx| record(cx, carried, budget));
    Some(Request::SendLookups(questions))
}
