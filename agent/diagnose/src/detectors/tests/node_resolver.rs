//! A node that resolves no name itself.

use std::net::IpAddr;

use super::*;

const STUB: [u8; 4] = [127, 0, 0, 53];

fn with_resolved(upstreams: &str) -> Scenario {
    Scenario::healthy().pods(&["shop/web"]).with(|facts| {
        let file = |path: &str, text| (path.to_owned(), formats::resolv_conf::parse(text));
        let resolver = read(&mut facts.resolver);
        resolver.path = "/etc/pods.conf".into();
        resolver.alternatives = vec![
            file("/etc/resolv.conf", "nameserver 127.0.0.53"),
            file(known::layout::RESOLVED_UPSTREAMS, upstreams),
        ];
    })
}

fn from_node_to(server: impl Into<IpAddr>) -> impl Fn(&Query) -> bool {
    let server = server.into();
    move |query| query.question.hop == Hop::NodeResolver && query.receiver == server
}

#[test]
fn a_closed_stub_or_dead_upstreams_stop_the_node_and_one_dead_upstream_does_not() {
    let one = || with_resolved("nameserver 192.0.2.53");
    one()
        .answer(Outcome::Refused, from_node_to(STUB))
        .expect("warning NodeResolverFails node");
    one()
        .answer(code(SERVFAIL), from_node_to(STUB))
        .expect("ok");
    one().lose(from_node_to(UPSTREAM)).expect("ok");
    one()
        .answer(code(SERVFAIL), from_node_to(STUB))
        .lose(from_node_to(UPSTREAM))
        .expect("warning NodeResolverFails undetermined");
    with_resolved("nameserver 192.0.2.53\nnameserver 192.0.2.54")
        .lose(from_node_to(STUB))
        .lose(from_node_to(UPSTREAM))
        .expect("ok");
}

#[test]
fn a_silent_stub_beside_a_rule_that_stops_the_pods_is_no_second_root() {
    let report = with_resolved("nameserver 192.0.2.53")
        .rule("-A FORWARD -p udp --dport 53 -j REJECT")
        .reject_on_node(Query::is_forwarded_dns)
        .lose(from_node_to(STUB))
        .expect("failing FirewallBlocks node");
    assert!(
        report
            .findings
            .iter()
            .any(|own| own.reason == Reason::NodeResolverFails)
    );
    assert_eq!(roots(&report), [Reason::FirewallBlocks]);
}

#[test]
fn a_nameserver_that_drops_only_the_root_zone_is_no_fault() {
    Scenario::healthy()
        .lose(|query| query.question.hop == Hop::NodeResolver && query.question.name == ".")
        .expect("ok");
}
