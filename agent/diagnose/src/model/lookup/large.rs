//! Answers that do not fit a UDP packet, and so are asked for again over TCP.

use std::net::SocketAddr;

use node53_facts::{Hop, Probe, Protocol};

use super::{Lookups, Response, ResponseClass};
use crate::model::path::State;

/// A truncated answer that does not come over TCP either.
pub struct Oversize<'a> {
    pub by_cluster: Response<'a>,
    /// Those that fail over TCP when they are asked directly.
    pub upstreams: Vec<Response<'a>>,
}

impl<'a> Lookups<'_, 'a> {
    /// The probes of cluster DNS whose answers were cut short.
    pub fn truncated(&self) -> impl Iterator<Item = &'a Probe> + use<'a> {
        let (all, server) = (
            self.model
                .probes(Hop::Lookup)
                .chain(self.model.probes(Hop::Record)),
            self.cluster_dns(),
        );
        all.filter(move |probe| probe.is_truncated && Some(probe.question.target) == server)
    }

    /// The best that a server gave over TCP, if that is an error.
    pub fn error_over_tcp(&self, name: &str, server: SocketAddr) -> Option<Response<'a>> {
        let probes = self.probes(Hop::Record).filter(|probe| {
            let asked = &probe.question;
            (asked.protocol, asked.target) == (Protocol::Tcp, server) && asked.name == name
        });
        Response::of(probes).filter(|response| response.class > ResponseClass::Refused)
    }

    /// The check `path` judges a Service that takes no TCP at all.
    pub fn oversize(&self) -> Option<Oversize<'a>> {
        let server = self.cluster_dns()?;
        let mut services = self.model.path.on(Hop::Service);
        if services.any(|own| own.protocol == Protocol::Tcp && own.state != State::Answered) {
            return None;
        }
        let mut errors = self
            .probes(Hop::Record)
            .filter_map(|probe| self.error_over_tcp(&probe.question.name, server));
        let by_cluster = errors.find(Response::is_repeated)?;
        let asked = &by_cluster.probe.question;
        let route = self
            .forwarding
            .as_ref()
            .map(|own| self.route(own, &asked.name, asked.kind));
        let upstreams = route.into_iter().flat_map(|route| route.upstreams);
        Some(Oversize {
            by_cluster,
            upstreams: upstreams
                .filter_map(|upstream| self.error_over_tcp(&asked.name, upstream))
                .collect(),
        })
    }
}
