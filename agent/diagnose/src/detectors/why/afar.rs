//! What the API server alone shows about a lookup that could not be made.

use node53_facts::{
    Fact, Facts, Library, NXDOMAIN, Outcome, Pod, Protocol,
    client::{Client, NAMESPACE_LABEL, PodSpec, Policies},
    known::enforcers::{Enforcer, Engine},
    stub::{Reply, Transcript},
    text::{count, escaped},
};

use super::{Inquiry, policy, service};
use crate::{
    detectors::policy_words::has_range,
    hypothesis::Hypothesis,
    model::{
        Model,
        case::{Case, PastLimit, Stubs},
        network_policy::{Connection, Direction, supposed},
    },
    report::{Affects, Answer, Fix, Reason},
};

/// The lookup that a pod with kubelet's usual resolv.conf would make, if cluster DNS knew none of
/// the names.
pub fn supposed_case(facts: Facts, spec: &PodSpec, name: &str) -> Result<Case, PastLimit> {
    let service = facts.dns_service();
    let server = service
        .and_then(|own| own.addresses.first().copied())
        .unwrap_or(supposed::dns_service().addresses[0]);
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

/// No query has shown anything, so the status is `unknown` and each finding a warning. `state` says why.
pub fn explain(mut case: Case, state: &str) -> Answer {
    let mut unverified = unread(&case);
    unverified.extend(suppose_dns_pods(&mut case));
    let inquiry = Inquiry {
        case: &case,
        model: &Model::new(&case.facts),
        report: None,
    };
    let findings = inquiry.judge(causes(&inquiry), Vec::new(), false);
    unverified.extend(policy::undecided(&inquiry));
    let summary = match (findings.first(), &unverified[..]) {
        (Some(first), _) => format!("the API server shows that {}", first.message),
        (None, []) => "its settings, the Service and the policies show no fault".to_owned(),
        (None, _) => format!("{} could not be verified", count(unverified.len(), "thing")),
    };
    let (facts, summary) = (
        &case.facts,
        format!("{summary}; no query was sent, since {state}"),
    );
    Answer {
        findings,
        unverified: unverified.iter().map(escaped).collect(),
        ..Answer::unknown(
            &facts.node_name,
            facts.collected_at,
            &case.client.pod.full_name(),
            &case.name,
            &summary,
        )
    }
}

fn unread(case: &Case) -> Vec<String> {
    let errors = [
        case.services.error(),
        case.members.error(),
        case.policies.error(),
    ];
    let mut unread: Vec<String> = errors
        .into_iter()
        .flatten()
        .map(|error| format!("{} ({})", error.what, error.cause))
        .collect();
    if case.has_other_services && case.services.get().is_some() && case.service().is_none() {
        unread.push("the Services of other namespaces, which you may not list".to_owned());
    }
    if case.policies.get().is_some() {
        unread.extend(policy::unread(case));
    }
    if case
        .spec
        .get()
        .is_some_and(|spec| spec.dns_policy == "None")
    {
        unread.push("the pod's own nameservers and search list, under dnsPolicy: None".to_owned());
    }
    unread
}

/// For a user who may not see the DNS pods, a stand-in that some rule admits, if any can be.
/// Returns what is then left open.
fn suppose_dns_pods(case: &mut Case) -> Option<String> {
    let engine =
        Enforcer::of_api_groups(&case.policy_groups).map_or(Engine::Standard, |own| own.engine);
    let (Fact::Read(all), Fact::Read(spec)) = (&mut case.policies, &mut case.spec) else {
        return None;
    };
    if spec.addresses.is_empty() {
        spec.addresses.push(supposed::POD_ADDRESS);
    }
    if !all.dns_pods.is_empty() {
        return None;
    }
    // A range may hold the address of a cache on the node.
    if !has_range(&Vec::from_iter(&all.policies), Direction::Egress) {
        let (service, pod) = (supposed::dns_service(), supposed::dns_pod());
        let labels = all
            .namespace_labels
            .entry(pod.namespace.clone())
            .or_default();
        labels.insert(NAMESPACE_LABEL.to_owned(), pod.namespace.clone());
        all.dns_pods.push(pod);
        let lets_through = |world: &Policies| {
            let ways = Connection::through(&service, spec, &world.dns_pods, Protocol::Udp, engine);
            ways.iter()
                .flatten()
                .any(|way| way.denials(world).is_empty())
        };
        if let Some(world) = supposed::favourable_worlds(all)
            .into_iter()
            .find(lets_through)
        {
            *all = world;
        }
        case.facts.cluster.dns_service = Fact::Read(service);
    }
    Some("the DNS pods, their own policies, and whether your policies name their labels and addresses".to_owned())
}

fn causes(inquiry: &Inquiry) -> Vec<Hypothesis> {
    let case = inquiry.case;
    let Some(spec) = case.spec.get() else {
        return Vec::new();
    };
    let uses_nodes =
        spec.dns_policy == "Default" || (spec.host_network && spec.dns_policy == "ClusterFirst");
    if uses_nodes || spec.dns_policy == "None" {
        let name = case.service_name();
        let is_clusters = case.service().is_some()
            || name.is_explicit
            || !name
                .near(case.services.list().unwrap_or_default())
                .is_empty();
        return Vec::from_iter((uses_nodes && is_clusters).then(|| nodes_resolver(inquiry, spec)));
    }
    let server = case
        .facts
        .dns_service()
        .and_then(|own| own.addresses.first());
    let mut findings = server
        .map(|&server| policy::denials(inquiry, server, Protocol::Udp, false))
        .unwrap_or_default();
    if !policy::unread(case).is_empty() {
        findings
            .iter_mut()
            .for_each(|own| own.message += ", unless a policy that was not read allows it");
    }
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
