//! Cluster DNS answers, and what it says is not true.

use node53_facts::{
    Effect as LineEffect, Hop, NOERROR, Outcome, Pod, Probe, RecordKind,
    text::{list, quote},
};

use super::names::{in_corefile, logged};
use crate::{
    detectors::{corefile_words, steps},
    hypothesis::{Effect, Hypothesis},
    model::{
        Model,
        lookup::{Dispute, Flaw, Lookups},
    },
    report::{Affects, Evidence, Fix, Reason},
};

entries! {
    WrongAddress =>
        "A Service's name resolves to an address that the Service does not have.",
        "The answers of cluster DNS and of each replica are compared with the Service's `clusterIPs`. `why` also compares the pod's hosts file. A line of the Corefile that is written to give the address makes it `info`.",
        "Recreate the replica in the finding, or correct the `hostAliases` entry, cache or proxy that gives the address.";

    DnsRecordsStale =>
        "A DNS pod does not know a Service that exists. Its watch of the API server has stopped bringing changes.",
        "`check` asks each replica for the newest Service that is over 35 s old, and `why` for the Service in hand.",
        "Recreate that DNS pod.";

    RecordTypeFails =>
        "A name resolves, but queries for one of its record types, such as AAAA, time out or get SERVFAIL.",
        "AAAA, SRV and PTR are queried for the `kubernetes` Service, and AAAA for outside names, beside a query that works. A filter that answers them with no record is no fault.",
        "Give the `template` in the finding a `fallthrough`, or fix the upstream that drops the type.";
}

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let lookups = Lookups::new(model);
    let mut found: Vec<Hypothesis> = Vec::new();
    for own in lookups
        .disputes()
        .iter()
        .filter_map(|dispute| word(&lookups, dispute))
    {
        if found
            .iter()
            .all(|known| (known.reason, &known.subject) != (own.reason, &own.subject))
        {
            found.push(own);
        }
    }
    found
}

/// `None` where it is meant, or may be.
pub fn word(lookups: &Lookups, dispute: &Dispute) -> Option<Hypothesis> {
    let found = match dispute.flaw {
        Flaw::WrongAddress => wrong_address(lookups, dispute),
        _ if dispute.is_deliberate() || lookups.may_be_hidden(dispute) => return None,
        Flaw::Missing if dispute.record.is_of_each_replica() => stale(lookups, dispute),
        Flaw::Missing | Flaw::Fails => type_fails(lookups, dispute),
    };
    let told = |probe: &&Probe| {
        let asked = &probe.question;
        Evidence::observed(
            format_args!(
                "{} {}, of {}",
                asked.kind,
                asked.name,
                server(lookups.model, probe)
            ),
            answer(probe),
        )
    };
    Some(
        found
            .with_evidence(dispute.wrong.iter().chain(dispute.right.first()).map(told))
            .with_evidence(corefile_words::evidence(&dispute.lines))
            .with_evidence(logged(lookups, &dispute.record.name)),
    )
}

fn answer(probe: &Probe) -> String {
    match probe.outcome {
        Outcome::Answered {
            code: NOERROR,
            records: 0,
        } => "no record".to_owned(),
        _ if probe.addresses.is_empty() => probe.outcome.to_string(),
        _ => list(&probe.addresses),
    }
}

fn server(model: &Model, probe: &Probe) -> String {
    let address = probe.question.target.ip();
    match model.endpoint_at(address).map(|endpoint| &endpoint.pod) {
        Some(Some(pod)) => format!("the DNS pod {pod}"),
        Some(None) => format!("the DNS pod at {address}"),
        None if model.cache_at(address).is_some() => format!("NodeLocal DNSCache at {address}"),
        None => format!("the nameserver {address}"),
    }
}

/// Who is wrong, as one subject.
fn culprit(model: &Model, dispute: &Dispute) -> String {
    match &dispute.wrong[..] {
        [only] => server(model, only),
        _ if dispute.right.is_empty() => "every DNS pod".to_owned(),
        several => format!("each of {} DNS pods", several.len()),
    }
}

fn is_of_replicas(model: &Model, dispute: &Dispute) -> bool {
    model
        .endpoint_at(dispute.wrong[0].question.target.ip())
        .is_some()
}

fn service_of(dispute: &Dispute) -> String {
    let service = dispute.record.service;
    service.map_or(String::new(), |own| {
        format!("{}/{}", own.namespace, own.name)
    })
}

fn wrong_address(lookups: &Lookups, dispute: &Dispute) -> Hypothesis {
    let (model, record, service) = (lookups.model, &dispute.record, service_of(dispute));
    let giver = match dispute.is_deliberate() {
        true => format!("the Corefile's {}", corefile_words::lines(&dispute.lines)),
        false => culprit(model, dispute),
    };
    let message = format!(
        "{giver} gives {} the address {}, and the Service {service} is at {}",
        record.name,
        answer(dispute.wrong[0]),
        list(record.addresses())
    );
    let found = Hypothesis::new(
        Reason::WrongAddress,
        format_args!("service/{service}"),
        message,
    );
    let correct = in_corefile(
        lookups,
        format_args!(
            "if that is not meant, {}",
            corefile_words::remedy(&dispute.lines)
        ),
    );
    if dispute.is_deliberate() {
        return found.harmless().in_cluster().fix(correct);
    }
    // The replicas are right, and pods never hear them.
    let is_intercepted = !is_of_replicas(model, dispute) && !dispute.right.is_empty();
    let found = found
        .breaks((is_intercepted && *record == lookups.control()).then_some(Effect::RequiredName));
    renewed(
        lookups,
        dispute,
        found.fixes((!dispute.lines.is_empty()).then_some(correct)),
    )
}

