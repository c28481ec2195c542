//! A `dnsPolicy` or `dnsConfig` that gives the pod the wrong resolver for the name.

use std::net::IpAddr;

use node53_facts::{
    Pod,
    text::{is_in_zone, list, quote},
};
use serde_json::{Value, json};

use super::Inquiry;
use crate::{
    detectors::steps,
    hypothesis::Hypothesis,
    report::{Affects, Fix, Reason},
};

/// Where the pod's nameservers come from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    DefaultPolicy,
    /// `ClusterFirst` means `Default` on the host's network.
    HostNetwork,
    DnsConfig,
    /// kubelet's `clusterDNS` when the pod was made, or the pod's own edit.
    Kubelet,
    /// The pod's spec is out of sight.
    Unknown,
}

fn origin(inquiry: &Inquiry, server: IpAddr) -> Origin {
    match inquiry.case.spec.get() {
        Some(spec) if spec.dns_policy == "None" || spec.nameservers.contains(&server) => {
            Origin::DnsConfig
        }
        Some(spec) if spec.dns_policy == "Default" => Origin::DefaultPolicy,
        Some(spec) if spec.dns_policy == "ClusterFirst" && spec.host_network => Origin::HostNetwork,
        Some(_) => Origin::Kubelet,
        None => Origin::Unknown,
    }
}

fn gives(inquiry: &Inquiry, origin: Origin) -> String {
    let policy = inquiry.case.spec.get().map(|spec| spec.dns_policy.as_str());
    match origin {
        Origin::DefaultPolicy => {
            "dnsPolicy: Default gives the pod the node's nameserver".to_owned()
        }
        Origin::HostNetwork => "hostNetwork without dnsPolicy: ClusterFirstWithHostNet gives the \
                                pod the node's nameserver"
            .to_owned(),
        Origin::DnsConfig => {
            format!(
                "dnsPolicy: {} and its dnsConfig give the pod the nameserver",
                policy.unwrap_or_default()
            )
        }
        Origin::Kubelet => "kubelet's earlier settings, or the pod's own edit of resolv.conf, \
                            give it the nameserver"
            .to_owned(),
        Origin::Unknown => "the pod, whose spec could not be read, has the nameserver".to_owned(),
    }
}

/// A pod's own spec cannot be changed.
pub fn change_spec(inquiry: &Inquiry, summary: &str, spec: Value) -> Fix {
    match steps::cluster::patch_pod_spec(&inquiry.case.facts, &inquiry.case.client.pod, spec) {
        Some(step) => Fix::new(Affects::Pod, summary)
            .run(step)
            .risk("This restarts the workload's pods."),
        None => Fix::new(
            Affects::Pod,
            format_args!("{summary} in the pod's manifest, and recreate the pod"),
        ),
    }
}

/// Its `dnsPolicy`, its `dnsConfig`, kubelet and the pod itself can each have chosen a nameserver.
fn read_spec(pod: &Pod, policy: &str) -> Fix {
    let summary = format!(
        "read its dnsPolicy and dnsConfig; it asks cluster DNS under {policy} with no nameservers"
    );
    Fix::new(Affects::Pod, summary).read(format!(
        "kubectl -n {} get pod {} -o jsonpath='{{.spec.dnsPolicy}} {{.spec.dnsConfig}}'",
        quote(&pod.namespace),
        quote(&pod.name)
    ))
}

fn word(inquiry: &Inquiry, server: IpAddr, flaw: &str) -> Hypothesis {
    let (case, origin) = (inquiry.case, origin(inquiry, server));
    let config = &case.lookup().config;
    let is_by_turns = config.rotate && config.nameservers.len() > 1;
    let turns = if is_by_turns {
        "; with the option rotate, some lookups go there first"
    } else {
        ""
    };
    let message = format!("{} {server}, {flaw}{turns}", gives(inquiry, origin));
    let policy = if case.client.pod.host_network {
        "ClusterFirstWithHostNet"
    } else {
        "ClusterFirst"
    };
    let (reason, fix) = match origin {
        Origin::Kubelet => (
            Reason::PodResolverStale,
            Fix::new(Affects::Pod, "recreate the pod")
                .run_all(steps::cluster::recreate(&case.facts, [&case.client.pod])),
        ),
        Origin::DnsConfig => {
            let given = case.spec.each(|spec| &spec.nameservers);
            let kept: Vec<IpAddr> = given.copied().filter(|own| *own != server).collect();
            let mut summary = format!("take {server} out of dnsConfig.nameservers");
            let mut spec = json!({"dnsConfig": {"nameservers": kept}});
            if !case
                .lookup()
                .config
                .nameservers
                .iter()
                .any(|&own| case.is_cluster_dns(own))
            {
                (summary, spec["dnsPolicy"]) = (
                    format!("{summary}, and set dnsPolicy: {policy}"),
                    policy.into(),
                );
            }
            (Reason::PodDnsSettings, change_spec(inquiry, &summary, spec))
        }
        Origin::Unknown => (Reason::PodDnsSettings, read_spec(&case.client.pod, policy)),
        Origin::DefaultPolicy | Origin::HostNetwork => (
            Reason::PodDnsSettings,
            change_spec(
                inquiry,
                &format!("set dnsPolicy: {policy}"),
                json!({"dnsPolicy": policy}),
            ),
        ),
    };
    Hypothesis::new(reason, inquiry.subject(), message)
        .in_cluster()
        .observed(
            "the pod's nameservers",
            list(&case.lookup().config.nameservers),
        )
        .observed("cluster DNS", list(inquiry.model.cluster_dns()))
        .fix(fix)
}

