use std::{net::SocketAddr, sync::Arc};

use jiff::SignedDuration;
use node53_facts::{
    Crossing, End, Fact, Facts, Names,
    Names::{Cluster, NeverAnswered, Outside},
    Stream, Tally, Traffic, Window,
};

use self::Trouble::{Failed, Lost, Slow};
use super::{Parties, bursts};
use crate::{
    model::Node,
    report::{Report, Severity},
    scenario::{CLUSTER_DNS, DNS_POD, Scenario, UPSTREAM, expect, replica},
};

const SHOP: &str = "10.244.0.11";
const SHOP_TOO: &str = "10.244.0.12";
const BANK: &str = "10.244.0.13";
const ELSEWHERE: &str = "10.244.1.7";
const FORWARDER: &str = "10.244.0.2";

#[derive(Clone, Copy)]
enum Trouble {
    Lost,
    Slow,
    Failed,
}

const REASONS: [(Trouble, &str); 3] = [
    (Lost, "QueriesLost"),
    (Slow, "QueriesSlow"),
    (Failed, "DnsServerErrors"),
];

/// A client, what it asks for, and in each second how many queries have the trouble, of how many.
type Flow = (&'static str, Names, u64, u64);

fn stream(trouble: Trouble, (client, names, hits, of): Flow) -> (Stream, Tally) {
    let (asked, server) = match client {
        FORWARDER => (UPSTREAM, UPSTREAM),
        ELSEWHERE => (DNS_POD, DNS_POD),
        _ => (CLUSTER_DNS, DNS_POD),
    };
    let mut tally = Tally::default();
    for index in 0..of {
        match trouble {
            _ if index >= hits => tally.answers.record(500),
            Lost => tally.unanswered += 1,
            Slow => tally.answers.record(500_000),
            Failed => tally.errors.record(500),
        }
    }
    let stream = Stream {
        client: client.parse().ok(),
        asked: Some(SocketAddr::new(asked, 53)),
        server: Some(SocketAddr::new(server, 53)),
        names,
        tcp: false,
        probes: false,
    };
    (stream, tally)
}

/// Asserts the verdict of ten seconds of these flows.
#[track_caller]
fn counted(trouble: Trouble, watched: &[Flow], probed: &[Flow], verdict: &str) -> Report {
    counted_on(three_pods(), trouble, watched, probed, verdict)
}

fn three_pods() -> Scenario {
    Scenario::healthy().pods(&["shop/web", "shop/cart", "bank/api"])
}

#[track_caller]
fn counted_on(
    node: Scenario,
    trouble: Trouble,
    watched: &[Flow],
    probed: &[Flow],
    verdict: &str,
) -> Report {
    let mut facts = node.probed();
    let windows = |flows: &[Flow]| {
        let window = |second| Window {
            started_at: facts.collected_at + SignedDuration::from_secs(second),
            duration: SignedDuration::from_secs(1),
            one_in: 1,
            missed_packets: 0,
            streams: flows.iter().map(|&flow| stream(trouble, flow)).collect(),
        };
        (0..10).map(window).map(Arc::new).collect()
    };
    facts.traffic = Fact::Read(Traffic {
        watched: Fact::Read(windows(watched)),
        probed: windows(probed),
        ..Traffic::default()
    });
    expect(&facts, verdict)
}

#[track_caller]
fn assert_info(report: &Report, text: &str) {
    let mut infos = report
        .findings
        .iter()
        .filter(|finding| finding.severity() == Severity::Info);
    assert!(
        infos.any(|finding| finding.message.contains(text)),
        "{:#?}",
        report.findings
    );
}

#[test]
fn two_pods_of_one_namespace_are_one_tenant_and_two_namespaces_are_not() {
    for (trouble, reason) in REASONS {
        let with = |second, third| {
            [
                (SHOP, Cluster, 4, 10),
                (second, Cluster, 4, 10),
                (third, Cluster, 0, 10),
            ]
        };
        let report = counted(trouble, &with(SHOP_TOO, BANK), &[], "ok");
        assert_info(&report, "the queries of namespace shop");
        counted(
            trouble,
            &with(BANK, SHOP_TOO),
            &[],
            &format!("warning {reason} undetermined"),
        );
    }
}

/// A window for each of these flows, three seconds long.
fn windows_of(facts: &Facts, flows: &[&[Flow]]) -> Vec<Arc<Window>> {
    let window = |(flows, index): (&&[Flow], i64)| Window {
        started_at: facts.collected_at + SignedDuration::from_secs(3 * index),
        duration: SignedDuration::from_secs(3),
        one_in: 1,
        missed_packets: 0,
        streams: flows.iter().map(|&flow| stream(Lost, flow)).collect(),
    };
    flows.iter().zip(0..).map(window).map(Arc::new).collect()
}

const CLEAN: &[Flow] = &[(SHOP, Cluster, 0, 300), (BANK, Cluster, 0, 300)];
const LOSSY: &[Flow] = &[(SHOP, Cluster, 60, 300), (BANK, Cluster, 60, 300)];

#[test]
fn a_loss_that_keeps_coming_back_is_a_finding_in_its_pauses_too_and_one_burst_is_none() {
    let recurring = [LOSSY, CLEAN, CLEAN].repeat(3);
    let ended = [&recurring[..], &[CLEAN]].concat();
    let once = [CLEAN, LOSSY, LOSSY, LOSSY, CLEAN];
    for (flows, verdict) in [
        (&recurring[..], "warning QueriesLost undetermined"),
        (&ended, "ok"),
        (&once, "ok"),
    ] {
        let mut facts = three_pods().probed();
        facts.traffic = Fact::Read(Traffic {
            watched: Fact::Read(windows_of(&facts, flows)),
            ..Traffic::default()
        });
        expect(&facts, verdict);
    }
}

#[test]
fn a_burst_is_told_once_it_is_over_and_a_pod_that_is_cut_off_makes_none() {
    let facts = three_pods().probed();
    let node = Node::new(&facts);
    let told = |flows: &[&[Flow]]| -> Vec<String> {
        let found = bursts(&windows_of(&facts, flows), &Parties::of(&node));
        found.iter().map(ToString::to_string).collect()
    };
    assert_eq!(
        told(&[CLEAN, LOSSY, LOSSY, CLEAN, LOSSY]),
        [
            "240 of 1,200 queries to cluster DNS got no answer within 6 s, from pods in bank and shop"
        ]
    );
    let denied: &[Flow] = &[(SHOP, Cluster, 0, 300), (SHOP_TOO, Cluster, 300, 300)];
    let dead_domain: &[Flow] = &[(SHOP, NeverAnswered, 300, 300)];
    let stray: &[Flow] = &[(SHOP, Cluster, 2, 4)];
    for flows in [denied, dead_domain, stray] {
        assert_eq!(told(&[CLEAN, flows, CLEAN]), [""; 0]);
    }
}

#[test]
fn a_dead_external_name_is_its_tenants_if_the_probes_are_answered() {
    for (trouble, reason) in REASONS {
        for client in [SHOP, ELSEWHERE] {
            let watched = [(client, Cluster, 5, 10)];
            counted(trouble, &watched, &[(SHOP, Cluster, 0, 5)], "ok");
            counted(
                trouble,
                &watched,
                &[],
                &format!("warning {reason} undetermined"),
            );
        }
    }
}

#[test]
fn a_flaky_domain_is_no_fault_of_the_upstream_while_others_resolve_outside_names() {
    for (trouble, reason) in REASONS {
        let beside = |other| [(SHOP, Outside, 18, 20), (FORWARDER, Outside, 18, 22), other];
        let report = counted(trouble, &beside((BANK, Outside, 0, 5)), &[], "ok");
        assert_info(&report, "the queries of namespace shop for outside names");
        for other in [(BANK, Outside, 4, 5), (BANK, Cluster, 0, 50)] {
            counted(
                trouble,
                &beside(other),
                &[],
                &format!("warning {reason} undetermined"),
            );
        }
    }
}

#[test]
fn probes_of_the_upstream_are_a_control_for_loss_and_not_for_errors() {
    let watched = [(SHOP, Outside, 2, 5), (FORWARDER, Outside, 4, 12)];
    let probes = |hits| [(FORWARDER, Outside, hits, 5)];
    counted(Lost, &watched, &probes(0), "ok");
    counted(
        Lost,
        &watched,
        &probes(2),
        "warning QueriesLost undetermined",
    );
    counted(
        Failed,
        &watched,
        &probes(0),
        "warning DnsServerErrors undetermined",
    );
}

#[test]
fn dead_endpoints_decide_what_a_share_near_a_half_cannot() {
    let node = |dead: &'static [u8]| {
        let is_dead = move |address| dead.iter().any(|&node| replica(node) == address);
        three_pods()
            .replica_on(1)
            .replica_on(2)
            .lose(move |query| is_dead(query.receiver))
    };
    let half = [(SHOP, Cluster, 2, 4), (BANK, Cluster, 2, 4)];
    counted_on(
        node(&[1]),
        Lost,
        &half,
        &[],
        "warning QueriesLost undetermined",
    );
    counted_on(
        node(&[1, 2]),
        Lost,
        &half,
        &[],
        "failing QueriesLost undetermined",
    );
}

