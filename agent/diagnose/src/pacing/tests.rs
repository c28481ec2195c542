use std::time::{Duration, Instant};

use node53_facts::{DnsFlow, Fact, Facts, Hop, Outcome, Pod, Probe, Protocol, Question};

use super::*;
use crate::{
    model::Model,
    scenario::{healthy, read},
};

const ANSWER: Outcome = Outcome::Answered {
    code: 0,
    records: 0,
};

fn clock() -> impl Fn(u64) -> Instant {
    let start = Instant::now();
    move |seconds| start + Duration::from_secs(seconds)
}

fn question(hop: Hop, pod: Option<&str>, name: impl ToString) -> Question {
    let target = "10.96.0.10:53".parse().unwrap();
    Question {
        hop,
        pod_uid: pod.map(str::to_owned),
        target,
        protocol: Protocol::Udp,
        name: name.to_string(),
        kind: Default::default(),
    }
}

#[test]
fn a_lasting_loss_costs_sixty_probes_a_minute_and_every_round_has_all_its_answers() {
    let (mut confirmations, at) = (Confirmations::default(), clock());
    let mut paid = Vec::new();
    for round in 0..30 {
        let wanted = (0..22)
            .map(|name| question(Hop::Service, None, name))
            .collect();
        let (sent, carried) = confirmations.ration(wanted, 3, at(round * 10));
        assert_eq!(sent.len() + carried.len(), 22, "round {round}");
        assert!(carried.iter().all(|probe| probe.carried_over));
        paid.push(sent.len() - 3);
        confirmations.record(
            &sent
                .into_iter()
                .map(|asked| Probe::new(asked, Outcome::Timeout))
                .collect::<Vec<_>>(),
            at(round * 10),
        );
    }
    assert!(
        paid.windows(6)
            .all(|minute| minute.iter().sum::<usize>() <= 60),
        "{paid:?}"
    );
}

#[test]
fn rules_are_listed_at_each_new_fault_and_every_forty_seconds_of_a_lasting_one() {
    let listed = |rounds: &str| -> String {
        let (mut dumps, at) = (RuleDumps::default(), clock());
        let round = |(index, letter): (u64, char)| {
            let hops = if letter == 'x' {
                vec![Hop::Service]
            } else {
                Vec::new()
            };
            let Some(kept) = dumps.kept(&hops, at(index * 5)) else {
                dumps.record(hops, Fact::Read(Default::default()), at(index * 5));
                return 'L';
            };
            if kept.is_collected() { 'k' } else { '.' }
        };
        (0..).zip(rounds.chars()).map(round).collect()
    };
    assert_eq!(listed("..xxxxxxxxx."), "..LkkkkkkLk.");
    assert_eq!(listed("x.x.x.x.x.x.x"), "L.L.L.......L");
}

#[test]
fn conntrack_is_listed_hourly_and_a_suspect_again_after_a_minute() {
    let (mut dumps, at) = (FlowDumps::default(), clock());
    let address = "10.244.0.9".parse().unwrap();
    let flows = || {
        Fact::Read(vec![DnsFlow {
            client: address,
            service: address,
            target: address,
            timeout: None,
            seen_before: None,
        }])
    };
    dumps.record(Fact::Read(Vec::new()), at(0));
    assert_eq!(
        [(false, 3599), (false, 3600), (true, 59), (true, 60)]
            .map(|(lost, t)| dumps.kept(lost, at(t)).is_some()),
        [true, false, true, false]
    );
    assert_eq!(
        dumps.record(flows(), at(60)).list().unwrap_or_default()[0].seen_before,
        Some(false)
    );
    assert!(dumps.kept(false, at(120)).is_none());
    assert_eq!(
        dumps.record(flows(), at(120)).list().unwrap_or_default()[0].seen_before,
        Some(true)
    );
}

