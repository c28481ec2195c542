use std::net::{Ipv6Addr, SocketAddr, UdpSocket};

use etherparse::PacketBuilder;
use node53_facts::{End, NXDOMAIN, Names, REFUSED, SERVFAIL, Tally};
use proptest::prelude::*;

use super::{message::encode, *};

const POD: &str = "10.244.1.2:40000";
const SERVICE: &str = "10.96.0.10:53";
const DNS_POD: &str = "10.244.0.2:53";
const NODE: &str = "10.200.0.3:61000";
const NAME: &str = "web.shop.svc.cluster.local";
const VETH: u32 = 5;
const BRIDGE: u32 = 3;
const UPLINK: u32 = 2;
const SECOND: i64 = 1_000_000;

fn dns(id: u16, code: Option<u16>, name: &str) -> Vec<u8> {
    let flags = code.map_or(0x0100, |code| 0x8180 | code).to_be_bytes();
    [
        &id.to_be_bytes()[..],
        &flags,
        &[0, 1, 0, 0, 0, 0, 0, 0],
        &encode(name),
        &[0, 0, 1, 0, 1],
    ]
    .concat()
}

fn packet(from: &str, to: &str, is_tcp: bool, payload: &[u8]) -> Vec<u8> {
    let (from, to, mut bytes): (SocketAddr, SocketAddr, _) =
        (from.parse().unwrap(), to.parse().unwrap(), Vec::new());
    let ip = match (from.ip(), to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => PacketBuilder::ipv6(from.octets(), to.octets(), 64),
        _ => unreachable!(),
    };
    match is_tcp {
        true => ip
            .tcp(from.port(), to.port(), 1, 1000)
            .ack(1)
            .write(&mut bytes, payload)
            .unwrap(),
        false => ip
            .udp(from.port(), to.port())
            .write(&mut bytes, payload)
            .unwrap(),
    }
    bytes
}

/// A link, whether the packet leaves by it, and the packet.
type Step = (u32, bool, Vec<u8>);

/// Through a bridge, NAT to a DNS pod elsewhere and masquerading, and back.
fn journey(id: u16, code: u16, name: &str) -> Vec<Step> {
    let (query, reply) = (dns(id, None, name), dns(id, Some(code), name));
    vec![
        (VETH, false, packet(POD, SERVICE, false, &query)),
        (BRIDGE, false, packet(POD, DNS_POD, false, &query)),
        (UPLINK, true, packet(NODE, DNS_POD, false, &query)),
        (UPLINK, false, packet(DNS_POD, NODE, false, &reply)),
        (BRIDGE, true, packet(SERVICE, POD, false, &reply)),
        (VETH, true, packet(SERVICE, POD, false, &reply)),
    ]
}

fn address(end: &str) -> IpAddr {
    end.parse::<SocketAddr>().unwrap().ip()
}

fn ledger_of(windows: usize) -> Ledger {
    let setup = Setup {
        ports: vec![53],
        cluster_domain: "cluster.local".to_owned(),
        clients: [POD, NODE].map(address).into_iter().collect(),
        servers: [SERVICE, DNS_POD].map(address).into_iter().collect(),
        plain_pods: [address(POD)].into_iter().collect(),
        has_proxy: true,
    };
    let window = Duration::from_secs(100);
    let schedule = Schedule {
        window,
        windows,
        keeps_names: true,
    };
    let mut ledger = Ledger::new(setup, Limits::COMMAND);
    ledger.start(0, schedule, 1);
    ledger
}

fn watching(act: impl FnOnce(&mut Ledger)) -> Counted {
    let mut ledger = ledger_of(1);
    act(&mut ledger);
    ledger.advance(200 * SECOND).remove(0)
}

/// 100 microseconds apart.
fn play(ledger: &mut Ledger, start: i64, steps: &[Step]) {
    for ((link, outgoing, bytes), index) in steps.iter().zip(0..) {
        let crossing = Crossing {
            link: *link,
            outgoing: *outgoing,
        };
        ledger.see(&Frame {
            at: start + index * 100,
            crossing,
            is_loopback: false,
            bytes,
        });
    }
}

fn sum(counted: &Counted) -> Tally {
    Tally::sum(counted.window.streams.iter().map(|(_, tally)| tally))
}

#[test]
fn a_query_counts_once_for_its_pod_and_its_server_across_two_nats() {
    let counted = watching(|ledger| play(ledger, 0, &journey(7, 0, NAME)));
    let [(stream, tally)] = &counted.window.streams[..] else {
        panic!("{:?}", counted.window)
    };
    assert_eq!(
        (stream.client, stream.asked, stream.server),
        (
            Some(address(POD)),
            SERVICE.parse().ok(),
            DNS_POD.parse().ok()
        )
    );
    assert_eq!(
        (tally.queries(), tally.answers.total()),
        (1, Duration::from_micros(500))
    );
    assert_eq!(counted.names.most_asked(9), [(format!("{NAME}."), 1)]);
}

