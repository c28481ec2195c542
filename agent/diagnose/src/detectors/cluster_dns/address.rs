//! kubelet's `clusterDNS`, against the DNS Service.

use std::net::IpAddr;

use node53_facts::{Distribution, DnsService, Facts, Hop, Kubelet, Outcome, Pod, text::list};

use super::{OLD_PODS, changed_after_kubelet, resolves, unless_unapplied};
use crate::{
    detectors::{commands, kubelet_setting::KubeletSetting},
    hypothesis::{Effect, Hypothesis},
    model::Model,
    report::{Affects, Fix, Reason, Step},
};

entries! {
    ClusterDnsUnset =>
        "kubelet has no `clusterDNS`, so pods get the node's nameservers and cannot resolve cluster names.",
        "kubelet's effective settings are read.",
        "Set `clusterDNS` to the DNS Service's address, restart kubelet and recreate the pods.",
        "pod event": "kubelet does not have ClusterDNS IP configured and cannot create Pod using";

    ClusterDnsMismatch =>
        "kubelet's `clusterDNS` is not the DNS Service's cluster IP, so pods get the wrong nameserver. A second entry that resolves no cluster names is a warning.",
        "The two addresses are compared. An address that resolves cluster names, or belongs to a node-local cache, is not reported.",
        "Set `clusterDNS` to the Service's address, restart kubelet and recreate the pods.";
}

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let kubelet =
        super::configured_kubelet(model).filter(|_| super::cache::down(model).is_none())?;
    match kubelet.cluster_dns.value.first() {
        Some(&given) => {
            mismatch(model, kubelet, given).or_else(|| foreign_fallback(model, kubelet))
        }
        None => Some(unset(model.facts, kubelet)),
    }
}

fn setting<'a>(kubelet: &'a Kubelet, old: &'a str) -> KubeletSetting<'a> {
    KubeletSetting {
        key: "clusterDNS",
        flag: "cluster-dns",
        origin: &kubelet.cluster_dns.origin,
        old,
    }
}

fn unset(facts: &Facts, kubelet: &Kubelet) -> Hypothesis {
    let right = facts
        .dns_service()
        .and_then(|service| service.addresses.first().copied());
    let setting = setting(kubelet, "");
    let message = "kubelet has no clusterDNS, so pods get the node's nameservers and cannot resolve cluster names";
    Hypothesis::new(Reason::ClusterDnsUnset, "kubelet", message)
        .breaks(unless_unapplied(kubelet))
        .on_node(setting.place(facts), "empty")
        .fix(unset_fix(facts, &setting, right))
}

fn mismatch(model: &Model, kubelet: &Kubelet, given: IpAddr) -> Option<Hypothesis> {
    let (facts, service) = (model.facts, model.facts.dns_service());
    let service = service.filter(|service| !service.addresses.contains(&given))?;
    let right = *service
        .addresses
        .iter()
        .find(|own| own.is_ipv4() == given.is_ipv4())
        .or(service.addresses.first())?;
    let answer = model.path.answer_from(given);
    let is_held_here =
        model.is_local(given) && facts.sockets.iter().any(|socket| socket.address == given);
    // A cloud's own server may be meant, unless it says that it knows no cluster name.
    let may_be_meant = model.is_outside_nameserver(given) && !answer.is_some_and(Outcome::arrived);
    let may_be_cache = is_held_here && (answer.is_none() || facts.dns_pods.error().is_some());
    if resolves(answer) || model.cache_at(given).is_some() || may_be_cache || may_be_meant {
        return None;
    }
    let old = given.to_string();
    let setting = setting(kubelet, &old);
    let message =
        format!("kubelet gives pods the nameserver {given}, but the DNS Service is at {right}");
    let mut found = Hypothesis::new(Reason::ClusterDnsMismatch, "kubelet", message)
        .breaks(answer.map(|_| Effect::Lookups))
        .on_node(setting.place(facts), list(&kubelet.cluster_dns.value));
    if was_replaced(model, service) && kubelet.changed_since_start.is_none() {
        let summary = format!(
            "make the Service {} anew, with the clusterIP {given}",
            service.name
        );
        found = found
            .in_cluster()
            .observed("the Service", "is newer than kubelet and its pods")
            .fix(Fix::new(Affects::Cluster, summary));
    }
    let name = format!("the Service {}/{}", service.namespace, service.name);
    let found = found
        .observed(name, list(&service.addresses))
        .observed_if(format_args!("a query to {given}"), answer);
    Some(
        found
            .fixes(start_cache(facts, given))
            .fix(set_to(facts, &setting, right)),
    )
}