#[test]
fn one_tenants_trouble_hides_no_other() {
    let tenant = (SHOP, Cluster, 200, 400);
    let verdict = "warning QueriesLost undetermined";
    let report = counted(Lost, &[tenant, (BANK, Cluster, 2, 100)], &[], verdict);
    assert!(report.summary.starts_with("2.0%"), "{}", report.summary);

    let watched = [tenant, (BANK, Cluster, 0, 100), (BANK, Outside, 5, 10)];
    let report = counted(Lost, &watched, &[], verdict);
    assert!(
        report.summary.contains("outside names"),
        "{}",
        report.summary
    );
}

#[test]
fn a_name_that_never_resolves_is_excused_unless_the_dns_pod_is_seen_not_to_forward_it() {
    let beside = |upstream| {
        [
            (SHOP, Outside, 0, 10),
            (SHOP, NeverAnswered, 10, 10),
            upstream,
        ]
    };
    let report = counted(
        Lost,
        &beside((FORWARDER, Outside, 0, 1)),
        &[(FORWARDER, Outside, 0, 5)],
        "warning QueriesLost undetermined",
    );
    assert!(report.summary.starts_with("50%"), "{}", report.summary);
    counted(Lost, &beside((FORWARDER, NeverAnswered, 10, 10)), &[], "ok");
    counted(Lost, &beside((BANK, Cluster, 0, 1)), &[], "ok");
}