#[test]
fn a_lost_query_or_reply_ends_on_the_last_link_that_saw_it() {
    for cut in 1..6 {
        let steps = &journey(7, 0, NAME)[..cut];
        let (link, outgoing, _) = steps[cut - 1];
        let tally = sum(&watching(|ledger| play(ledger, 0, steps)));
        assert_eq!(
            (tally.queries(), tally.ends),
            (
                1,
                vec![(
                    End {
                        is_reply: cut > 3,
                        at: Crossing { link, outgoing }
                    },
                    1
                )]
            )
        );
    }
}

#[test]
fn the_nodes_own_query_is_answered_though_a_bridge_undoes_its_source_nat() {
    const GATEWAY: &str = "10.244.0.1:50000";
    let own = |id, client| {
        let (query, reply) = (
            packet(GATEWAY, DNS_POD, false, &dns(id, None, NAME)),
            dns(id, Some(0), NAME),
        );
        let back = [GATEWAY, client].map(|to| packet(DNS_POD, to, false, &reply));
        [
            (BRIDGE, true, query.clone()),
            (VETH, true, query),
            (VETH, false, back[0].clone()),
            (BRIDGE, false, back[1].clone()),
        ]
    };
    let tally = sum(&watching(|ledger| {
        play(ledger, 0, &own(1, GATEWAY));
        play(ledger, 1000, &own(2, NODE));
        play(ledger, 2000, &own(3, NODE)[..3]);
    }));
    assert_eq!((tally.replies(), tally.unanswered), (2, 1));
}

#[test]
fn a_resolvers_second_try_is_a_query_of_its_own() {
    let tally = sum(&watching(|ledger| {
        play(ledger, 0, &journey(7, 0, NAME)[..3]);
        play(ledger, SECOND, &journey(7, 0, NAME));
    }));
    assert_eq!(
        (
            tally.unanswered,
            tally.replies(),
            tally.answers.slower_than(Duration::from_millis(1))
        ),
        (1, 1, 0)
    );
}

#[test]
fn a_miss_on_the_search_list_is_an_answer_and_servfail_is_not() {
    let tally = sum(&watching(|ledger| {
        play(
            ledger,
            0,
            &journey(1, NXDOMAIN, "example.com.shop.svc.cluster.local"),
        );
        play(
            ledger,
            1000,
            &journey(2, NXDOMAIN, "example.com.cluster.local"),
        );
        play(ledger, 2000, &journey(3, SERVFAIL, NAME));
    }));
    assert_eq!(
        (
            tally.answers.count(),
            tally.misses,
            tally.walks,
            tally.errors.count()
        ),
        (2, 2, 1, 1)
    );
}

#[test]
fn a_domain_that_never_answers_is_told_from_one_that_does() {
    let counted = watching(|ledger| {
        play(ledger, 0, &journey(1, 0, "a.example.com"));
        play(ledger, 1000, &journey(2, SERVFAIL, "a.example.com"));
        play(ledger, 2000, &journey(3, SERVFAIL, "a.dead.test"));
    });
    let errors: Vec<_> = counted
        .window
        .streams
        .iter()
        .map(|(stream, tally)| (stream.names, tally.errors.count()))
        .collect();
    assert_eq!(errors, [(Names::Outside, 1), (Names::NeverAnswered, 1)]);
}

#[test]
fn a_lost_aaaa_query_counts_if_the_name_has_answers_of_another_type() {
    let counted = watching(|ledger| {
        for id in 0..10 {
            let at = i64::from(id) * 5 * SECOND;
            play(ledger, at, &journey(id, 0, "a.example.com"));
            for (id, name) in [(id + 100, "a.example.com"), (id + 200, "a.dead.test")] {
                let mut query = dns(id, None, name);
                let type_at = query.len() - 3;
                query[type_at] = 28;
                play(
                    ledger,
                    at + 1000,
                    &[(VETH, false, packet(POD, SERVICE, false, &query))],
                );
            }
            ledger.advance(at + 3 * SECOND);
        }
    });
    let streams = counted.window.streams.iter();
    let lost: Vec<_> = streams
        .map(|(stream, tally)| (stream.names, tally.unanswered))
        .filter(|&(_, lost)| lost > 0)
        .collect();
    assert_eq!(lost, [(Names::Outside, 10), (Names::NeverAnswered, 10)]);
}

