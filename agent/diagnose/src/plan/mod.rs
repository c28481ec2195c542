//! Which probes to send, and in `round`, everything else that a round does next.
//!
//! The first wave asks each hop once. The second repeats what was lost, and puts the same question
//! to other pods and to the node, so that the model has something to compare.

mod confirmations;
mod first_wave;
pub mod lookups;
mod rare;
mod records;
pub mod round;
mod samples;

use std::net::{IpAddr, SocketAddr};

use node53_facts::{Hop, Pod, Protocol, Question};

use crate::{
    model::Model,
    report::{CheckId, Selection},
};

/// A namespace is skipped whole once this many of its pods are left out.
const PODS_TRIED: usize = 2;

/// How much one round may send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Breadth {
    /// A single check has no next round: it asks everything, always in the same way.
    Whole,
    /// The daemon takes pods and addresses in turn.
    Turn(usize),
}

impl Breadth {
    /// Without what the daemon may add to measure a loss.
    pub fn limit(self) -> usize {
        self.pick(200, 12)
    }

    fn pick(self, whole: usize, turn: usize) -> usize {
        if self == Self::Whole { whole } else { turn }
    }
}

/// What the last round found, so that a fault stays in sight while turns move on.
#[derive(Clone, Debug, Default)]
pub struct Focus {
    pod_uid: Option<String>,
    addresses: Vec<SocketAddr>,
    /// For an upstream that drops queries for the root zone.
    upstream_name: Option<String>,
    /// For `why`: from its pod to that pod's own nameservers.
    nameservers: Vec<Question>,
}

impl Focus {
    pub fn on_nameservers(nameservers: Vec<Question>) -> Self {
        Self {
            nameservers,
            ..Self::default()
        }
    }

    pub fn after(self, model: &Model) -> Self {
        let failing = || model.path.failing_targets();
        let by_clients = failing().filter(|target| target.hop.is_of_clients());
        let too_large = model
            .facts
            .probes
            .iter()
            .filter(|probe| probe.question.hop == Hop::LargePacket && probe.went_unanswered());
        let mut upstreams = model
            .path
            .on(Hop::Upstream)
            .flat_map(|target| target.counted());
        Self {
            pod_uid: by_clients
                .flat_map(|target| target.failed_flows())
                .find_map(|flow| Some(flow.pod?.uid.clone())),
            addresses: failing()
                .map(|target| target.address)
                .chain(too_large.map(|probe| probe.question.target))
                .collect(),
            upstream_name: upstreams
                .find_map(|flow| flow.name_that_works())
                .map(str::to_owned)
                .or(self.upstream_name),
            nameservers: self.nameservers,
        }
    }
}

/// The context for choosing a round's probes: the model, the checks to run and the limits.
pub struct Plan<'m, 'a> {
    pub model: &'m Model<'a>,
    pub selection: &'m Selection,
    pub breadth: Breadth,
    pub focus: &'m Focus,
}

impl<'a> Plan<'_, 'a> {
    fn follows_path(&self) -> bool {
        [
            CheckId::ClusterDns,
            CheckId::Path,
            CheckId::Network,
            CheckId::Lookup,
            CheckId::Traffic,
        ]
        .into_iter()
        .any(|check| self.selection.includes(check))
    }

    /// `count` of the items, starting further on in each round.
    fn in_turn<T: Clone>(&self, items: &[T], count: usize) -> Vec<T> {
        let start = if let Breadth::Turn(turn) = self.breadth {
            turn % items.len().max(1)
        } else {
            0
        };
        items
            .iter()
            .cycle()
            .skip(start)
            .take(count.min(items.len()))
            .cloned()
            .collect()
    }

    /// Whether the pod is still asked this kind of question.
    fn may_ask(&self, pod: &Pod, hop: Hop, protocol: Protocol) -> bool {
        let bears_on_it = |asked: &Question| {
            [(hop, protocol), (Hop::Service, Protocol::Udp)].contains(&(asked.hop, asked.protocol))
        };
        let left_out = self
            .model
            .facts
            .left_out
            .iter()
            .filter(|left| left.namespace == pod.namespace && bears_on_it(&left.question));
        let names: std::collections::BTreeSet<&String> = left_out.map(|left| &left.pod).collect();
        names.len() < PODS_TRIED && !names.contains(&pod.name)
    }

    /// One ordinary pod of each namespace, tenants' first.
    fn representatives(&self, hop: Hop, protocol: Protocol, address: IpAddr) -> Vec<&'a Pod> {
        let fits = |pod: &&Pod| pod.has_family(address) && self.may_ask(pod, hop, protocol);
        self.model
            .sources
            .namespaces
            .iter()
            .filter_map(|pods| pods.iter().copied().find(fits))
            .collect()
    }
}

#[cfg(test)]
mod tests;
