//! Tenants, blame, `ok`, causes and order.

use std::collections::BTreeSet;

use node53_facts::*;
use proptest::{prelude::*, sample::select};

use super::{generated::*, goldens, root_reasons, roots};
use crate::{
    detectors::list::DETECTORS,
    diagnose,
    diagnosis::diagnose_with,
    model::{SenderClass, path::succeeded},
    report::{Finding, Reason, Report, Scope, Selection, Status},
    scenario::*,
};

/// One namespace may be cut off by itself, if somebody else is answered.
fn assert_ok_is_earned(name: &str, facts: &Facts, report: &Report) {
    let lookups = || {
        facts
            .probes
            .iter()
            .filter(|probe| probe.question.is_lookup() && !probe.was_intercepted())
    };
    let ordinary = |probe: &Probe| facts.sender_of(probe).filter(|pod| pod.dns_role.is_none());
    let tried: BTreeSet<&String> = lookups()
        .filter_map(|probe| Some(&ordinary(probe)?.namespace))
        .collect();
    let has_control =
        lookups().any(|probe| succeeded(probe) && (tried.len() == 1 || ordinary(probe).is_some()));
    assert!(
        tried.is_empty() || has_control || report.status() != Status::Ok,
        "{name}: {}",
        report.summary
    );
}

fn descends_from(report: &Report, finding: &Finding, reason: Reason) -> bool {
    let cause = report
        .findings
        .iter()
        .find(|cause| finding.caused_by() == Some(&cause.id));
    finding.reason == reason || cause.is_some_and(|cause| descends_from(report, cause, reason))
}

/// What a root explains is silent with it, unless it has a second cause; all else still counts.
fn assert_ignoring_is_exact(name: &str, facts: &Facts, selection: &Selection) {
    let before = diagnose(facts, selection);
    for reason in root_reasons(&before) {
        let mut selection = selection.clone();
        selection.ignore.push(reason);
        let after = diagnose(facts, &selection);
        for old in before.findings.iter().filter(|finding| finding.counts()) {
            let new = after.findings.iter().find(|new| new.id == old.id).unwrap();
            if descends_from(&before, old, reason) {
                assert!(
                    !new.counts() || !after.is_root(new),
                    "{name}: {} is a root without {reason}",
                    old.id
                );
            } else {
                assert!(
                    new.counts(),
                    "{name}: {} is silent without {reason}",
                    old.id
                );
            }
        }
    }
}

fn assert_order_is_nothing(name: &str, facts: &Facts, selection: &Selection, seed: u64) {
    let mut detectors = DETECTORS.to_vec();
    fastrand::Rng::with_seed(seed).shuffle(&mut detectors);
    let [usual, shuffled] = [DETECTORS, &detectors]
        .map(|own| serde_json::to_string(&diagnose_with(own, facts, selection)).unwrap());
    assert_eq!(usual, shuffled, "{name}");
}

/// Adds a tenant that asks as a served one did, and gets nothing. `None` if no tenant is served.
fn with_cut_off_tenant(facts: &Facts) -> Option<Facts> {
    let probes = facts.probes.get()?;
    let is_served = |pod: &&Pod| {
        let mut own = probes
            .iter()
            .filter(|probe| {
                probe.question.pod_uid.as_ref() == Some(&pod.uid) && probe.question.is_lookup()
            })
            .peekable();
        SenderClass::of(Some(pod)) == SenderClass::Tenant
            && own.peek().is_some()
            && own.all(|probe| succeeded(probe) && !probe.was_intercepted())
    };
    let served = facts.pods.get()?.iter().find(is_served)?;
    let asked = probes.iter().find(|probe| {
        probe.question.pod_uid.as_ref() == Some(&served.uid) && probe.question.is_lookup()
    })?;
    let pod = Pod {
        namespace: TENANT.into(),
        uid: TENANT.into(),
        addresses: vec![spare_address(served.addresses[0])],
        resolver: None,
        ..served.clone()
    };
    let lost = Probe::new(
        Question {
            pod_uid: Some(pod.uid.clone()),
            ..asked.question.clone()
        },
        Outcome::Timeout,
    );
    let mut facts = facts.clone();
    if let Fact::Read(cni) = &mut facts.cni {
        let lease = Lease {
            address: pod.addresses[0],
            sandbox: None,
        };
        cni.leases.insert(TENANT.into(), Fact::Read(vec![lease]));
    }
    read(&mut facts.pods).push(pod);
    read(&mut facts.probes).extend(vec![lost; 4]);
    Some(facts)
}

