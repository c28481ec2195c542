//! A Service that IPVS should translate, and cannot.

use std::net::SocketAddr;

use node53_facts::{Hop, known::data_planes::IPVS_LINKS, text::list};

use super::failure::Failure;
use crate::model::Model;

/// What is wrong, in words.
pub fn fault(model: &Model, failure: &Failure) -> Option<String> {
    let (rules, target, walked) = (
        model.firewall.as_ref()?.rules,
        failure.target,
        failure.walked()?,
    );
    let has_link = model
        .facts
        .network
        .get()?
        .links
        .iter()
        .any(|link| IPVS_LINKS.contains(&link.name.as_str()));
    let is_refused =
        walked.proxy_refusal.is_some() || (target.hop != Hop::Api && model.endpoints.is_empty());
    if !has_link || !model.shows_nat() || is_refused {
        return None;
    }
    let service = rules
        .virtual_servers_for(target.protocol)
        .iter()
        .find(|(address, _)| *address == target.address);
    let (servers, is_local) = (
        service.map(|(_, servers)| &servers[..]),
        model.is_local(failure.address()),
    );
    // What a switch to another mode has left behind does not count.
    let is_ipvs = |receiver| {
        servers
            .unwrap_or_default()
            .iter()
            .any(|server| server.ip() == receiver)
    };
    if walked.is_translated() && !walked.receivers().into_iter().all(is_ipvs) {
        return None;
    }
    let (service, address) = (
        format!("{} {}", target.protocol, target.address),
        failure.address(),
    );
    match servers {
        None => is_local.then(|| format!("IPVS has no service for {service}")),
        // A pod's packet meets IPVS only on its way to an address of the node's own.
        Some(_) if !is_local => Some(format!(
            "{address} is on no interface, so pods' packets bypass IPVS"
        )),
        Some([]) => Some(format!(
            "the IPVS service {service} has no server that takes connections"
        )),
        Some(servers) => {
            let all_gone = target.hop == Hop::Service
                && servers.iter().all(|server| model.is_gone(server.ip()));
            let gone = list(servers.iter().map(SocketAddr::ip));
            all_gone.then(|| {
                format!("the IPVS service {service} leads to {gone}, where no DNS pod is any more")
            })
        }
    }
}
