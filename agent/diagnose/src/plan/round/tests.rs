use std::time::Duration;

use node53_facts::{Hop, Unreadable};

use super::*;
use crate::scenario::{Query, Scenario};

fn options(pace: Pace) -> Options {
    Options {
        pace,
        selection: Selection::default(),
        may_probe: true,
        must_measure: false,
        has_measured: false,
    }
}

fn healthy() -> Scenario {
    Scenario::healthy()
        .pods(&["shop/web", "bank/api"])
        .with(|facts| facts.dns_flows = Fact::Read(Vec::new()))
}

fn blocked() -> Scenario {
    healthy().drop_on_node(Query::is_forwarded_dns)
}

/// The names of a round's requests.
fn order(node: &Scenario, options: Options) -> String {
    let (_, requests) = node.round(options, &mut Pacing::default(), Instant::now());
    let names = requests.iter().map(|request| {
        let text = format!("{request:?}");
        text.split(['(', ' ']).next().unwrap().to_owned()
    });
    names.collect::<Vec<_>>().join(" ")
}

/// The requests of each round in ten minutes.
fn daemon(node: &Scenario) -> Vec<Vec<Request>> {
    let (mut pacing, start) = (Pacing::default(), Instant::now());
    (0..60)
        .map(|round| start + Duration::from_secs(round * 10))
        .map(|now| node.round(options(Pace::Full), &mut pacing, now).1)
        .collect()
}

fn probes_sent(request: &Request) -> usize {
    match request {
        Request::SendFirstWave(wave) => wave.len(),
        Request::SendConfirmations(wave) | Request::SendLookups(wave) => wave.len(),
        _ => 0,
    }
}

#[test]
fn a_check_reads_the_datapath_and_the_rules_only_after_a_loss() {
    assert_eq!(
        order(&healthy(), options(Pace::Single)),
        "StartConntrackDump ReadLifecycles ReadStatuses FinishConntrackDump ReadPressure \
         SendFirstWave FindNewestService SendLookups SendSamples ReadPressure UpdateTraffic \
         ReadNextBoot"
    );
    assert_eq!(
        order(&blocked(), options(Pace::Single)),
        "StartConntrackDump ReadLifecycles ReadStatuses FinishConntrackDump ReadPressure \
         SendFirstWave SendConfirmations ForgetStoppedPods SendLookups ReadDatapath \
         SendSamples ReadPressure UpdateTraffic ReadNextBoot DumpRules StartConntrackDump \
         FinishConntrackDump ReadLifecycles ReadStatuses"
    );
}

#[test]
fn a_hurried_round_sends_nothing_after_a_timeout() {
    let order = order(&blocked(), options(Pace::Hurried));
    assert_eq!(order.matches("Send").count(), 1, "{order}");
}

#[test]
fn without_probes_the_node_is_still_examined_and_its_traffic_watched() {
    let options = Options {
        may_probe: false,
        ..options(Pace::Full)
    };
    assert_eq!(
        order(&blocked(), options),
        "ReadLifecycles ReadStatuses ReadNextBoot ReadPressure UpdateTraffic TakeWindows \
         FollowUpTraffic"
    );
}

#[test]
fn the_daemon_sends_twelve_probes_a_round_and_sixty_more_a_minute_after_a_loss() {
    for round in daemon(&healthy()) {
        assert!(round.iter().map(probes_sent).sum::<usize>() <= 12);
    }
    let requests: Vec<Request> = daemon(&blocked()).into_iter().flatten().collect();
    let sent: usize = requests.iter().map(probes_sent).sum();
    assert!((60 * 12..=60 * 12 + 11 * 60).contains(&sent), "{sent}");
    let dumps = requests
        .iter()
        .filter(|request| matches!(request, Request::DumpRules));
    assert_eq!(dumps.count(), 15);
}

#[test]
fn follow_ups_end_after_two_waves_that_timed_out() {
    let node = healthy().lose(|query| query.question.hop == Hop::Lookup);
    let (_, requests) = node.round(
        options(Pace::Single),
        &mut Pacing::default(),
        Instant::now(),
    );
    let waves = requests
        .iter()
        .filter(|request| matches!(request, Request::SendLookups(_)));
    assert_eq!(waves.count(), 2);
}

#[test]
fn a_wave_that_cannot_be_sent_is_the_last_and_leaves_the_probes_unreadable() {
    let (mut facts, mut pacing) = (healthy().unprobed(), Pacing::default());
    let mut round = Round::new(options(Pace::Full));
    while let Some(request) = round.next(&mut facts, &mut pacing, Instant::now()) {
        match request {
            Request::SendFirstWave(_) => round.record(Err(Unreadable::new("a pod", "it is gone"))),
            Request::SendConfirmations(_) | Request::SendLookups(_) => panic!("{request:?}"),
            _ => {}
        }
    }
    assert!(facts.probes.error().is_some());
}
