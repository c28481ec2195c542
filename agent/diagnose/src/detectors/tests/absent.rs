//! DNS pods that the cluster does not have, or had a moment ago.

use super::*;

#[test]
fn what_keeps_the_pods_away_is_the_cause_of_an_empty_service_and_nothing_beside_a_replica() {
    let refused = |facts: &mut Facts| {
        let (deployment, error) = ("coredns".into(), "failed calling webhook".into());
        facts.cluster.workload_faults =
            Fact::Read(vec![WorkloadFault::NotCreated { deployment, error }]);
    };
    let node = || {
        Scenario::healthy()
            .pods(&["shop/web"])
            .without_dns_pod()
            .with(refused)
    };
    node().replica_on(1).expect("ok");
    let report = node()
        .answer(Outcome::Refused, |query| query.question.hop == Hop::Service)
        .expect("failing DnsPodsMissing cluster");
    assert_eq!(roots(&report), [Reason::DnsPodsMissing]);
}

#[test]
fn a_kill_for_memory_is_a_warning_for_ten_minutes() {
    let ended = |reason: &str, seconds_ago| {
        Scenario::healthy().with(|facts| {
            let at = Some(facts.collected_at - jiff::SignedDuration::from_secs(seconds_ago));
            dns_server(facts).previous = Some((
                Exit {
                    code: 137,
                    reason: reason.into(),
                    at,
                },
                Vec::new(),
            ));
        })
    };
    ended("OOMKilled", 8).expect("warning DnsPodOomKilled undetermined");
    ended("OOMKilled", 700).expect("ok");
    ended("Error", 8).expect("ok");
}
