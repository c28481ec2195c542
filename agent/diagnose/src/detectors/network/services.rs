//! Service addresses that no rule translates.

use node53_facts::{
    Component, ComponentKind, Facts, Hop, Outcome, Probe, Rules,
    text::{list, quote},
};

use super::{
    failure::{Failure, is_tcp_alone, matching},
    ipvs,
};
use crate::{
    detectors::{
        commands,
        lifecycle::with_error_of,
        network::{claimed, failure},
        steps,
    },
    hypothesis::{Effect, Hypothesis},
    model::Model,
    report::{Affects, Fix, Reason},
};

entries! {
    ServiceRulesMissing =>
        "Nothing on this node translates a Service's cluster IP to a current endpoint: not kube-proxy's rules, nor the table of a CNI that replaces it.",
        "A probe of the cluster IP fails. No iptables, nftables or IPVS rule matches it, or the rules point only at deleted pods. With IPVS, the cluster IP must also be on an interface. Under an eBPF data plane, the probe leaves the node untranslated, goes to a deleted pod, or is refused at the socket.",
        "Get kube-proxy, or the CNI's agent that replaces it, running on this node.";
}

pub fn detect<'m>(model: &'m Model<'m>) -> Option<Hypothesis> {
    let (rules, proxy) = (
        model.firewall.as_ref()?.rules,
        model.facts.proxy_process.known().ok()?,
    );
    let explained = matching(&failure::stopped(model), |failure| {
        lacks_rule(model, rules, failure) && !claimed::is_claimed(model, failure)
    });
    let stale = explained
        .iter()
        .find_map(|failure| stale_state(model, failure));
    let a_service_answers = model
        .path
        .targets
        .iter()
        .any(|target| target.is_virtual && target.best_answered().is_some());
    let is_left_to_proxy = model.shows_nat()
        || (model.has_kube_proxy() && explained.iter().any(|failure| failure.left_untranslated()));
    let is_replaced =
        proxy.is_none() && stale.is_none() && (a_service_answers || !is_left_to_proxy);
    if explained.is_empty() || is_replaced || !rules.unread.is_empty() || rules.lacks_proxy_table()
    {
        return None;
    }
    let mut found = word(model, &explained, stale, proxy);
    if explained.iter().any(|failure| is_outdated(model, failure)) {
        found = found.rests_on(&model.facts.cluster.endpoints);
    }
    Some(with_error_of(model, ComponentKind::KubeProxy, found).depends_on(Effect::POD_HOSTS))
}

/// What is wrong in IPVS, or with rules that exist and lead nowhere.
fn stale_state(model: &Model, failure: &Failure) -> Option<String> {
    let (address, gone) = (failure.address(), list(failure.destinations()));
    let outdated = format!("the rules for {address} lead to {gone}, where no DNS pod is any more");
    ipvs::fault(model, failure).or(is_outdated(model, failure).then_some(outdated))
}

/// Rules that nobody has updated lead only to pods that are gone.
fn is_outdated(model: &Model, failure: &Failure) -> bool {
    let destinations = failure.destinations();
    let all_gone =
        !destinations.is_empty() && destinations.iter().all(|&address| model.is_gone(address));
    let is_taken_first = model.facts.runs_kube_proxy()
        && super::drops::rewritten::foreign_rule(model, failure).is_some();
    failure.hop() == Hop::Service && !model.endpoints.is_empty() && all_gone && !is_taken_first
}

/// Only the node's own queries are translated, and no rule exempts a pod's: PREROUTING does not
/// lead to kube-proxy.
fn misses_jump(failure: &Failure) -> bool {
    let mut by_pods = failure
        .target
        .flows
        .iter()
        .filter(|flow| flow.pod.is_some())
        .flat_map(|own| &own.probes);
    let is_untranslated = |probe: &Probe| probe.receiver() == Some(failure.address());
    failure.answers_the_node() == Some(true)
        && failure
            .walked()
            .is_some_and(|walked| walked.walk.exempted_by.is_none() && !walked.is_translated())
        && by_pods.all(|probe| is_untranslated(probe) && !probe.outcome.arrived())
}

