//! The first wave and its confirmations: how many probes, and how long to wait for them.

use std::time::Duration;

use jiff::Timestamp;
use node53_facts::{Fact, Facts, Hop, Probe, Question};

use super::{Context, Pace, Request, lookups};
use crate::model::{Model, path::succeeded};

/// The ordinary wait for a probe.
pub const FULL_WAIT: Duration = Duration::from_secs(1);
/// For a probe whose timeout proves nothing.
const GLANCE: Duration = Duration::from_millis(200);
/// For the second wave on a starved machine, where a server can be this late and well.
const STARVED_WAIT: Duration = Duration::from_millis(2500);
/// A check in which every packet is dropped still ends within five seconds.
const WAITING_ENDS: Duration = Duration::from_millis(4000);
/// Of the pods that are left out, in one round.
const RECHECKS: usize = 2;

/// How long to wait for a wave after the first. `is_starved` is asked only if it matters.
pub fn later_wait(facts: &Facts, now: Timestamp, is_starved: fn() -> bool) -> Duration {
    let was_slow = facts.probes.iter().any(|probe| {
        probe.question.hop != Hop::Upstream
            && probe.outcome.arrived()
            && probe.microseconds > 100_000
    });
    if !was_slow && !is_starved() {
        return FULL_WAIT;
    }
    let elapsed = Duration::try_from(now.duration_since(facts.collected_at)).unwrap_or_default();
    // A round that is already late is on the slowest of machines, and needs the wait most.
    WAITING_ENDS
        .checked_sub(elapsed)
        .map_or(STARVED_WAIT, |left| left.clamp(FULL_WAIT, STARVED_WAIT))
}

pub(super) fn first(cx: &mut Context) -> Option<Request> {
    cx.pacing.turn += 1;
    cx.facts.probes = Fact::Read(Vec::new());
    let left_out = cx.pacing.isolated.left_out(cx.facts, cx.now);
    cx.facts.left_out.extend(left_out);

    let model = Model::new(cx.facts);
    let wait = match cx.options.pace {
        Pace::Hurried => GLANCE,
        Pace::Single | Pace::Full => FULL_WAIT,
    };
    let questions = cx.plan(&model).first_wave().into_iter();
    let rechecks = cx.pacing.isolated.rechecks(&model, RECHECKS, cx.now);
    let wave = questions
        .map(|question| (question, wait))
        .chain(rechecks.iter().map(|question| (question.clone(), GLANCE)))
        .collect();
    drop(model);
    cx.then(move |cx| record_first(cx, &rechecks));
    Some(Request::SendFirstWave(wave))
}

/// The rechecks count against the budget, and are not among the facts.
fn record_first(cx: &mut Context, rechecks: &[Question]) -> Option<Request> {
    for probe in cx.take_wave()? {
        if rechecks.contains(&probe.question) {
            cx.pacing.isolated.rechecked(cx.facts, &probe);
        } else {
            cx.add_probes([probe]);
        }
    }
    if cx.options.pace.has_cut_short(cx.facts) {
        return None;
    }
    confirm(cx, cx.breadth().limit().saturating_sub(rechecks.len()))
}

/// `limit` is for all the probes of the round.
fn confirm(cx: &mut Context, limit: usize) -> Option<Request> {
    let mut wanted = cx.plan(&Model::new(cx.facts)).confirmations();
    if wanted.is_empty() {
        return after_confirmations(cx, limit);
    }
    let room = limit.saturating_sub(cx.probes().len());
    if cx.is_single() {
        wanted.truncate(room);
    }
    let (questions, carried) = cx.pacing.confirmations.ration(wanted, room, cx.now);
    cx.then(move |cx| record_confirmations(cx, carried, limit));
    Some(Request::SendConfirmations(questions))
}

fn record_confirmations(cx: &mut Context, carried: Vec<Probe>, limit: usize) -> Option<Request> {
    let mut probes = cx.take_wave()?;
    probes.iter_mut().for_each(|probe| probe.confirms = true);
    cx.pacing.confirmations.record(&probes, cx.now);
    cx.add_probes(probes.into_iter().chain(carried));
    cx.then(move |cx| after_confirmations(cx, limit));
    // A pod that was deleted meanwhile lost its link, and its failures say nothing.
    Some(Request::ForgetStoppedPods)
}

fn after_confirmations(cx: &mut Context, limit: usize) -> Option<Request> {
    cx.then(lookups::dns_policies);
    cx.then(lookups::newest_service);
    cx.then(move |cx| lookups::routine(cx, limit));
    cx.then(lookups::logged_errors);
    // An isolated pod's losses are no reason to ask the API server, since others are answered.
    let may_be_stale = Model::new(cx.facts).path.has_silent_address();
    may_be_stale.then_some(Request::RereadCluster)
}

/// Notes what the daemon's next round should ask again, and whom it should leave out.
pub(super) fn remember(cx: &mut Context) -> Option<Request> {
    if cx.is_single() || cx.options.pace.has_cut_short(cx.facts) {
        return None;
    }
    let model = Model::new(cx.facts);
    cx.pacing.focus = std::mem::take(&mut cx.pacing.focus).after(&model);
    if cx
        .probes()
        .iter()
        .any(|probe| !succeeded(probe) || probe.was_intercepted())
    {
        cx.pacing.isolated.learn(&model, cx.now);
    }
    None
}