#[test]
fn a_rare_probe_is_hourly_unless_it_shows_a_fault() {
    let (mut rare, at) = (RareProbes::default(), clock());
    let both = || {
        vec![
            question(Hop::Wildcard, None, "a.test"),
            question(Hop::LargePacket, None, "b"),
        ]
    };
    let no_such_name = Outcome::Answered {
        code: node53_facts::NXDOMAIN,
        records: 0,
    };
    rare.record(
        &[
            Probe::new(both().remove(0), no_such_name),
            Probe::new(both().remove(1), Outcome::Timeout),
        ],
        at(0),
    );
    assert_eq!(rare.due(both(), at(10)), both()[1..]);
    assert_eq!(rare.due(both(), at(3600)), both());
}

fn denied_pod(other: Outcome) -> Facts {
    let mut facts = healthy();
    let pod = |name: &str| Pod {
        namespace: name.into(),
        name: name.into(),
        uid: name.into(),
        addresses: vec![[10, 244, 0, 9].into()],
        ..Default::default()
    };
    read(&mut facts.pods).extend([pod("denied"), pod("free")]);
    let probe = |pod, outcome| Probe::new(question(Hop::Service, Some(pod), "name"), outcome);
    facts.probes = Fact::Read(vec![
        probe("denied", Outcome::Timeout),
        probe("denied", Outcome::Timeout),
        probe("free", other),
    ]);
    facts
}

#[test]
fn an_isolated_pod_is_left_out_until_it_answers_or_half_an_hour_has_passed() {
    let (mut isolated, at, facts) = (Isolated::default(), clock(), denied_pod(ANSWER));
    let model = Model::new(&facts);
    isolated.learn(&model, at(0));
    assert_eq!(isolated.left_out(&facts, at(10))[0].pod, "denied");
    assert_eq!(
        [10, 60, 70].map(|second| isolated.rechecks(&model, 2, at(second)).len()),
        [0, 1, 0]
    );
    assert!(isolated.left_out(&facts, at(1800)).is_empty());

    isolated.learn(&model, at(1800));
    let again = isolated.rechecks(&model, 2, at(1900)).remove(0);
    isolated.rechecked(&facts, &Probe::new(again.clone(), Outcome::Timeout));
    assert_eq!(isolated.left_out(&facts, at(1900)).len(), 1);
    isolated.rechecked(&facts, &Probe::new(again, ANSWER));
    assert!(isolated.left_out(&facts, at(1900)).is_empty());
}

#[test]
fn nobody_is_taken_for_isolated_in_an_outage() {
    let (mut isolated, facts) = (Isolated::default(), denied_pod(Outcome::Forbidden));
    isolated.learn(&Model::new(&facts), Instant::now());
    assert!(isolated.left_out(&facts, Instant::now()).is_empty());
}

#[test]
fn the_way_in_is_read_once_a_minute() {
    let (mut inbound, at) = (InboundDumps::default(), clock());
    let is_read = |&second: &u64| {
        let is_due = inbound.kept_rules(at(second)).is_none();
        is_due
            .then(|| inbound.record_rules(Fact::NotCollected, at(second)))
            .is_some()
    };
    assert_eq!(
        (0..150).step_by(10).filter(is_read).collect::<Vec<_>>(),
        [0, 60, 120]
    );
}

#[test]
fn an_outside_names_answer_stands_for_a_minute_and_an_error_is_asked_again_sooner() {
    let mut lookups = LookupProbes::default();
    let mut round = |turn, room: usize| {
        lookups.begin_round();
        let wanted = ["works", "fails", "fails"].map(|name| question(Hop::Lookup, None, name));
        let (sent, carried) = lookups.ration(wanted.to_vec(), |_| room, turn);
        let outcome = |asked: &Question| {
            if asked.name == "works" {
                ANSWER
            } else {
                Outcome::Timeout
            }
        };
        lookups.record(
            &sent
                .iter()
                .map(|asked| Probe::new(asked.clone(), outcome(asked)))
                .collect::<Vec<_>>(),
            turn,
        );
        (sent.len(), carried.len())
    };
    assert_eq!([round(0, 2), round(1, 2)], [(2, 0), (1, 2)]);
    assert_eq!(
        [2, 3, 4, 5, 6].map(|turn| round(turn, 3)),
        [(2, 1), (0, 3), (2, 1), (0, 3), (3, 0)]
    );
}
