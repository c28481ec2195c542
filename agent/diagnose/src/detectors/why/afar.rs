//! What the API server alone shows about a lookup that could not be made.

use std::net::IpAddr;

use node53_facts::{
    Facts, Library, NXDOMAIN, Outcome, Pod, Protocol,
    client::{Client, PodSpec},
    stub::{Reply, Transcript},
};

use super::{Inquiry, policy, service};
use crate::{
    hypothesis::Hypothesis,
    model::{
        Model,
        case::{Case, PastLimit, Stubs},
    },
    report::{Affects, Finding, Fix, Reason},
};

/// The lookup that a pod with kubelet's usual resolv.conf would make, if cluster DNS knew none of
/// the names.
pub fn supposed_case(facts: Facts, spec: &PodSpec, name: &str) -> Result<Case, PastLimit> {
    let service = facts.dns_service();
    let server = service
        .and_then(|own| own.addresses.first().copied())
        .unwrap_or(IpAddr::from([0; 4]));
    let domain = name
        .split_once(".svc.")
        .map(|(_, domain)| domain.trim_end_matches('.'));
    // A name's own domain may be the cluster's, unless it is nearly the usual one.
    let domain = domain
        .filter(|own| strsim::damerau_levenshtein(own, "cluster.local") > 2 && !own.is_empty());
    let (namespace, domain) = (&spec.namespace, domain.unwrap_or("cluster.local"));
    let client = Client {
        pod: Pod {
            namespace: namespace.clone(),
            name: spec.name.clone(),
            ..Pod::default()
        },
        resolv_conf: format!(
            "search {namespace}.svc.{domain} svc.{domain} {domain}\nnameserver {server}\noptions \
             ndots:5\n"
        ),
        programs: vec![(String::new(), Some(Library::Glibc))],
        ..Client::default()
    };
    let (stubs, mut transcript) = (Stubs::new(&client, name, None)?, Transcript::default());
    while let Some(query) = stubs
        .pending(&transcript, name)
        .into_iter()
        .find(|own| transcript.reply(own, 0).is_none())
    {
        transcript.record(
            query,
            vec![Reply::of(Outcome::Answered {
                code: NXDOMAIN,
                records: 0,
            })],
        );
    }
    Ok(Case {
        facts,
        ..Case::new(name, client, &stubs, transcript)?
    })
}

/// Each is a warning, since no query has shown it.
pub fn suspects(case: &Case) -> Vec<Finding> {
    let inquiry = Inquiry {
        case,
        model: &Model::new(&case.facts),
        report: None,
    };
    inquiry.judge(causes(&inquiry), Vec::new(), false)
}

fn causes(inquiry: &Inquiry) -> Vec<Hypothesis> {
    let case = inquiry.case;
    let Some(spec) = case.spec.get() else {
        return Vec::new();
    };
    let uses_nodes =
        spec.dns_policy == "Default" || (spec.host_network && spec.dns_policy == "ClusterFirst");
    if uses_nodes || spec.dns_policy == "None" {
        let is_clusters = case.service().is_some() || case.service_name().is_explicit;
        return Vec::from_iter((uses_nodes && is_clusters).then(|| nodes_resolver(inquiry, spec)));
    }
    let servers = case
        .facts
        .dns_service()
        .and_then(|own| own.addresses.first());
    let mut findings = servers
        .map(|&server| policy::denials(inquiry, server, Protocol::Udp, false))
        .unwrap_or_default();
    // Only a query can tell whether an outside name resolves.
    if case.service().is_none_or(|own| own.external_name.is_none()) {
        findings.extend(service::explain(inquiry).into_iter().flatten());
    }
    findings
}

fn nodes_resolver(inquiry: &Inquiry, spec: &PodSpec) -> Hypothesis {
    let policy = if spec.host_network {
        "ClusterFirstWithHostNet"
    } else {
        "ClusterFirst"
    };
    let message = "the pod gets the node's nameservers, which as a rule know no cluster name";
    Hypothesis::new(Reason::PodDnsSettings, inquiry.subject(), message)
        .in_cluster()
        .observed("dnsPolicy", &spec.dns_policy)
        .observed("hostNetwork", spec.host_network)
        .fix(Fix::new(
            Affects::Pod,
            format!("set dnsPolicy: {policy} in the pod's manifest, and recreate the pod"),
        ))
}
