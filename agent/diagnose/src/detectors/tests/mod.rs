//! Each finding's broken state, and a healthy one that looks like it.

mod absent;
mod bind;
mod cni;
mod conntrack;
mod data_planes;
mod firewall;
mod fixes;
mod joining;
mod node_resolver;
mod path;
mod platforms;
mod plumbing;
mod records;
mod refusal;
mod reload;
mod resolver;
mod rootless;
mod secrets;

use node53_facts::*;

use crate::{
    diagnose,
    report::{Reason, Report, Selection, Status},
    scenario::*,
};

fn crash(facts: &mut Facts, signal: Signal) -> &mut DnsServer {
    let server = dns_server(facts);
    server.exit = Some(Exit {
        code: 1,
        ..Default::default()
    });
    server.log = Fact::Read(vec![LogLine {
        at: None,
        signal,
        text: "its last line".into(),
    }]);
    server
}

fn code(code: u16) -> Outcome {
    Outcome::Answered { code, records: 0 }
}

/// The reasons of the findings that no other explains, and that count.
fn roots(report: &Report) -> Vec<Reason> {
    let counted = report
        .findings
        .iter()
        .filter(|finding| finding.counts() && report.is_root(finding));
    counted.map(|finding| finding.reason).collect()
}

#[test]
fn a_healthy_node_is_ok_with_pods_and_without() {
    for pods in [&[][..], &["shop/web", "bank/api"]] {
        let report = Scenario::healthy().pods(pods).replica_on(1).expect("ok");
        assert!(report.findings.is_empty(), "{:#?}", report.findings);
    }
}

#[test]
fn a_node_that_is_out_of_sight_is_unknown_in_every_check() {
    let mut facts = healthy();
    facts.lose_node(&Unreadable::new("/proc", "hidden"));
    let report = expect(&facts, "unknown InspectionIncomplete undetermined");
    assert!(
        report
            .checks
            .iter()
            .all(|check| check.status == Status::Unknown)
    );
    assert_eq!(report.node, Default::default());
}

fn golden(name: &str) -> Facts {
    let mut goldens = crate::verdict::tests::goldens();
    goldens.find(|(own, _)| own == name).unwrap().1.facts
}