/// `None` for cluster DNS, which the pod did not choose.
pub fn dead_nameserver(inquiry: &Inquiry, server: IpAddr) -> Option<Hypothesis> {
    if inquiry.case.lookup().config.names_no_server {
        let message = if inquiry.case.client.resolv_conf.contains('\r') {
            "the lines of the pod's resolv.conf end in carriage returns, so its library reads no \
             nameserver and asks 127.0.0.1"
        } else {
            "the pod's resolv.conf names no nameserver that its library can read, so it asks \
             127.0.0.1"
        };
        let fix = Fix::new(
            Affects::Pod,
            "correct what writes or mounts the pod's /etc/resolv.conf, and recreate the pod",
        );
        return Some(
            Hypothesis::new(Reason::PodDnsSettings, inquiry.subject(), message)
                .in_cluster()
                .fix(fix),
        );
    }
    let is_inside = server.is_loopback() && !inquiry.case.client.pod.host_network;
    let flaw = if is_inside {
        "which is the pod itself, where nothing answers"
    } else {
        "which does not answer"
    };
    (!inquiry.case.is_cluster_dns(server)).then(|| word(inquiry, server, flaw))
}

pub fn explain(inquiry: &Inquiry) -> Option<Hypothesis> {
    let (case, lookup) = (inquiry.case, inquiry.case.lookup());
    let (name, services) = (
        case.service_name(),
        case.services.list().unwrap_or_default(),
    );
    let is_short = name
        .readings
        .first()
        .is_some_and(|reading| reading.is_short);
    let is_clusters =
        name.is_explicit || case.service().is_some() || (case.services.get().is_none() && is_short);
    let mut answering = lookup
        .sent
        .iter()
        .filter(|(_, reply)| reply.code().is_some())
        .map(|(query, _)| query.server);
    let stranger = answering
        .clone()
        .find(|&server| !case.is_cluster_dns(server));
    let asks_cluster_dns = answering.any(|server| case.is_cluster_dns(server));
    match stranger {
        Some(server) if is_clusters || (!asks_cluster_dns && !name.near(services).is_empty()) => {
            let cause = inquiry.node_cause(&[Reason::ClusterDnsUnset, Reason::ClusterDnsMismatch]);
            let cause = cause.filter(|_| origin(inquiry, server) == Origin::Kubelet);
            cause.or_else(|| {
                Some(word(
                    inquiry,
                    server,
                    "which does not know the cluster's names",
                ))
            })
        }
        Some(server) if !asks_cluster_dns => Some(outside_name(inquiry, server)),
        _ => missing_search_list(inquiry).filter(|_| is_clusters),
    }
}

/// The pod's own server has answered, so the setting is the place to look and not the fault.
fn outside_name(inquiry: &Inquiry, server: IpAddr) -> Hypothesis {
    let (case, lookup) = (inquiry.case, inquiry.case.lookup());
    let last = lookup
        .sent
        .iter()
        .rfind(|(query, _)| query.name == case.bare_name())
        .or(lookup.sent.last());
    let answer = last.map(|(_, reply)| reply.to_string()).unwrap_or_default();
    let message = format!(
        "{} {server}, whose answer for {} is {answer}",
        gives(inquiry, origin(inquiry, server)),
        case.bare_name()
    );
    let fix = format!(
        "correct the name, or look at {server}; with dnsPolicy: ClusterFirst the pod would ask \
         cluster DNS"
    );
    Hypothesis::new(
        Reason::NameNotFound,
        format_args!("name/{}", case.bare_name()),
        message,
    )
    .fix(Fix::new(Affects::Pod, fix))
}

fn missing_search_list(inquiry: &Inquiry) -> Option<Hypothesis> {
    let (case, domain) = (inquiry.case, inquiry.case.cluster_domain());
    let has_domain = |own: &node53_facts::stub::Lookup| {
        own.config
            .search
            .iter()
            .any(|own| is_in_zone(own.trim_end_matches('.'), domain))
    };
    if case
        .lookups
        .iter()
        .chain(&case.by_other_libraries)
        .any(has_domain)
        || is_in_zone(case.bare_name(), domain)
    {
        return None;
    }
    let searches = [
        format!("{}.svc.{domain}", case.client.pod.namespace),
        format!("svc.{domain}"),
        domain.to_owned(),
    ];
    let policy = case.spec.get().map_or(String::new(), |spec| {
        format!(", under dnsPolicy: {},", spec.dns_policy)
    });
    let message = format!(
        "the pod's search list{policy} lacks svc.{domain}, so only a Service's full name resolves"
    );
    let summary = format!("put {} into dnsConfig.searches", list(&searches));
    let finding = Hypothesis::new(Reason::PodDnsSettings, inquiry.subject(), message).in_cluster();
    Some(finding.fix(change_spec(
        inquiry,
        &summary,
        json!({"dnsConfig": {"searches": searches}}),
    )))
}
