//! A full table, and flows that outlive their DNS pod.

use super::*;

#[test]
fn a_flow_to_a_pod_that_is_gone_is_stale_only_while_another_could_take_it() {
    let mut facts = healthy();
    let address = |text: &str| text.parse().unwrap();
    let (client, service, target) = (
        address("10.244.0.9"),
        address("10.96.0.10"),
        address("10.244.0.250"),
    );
    facts.dns_flows = Fact::Read(vec![DnsFlow {
        client,
        service,
        target,
        timeout: Some(100),
        seen_before: None,
    }]);
    let is_stale = |facts: &Facts| {
        report_of(facts)
            .findings
            .iter()
            .any(|found| found.reason == Reason::ConntrackStale)
    };
    facts.cluster.endpoints = Fact::Read(Vec::new());
    assert!(is_stale(&facts));
    crash(&mut facts, Signal::Fatal);
    assert!(!is_stale(&facts));
}

#[test]
fn a_finished_querys_flow_is_not_stale_just_after_kube_proxy_has_caught_up() {
    let mut facts = healthy();
    let (now, address) = (facts.collected_at, |text: &str| text.parse().unwrap());
    let (client, service, target) = (
        address("10.244.0.9"),
        address("10.96.0.10"),
        address("10.244.0.250"),
    );
    facts.dns_flows = Fact::Read(vec![DnsFlow {
        client,
        service,
        target,
        timeout: Some(20),
        seen_before: None,
    }]);
    facts.cluster.endpoints = Fact::Read(Vec::new());
    facts.cluster.endpoints_changed_at = Fact::Read(now - jiff::SignedDuration::from_secs(300));
    for (proxy_age, is_stale) in [(10, false), (100, true)] {
        read(&mut facts.proxy_process).started_at =
            Some(now - jiff::SignedDuration::from_secs(proxy_age));
        let findings = report_of(&facts).findings;
        assert_eq!(
            findings
                .iter()
                .any(|found| found.reason == Reason::ConntrackStale),
            is_stale,
            "{proxy_age}"
        );
    }
}

fn with_entries(count: u64) -> Scenario {
    Scenario::healthy()
        .pods(&["shop/web"])
        .sysctl(CONNTRACK_MAX, 131_072)
        .sysctl(CONNTRACK_COUNT, count)
}

#[test]
fn a_table_warns_before_it_is_full() {
    expect(&with_entries(100_000).unprobed(), "ok");
    expect(
        &with_entries(120_000).unprobed(),
        "warning ConntrackFull node",
    );
    expect(
        &with_entries(131_070).unprobed(),
        "failing ConntrackFull node",
    );
}

#[test]
fn a_full_table_explains_timeouts_and_is_only_a_warning_without_them() {
    let report = with_entries(131_070)
        .drop_on_node(Query::is_forwarded)
        .expect("failing ConntrackFull node");
    assert_eq!(roots(&report), [Reason::ConntrackFull]);
    with_entries(131_070).expect("warning ConntrackFull node");
}
