//! A name that is, or is meant to be, a Service's.

use node53_facts::{
    NOERROR, NXDOMAIN,
    client::{Members, Service},
    text::{is_in_zone, list},
};

use super::{Inquiry, chain, outside};
use crate::{
    detectors::{lookup::names, steps::cluster::Object},
    hypothesis::Hypothesis,
    model::service_name::Reading,
    report::{Affects, Fix, Reason},
};

fn claim(
    reason: Reason,
    namespace: &str,
    name: &str,
    message: impl std::fmt::Display,
) -> Hypothesis {
    Hypothesis::new(reason, format_args!("service/{namespace}/{name}"), message).in_cluster()
}

/// The shortest name by which the pod's search list finds it.
fn working_name(inquiry: &Inquiry, reading: &Reading, service: &Service) -> String {
    let (domain, lookup) = (inquiry.case.cluster_domain(), inquiry.case.lookup());
    let port = inquiry
        .case
        .service_name()
        .port
        .map_or(String::new(), |port| port + ".");
    let full = port + &reading.full_name(service, domain);
    match full.strip_suffix(&format!(".svc.{domain}")) {
        Some(short)
            if lookup.config.cluster_domain() == Some(domain)
                && short.matches('.').count() < lookup.config.ndots =>
        {
            format!("{short}, or in full {full}")
        }
        _ => full,
    }
}

pub fn explain(inquiry: &Inquiry) -> Option<Vec<Hypothesis>> {
    let (case, lookup) = (inquiry.case, inquiry.case.lookup());
    let (name, services) = (case.service_name(), case.services.get()?);
    let in_cluster = || {
        lookup
            .sent
            .iter()
            .filter(|(query, _)| is_in_zone(&query.name, case.cluster_domain()))
    };
    if let Some((reading, service)) = name.exact(services) {
        return match &service.external_name {
            _ if !case.was_service_asked_for() => Some(vec![misspelt(inquiry, reading, service)]),
            None if let Some(port) = name
                .port
                .as_ref()
                .filter(|port| !service.ports.contains(port)) =>
            {
                Some(vec![no_such_port(service, port)])
            }
            Some(target) => Some(dangling(inquiry, service, target)),
            None if service.is_headless => headless(
                inquiry,
                reading,
                service,
                case.members.get().cloned().unwrap_or_default(),
            )
            .map(|own| vec![own]),
            None => None,
        };
    }
    let is_denied = in_cluster().all(|(_, reply)| matches!(reply.code(), Some(NOERROR | NXDOMAIN)));
    let near = name.near(services);
    let is_meant = !near.is_empty()
        || (name.is_plausible(services) && (name.is_explicit || outside::fault(inquiry).is_none()));
    let reading = name.readings.first().filter(|_| is_denied && is_meant)?;
    Some(vec![not_found(inquiry, reading, &near)])
}

fn misspelt(inquiry: &Inquiry, reading: &Reading, service: &Service) -> Hypothesis {
    let (namespace, name, working) = (
        &service.namespace,
        &service.name,
        working_name(inquiry, reading, service),
    );
    let message = format!(
        "the Service {namespace}/{name} exists, but not under that name: ask for {working}"
    );
    claim(Reason::ServiceNotFound, namespace, name, message)
        .observed("the cluster domain", inquiry.case.cluster_domain())
        .fix(Fix::new(Affects::Pod, format_args!("ask for {working}")))
}

fn no_such_port(service: &Service, port: &str) -> Hypothesis {
    let (namespace, name) = (&service.namespace, &service.name);
    let message = format!("the Service {namespace}/{name} has no port for {port}");
    claim(Reason::ServiceNotFound, namespace, name, message)
        .observed("its named ports", list(&service.ports))
        .fix(Fix::new(Affects::Pod, "ask for one of its ports, or give the port that name: only a named port has an SRV record"))
}