fn stale(lookups: &Lookups, dispute: &Dispute) -> Hypothesis {
    let (model, service) = (lookups.model, service_of(dispute));
    let message = format!(
        "{} does not know the Service {service}: its view of the cluster is stale",
        culprit(model, dispute)
    );
    let age = dispute
        .record
        .service
        .and_then(|own| own.created_at)
        .map(|at| model.seconds_since(at));
    let is_control = dispute.record == lookups.control();
    let found = Hypothesis::new(Reason::DnsRecordsStale, "dns-endpoints", message)
        .breaks(
            Effect::on_hop(model, Hop::Service)
                .into_iter()
                .filter(|_| is_control),
        )
        .observed(
            format_args!("the Service {service}"),
            format_args!("is at {}", list(dispute.record.addresses())),
        )
        .observed_if("it was made", age.map(|age| format!("{age} s ago")));
    renewed(lookups, dispute, found)
}

/// With the domain, the causes and the fixes of a server whose data are old.
fn renewed(lookups: &Lookups, dispute: &Dispute, found: Hypothesis) -> Hypothesis {
    let model = lookups.model;
    let address = dispute.wrong[0].question.target.ip();
    if let Some(cache) = model.cache_at(address) {
        let fix = Fix::new(
            Affects::Pod,
            "read this node's DNS cache's Corefile, and recreate its pod",
        );
        return found.fix(fix.run_all(steps::cluster::recreate(model.facts, [cache.pod()])));
    } else if !is_of_replicas(model, dispute) {
        let summary = format!(
            "find what answers for {address} on this node: a DNS proxy of the CNI or of a mesh, a cache, or a NAT rule"
        );
        return found.fix(Fix::new(Affects::Node, summary));
    }
    let namespace = model
        .facts
        .dns_service()
        .map_or("kube-system", |own| &own.namespace);
    let endpoints = dispute
        .wrong
        .iter()
        .filter_map(|probe| model.endpoint_at(probe.question.target.ip()));
    let names: Vec<&String> = endpoints.filter_map(|own| own.pod.as_ref()).collect();
    let is_wrong = |pod: &&Pod| pod.namespace == namespace && names.contains(&&pod.name);
    let here: Vec<&Pod> = model.facts.pods.iter().filter(is_wrong).collect();
    let names_api = model
        .servers()
        .flat_map(|server| server.blocks())
        .any(|block| block.names_api);
    let own_api = "get the API server that the Corefile's kubernetes plugin names, by endpoint or kubeconfig, to answer";
    let log = names.first().map(|name| {
        format!(
            "kubectl -n {} logs --tail 30 {}",
            quote(namespace),
            quote(name)
        )
    });
    let mut recreate = Fix::new(
        Affects::Pod,
        format_args!(
            "recreate {}, which then lists the Services anew",
            list(&names)
        ),
    );
    recreate = log.into_iter().fold(recreate, Fix::read);
    found
        .in_cluster()
        .depends_on((!here.is_empty()).then_some(Effect::Hop(Hop::Api)))
        .depends_on(here.iter().map(|pod| Effect::DnsPod(pod.uid.clone())))
        .fixes(names_api.then(|| Fix::new(Affects::Cluster, own_api)))
        .fix(
            recreate
                .run_all(
                    (!names.is_empty())
                        .then(|| steps::cluster::recreate_named(model.facts, namespace, &names)),
                )
                .risk_if(dispute.right.is_empty().then_some(
                    "If the API server is out of their reach, the new pods resolve nothing.",
                )),
        )
}

fn type_fails(lookups: &Lookups, dispute: &Dispute) -> Hypothesis {
    let (record, first) = (&dispute.record, dispute.wrong[0]);
    let (kind, upstreams) = (record.kind, lookups.failing_upstreams(record));
    let name = if record.name == "." {
        "outside names"
    } else {
        &record.name
    };
    let symptom = match first.outcome {
        Outcome::Timeout => format!("{kind} queries for {name} get no answer"),
        _ => format!("{kind} queries for {name} get {}", answer(first)),
    };
    let servers = list(upstreams.iter().map(|probe| probe.question.target.ip()));
    let (message, fix) = match &dispute.lines[..] {
        [only] if only.effect == LineEffect::TakesAll => (
            format!(
                "{symptom}: the Corefile's {} has no fallthrough",
                corefile_words::lines(&dispute.lines)
            ),
            in_corefile(lookups, corefile_words::remedy(&dispute.lines)),
        ),
        _ if !upstreams.is_empty() => (
            format!("{symptom}: the upstream {servers} fails them too"),
            Fix::new(
                Affects::Cluster,
                format_args!("make {servers} answer {kind} queries, or forward to another server"),
            ),
        ),
        _ => (
            format!("{symptom}, while other queries are answered"),
            in_corefile(
                lookups,
                format_args!(
                    "look for a line of the Corefile that takes {kind} queries, and at the DNS pods' logs"
                ),
            ),
        ),
    };
    let waits = "most programs ask for A and AAAA together, and wait for both";
    let effect = if first.outcome == Outcome::Timeout {
        Effect::Loss
    } else {
        Effect::Errors
    };
    Hypothesis::new(
        Reason::RecordTypeFails,
        format_args!("type/{kind}"),
        message,
    )
    .breaks((dispute.flaw == Flaw::Fails).then_some(effect))
    .harmless_if(dispute.flaw == Flaw::Missing)
    .in_cluster_if(
        !dispute.lines.is_empty()
            || !upstreams.is_empty()
            || lookups
                .model
                .cache_link(first.question.target.ip())
                .is_none(),
    )
    .with_evidence((kind == RecordKind::Aaaa).then(|| Evidence::inferred("who is affected", waits)))
    .fix(fix)
}