#[test]
fn a_new_name_that_is_lost_upstream_counts_there_though_its_client_gave_up_first() {
    const UPSTREAM: &str = "192.0.2.53:53";
    let counted = watching(|ledger| {
        play(ledger, 0, &journey(1, 0, "a.example.com"));
        play(ledger, 1000, &journey(2, 0, "b.example.com")[..3]);
        play(
            ledger,
            SECOND,
            &[(
                UPLINK,
                true,
                packet(NODE, UPSTREAM, false, &dns(3, None, "b.example.com")),
            )],
        );
        ledger.advance(2 * SECOND + 2000);
    });
    let lost = counted
        .window
        .streams
        .iter()
        .filter(|(_, tally)| tally.unanswered == 1);
    assert_eq!(
        lost.map(|(stream, _)| stream.names).collect::<Vec<_>>(),
        [Names::Outside; 2]
    );
}

#[test]
fn a_name_that_stops_resolving_or_that_a_policy_refuses_is_soon_left_out() {
    let counted = watching(|ledger| {
        play(ledger, 0, &journey(0, 0, "a.example.com"));
        (1..10).for_each(|id| {
            play(
                ledger,
                i64::from(id) * SECOND,
                &journey(id, SERVFAIL, "a.example.com"),
            )
        });
        play(
            ledger,
            10 * SECOND,
            &journey(10, REFUSED, "a.example.com.svc.cluster.local"),
        );
    });
    let errors: Vec<_> = counted
        .window
        .streams
        .iter()
        .map(|(stream, tally)| (stream.names, tally.errors.count()))
        .collect();
    assert_eq!(errors, [(Names::Outside, 2), (Names::NeverAnswered, 8)]);
}

#[test]
fn a_query_on_a_connection_that_the_server_has_closed_is_no_loss() {
    let mut reset = packet(SERVICE, POD, true, &[]);
    reset[20 + message::TCP_FLAGS] = message::RST;
    let steps = [
        (VETH, false, packet(POD, SERVICE, true, &dns(1, None, NAME))),
        (VETH, true, reset),
    ];
    let lost = |steps| sum(&watching(|ledger| play(ledger, 0, steps))).unanswered;
    assert_eq!((lost(&steps), lost(&steps[..1])), (0, 1));
}

#[test]
fn what_the_socket_missed_is_no_loss() {
    let counted = watching(|ledger| {
        play(ledger, 0, &journey(1, 0, NAME)[..3]);
        ledger.missed(3, SECOND);
        play(ledger, 2 * SECOND, &journey(2, 0, NAME)[..3]);
    });
    assert_eq!(
        (
            sum(&counted).unjudged,
            sum(&counted).unanswered,
            counted.window.missed_packets
        ),
        (1, 1, 3)
    );
}

#[test]
fn a_window_stands_for_its_sample_and_for_the_rest_before_it() {
    let mut ledger = ledger_of(usize::MAX);
    play(&mut ledger, SECOND, &journey(1, 0, NAME)[..3]);
    ledger.resample(2 * SECOND, 4);
    play(&mut ledger, 3 * SECOND, &journey(2, 0, NAME)[..3]);
    ledger.resample(4 * SECOND, 2);
    ledger.stop(6 * SECOND);
    play(&mut ledger, 7 * SECOND, &journey(3, 0, NAME));
    let mut windows = ledger.advance(9 * SECOND);
    assert!(ledger.is_done());
    let schedule = Schedule {
        window: WAIT,
        windows: 1,
        keeps_names: false,
    };
    ledger.start(14 * SECOND, schedule, 1);
    windows.extend(ledger.advance(20 * SECOND));
    let figures = |own: &Counted| (own.coverage, sum(own).unjudged, sum(own).judged());
    // Only a smaller sample can have left a reply out.
    assert_eq!(
        windows.iter().map(figures).collect::<Vec<_>>(),
        [(1.0, 1, 0), (0.25, 0, 1), (0.5, 0, 0), (0.2, 0, 0)]
    );
}

#[test]
fn an_agents_probe_is_told_from_a_query_with_the_usual_buffer_size() {
    let counted = watching(|ledger| {
        for size in [crate::probe::OWN_BUFFER_SIZE, 1232, 4096] {
            let edns = [&[0, 0, 41][..], &size.to_be_bytes(), &[0; 6]].concat();
            let query = [dns(size, None, NAME), edns].concat();
            play(
                ledger,
                0,
                &[(VETH, false, packet(POD, SERVICE, false, &query))],
            );
        }
    });
    let streams = counted.window.streams.iter();
    let counts = streams.map(|(stream, tally)| (stream.probes, tally.queries()));
    assert_eq!(counts.collect::<Vec<_>>(), [(false, 2), (true, 1)]);
}

#[test]
fn two_queries_in_one_tcp_segment_over_ipv6_are_both_paired() {
    let (pod, server) = ("[fd00::2]:40000", "[fd00::a]:53");
    let both = |code| {
        [1, 2]
            .map(|id| dns(id, code, NAME))
            .map(|own| [&(own.len() as u16).to_be_bytes()[..], &own].concat())
            .concat()
    };
    let (queries, replies) = (
        packet(pod, server, true, &both(None)),
        packet(server, pod, true, &both(Some(0))),
    );
    let steps = [
        (VETH, false, queries.clone()),
        (VETH, false, queries),
        (VETH, true, replies),
    ];
    let tally = sum(&watching(|ledger| play(ledger, 0, &steps)));
    assert_eq!((tally.queries(), tally.replies()), (2, 2));
}