fn not_found(inquiry: &Inquiry, reading: &Reading, near: &[&Service]) -> Hypothesis {
    let (namespace, name) = (&reading.namespace, &reading.service);
    let whose = if reading.is_short {
        "the pod's namespace"
    } else {
        "the namespace"
    };
    let missing = format!("{whose} {namespace} has no Service {name}");
    let services = inquiry.case.services.list().unwrap_or_default();
    let neighbours: Vec<&String> = services
        .iter()
        .filter(|own| own.namespace == *namespace)
        .map(|own| &own.name)
        .collect();
    let (message, fix) = match near.first() {
        _ if inquiry.case.is_pods_name => (
            format!("{missing}; {name} is a pod, and a pod has no DNS name of its own"),
            format!(
                "ask for a Service that selects it; or give the pod hostname: {name} and a headless Service as its subdomain, and ask for {name}.SUBDOMAIN"
            ),
        ),
        Some(nearest) => (
            format!(
                "{missing}; the nearest is {}",
                list(
                    near.iter()
                        .map(|own| format!("{}.{}", own.name, own.namespace))
                )
            ),
            format!("ask for {}", working_name(inquiry, reading, nearest)),
        ),
        None => (
            missing,
            "correct the name, or create the Service".to_owned(),
        ),
    };
    claim(Reason::ServiceNotFound, namespace, name, message)
        .observed(
            format_args!("the Services of {namespace}"),
            list(neighbours),
        )
        .fix(Fix::new(Affects::Pod, fix))
}

fn headless(
    inquiry: &Inquiry,
    reading: &Reading,
    service: &Service,
    members: Members,
) -> Option<Hypothesis> {
    let (namespace, name) = (&service.namespace, &service.name);
    let is_it = |member: &String| reading.host.as_ref().is_none_or(|host| host == member);
    let is_unready = members.unready.iter().any(is_it);
    let selector: Vec<String> = service
        .selector
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    let message = match &reading.host {
        _ if inquiry.case.members.error().is_some() => return None,
        _ if members.ready.iter().any(is_it) => return None,
        None => format!(
            "the headless Service {namespace}/{name} has no ready endpoint, and so no record"
        ),
        Some(host) => {
            format!(
                "the headless Service {namespace}/{name} has no ready endpoint with the host name \
                 {host}"
            )
        }
    };
    let fix = match &reading.host {
        _ if is_unready => Fix::new(
            Affects::Pod,
            format_args!(
                "get {} ready",
                list(members.unready.iter().filter(|own| is_it(own)))
            ),
        ),
        Some(host) if !members.ready.is_empty() => Fix::new(
            Affects::Pod,
            format_args!("correct the name, or give a pod hostname: {host} and subdomain: {name}"),
        ),
        _ if selector.is_empty() => Fix::new(
            Affects::Pod,
            "give the Service a selector, or write its endpoints",
        ),
        _ => Fix::new(
            Affects::Pod,
            format_args!(
                "start a pod with the labels {}, or correct the selector",
                selector.join(",")
            ),
        ),
    };
    let service = Object::new(&inquiry.case.facts, namespace, "service", name);
    let publish = service.set("publishNotReadyAddresses", true.into(), false.into());
    let publish = Fix::new(
        Affects::Pod,
        "publish pods that are not ready, if they need the name to become so",
    )
    .run(publish);
    let finding = claim(Reason::HeadlessServiceEmpty, namespace, name, message)
        .observed("selector", list(&selector))
        .observed("ready", list(&members.ready))
        .observed("not ready", list(&members.unready));
    Some(
        finding
            .fix(fix)
            .fixes(is_unready.then(|| publish.risk("Clients then reach those pods too."))),
    )
}

fn dangling(inquiry: &Inquiry, service: &Service, target: &str) -> Vec<Hypothesis> {
    let (namespace, name) = (&service.namespace, &service.name);
    let (flaw, fix) = match node53_facts::stub::host_name(target) {
        Err(_) => (
            "which is no DNS name",
            "name a host in externalName; for an address, use a Service without a selector, and \
             write its endpoints",
        ),
        Ok(_) => (
            "which does not resolve",
            "correct externalName, which takes a full name since no search list applies to it, or \
             create that record",
        ),
    };
    let message = format!("the Service {namespace}/{name} is an ExternalName for {target}, {flaw}");
    let edit = Object::new(&inquiry.case.facts, namespace, "service", name).edit();
    let finding = claim(Reason::ExternalNameDangling, namespace, name, message)
        .with_evidence(
            outside::names(inquiry)
                .first()
                .map(names::evidence)
                .unwrap_or_default(),
        )
        .fix(Fix::new(Affects::Pod, fix).run(edit));
    match outside::fault(inquiry) {
        Some(causes) => chain(causes.into_iter().next(), finding),
        None => vec![finding],
    }
}
