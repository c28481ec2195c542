//! Why a CNI's own programs have dropped a probe. The kernel says only that they did.
//!
//! Other packets move a data plane's counters too. So a counter is believed only for a probe that is
//! seen to end there, and only if the agent does not rule it out and no other fits as well.
//!
//! A policy on another node's DNS pod shows only on that node. Here the query just leaves.

use std::net::IpAddr;

use node53_facts::{AgentState, DataPlaneDrop, DropCause, DropSite, Pod, Probe, known::drops};

use super::{Ending, Obstacle, Place};
use crate::model::Node;

/// A data plane's reason for the loss of a probe.
#[derive(Clone, Copy)]
pub enum Enforcement<'a> {
    Policy(Denial<'a>),
    Fault(DropCause),
    /// It was handed to the DNS proxy of an agent that is down.
    DnsProxy,
    /// Its program has dropped the probe, and nothing says why.
    Unexplained,
}

/// The policy of one pod, in one direction.
#[derive(Clone, Copy)]
pub struct Denial<'a> {
    pub pod: &'a Pod,
    pub is_ingress: bool,
    /// Those that the agent names. Calico's counters name none.
    pub policies: &'a [String],
}

impl Enforcement<'_> {
    /// Whether neither a pod, nor a policy, nor another node can have brought it about.
    pub fn is_nodes_doing(&self) -> bool {
        matches!(
            self,
            Self::DnsProxy | Self::Fault(DropCause::NotLoaded | DropCause::TableFull)
        )
    }
}

pub(super) struct Inquiry<'m, 'a> {
    pub node: &'m Node<'a>,
    pub probe: &'a Probe,
    pub ending: &'m Ending<'a>,
    pub receiver: Option<IpAddr>,
}

impl<'a> Inquiry<'_, 'a> {
    pub fn enforcement(&self, obstacle: Option<&Obstacle>) -> Option<Enforcement<'a>> {
        let enforcer = self.node.data_plane.enforcer?;
        let is_by_program = match obstacle {
            Some(Obstacle::Filters(_, filters)) => filters
                .iter()
                .any(|filter| self.node.is_cnis_program(filter)),
            Some(_) => return None,
            None => false,
        };
        match self.ending.trace.data_plane_drops.get() {
            Some(counters)
                if !counters.is_empty() && (is_by_program || self.may_be_in_program()) =>
            {
                self.by_counters(counters)
                    .or(is_by_program.then_some(Enforcement::Unexplained))
            }
            // It has counted nothing, so the drop is another filter's, if there is one.
            Some(_) if obstacle.is_some_and(|obstacle| obstacle.is_nodes_doing(self.node)) => None,
            _ if is_by_program => Some(Enforcement::Unexplained),
            _ => (enforcer.proxies_dns && obstacle.is_none() && self.ended_in_proxy())
                .then_some(Enforcement::DnsProxy),
        }
    }

    /// An old kernel gives no reason, and netkit drops without one, before any link shows the packet.
    fn may_be_in_program(&self) -> bool {
        let is_here = matches!(self.ending.place, Place::OnNode | Place::InSender)
            && self.probe.source.is_some();
        let fits_reason = match self.ending.dropped {
            Some(dropped) if dropped.reason.starts_with("TC_") => dropped.pod_uid.is_none(),
            Some(dropped) => drops::meaning(&dropped.reason).is_none(),
            None => self.ending.trace.drops.get().is_none(),
        };
        is_here && fits_reason
    }

    fn by_counters(&self, counters: &[DataPlaneDrop]) -> Option<Enforcement<'a>> {
        // Packets for pods that are gone move this one all the time.
        let is_unroutable = |counter: &DataPlaneDrop| counter.cause == DropCause::NoRoute;
        let rose_alone = counters.iter().all(is_unroutable);
        let mut fitting: Vec<(DropCause, Enforcement)> = counters
            .iter()
            .filter(|counter| rose_alone || !is_unroutable(counter))
            .filter_map(|&counter| Some((counter.cause, self.reading(counter)?)))
            .collect();
        // The sender's policy is met first.
        fitting.sort_by_key(|(cause, reading)| {
            (
                *cause,
                matches!(reading, Enforcement::Policy(denial) if denial.is_ingress),
            )
        });
        let &(cause, reading) = fitting.first()?;
        Some(if fitting.iter().all(|(other, _)| *other == cause) {
            reading
        } else {
            Enforcement::Unexplained
        })
    }

    /// `None` if the counter cannot have counted this probe.
    fn reading(&self, counter: DataPlaneDrop) -> Option<Enforcement<'a>> {
        let sender = self
            .node
            .facts
            .sender_of(self.probe)
            .filter(|pod| !pod.host_network);
        let receiver = self.node.networked_pods().find(|pod| {
            self.receiver
                .is_some_and(|address| pod.addresses.contains(&address))
        });
        let is_ingress = match counter.site {
            DropSite::Egress => false,
            DropSite::Ingress => true,
            DropSite::Link(link) if self.is_link_of(sender, link) => false,
            DropSite::Link(link) => self.is_link_of(receiver, link).then_some(true)?,
        };
        match counter.cause {
            DropCause::Policy => self
                .denial(if is_ingress { receiver? } else { sender? }, is_ingress)
                .map(Enforcement::Policy),
            DropCause::NoRoute if receiver.is_some() => None,
            cause => Some(Enforcement::Fault(cause)),
        }
    }

    fn is_link_of(&self, pod: Option<&Pod>, link: u32) -> bool {
        pod.is_some_and(|pod| {
            pod.addresses
                .iter()
                .any(|&address| self.node.link_of_pod(address) == Some(link))
        })
    }

    /// `None` if the agent enforces nothing on the pod in that direction.
    fn denial(&self, pod: &'a Pod, is_ingress: bool) -> Option<Denial<'a>> {
        let state = self.node.facts.data_plane.get();
        let policies = match state.and_then(|state| state.pods.get(pod.addresses.first()?)?.get()) {
            Some(policy) if is_ingress => policy.ingress.as_deref()?,
            Some(policy) => policy.egress.as_deref()?,
            None => &[],
        };
        Some(Denial {
            pod,
            is_ingress,
            policies,
        })
    }

    /// A pod's query came into the node, no program dropped it, and it went on by no link.
    fn ended_in_proxy(&self) -> bool {
        let came_in = self.ending.last().is_some_and(|last| {
            last.pod_uid.is_none()
                && !last.outgoing
                && last.packet.destination.port() == 53
                && self.node.is_pods_link(last.link)
        });
        let is_down = self
            .node
            .agent_state()
            .is_some_and(|state| state != AgentState::Answers);
        let trace = self.ending.trace;
        let was_not_dropped = trace.data_plane_drops.get().is_some_and(Vec::is_empty)
            || (trace.drops.get().is_some()
                && self
                    .ending
                    .reason()
                    .is_none_or(|reason| [drops::NETFILTER, "NO_SOCKET"].contains(&reason)));
        is_down
            && was_not_dropped
            && came_in
            && !self.ending.is_reply
            && self
                .receiver
                .is_some_and(|address| !self.node.is_local(address))
    }
}