fn spare_address(neighbor: std::net::IpAddr) -> std::net::IpAddr {
    match neighbor {
        std::net::IpAddr::V4(address) => {
            std::net::Ipv4Addr::from_bits(address.to_bits() ^ 0x40).into()
        }
        std::net::IpAddr::V6(address) => {
            std::net::Ipv6Addr::from_bits(address.to_bits() ^ 0x40).into()
        }
    }
}

#[test]
fn in_every_golden_ok_is_earned_ignoring_is_exact_and_order_is_nothing() {
    for (name, snapshot) in goldens() {
        let (facts, selection) = (&snapshot.facts, &snapshot.selection);
        assert_ok_is_earned(&name, facts, &diagnose(facts, selection));
        assert_ignoring_is_exact(&name, facts, selection);
        assert_order_is_nothing(&name, facts, selection, name.len() as u64);
    }
}

#[test]
fn a_tenant_that_is_cut_off_changes_the_status_of_no_golden() {
    let mut compared = 0;
    for (name, snapshot) in goldens() {
        let Some(facts) = with_cut_off_tenant(&snapshot.facts) else {
            continue;
        };
        let [before, after] =
            [&snapshot.facts, &facts].map(|facts| diagnose(facts, &snapshot.selection));
        assert_eq!(before.status(), after.status(), "{name}: {}", after.summary);
        compared += 1;
    }
    assert!(compared > 50, "{compared}");
}

proptest! {
    #[test]
    fn ok_is_earned_ignoring_is_exact_and_order_is_nothing((layout, faults) in nodes(), seed: u64) {
        let (facts, selection) = (&probed(&layout, &faults), &Selection::default());
        assert_ok_is_earned("generated", facts, &report_of(facts));
        assert_ignoring_is_exact("generated", facts, selection);
        assert_order_is_nothing("generated", facts, selection, seed);
    }

    #[test]
    fn a_tenant_changes_no_status_while_another_is_answered(
        layout in layouts(2),
        // Its pods are the first to ask, or not.
        pods in select(vec![&["noisy/a"][..], &["noisy/a", "noisy/b"]]),
        is_alone: bool,
        fault in select(vec![None, Some(Fault::CniConfigMissing), Some(Fault::UpstreamSilent), Some(Fault::UpstreamFails)]),
        mischief in mischief(),
    ) {
        let mut layout = layout;
        if is_alone {
            layout.pods = vec!["shop/web"];
        }
        let node = || fault.into_iter().fold(layout.build().pods(pods), |node, fault| fault.apply(node));
        let [before, after] = [node(), mischief.apply(node())].map(|node| report_of(&node.probed()));
        prop_assert_eq!(before.status(), after.status(), "{}", after.summary);
    }

    #[test]
    fn a_fault_of_the_cluster_or_of_another_node_is_not_this_nodes(layout in layouts(0), faults in proptest::sample::subsequence(&OF_OTHERS, 1..=2)) {
        let report = report_of(&probed(&layout, &faults));
        prop_assert!(roots(&report).all(|root| root.scope() != Scope::Node), "{}", report.summary);
    }

    #[test]
    fn a_fault_in_the_nodes_own_files_or_kernel_stays_its_own(
        layout in layouts(1),
        (fault, reason) in select(&OF_NODE),
        other in select(vec![None, Some(Fault::FirstReplicaSilent), Some(Fault::UpstreamSilent)]),
    ) {
        let report = report_of(&probed(&layout, &Vec::from_iter([fault].into_iter().chain(other))));
        prop_assert!(roots(&report).any(|root| (root.reason, root.scope()) == (reason, Scope::Node)), "{:#?}", report.findings);
    }

    #[test]
    fn two_faults_on_two_targets_are_two_roots(
        layout in layouts(1),
        (second, reason) in select(vec![(Fault::FirstReplicaSilent, Reason::DnsEndpointUnreachable), (Fault::OtherNodeDeleted, Reason::PodRouteMissing)]),
    ) {
        let layout = Layout { remote_replicas: layout.remote_replicas.max(2), ..layout };
        let node = layout.build().rule(&format!("-A FORWARD -d {} -j DROP", replica(2))).drop_on_node(|query| query.is_forwarded() && query.receiver == replica(2));
        let report = report_of(&second.apply(node).probed());
        prop_assert_eq!(root_reasons(&report), [Reason::FirewallBlocks, reason]);
    }
}
