//! An answer that is not what the cluster has, or that comes for only some types or sizes.

use std::net::IpAddr;

use node53_facts::{SERVFAIL, stub::Resolution, text::list};

use super::Inquiry;
use crate::{
    detectors::lookup::{autopath, large, records},
    hypothesis::Hypothesis,
    report::{Affects, Fix, Reason},
};

pub fn explain(inquiry: &Inquiry) -> Option<Hypothesis> {
    let lookups = inquiry.lookups();
    let compared = inquiry.case.records(&lookups);
    let mut disputes = compared.iter().filter_map(|record| lookups.dispute(record));
    let mut sent = inquiry.case.lookup().sent.iter();
    let has_failed_in_cluster = sent
        .any(|(query, reply)| reply.code() == Some(SERVFAIL) && lookups.is_in_cluster(&query.name));
    large::detect(inquiry.model)
        .or_else(|| disputes.find_map(|dispute| records::word(&lookups, &dispute)))
        .or_else(|| own_address(inquiry))
        .or_else(|| autopath::detect(inquiry.model).filter(|_| has_failed_in_cluster))
}

/// A wrong address that only this pod is given.
fn own_address(inquiry: &Inquiry) -> Option<Hypothesis> {
    let (case, lookup) = (inquiry.case, inquiry.case.lookup());
    let service = case
        .service()
        .filter(|service| !service.addresses.is_empty())?;
    let is_foreign = |told: &&IpAddr| {
        let mut own = service
            .addresses
            .iter()
            .filter(|own| own.is_ipv4() == told.is_ipv4())
            .peekable();
        own.peek().is_some() && own.all(|own| own != *told)
    };
    let wrong: Vec<&IpAddr> = lookup
        .resolution
        .addresses()
        .iter()
        .filter(is_foreign)
        .collect();
    let (giver, fix) = match &lookup.resolution {
        _ if wrong.is_empty() => return None,
        Resolution::InHostsFile(entry) if entry.is_host_alias => (
            "the pod's hostAliases give".to_owned(),
            "remove the entry from hostAliases, and recreate the pod".to_owned(),
        ),
        Resolution::Found { name, .. } if Some(name) == case.service_full_name().as_ref() => {
            let (query, _) = lookup
                .replies_for(name)
                .find(|(_, reply)| reply.addresses.contains(wrong[0]))?;
            let fix = "find what answers this pod in place of the DNS pods: a sidecar, a DNS proxy of the CNI, or a nameserver in its dnsConfig";
            (
                format!("the pod's nameserver {} gives", query.server),
                fix.to_owned(),
            )
        }
        _ => return None,
    };
    let (namespace, name) = (&service.namespace, &service.name);
    let message = format!(
        "{giver} {} the address {}, and the Service {namespace}/{name} is at {}",
        case.bare_name(),
        list(&wrong),
        list(&service.addresses)
    );
    Some(
        Hypothesis::new(Reason::WrongAddress, inquiry.subject(), message)
            .in_cluster()
            .observed(
                format_args!("the Service {namespace}/{name}"),
                list(&service.addresses),
            )
            .fix(Fix::new(Affects::Pod, fix)),
    )
}
