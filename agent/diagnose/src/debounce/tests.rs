use node53_facts::{Fact, Facts, Unreadable};
use proptest::prelude::*;

use super::*;
use crate::{
    debounce::events::{Announced, News},
    report::Reason,
    scenario::{healthy, read, report_of},
};

const TIMERS: Timers = Timers {
    fail_after: Duration::from_secs(20),
    clear_after: Duration::from_secs(20),
    node_is_starting: false,
};

/// One letter for each round, ten seconds apart: the fault is there at `x`, and the CNI is out of
/// sight at `?`.
fn statuses(rounds: &str, fault: fn(&mut Facts), timers: Timers) -> String {
    let mut debouncer = Debouncer::default();
    let round = |(index, letter): (u64, char)| {
        let mut facts = healthy();
        match letter {
            'x' => fault(&mut facts),
            '?' => facts.cni = Fact::unreadable("the files", "hung"),
            _ => {}
        }
        let mut report = report_of(&facts);
        debouncer.apply(&mut report, Duration::from_secs(index * 10), timers);
        match report.status() {
            Status::Ok if report.findings.iter().any(|finding| finding.pending) => 'p',
            status => status.to_string().chars().next().unwrap(),
        }
    };
    (0..).zip(rounds.chars()).map(round).collect()
}

#[test]
fn the_time_for_which_a_fault_was_measured_counts_towards_the_wait() {
    let mut facts = healthy();
    no_cni(&mut facts);
    for (seconds, expected) in [(0, [true, true]), (12, [true, false]), (20, [false, false])] {
        let mut debouncer = Debouncer::default();
        let pending = [0, 10].map(|now| {
            let mut report = report_of(&facts);
            report.findings[0].measured_for = Duration::from_secs(seconds);
            debouncer.apply(&mut report, Duration::from_secs(now), TIMERS);
            report.findings.iter().all(|finding| finding.pending)
        });
        assert_eq!(pending, expected, "{seconds} s");
    }
}

fn no_cni(facts: &mut Facts) {
    facts.cni = Fact::Read(Default::default());
    read(&mut facts.runtime).network_not_ready = Some("no config".into());
    assert_eq!(report_of(facts).reason(), Some(Reason::CniConfigMissing));
}

#[test]
fn a_finding_counts_after_fail_after_and_stays_for_clear_after() {
    assert_eq!(statuses(".xxx.x..", no_cni, TIMERS), "oppffffo");
}

#[test]
fn the_summary_of_an_ok_names_a_failure_that_is_pending() {
    let (mut debouncer, mut facts) = (Debouncer::default(), healthy());
    debouncer.apply(&mut report_of(&facts), Duration::ZERO, TIMERS);
    no_cni(&mut facts);
    let mut report = report_of(&facts);
    let fault = report.summary.clone();
    debouncer.apply(&mut report, Duration::from_secs(10), TIMERS);
    assert_eq!(
        (report.status(), report.summary),
        (
            Status::Ok,
            format!("no fault is confirmed yet; pending: {fault}")
        )
    );
}

#[test]
fn a_fault_that_goes_out_of_sight_is_never_ok() {
    assert_eq!(statuses(".xxx????", no_cni, TIMERS), "oppfffuu");
}

#[test]
fn a_blip_never_counts() {
    assert_eq!(statuses(".xx..x..", no_cni, TIMERS), "opppoppo");
    assert_eq!(statuses(".x.x..", no_cni, TIMERS), "oppppo");
}

#[test]
fn a_fault_in_every_other_round_counts_in_the_end() {
    assert_eq!(statuses(".x.x.x.x", no_cni, TIMERS), "oppppfff");
}

#[test]
fn a_daemon_that_starts_beside_a_fault_never_says_ok() {
    assert_eq!(statuses("xxx", no_cni, TIMERS), "uuf");
    assert_eq!(statuses("x..x", no_cni, TIMERS), "uuop");
}