fn lacks_rule(model: &Model, rules: &Rules, failure: &Failure) -> bool {
    let (cluster, target) = (&model.facts.cluster, failure.target);
    if target.hop == Hop::Service && model.service_fault().is_some() {
        return false;
    }
    let Some(walked) = failure
        .walked()
        .filter(|walked| !walked.walk.exhausted && target.is_virtual)
    else {
        return false;
    };
    if ipvs::fault(model, failure).is_some() {
        return true;
    }
    // kube-proxy's own refusal, or an IPVS service with no server, means that there is no endpoint.
    let mut in_ipvs = rules.virtual_servers_for(target.protocol).iter();
    // The listing may be older than a rule that has stopped the node's own query.
    let has_met_a_rule = failure.pod.is_none() && failure.probe.outcome == Outcome::Forbidden;
    // Whatever kube-proxy writes, an untracked packet never meets it.
    let is_untracked = walked
        .walk
        .exempted_by
        .as_ref()
        .is_some_and(|hit| hit.table == "raw");
    let is_known_to_proxy = walked.is_refused_by_proxy()
        || is_untracked
        || has_met_a_rule
        || in_ipvs.any(|(address, _)| *address == target.address);
    let could_exist = target.hop == Hop::Api
        || cluster
            .dns_service
            .get()
            .is_none_or(|service| service.addresses.contains(&failure.address()));
    let none_is_ready =
        cluster.endpoints.get().is_some() && cluster.endpoints.lacks(|one| one.ready);
    let has_nothing_behind =
        target.hop == Hop::Service && model.has_service_rules() && none_is_ready;
    let is_translated = walked.is_translated()
        || ((target.best_answered().is_some() || target.lost_receivers().next().is_some())
            && !misses_jump(failure));
    (!is_translated || is_outdated(model, failure))
        && !is_known_to_proxy
        && could_exist
        && !has_nothing_behind
}

fn word(
    model: &Model,
    explained: &[Failure],
    stale: Option<String>,
    proxy: Option<&Component>,
) -> Hypothesis {
    let (facts, has_other_rules) = (model.facts, model.has_service_rules());
    let over = if is_tcp_alone(explained) {
        " over TCP"
    } else {
        ""
    };
    let addresses = list(explained.iter().map(Failure::address)) + over;
    let is_built_in = proxy.is_none() && facts.distribution().is_one_process();
    let state = match proxy {
        Some(_) => "although kube-proxy runs",
        None if is_built_in => "which the built-in kube-proxy should do",
        None => "and kube-proxy does not run",
    };
    let message = match &stale {
        Some(fault) => format!("{fault}, {state}"),
        None => format!("no rule on this node translates the service address {addresses}, {state}"),
    };
    // With rules for other Services and no word from the API server, the address itself may be
    // wrong.
    let is_unconfirmed =
        facts.dns_service().is_none() && explained.iter().all(|failure| failure.hop() != Hop::Api);
    let may_be_wrong = has_other_rules && stale.is_none() && is_unconfirmed;
    let claim =
        Hypothesis::new(Reason::ServiceRulesMissing, "kube-proxy", message).stops(explained);
    let (source, seen) = (
        "iptables, nftables and IPVS",
        if has_other_rules {
            "have no current rule for it"
        } else {
            "have no service rules"
        },
    );
    let compare = Fix::new(
        Affects::Node,
        "compare kubelet's clusterDNS with the DNS Service",
    )
    .read("kubectl -n kube-system get services -l k8s-app=kube-dns");
    claim
        .observed(source, seen)
        .on_node_if(!may_be_wrong)
        .fixes(may_be_wrong.then_some(compare))
        .observed_if(
            "process kube-proxy",
            (!is_built_in)
                .then(|| proxy.map_or("none".to_owned(), |process| format!("pid {}", process.pid))),
        )
        .observed_if(
            "the node's own query",
            explained
                .iter()
                .any(misses_jump)
                .then_some("is translated, so the jump from PREROUTING is what is missing"),
        )
        .fix(restart_proxy(facts, proxy, is_built_in))
}

fn restart_proxy(facts: &Facts, proxy: Option<&Component>, is_built_in: bool) -> Fix {
    let pod = facts
        .pods
        .iter()
        .find(|pod| pod.namespace == "kube-system" && pod.name.starts_with("kube-proxy"));
    match (pod, proxy.and_then(|process| process.unit.as_ref())) {
        (Some(pod), _) => Fix::new(Affects::Pod, "read kube-proxy's log, and recreate its pod")
            .read(commands::in_node(
                facts,
                format!(
                    "tail -n 30 {}/*/*.log",
                    quote(format!(
                        "{}/kube-system_{}_{}",
                        facts
                            .kubelet
                            .get()
                            .map_or("/var/log/pods", |kubelet| &kubelet.pod_logs_dir),
                        pod.name,
                        pod.uid
                    ))
                ),
            ))
            .run_all(steps::cluster::recreate(facts, [pod])),
        (None, Some(unit)) => Fix::new(Affects::Node, "restart kube-proxy, and read its log")
            .run(steps::units::restart(facts, unit))
            .read(commands::journal(facts, unit)),
        (None, None) if is_built_in => Fix::new(
            Affects::Node,
            "restart the service that has kube-proxy built in, and read its log",
        )
        .run(steps::units::restart_kubelet(facts))
        .read(commands::journal(facts, &commands::kubelet_unit(facts))),
        (None, None) if facts.proxy_unit_exists => {
            Fix::new(Affects::Node, "start kube-proxy, and read its log")
                .run_all(steps::units::start(
                    facts,
                    &commands::system_unit("kube-proxy"),
                ))
                .read(commands::journal(
                    facts,
                    &commands::system_unit("kube-proxy"),
                ))
        }
        (None, None) => Fix::new(
            Affects::Node,
            "see why kube-proxy's pod does not run on this node",
        )
        .read(commands::pods_on_this_node(facts)),
    }
}
