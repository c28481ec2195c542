//! Service addresses that no rule translates.

use super::{Cause, Context, Failure, worst};
use crate::{
    diagnose::{commands, hops},
    facts::Hop,
    firewall::Verdict,
    report::{Affects, Finding, Fix, Reason, Scope},
    text::{list, quote},
};

/// These can translate in eBPF or Open vSwitch, where no rule shows.
const MAY_REPLACE_PROXY: &[&str] = &["cilium", "calico", "antrea", "ovn-kubernetes", "multus"];

/// Rules that nobody has updated lead only to pods that are gone.
fn is_outdated(node: &Context, failure: &Failure) -> bool {
    let destinations = failure.destinations(node);
    let has_endpoints = !hops::endpoints(node.facts).is_empty();
    failure.hop() == Hop::Service
        && has_endpoints
        && !destinations.is_empty()
        && destinations.iter().all(|&address| super::is_gone(node.facts, address))
}

pub fn rules_missing<'f, 'a>(node: &Context, failures: &[&'f Failure<'a>]) -> Option<Cause<'f, 'a>> {
    let facts = node.facts;
    let (rules, ruleset, proxy) = (facts.rules.get()?, node.ruleset.as_ref()?, facts.proxy_process.known().ok()?);
    let a_service_answers = hops::targets(facts)
        .iter()
        .any(|target| matches!(target.hop(), Hop::Service | Hop::Api) && target.success().is_some());
    let outdated = failures.iter().find(|failure| is_outdated(node, failure));
    let is_replaced = proxy.is_none()
        && outdated.is_none()
        && (a_service_answers || node.provider().is_some_and(|provider| MAY_REPLACE_PROXY.contains(&provider)));
    let has_rules = ruleset.has_rules_in(None, "KUBE-SVC-")
        || ruleset.has_rules_in(None, "service-")
        || !rules.virtual_servers.is_empty();
    let service = facts.cluster.dns_service.get();
    let is_missing = |failure: &&Failure| {
        let Some(walk) = failure.walk.as_ref().filter(|walk| !walk.exhausted) else { return false };
        // kube-proxy's own refusal, or an IPVS service with no server, means that there is no endpoint.
        let refused = matches!(&walk.verdict, Verdict::Blocks(hits) if hits.iter().any(super::firewall::is_proxys));
        let in_ipvs = rules.virtual_servers.iter().any(|(address, _)| *address == failure.probe.question.target);
        let could_exist =
            failure.hop() == Hop::Api || service.is_none_or(|service| service.addresses.contains(&failure.target()));
        let has_nothing_behind = failure.hop() == Hop::Service
            && has_rules
            && facts.cluster.endpoints.get().is_some_and(|all| all.iter().all(|one| !one.ready));
        node.is_service(failure)
            && (!failure.is_translated() || is_outdated(node, failure))
            && !refused
            && !in_ipvs
            && could_exist
            && !has_nothing_behind
    };
    let explained: Vec<&Failure> = failures.iter().copied().filter(is_missing).collect();
    if explained.is_empty() || is_replaced || !rules.unread.is_empty() {
        return None;
    }

    let addresses = list(explained.iter().map(|failure| failure.target()));
    let is_built_in = proxy.is_none() && facts.distribution().is_one_process();
    let state = match proxy {
        Some(_) => "although kube-proxy runs",
        None if is_built_in => "which the built-in kube-proxy should do",
        None => "and kube-proxy does not run",
    };
    let message = match outdated {
        Some(failure) => format!(
            "the rules for {addresses} lead to {}, where no DNS pod is any more, {state}",
            list(failure.destinations(node))
        ),
        None => format!("no rule on this node translates the service address {addresses}, {state}"),
    };
    // With rules for other Services and no word from the API server, the address itself may be wrong.
    let may_be_wrong = has_rules
        && outdated.is_none()
        && service.is_none()
        && explained.iter().all(|failure| failure.hop() == Hop::Service);
    let pod =
        facts.pods.items().iter().find(|pod| pod.namespace == "kube-system" && pod.name.starts_with("kube-proxy"));
    let fix = match (pod, proxy.and_then(|process| process.unit.as_ref())) {
        (Some(pod), _) => Fix::new(Affects::Pod, "read kube-proxy's log, and recreate its pod")
            .run(commands::in_node(
                facts,
                format!(
                    "tail -n 30 {}/*/*.log",
                    quote(format!("{}/kube-system_{}_{}", facts.kubelet.get()?.pod_logs_dir, pod.name, pod.uid))
                ),
            ))
            .run_all(commands::recreate(facts, [pod])),
        (None, Some(unit)) => Fix::new(Affects::Node, "restart kube-proxy, and read its log")
            .run(commands::systemctl(facts, "restart", unit))
            .run(commands::journal(facts, unit)),
        (None, None) if is_built_in => {
            Fix::new(Affects::Node, "restart the service that has kube-proxy built in, and read its log")
                .run(commands::restart_kubelet(facts))
                .run(commands::journal(facts, &commands::kubelet_unit(facts)))
        }
        (None, None) if facts.proxy_unit_exists => Fix::new(Affects::Node, "start kube-proxy, and read its log")
            .run(commands::systemctl(facts, "restart", &commands::system_unit("kube-proxy")))
            .run(commands::journal(facts, &commands::system_unit("kube-proxy"))),
        (None, None) => Fix::new(Affects::Node, "see why kube-proxy's pod does not run on this node")
            .run(commands::pods_on_this_node(facts)),
    };
    let finding = Finding::new(Reason::ServiceRulesMissing, worst(&explained), "kube-proxy", message)
        .scope(if may_be_wrong { Scope::Undetermined } else { Scope::Node })
        .observed(
            "iptables, nftables and IPVS",
            if has_rules { "have no current rule for it" } else { "have no service rules" },
        )
        .observed_if(
            "process kube-proxy",
            (!is_built_in).then(|| proxy.map_or("none".to_owned(), |process| format!("pid {}", process.pid))),
        )
        .fixes(may_be_wrong.then(|| {
            Fix::new(Affects::Node, "compare kubelet's clusterDNS with the DNS Service")
                .run("kubectl -n kube-system get services -l k8s-app=kube-dns")
        }));
    Some((finding.fix(fix), explained))
}
