//! Programs that the API server refuses, for good or only while it restarts.

use jiff::SignedDuration;
use node53_facts::{
    ComponentKind::{ClusterDns, KubeProxy},
    Outcome,
};

use super::*;

/// A node on which this program has been refused for so many seconds, and still runs.
fn refused(kind: ComponentKind, seconds: i64) -> Scenario {
    Scenario::healthy().pods(&["shop/web"]).with(|facts| {
        let host = match kind {
            ClusterDns => RunAs::Pod(Pod {
                sandbox: "ready".into(),
                ..read(&mut facts.dns_pods)[0].pod.clone()
            }),
            _ => RunAs::Unit(Unit {
                name: "kube-proxy.service".into(),
                user: None,
            }),
        };
        let refusal = Refusal {
            kind: RefusalKind::Forbidden {
                user: "its-user".into(),
                resources: ["services".into()].into(),
            },
            line: Logged {
                text: "services is forbidden".into(),
                first_at: facts.collected_at - SignedDuration::from_secs(seconds),
                last_at: facts.collected_at,
            },
        };
        let mut program = Program::default();
        program.latest.log = Fact::Read(LogErrors {
            last: None,
            refusal: Some(refusal),
        });
        facts.lifecycles = Fact::Read(vec![Lifecycle {
            programs: vec![program],
            ..Lifecycle::new(kind, host)
        }]);
    })
}

fn blames_the_api_server(facts: &Facts) -> bool {
    let mut findings = report_of(facts).findings.into_iter();
    findings.any(|finding| finding.reason == Reason::ApiAccessDenied)
}

#[test]
fn while_dns_works_only_a_refusal_that_lasts_is_a_warning() {
    for kind in [KubeProxy, ClusterDns] {
        refused(kind, 2).expect("ok");
        refused(kind, 30).expect("warning ApiAccessDenied cluster");
    }
}

#[test]
fn a_brief_refusal_is_not_blamed_for_a_firewalls_outage() {
    for kind in [KubeProxy, ClusterDns] {
        let of_pods = refused(kind, 2)
            .rule("-A FORWARD -p udp --dport 53 -j DROP")
            .drop_on_node(Query::is_forwarded_dns);
        let of_all = refused(kind, 2)
            .rule(":FORWARD DROP")
            .rule(":OUTPUT DROP")
            .drop_on_node(|_| true);
        for node in [of_pods, of_all] {
            node.expect("failing FirewallBlocks node");
            assert!(!blames_the_api_server(&node.probed()), "{kind:?}");
        }
    }
}

#[test]
fn a_brief_refusal_of_kube_proxy_counts_only_if_its_rules_are_missing() {
    let no_dns_pod = refused(KubeProxy, 2)
        .without_dns_pod()
        .answer(Outcome::Refused, |query| query.question.hop == Hop::Service);
    assert!(!blames_the_api_server(&no_dns_pod.probed()));
    let silent_dns_pod = refused(KubeProxy, 2).lose(|query| query.receiver == DNS_POD);
    assert!(!blames_the_api_server(&silent_dns_pod.probed()));

    let mut facts = refused(KubeProxy, 2)
        .lose(|query| matches!(query.question.hop, Hop::Service | Hop::Api))
        .probed();
    for probe in read(&mut facts.probes) {
        probe.tracked = Fact::NotCollected;
    }
    facts.rules = Fact::Read(Default::default());
    expect(&facts, "failing ApiAccessDenied cluster");
}

#[test]
fn a_brief_refusal_of_a_dns_pod_that_resolves_nothing_is_the_cause() {
    let servfail = Outcome::Answered {
        code: SERVFAIL,
        records: 0,
    };
    refused(ClusterDns, 2)
        .answer(servfail, |query| query.receiver == DNS_POD)
        .expect("failing ApiAccessDenied cluster");
}

#[test]
fn a_brief_refusal_of_a_dns_pod_that_answers_and_says_it_is_unready_is_the_cause() {
    let readiness = HealthCheck {
        kind: HealthKind::Readiness,
        action: HealthAction::Connect {
            scheme: "http".into(),
            host: None,
            port: 8181,
            path: "/ready".into(),
        },
        initial_delay: 0,
        period: 1,
    };
    let out_of_the_service = || {
        refused(ClusterDns, 2)
            .with(|facts| {
                let started_at = facts.collected_at - SignedDuration::from_secs(2);
                read(&mut facts.cluster.endpoints)[0].ready = false;
                let lifecycle = &mut read(&mut facts.lifecycles)[0];
                lifecycle.programs[0].latest.started_at = Some(started_at);
                lifecycle.status = Fact::Read(PodStatus {
                    containers: vec![ContainerStatus {
                        health_checks: vec![readiness.clone()],
                        ..Default::default()
                    }],
                    ..Default::default()
                });
            })
            .answer(Outcome::Refused, |query| query.question.hop == Hop::Service)
    };
    let unready = Outcome::Http {
        status: 503,
        body: "kubernetes".into(),
    };
    out_of_the_service()
        .answer(unready, |query| query.question.hop == Hop::Health)
        .expect("failing ApiAccessDenied cluster");
    assert!(!blames_the_api_server(&out_of_the_service().probed()));
}
