//! Answers that are not true, and the lines of a Corefile that are meant to give them.

use super::*;

const CLUSTER_NAME: &str = "kubernetes.default.svc.cluster.local";

fn cluster(directives: &str) -> Scenario {
    let text = format!(
        ".:53 {{\n{directives}\nkubernetes cluster.local in-addr.arpa\nforward . /etc/resolv.conf\n}}"
    );
    let newest =
        |facts: &mut Facts| facts.cluster.newest_service = Fact::Read(service("shop", "cart", 77));
    Scenario::healthy()
        .pods(&["shop/web", "bank/api"])
        .replica_on(1)
        .corefile(&text)
        .with(newest)
}

fn is_aaaa(query: &Query) -> bool {
    query.question.kind == RecordKind::Aaaa
}

fn is_of_cart(query: &Query) -> bool {
    query.question.name.starts_with("cart.")
}

fn elsewhere(probe: &mut Probe) {
    probe.addresses = vec![[192, 0, 2, 7].into()];
}

#[test]
fn aaaa_that_fails_is_a_fault_and_aaaa_that_is_filtered_is_none() {
    for outcome in [code(SERVFAIL), Outcome::Timeout] {
        let report = cluster("template IN AAAA {\nmatch cdn\n}")
            .answer(outcome, is_aaaa)
            .expect("warning RecordTypeFails cluster");
        assert!(
            report
                .summary
                .contains("template on line 2 has no fallthrough"),
            "{}",
            report.summary
        );
    }
    for (line, answer) in [
        ("template ANY AAAA", NOERROR),
        ("template ANY AAAA {\nrcode NXDOMAIN\n}", NXDOMAIN),
        ("template ANY AAAA {\nrcode SERVFAIL\n}", SERVFAIL),
        ("acl {\nblock type AAAA\n}", REFUSED),
    ] {
        assert!(
            cluster(line)
                .answer(code(answer), is_aaaa)
                .expect("ok")
                .findings
                .is_empty(),
            "{line}"
        );
    }
}

#[test]
fn an_upstream_that_drops_aaaa_is_named() {
    let report = cluster("")
        .lose(|query| is_aaaa(query) && query.question.name == ".")
        .expect("warning RecordTypeFails cluster");
    assert!(
        report.summary.contains("the upstream 192.0.2.53"),
        "{}",
        report.summary
    );
}

#[test]
fn what_only_one_tenant_is_told_is_no_fault() {
    let is_banks = |query: &Query| query.question.hop == Hop::Record && query.is_from("bank");
    cluster("").answer(code(NXDOMAIN), is_banks).expect("ok");
    cluster("").tell(elsewhere, is_banks).expect("ok");
}

#[test]
fn a_replica_that_lacks_the_newest_service_is_stale_unless_the_corefile_hides_it() {
    let report = cluster("")
        .answer(code(NXDOMAIN), |query| {
            is_of_cart(query) && query.receiver == replica(1)
        })
        .expect("warning DnsRecordsStale cluster");
    assert!(
        report.summary.starts_with("the DNS pod coredns-on-1 "),
        "{}",
        report.summary
    );
    cluster("")
        .answer(code(NXDOMAIN), is_of_cart)
        .expect("warning DnsRecordsStale cluster");
    cluster("kubernetes cluster.local {\nnamespaces default\n}")
        .answer(code(NXDOMAIN), is_of_cart)
        .expect("ok");
    let unseen = cluster("")
        .without_dns_pod()
        .answer(code(NXDOMAIN), is_of_cart)
        .expect("ok");
    assert!(
        unseen
            .checks
            .iter()
            .flat_map(|check| &check.unverified)
            .any(|note| note.contains("cart.shop"))
    );
}

#[test]
fn a_wrong_address_names_who_gives_it() {
    let report = cluster("")
        .tell(elsewhere, |query| {
            is_of_cart(query) && query.receiver == replica(1)
        })
        .expect("warning WrongAddress cluster");
    assert!(
        report
            .summary
            .contains("coredns-on-1 gives cart.shop.svc.cluster.local the address 192.0.2.7")
    );
    cluster("")
        .tell(elsewhere, |query| {
            query.question.name == CLUSTER_NAME && query.question.target.ip() == CLUSTER_DNS
        })
        .expect("failing WrongAddress undetermined");
    let meant = cluster("rewrite name cart.shop.svc.cluster.local cart.example")
        .tell(elsewhere, is_of_cart)
        .expect("ok");
    assert!(meant.findings[0].message.contains("rewrite on line 2"));
}

#[test]
fn autopath_needs_a_forward_in_its_own_block() {
    let split = |pods: &str, forward: &str| {
        let text = format!(
            "cluster.local {{\nautopath @kubernetes\nkubernetes {{\npods {pods}\n}}\n{forward}\n}}\n{COREFILE}"
        );
        Scenario::healthy().corefile(&text)
    };
    split("verified", "").expect("warning CorefileForwardMissing cluster");
    split("verified", "forward . /etc/resolv.conf").expect("ok");
    split("insecure", "").expect("ok");
}

#[test]
fn a_truncated_answer_is_a_fault_only_if_tcp_fails_too() {
    let is_over = |protocol| {
        move |query: &Query| {
            (query.question.kind, query.question.protocol) == (RecordKind::Dnskey, protocol)
        }
    };
    let truncated = || cluster("").tell(|probe| probe.is_truncated = true, is_over(Protocol::Udp));
    truncated().expect("ok");
    cluster("").lose(is_over(Protocol::Tcp)).expect("ok");
    let report = truncated()
        .lose(is_over(Protocol::Tcp))
        .expect("warning LargeAnswersFail undetermined");
    assert!(
        report.summary.contains("the upstream 192.0.2.53"),
        "{}",
        report.summary
    );
}