#[test]
fn queries_that_may_be_for_an_unreached_replica_are_not_placed_before_anothers_link() {
    let crossing = |link, outgoing| Crossing { link, outgoing };
    let (answered, mut answers) = stream(Lost, (SHOP, Cluster, 0, 10));
    answers.exit = Some(crossing(21, true));
    let (mut lost, mut losses) = stream(Lost, (SHOP, Cluster, 5, 5));
    lost.server = None;
    losses.add_end(
        End {
            is_reply: false,
            at: crossing(20, false),
        },
        5,
    );
    for (node, place) in [
        (Scenario::healthy(), "lost between"),
        (
            Scenario::healthy().replica_on(1),
            "lost on this node, after",
        ),
    ] {
        let mut facts = node.pods(&["shop/web"]).probed();
        let window = |second| Window {
            started_at: facts.collected_at + SignedDuration::from_secs(second),
            duration: SignedDuration::from_secs(1),
            one_in: 1,
            missed_packets: 0,
            streams: vec![(answered, answers.clone()), (lost, losses.clone())],
        };
        facts.traffic = Fact::Read(Traffic {
            watched: Fact::Read((0..10).map(window).map(Arc::new).collect()),
            ..Traffic::default()
        });
        let summary = expect(&facts, "warning QueriesLost undetermined").summary;
        assert!(summary.contains(place), "{summary}");
    }
}