#[test]
fn a_starting_node_is_neither_blamed_nor_called_ok() {
    assert_eq!(
        statuses(
            ".xxxx",
            no_cni,
            Timers {
                node_is_starting: true,
                ..TIMERS
            }
        ),
        "ouuuu"
    );
}

#[test]
fn a_short_loss_of_sight_is_held_and_a_long_one_is_unknown() {
    let blind = |facts: &mut Facts| facts.sockets = Fact::unreadable("sockets", "hung");
    assert_eq!(statuses("x.xx.xxx.", blind, TIMERS), "uoooooouo");
}

#[test]
fn rounds_that_cannot_see_do_not_reset_a_fault() {
    assert_eq!(statuses(".x??x??x??", no_cni, TIMERS), "oppuffffff");
    assert_eq!(statuses(".xxx????x", no_cni, TIMERS), "oppfffuuf");
}

#[derive(Clone, Copy, Debug)]
enum Seen {
    Health,
    Warning,
    /// With a number for its subject, which can change from round to round.
    Failure(u8),
    NoCni,
    NoProbes,
    NoNode,
    NoDiagnosis,
}

fn round_that_sees(seen: Seen) -> Report {
    let (mut facts, hung) = (healthy(), Unreadable::new("it", "hung"));
    match seen {
        Seen::Health => {}
        Seen::Warning => facts.cni = Fact::Read(Default::default()),
        Seen::Failure(0) => no_cni(&mut facts),
        Seen::Failure(subject) => {
            read(&mut facts.runtime_config).cni_conf_dir = format!("/{subject}");
            no_cni(&mut facts);
        }
        Seen::NoCni => facts.cni = hung.fact(),
        Seen::NoProbes => facts.probes = hung.fact(),
        Seen::NoNode => facts.lose_node(&hung),
        Seen::NoDiagnosis => return Report::incomplete("worker", facts.collected_at, "hung"),
    }
    report_of(&facts)
}

fn any_round() -> impl Strategy<Value = Seen> {
    let others = [
        Seen::Health,
        Seen::Warning,
        Seen::NoCni,
        Seen::NoProbes,
        Seen::NoNode,
        Seen::NoDiagnosis,
    ];
    prop_oneof![1 => (0..4u8).prop_map(Seen::Failure), 2 => prop::sample::select(others.to_vec())]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(300))]
    #[test]
    fn neither_ok_nor_cleared_is_published_unless_a_round_has_shown_health(
        rounds in prop::collection::vec((any_round(), 1..25u64), 1..40),
        (fail_after, clear_after) in (0..40u64, 0..40u64),
    ) {
        let [fail_after, clear_after] = [fail_after, clear_after].map(Duration::from_secs);
        let timers = Timers { fail_after, clear_after, ..TIMERS };
        let (mut debouncer, mut announced) = (Debouncer::default(), Announced::default());
        let (mut now, mut has_been_healthy, mut unwell_since) = (Duration::ZERO, false, None);
        for (seen, seconds) in rounds {
            now += Duration::from_secs(seconds);
            let mut report = round_that_sees(seen);
            let is_healthy = matches!(seen, Seen::Health | Seen::Warning);
            prop_assert_eq!(report.status().is_healthy(), is_healthy);
            has_been_healthy |= is_healthy;
            unwell_since = if is_healthy { None } else { unwell_since.or(Some(now)) };

            debouncer.apply(&mut report, now, timers);
            let may_be_a_blip = has_been_healthy && unwell_since.is_none_or(|since| now - since < fail_after);
            prop_assert!(may_be_a_blip || !report.status().is_healthy(), "{:?} at {now:?}", report.status());
            for news in announced.update(&report, debouncer.has_seen_health()) {
                prop_assert!(is_healthy || matches!(news, News::Appeared(_)), "{news:?} at {now:?}");
            }
        }
    }
}