/// Whether the Service was made anew under a running node. At a cluster's birth, it comes before
/// any pod starts.
fn was_replaced(model: &Model, service: &DnsService) -> bool {
    let created_at = service.spec.get().and_then(|spec| spec.created_at);
    let is_older = |pod: &Pod| created_at.is_some_and(|at| pod.created_at < at);
    changed_after_kubelet(model, created_at) && model.networked_pods().any(is_older)
}

fn set_to(facts: &Facts, setting: &KubeletSetting, address: IpAddr) -> Fix {
    setting.fix(
        facts,
        &format!("set clusterDNS to {address}"),
        &address.to_string(),
        &[],
        Some(OLD_PODS),
    )
}

fn unset_fix(facts: &Facts, setting: &KubeletSetting, right: Option<IpAddr>) -> Fix {
    match right {
        _ if facts.distribution() == Distribution::Microk8s => {
            Fix::new(Affects::Cluster, "turn MicroK8s's DNS add-on on")
                .run(Step::change("microk8s enable dns", "microk8s disable dns"))
                .risk(OLD_PODS)
        }
        Some(right) => set_to(facts, setting, right),
        None => {
            Fix::new(Affects::Node, "set clusterDNS to the DNS Service's address").risk(OLD_PODS)
        }
    }
}

/// A second nameserver that was meant as a fallback, and is no cluster DNS. musl asks all of them
/// at once.
fn foreign_fallback(model: &Model, kubelet: &Kubelet) -> Option<Hypothesis> {
    let (service, servers) = (model.facts.dns_service()?, &kubelet.cluster_dns.value);
    let (&first, &second) = servers.first().zip(servers.get(1))?;
    let answer = model
        .path
        .answer_from(second)
        .filter(|&answer| !resolves(Some(answer)))?;
    let is_clusters = service.addresses.contains(&second)
        || model.is_local(second)
        || model.endpoint_at(second).is_some();
    let has_failed = model
        .path
        .failing(Hop::Service)
        .any(|target| target.address.ip() == second);
    if is_clusters || !has_failed || !resolves(model.path.answer_from(first)) {
        return None;
    }
    let place = setting(kubelet, "").place(model.facts);
    let message = format!(
        "kubelet gives pods a second nameserver, {second}, that does not resolve cluster names"
    );
    let fix = Fix::new(
        Affects::Node,
        format!("remove {second} from {place}, and restart kubelet"),
    )
    .risk(OLD_PODS);
    let finding = Hypothesis::new(Reason::ClusterDnsMismatch, "kubelet", message)
        .breaks([Effect::Flows(Hop::Service, second)])
        .on_node(place, list(servers))
        .observed(format_args!("a query to {second}"), answer)
        .inferred(
            "who is affected",
            format_args!("musl asks both at once, and others ask it when {first} is slow"),
        );
    Some(finding.fixes(start_cache(model.facts, second)).fix(fix))
}

fn start_cache(facts: &Facts, address: IpAddr) -> Option<Fix> {
    let fix = Fix::new(
        Affects::Node,
        "if that address is NodeLocal DNSCache's, get its pod running here",
    );
    matches!(address, IpAddr::V4(own) if own.is_link_local())
        .then(|| fix.read(commands::pods_on_this_node(facts)))
}
