//! Whether the node itself resolves names, as the runtime must in order to pull an image.

use std::net::IpAddr;

use node53_facts::{Hop, Outcome, Probe, SERVFAIL, known::layout::RESOLVED_UPSTREAMS};

use super::route::can_be_asked;
use crate::model::{Model, Node, Walked};

const RESOLVED_STUB: [u8; 4] = [127, 0, 0, 53];

/// The servers that the node's own programs ask.
pub struct NodeResolver {
    /// Those of `/etc/resolv.conf`.
    pub nameservers: Vec<IpAddr>,
    /// Behind systemd-resolved's stub.
    pub upstreams: Vec<IpAddr>,
}

impl NodeResolver {
    pub fn has_resolved(&self) -> bool {
        self.nameservers.contains(&RESOLVED_STUB.into())
    }

    /// Those that answer in the end.
    pub fn sources(&self) -> &[IpAddr] {
        if self.upstreams.is_empty() {
            &self.nameservers
        } else {
            &self.upstreams
        }
    }
}

impl Node<'_> {
    /// `None` also where it has a server that cannot be asked, and may work.
    pub fn node_resolver(&self) -> Option<NodeResolver> {
        let resolver = self.facts.resolver.get()?;
        let mut own = NodeResolver {
            nameservers: resolver.hosts_own()?.inherited(),
            upstreams: Vec::new(),
        };
        if own.has_resolved() {
            own.upstreams = resolver
                .at(RESOLVED_UPSTREAMS)
                .map(|file| file.inherited())
                .unwrap_or_default();
        }
        let mut all = own.nameservers.iter().chain(&own.upstreams);
        let is_testable = all.all(|&server| server.is_loopback() || can_be_asked(server));
        (is_testable && !own.nameservers.is_empty()).then_some(own)
    }
}

/// Whether the reply, if any, says nothing about the name.
pub fn is_unresolved(probe: &Probe) -> bool {
    probe.outcome.was_stopped() || matches!(probe.outcome, Outcome::Answered { code: SERVFAIL, .. })
}

impl<'a> Model<'a> {
    /// A probe of the server, if it has twice failed a name that no cache can have.
    pub fn failure_of(&self, server: IpAddr) -> Option<&'a Probe> {
        let mut own = self
            .probes(Hop::NodeResolver)
            .filter(|probe| probe.question.target.ip() == server && probe.question.name != ".");
        own.clone().all(is_unresolved).then(|| own.nth(1))?
    }

    /// A probe of each server that keeps the node from resolving; empty if it resolves.
    pub fn node_lookup_failures(&self) -> Vec<&'a Probe> {
        let Some(resolver) = self.node_resolver() else {
            return Vec::new();
        };
        let all_of = |servers: &[IpAddr]| {
            servers
                .iter()
                .map(|&own| self.failure_of(own))
                .collect::<Option<Vec<_>>>()
        };
        let is_silent = |probe: &&Probe| probe.outcome.was_stopped();
        let Some(own) = all_of(&resolver.nameservers) else {
            return Vec::new();
        };
        let behind =
            all_of(&resolver.upstreams).filter(|all| !all.is_empty() && all.iter().all(is_silent));
        let is_closed = own
            .iter()
            .all(|probe| is_silent(probe) && probe.outcome != Outcome::Timeout);
        // A stub that is turning from a dead upstream to the next is only slow. An error can be an
        // air gap's.
        let has_failing_upstream = resolver
            .upstreams
            .iter()
            .any(|&own| self.failure_of(own).is_some());
        match behind {
            Some(upstreams) if !is_closed => upstreams,
            _ if is_closed || (own.iter().all(is_silent) && !has_failing_upstream) => own,
            _ => Vec::new(),
        }
    }

    /// The way of the first of those through the node's rules.
    pub fn walked_node_lookup(&self) -> Option<Walked<'a>> {
        self.firewall
            .as_ref()?
            .follow(self.node_lookup_failures().first()?, false)
    }

    /// Whether the node asks nobody but cluster DNS, and that is down.
    pub fn resolves_through_dead_cluster(&self) -> bool {
        let is_through_cluster = |own: NodeResolver| {
            own.sources()
                .iter()
                .all(|server| self.cluster_dns().contains(server))
        };
        let by_node = self.path.lookups().filter(|flow| flow.pod.is_none());
        self.uses_dns_service()
            && self.node_resolver().is_some_and(is_through_cluster)
            && by_node
                .map(|flow| flow.state())
                .eq([crate::model::path::State::Lost])
    }
}
