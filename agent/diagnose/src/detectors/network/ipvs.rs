//! A Service that IPVS should translate, and cannot.

use std::net::SocketAddr;

use node53_facts::{Hop, known::data_planes::IPVS_LINKS, text::list};

use super::failure::Failure;
use crate::model::Model;

pub enum Fault<'m> {
    NoService,
    NoServer,
    OnlyGoneServers(&'m [SocketAddr]),
    /// A pod's packet meets IPVS only on its way to an address of the node's own.
    AddressNotLocal,
}

pub fn detect<'m>(model: &Model<'m>, failure: &Failure) -> Option<Fault<'m>> {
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
    match servers {
        None => is_local.then_some(Fault::NoService),
        Some(_) if !is_local => Some(Fault::AddressNotLocal),
        Some([]) => Some(Fault::NoServer),
        Some(servers) => {
            let all_gone = target.hop == Hop::Service
                && servers.iter().all(|server| model.is_gone(server.ip()));
            all_gone.then_some(Fault::OnlyGoneServers(servers))
        }
    }
}

pub fn word(fault: &Fault, failure: &Failure) -> String {
    let service = format!("{} {}", failure.target.protocol, failure.target.address);
    match fault {
        Fault::NoService => format!("IPVS has no service for {service}"),
        Fault::NoServer => {
            format!("the IPVS service {service} has no server that takes connections")
        }
        Fault::OnlyGoneServers(servers) => format!(
            "the IPVS service {service} leads to {}, where no DNS pod is any more",
            list(servers.iter().map(SocketAddr::ip))
        ),
        Fault::AddressNotLocal => format!(
            "{} is on no interface, so pods' packets bypass IPVS",
            failure.address()
        ),
    }
}
