//! The probes that the daemon sends hourly. They mean something only while the plain ones work.

use std::net::SocketAddr;

use node53_facts::{Hop, Pod, Probe, Protocol, Question};

use super::Plan;
use crate::{
    model::path::{Target, succeeded},
    report::CheckId,
};

/// As many as a pod can have.
const SEARCH_DOMAINS: usize = 32;

impl<'a> Plan<'_, 'a> {
    /// The caller sends those that are due, as far as there is room.
    pub fn rare(&self) -> Vec<Question> {
        self.large_packet()
            .into_iter()
            .flat_map(|large| [large.clone(), large])
            .chain(self.wildcards())
            .collect()
    }

    /// Over TCP, to a DNS pod on another node that has just answered a small query in the same way.
    fn large_packet(&self) -> Option<Question> {
        let is_remote = |target: &&Target| {
            !self.model.is_pod_here(target.address.ip())
                && !self.model.is_local(target.address.ip())
        };
        let mut targets = self
            .model
            .path
            .on(Hop::Endpoint)
            .filter(|target| target.protocol == Protocol::Tcp)
            .filter(is_remote);
        // A pod with rules of its own could drop its large packets itself.
        let is_plain = |probe: &Probe| {
            succeeded(probe) && probe.sender.get().is_none_or(|sender| !sender.has_firewall)
        };
        let small = targets.find_map(|target| {
            target
                .counted()
                .map(|attempt| attempt.probes[0])
                .find(|probe| is_plain(probe))
        })?;
        self.selection.includes(CheckId::Network).then(|| Question {
            hop: Hop::LargePacket,
            ..small.question.clone()
        })
    }

    fn wildcards(&self) -> Vec<Question> {
        let is_wanted =
            self.selection.includes(CheckId::Resolver) || self.selection.includes(CheckId::Lookup);
        let Some((pod, service)) = self.pod_that_resolves().filter(|_| is_wanted) else {
            return Vec::new();
        };
        let domains = self
            .model
            .facts
            .resolver
            .get()
            .and_then(|resolver| resolver.file.get())
            .map_or(&[][..], |conf| &conf.search);
        domains
            .iter()
            .take(SEARCH_DOMAINS)
            .map(|domain| Question::new(Hop::Wildcard, Some(pod), service, Protocol::Udp, domain))
            .collect()
    }

    fn pod_that_resolves(&self) -> Option<(&'a Pod, SocketAddr)> {
        let (model, service) = (
            self.model,
            SocketAddr::new(*self.model.cluster_dns().first()?, 53),
        );
        let mut attempts = model
            .path
            .on(Hop::Service)
            .filter(|target| target.protocol == Protocol::Udp)
            .flat_map(Target::counted);
        let pod = match self.follows_path() {
            true => attempts.find(|attempt| !attempt.is_failing())?.pod?,
            false => model
                .sources
                .namespaces
                .iter()
                .flatten()
                .chain(&model.sources.dns_pods)
                .next()?,
        };
        Some((pod, service))
    }
}
