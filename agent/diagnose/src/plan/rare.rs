//! The probes that the daemon sends hourly. They mean something only while the plain ones work.

use std::net::SocketAddr;

use node53_facts::{Hop, Pod, Probe, Protocol, Question};

use super::Plan;
use crate::{
    model::{
        SenderClass,
        path::{Target, succeeded},
    },
    report::CheckId,
};

/// As many as a pod can have.
const SEARCH_DOMAINS: usize = 32;

impl<'a> Plan<'_, 'a> {
    /// The caller sends those that are due, as far as there is room.
    pub fn rare(&self) -> Vec<Question> {
        self.large_packet()
            .into_iter()
            .flat_map(|large| [self.control_for(&large), large])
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
                .map(|flow| flow.probes[0])
                .find(|probe| is_plain(probe))
        })?;
        self.selection.includes(CheckId::Network).then(|| Question {
            hop: Hop::LargePacket,
            ..small.question.clone()
        })
    }

    /// A tenant's own queue can drop large packets, so another namespace, or the node, is the control.
    fn control_for(&self, asked: &Question) -> Question {
        let own = asked
            .pod_uid
            .as_ref()
            .and_then(|uid| self.model.facts.pod(uid));
        let mut others = self.representatives(Hop::Endpoint, Protocol::Tcp, asked.target.ip());
        others.extend(
            self.model
                .sources
                .dns_pods
                .iter()
                .filter(|pod| pod.has_family(asked.target.ip())),
        );
        let other = others
            .into_iter()
            .find(|pod| own.is_none_or(|own| own.namespace != pod.namespace));
        let is_tenants = SenderClass::of(own) == SenderClass::Tenant;
        let pod = if is_tenants { other } else { own };
        Question {
            pod_uid: pod.map(|pod| pod.uid.clone()),
            ..asked.clone()
        }
    }

    fn wildcards(&self) -> Vec<Question> {
        let is_wanted =
            self.selection.includes(CheckId::Resolver) || self.selection.includes(CheckId::Lookup);
        let Some((pod, service)) = self.pod_that_resolves().filter(|_| is_wanted) else {
            return Vec::new();
        };
        let domains = self
            .model
            .resolver_file()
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
        let mut flows = model.path.lookup_targets().flat_map(Target::counted);
        let pod = match self.follows_path() {
            true => flows.find(|flow| !flow.is_failing())?.pod?,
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