#[test]
fn a_flood_of_names_and_sources_stays_within_the_limits_and_hides_no_pod() {
    const FLOOD: u32 = 70_000;
    let counted = watching(|ledger| {
        for index in 0..FLOOD {
            let source = SocketAddr::from((Ipv6Addr::from_bits(1 << 100 | u128::from(index)), 9))
                .to_string();
            let query = packet(
                &source,
                "[fd00::a]:53",
                false,
                &dns(index as u16, None, &format!("n{index}.test")),
            );
            play(ledger, index.into(), &[(UPLINK, false, query)]);
        }
        ledger.advance(5 * SECOND);
        play(ledger, 5 * SECOND, &journey(7, 0, NAME));
    });
    let (limits, streams) = (Limits::COMMAND, &counted.window.streams);
    assert!(streams.len() <= limits.streams && counted.names.most_asked(usize::MAX).len() <= 4096);
    assert_eq!(
        (sum(&counted).queries(), sum(&counted).unanswered),
        (u64::from(FLOOD) + 1, limits.waiting as u64)
    );
    assert!(
        streams
            .iter()
            .any(|(stream, tally)| stream.client == Some(address(POD)) && tally.replies() == 1)
    );
}

#[test]
fn the_kernel_takes_the_filter_with_the_most_ports() {
    let (socket, ports) = (
        UdpSocket::bind("127.0.0.1:0").unwrap(),
        [53; filter::PORT_LIMIT],
    );
    assert!(
        socket2::SockRef::from(&socket)
            .attach_filter(&filter::for_queries(&ports, 7, 1))
            .is_ok()
    );
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(300))]
    #[test]
    fn queries_are_each_counted_as_they_ended_whatever_the_order_of_replies(cuts in prop::collection::vec(1..=6usize, 1..40)) {
        let journeys: Vec<Vec<Step>> = cuts.iter().zip(0..).map(|(&cut, id)| journey(id, 0, NAME)[..cut].to_vec()).collect();
        let queries = journeys.iter().flat_map(|own| own.iter().take(3));
        let replies = (3..6).flat_map(|step| journeys.iter().rev().filter_map(move |own| own.get(step)));
        let steps: Vec<Step> = queries.chain(replies).cloned().collect();
        let tally = sum(&watching(|ledger| play(ledger, 0, &steps)));
        let whole = cuts.iter().filter(|&&cut| cut == 6).count() as u64;
        prop_assert_eq!((tally.replies(), tally.unanswered), (whole, cuts.len() as u64 - whole));
    }

    #[test]
    fn damaged_packets_are_skipped_or_counted_once(
        changes in prop::collection::vec((0..6usize, any::<prop::sample::Index>(), any::<u8>()), 0..12),
        cut in 0..90usize,
    ) {
        let mut steps = journey(7, 0, NAME);
        for (step, at, value) in changes {
            *at.get_mut(&mut steps[step].2) = value;
        }
        steps[cut % 6].2.truncate(cut);
        prop_assert!(sum(&watching(|ledger| play(ledger, 0, &steps))).queries() <= 6);
    }
}

#[test]
fn a_query_that_a_proxy_asks_again_counts_once_and_the_nodes_own_counts_too() {
    let (query, reply) = (dns(7, None, NAME), dns(7, Some(0), NAME));
    let by_node = [
        (
            UPLINK,
            true,
            packet(NODE, DNS_POD, false, &dns(8, None, NAME)),
        ),
        (
            UPLINK,
            false,
            packet(DNS_POD, NODE, false, &dns(8, Some(0), NAME)),
        ),
    ];
    let asked = [(VETH, false, packet(POD, DNS_POD, false, &query))];
    let answered = [(VETH, true, packet(DNS_POD, POD, false, &reply))];
    let proxied = watching(|ledger| play(ledger, 0, &[&asked[..], &by_node, &answered].concat()));
    let [(stream, tally)] = &proxied.window.streams[..] else {
        panic!("{:?}", proxied.window)
    };
    assert_eq!(
        (stream.client, tally.queries(), tally.replies()),
        (Some(address(POD)), 1, 1)
    );

    let passed_on = [(UPLINK, true, packet(POD, DNS_POD, false, &query))];
    let beside = watching(|ledger| {
        play(
            ledger,
            0,
            &[&asked[..], &passed_on, &by_node, &answered].concat(),
        )
    });
    assert_eq!(sum(&beside).queries(), 2);
}
