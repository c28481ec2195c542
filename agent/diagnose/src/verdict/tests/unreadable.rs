//! Knowing less never helps, and never adds blame.

use node53_facts::*;
use proptest::prelude::*;

use super::{
    generated::{nodes, probed},
    goldens, roots,
};
use crate::{
    diagnose,
    report::{Report, Scope, Selection, Severity, Status},
    scenario::verdict_of,
};

/// Returns whether the fact had been read.
fn hide<T>(fact: &mut Fact<T>) -> bool {
    let was_known = fact.known().is_ok();
    *fact = Fact::unreadable("a fact", "it is hidden");
    was_known
}

/// Hides the fact in each of the items.
fn hide_each<T, U>(items: &mut Fact<Vec<T>>, fact: fn(&mut T) -> &mut Fact<U>) -> bool {
    let Fact::Read(items) = items else {
        return false;
    };
    items
        .iter_mut()
        .map(|item| hide(fact(item)))
        .filter(|&was_known| was_known)
        .count()
        > 0
}

fn hide_inside<T, U>(outer: &mut Fact<T>, fact: fn(&mut T) -> &mut Fact<U>) -> bool {
    matches!(outer, Fact::Read(_)) && hide(fact(crate::scenario::read(outer)))
}

type Hider = (&'static str, fn(&mut Facts) -> bool);

macro_rules! hiders {
    ($($($whole:ident).+),*; $($list:ident.$each:ident),*; $($outer:ident.$inner:ident),*) => {
        &[
            $((stringify!($($whole).+), |facts| hide(&mut facts.$($whole).+)),)*
            $((stringify!($list.$each), |facts| hide_each(&mut facts.$list, |item| &mut item.$each)),)*
            $((stringify!($outer.$inner), |facts| hide_inside(&mut facts.$outer, |own| &mut own.$inner)),)*
        ]
    };
}

const HIDERS: &[Hider] = hiders! {
    installation, joined_at, kubelet_process, runtime_process, proxy_process, prerequisites, kubelet,
    proxy, runtime, runtime_config, pods, dns_pods, lifecycles, sync_errors, sockets, port_start,
    network, cni, resolver, sysctls, next_boot, probes, firewall_backends, datapath, data_plane, peers, rules, dns_flows,
    traffic, cluster.node, cluster.dns_service, cluster.endpoints, cluster.endpoints_changed_at,
    cluster.corefile, cluster.corefile_edited_at;
    dns_pods.resolv_conf, dns_pods.sockets, dns_pods.port_start, lifecycles.status, sockets.holders,
    probes.tracked, probes.trace, probes.sender;
    resolver.file, cni.agents, cni.flannel, sysctls.at_boot, traffic.watched
};

/// The worst severity that the node is blamed for.
fn blame(report: &Report) -> Option<Severity> {
    roots(report)
        .filter(|root| root.scope() == Scope::Node)
        .map(|root| root.severity())
        .max()
}

fn violations(facts: &Facts, selection: &Selection) -> Vec<String> {
    let (seeing, mut found) = (diagnose(facts, selection), Vec::new());
    for (name, hide) in HIDERS {
        let mut facts = facts.clone();
        if !hide(&mut facts) {
            continue;
        }
        let blind = diagnose(&facts, selection);
        let is_milder = seeing.status() == Status::Failing && blind.status().is_healthy();
        if is_milder || blame(&blind) > blame(&seeing) {
            found.push(format!(
                "without {name}, {} becomes {}",
                verdict_of(&seeing),
                verdict_of(&blind)
            ));
        }
    }
    found
}

fn check_goldens(half: usize) {
    let mut found = Vec::new();
    for (name, snapshot) in goldens().filter(|(name, _)| name.len() % 2 == half) {
        found.extend(
            violations(&snapshot.facts, &snapshot.selection)
                .into_iter()
                .map(|own| format!("{name}: {own}")),
        );
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn an_unreadable_fact_neither_hides_a_failure_nor_adds_blame_in_half_of_the_goldens() {
    check_goldens(0);
}

#[test]
fn an_unreadable_fact_neither_hides_a_failure_nor_adds_blame_in_the_other_half() {
    check_goldens(1);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]
    #[test]
    fn an_unreadable_fact_neither_hides_a_failure_nor_adds_blame((layout, faults) in nodes()) {
        let found = violations(&probed(&layout, &faults), &Selection::default());
        prop_assert!(found.is_empty(), "{}", found.join("\n"));
    }
}
