//! When the pods' queries are measured, and with which extra probes.

use jiff::{SignedDuration, Timestamp};
use node53_facts::{Facts, Hop, Probe, Signal};

use super::{Context, Pace, Request};
use crate::{
    model::{
        Model, Node,
        traffic::{Measured, SLOW, pressure},
    },
    plan::Breadth,
    report::{CheckId, TrafficHop},
};

/// Of the daemon's 60 a minute, which confirmations share.
const SAMPLES: usize = 6;
/// Enough to show at once that a loss of a fifth is one tenant's alone.
const CONTROL_SAMPLES: usize = 40;
/// With the first wave's eight, these miss a loss of a tenth in one check of 30.
const SCREEN: usize = 24;
/// Kept for the probes that follow, which count a rule.
const RESERVE: usize = 8;
const FRESH_LINE: SignedDuration = SignedDuration::from_secs(5);

fn is_wanted(cx: &Context) -> bool {
    cx.selects(CheckId::Traffic) && cx.facts.agent_is_root && !cx.facts.joined_at.is_absent()
}

pub(super) fn read_pressure(cx: &mut Context) -> Option<Request> {
    (is_wanted(cx) && cx.options.pace != Pace::Hurried).then_some(Request::ReadPressure)
}

pub(super) fn count(cx: &mut Context) -> Option<Request> {
    if !is_wanted(cx) {
        return None;
    }
    match cx.options.pace {
        Pace::Single => return screen(cx),
        Pace::Full => {
            cx.then(|_| Some(Request::TakeWindows));
            cx.then(follow_up);
        }
        Pace::Hurried => {}
    }
    Some(Request::UpdateTraffic)
}

/// The daemon adds samples while a hop is in doubt, unless the server is overloaded.
fn follow_up(cx: &mut Context) -> Option<Request> {
    let model = Model::new(cx.facts);
    let in_doubt = Measured::of(&model).filter(|measured| !measured.doubted.is_empty());
    let is_in_doubt = in_doubt.is_some();
    let mut samples = Vec::new();
    if let Some(measured) = in_doubt.filter(|measured| measured.overloads.is_empty()) {
        let plan = cx.plan(&model);
        samples = match measured.lacks_control_on() {
            Some(hop) => plan.samples_of(probed_hop(&hop), CONTROL_SAMPLES),
            None => plan.samples(
                SAMPLES,
                &Vec::from_iter(measured.doubted.iter().map(probed_hop)),
            ),
        };
        samples.truncate(cx.pacing.confirmations.grant_spare(samples.len(), cx.now));
    }
    Some(Request::FollowUpTraffic {
        samples,
        is_in_doubt,
    })
}

fn probed_hop(hop: &TrafficHop) -> Hop {
    match hop {
        TrafficHop::Cache => Hop::Cache,
        TrafficHop::Upstream => Hop::Upstream,
        _ => Hop::Service,
    }
}

/// A command sends a few more probes, unless it already has a sign of trouble.
fn screen(cx: &mut Context) -> Option<Request> {
    let (is_due, mut questions) = {
        let model = Model::new(cx.facts);
        let plan = cx.plan(&model);
        (
            cx.options.must_measure || plan.has_partial_fault(),
            plan.lookups_again(SCREEN),
        )
    };
    let mut probes = cx.probes().iter();
    if is_due || probes.any(|probe| probe.question.hop == Hop::Service && probe.confirms) {
        questions.clear();
    }
    cx.then(move |cx| after_screen(cx, is_due));
    Some(Request::SendSamples(questions))
}

fn after_screen(cx: &mut Context, was_due: bool) -> Option<Request> {
    let screen = cx.reply.as_deref().unwrap_or_default();
    let is_due = was_due || shows_trouble(screen);
    let sent = cx.probes().len() + screen.len();
    if cx.facts.probes.is_collected() {
        cx.then(read_pressure);
    }
    cx.then(|_| Some(Request::UpdateTraffic));
    cx.then(move |cx| measure(cx, is_due, sent));
    None
}

fn shows_trouble(screen: &[Probe]) -> bool {
    let slow = screen
        .iter()
        .filter(|probe| u128::from(probe.microseconds) > SLOW.as_micros());
    screen.iter().any(|probe| probe.outcome.was_stopped()) || slow.count() * 2 > SCREEN
}

fn measure(cx: &mut Context, is_due: bool, sent: usize) -> Option<Request> {
    let is_upstream_late = is_upstream_late(cx.facts);
    if cx.options.has_measured || !(is_due || is_upstream_late || is_pressure_rising(cx.facts)) {
        return None;
    }
    let room = Breadth::Whole.limit().saturating_sub(sent + RESERVE);
    let doubted = is_upstream_late.then_some(Hop::Upstream);
    let samples = cx
        .plan(&Model::new(cx.facts))
        .samples(room, doubted.as_slice());
    Some(Request::MeasureTraffic(samples))
}

/// An upstream answers us, and a DNS server has just logged that one timed out.
fn is_upstream_late(facts: &Facts) -> bool {
    let mut probes = facts.probes.iter();
    probes.any(|probe| probe.question.hop == Hop::Upstream && probe.outcome.arrived())
        && Node::new(facts)
            .servers()
            .flat_map(|server| server.current_lines())
            .filter(|line| line.signal == Signal::UpstreamTimeout)
            .filter_map(|line| line.at)
            .any(|at| facts.collected_at.duration_since(at) < FRESH_LINE)
}

fn is_pressure_rising(facts: &Facts) -> bool {
    let Some(traffic) = facts.traffic.get() else {
        return false;
    };
    let mut counts = pressure::servers(facts, &traffic.readings)
        .flat_map(|server| [server.throttling(), server.drops()].concat());
    let rises = pressure::rises(&traffic.readings, Timestamp::MIN);
    counts.any(|count| count.hits > 0) || rises.iter().any(|rise| rise.is_telling())
}
