//! The probes of one address, counted by sender.

use std::net::{IpAddr, SocketAddr};

use node53_facts::{Hop, Outcome, Pod, Probe, Protocol, Role};
use node53_netfilter::Hit;

use crate::model::{
    SenderClass, Walked, sole_namespace,
    trace::{Ending, Enforcement, Obstacle, Place, Traced, receiver},
    traffic::Count,
};

/// A cluster name must resolve. From the other hops, any answer will do.
pub fn succeeded(probe: &Probe) -> bool {
    match probe.question.hop {
        Hop::Service => matches!(probe.outcome, Outcome::Answered { code: 0, .. }),
        _ => probe.outcome.arrived(),
    }
}

/// Whether an address answers all, some or none of the probes that count, or is untested.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// No probe that counts went there, or one was lost and not repeated.
    Untested,
    Answered,
    /// Some are answered, and the loss has repeated itself.
    Lossy,
    Lost,
}

/// Why one pod's loss says nothing about cluster DNS.
#[derive(Clone, Debug, PartialEq)]
pub enum Exclusion {
    /// The pod's own rules, queue, routes or addresses stop it.
    InsidePod,
    /// A rule on the node picks this pod out: its place, and its text.
    OwnPolicy(String, String),
    /// The data plane has counted a drop by the pod's egress policy.
    DeniedEgress,
    /// Others get through, and nothing shows that the query left the pod's own link.
    UnseenPolicy,
    /// The bridge cannot send a DNS pod's query back to it.
    NoHairpin,
}

/// One sender's probes of one target.
#[derive(Default)]
pub struct Flow<'a> {
    /// `None` for the node itself.
    pub pod: Option<&'a Pod>,
    pub probes: Vec<&'a Probe>,
    pub walked: Option<Walked<'a>>,
    pub traced: Option<Traced<'a>>,
    pub exclusion: Option<Exclusion>,
    /// Its loss was answered, but by a server that is no DNS pod, or from the wrong address.
    pub went_astray: bool,
}

impl<'a> Flow<'a> {
    pub fn sender_class(&self) -> SenderClass {
        SenderClass::of(self.pod)
    }

    pub fn losses(&self) -> impl Iterator<Item = &'a Probe> {
        self.probes
            .iter()
            .copied()
            .filter(|probe| !succeeded(probe))
    }

    /// The loss that is shown and walked. A filter that refuses some and drops the rest always
    /// gives the same one.
    pub fn loss(&self) -> Option<&'a Probe> {
        self.losses().min_by_key(|probe| match probe.outcome {
            Outcome::WrongSource(_) => 0,
            Outcome::Timeout => 2,
            _ => 1,
        })
    }

    pub fn state(&self) -> State {
        let lost = self.losses().count();
        let mut repeats = self.probes.iter().filter(|probe| probe.confirms).peekable();
        let has_passed = repeats.peek().is_some() && repeats.all(|probe| succeeded(probe));
        // A resolver discards a reply from the wrong address, and no lost packet looks like that.
        let is_misdirected = self
            .losses()
            .any(|probe| matches!(probe.outcome, Outcome::WrongSource(_)));
        if lost == self.probes.len() || is_misdirected {
            State::Lost
        } else if lost < 2 || has_passed || self.name_that_works().is_some() {
            State::Answered
        } else {
            State::Lossy
        }
    }

    /// A name that an upstream always answers, while it drops queries for another.
    pub fn name_that_works(&self) -> Option<&'a str> {
        let answered = self
            .probes
            .iter()
            .filter(|probe| probe.question.hop == Hop::Upstream && succeeded(probe));
        let mut names = answered
            .map(|probe| probe.question.name.as_str())
            .filter(|_| self.loss().is_some());
        // A forwarder answers for `localhost` even when it is cut off itself.
        names.find(|&name| {
            name != "localhost" && self.losses().all(|lost| lost.question.name != name)
        })
    }

    pub fn is_failing(&self) -> bool {
        self.state() != State::Answered
    }

    /// Whether conntrack shows that a query passed the whole node, and that no reply came.
    pub fn left_unanswered(&self) -> bool {
        self.losses()
            .any(|probe| probe.tracked.get().is_some_and(|entry| !entry.replied))
    }

    pub fn is_from(&self, pod: &Pod) -> bool {
        self.pod.is_some_and(|own| own.uid == pod.uid)
    }

    /// How the watched loss ended.
    pub fn ending(&self) -> Option<&Ending<'a>> {
        self.traced.as_ref()?.ending.as_ref()
    }

    /// Where it was last seen.
    pub fn place(&self) -> Option<Place> {
        Some(self.ending()?.place)
    }

    /// What stopped it, other than a rule.
    pub fn obstacle(&self) -> Option<&Obstacle<'a>> {
        self.traced.as_ref()?.obstacle.as_ref()
    }

    /// Why the CNI's own programs have stopped it, if they have.
    pub fn enforcement(&self) -> Option<Enforcement<'a>> {
        self.traced.as_ref()?.enforcement
    }

    /// Whether the data plane says that the sender's own egress policy has stopped it.
    pub fn is_denied_egress(&self) -> bool {
        matches!(self.enforcement(), Some(Enforcement::Policy(denial)) if !denial.is_ingress)
    }

    /// Whether it is seen to leave the node for the very address that it was sent to.
    pub fn left_untranslated(&self) -> bool {
        // A pod may have a way out of its own, past the node.
        let was_on_node = self
            .ending()
            .and_then(Ending::last)
            .is_some_and(|last| last.pod_uid.is_none());
        was_on_node
            && self.traced.as_ref().is_some_and(|traced| {
                traced.place() == Some(Place::LeftNode) && receiver(traced.probe, true).is_none()
            })
    }

    /// The rules that are sure to stop it.
    pub fn blocking(&self) -> &[Hit<'a>] {
        self.walked.as_ref().map_or(&[], |walked| &walked.blocking)
    }

    pub fn is_blocked(&self) -> bool {
        !self.blocking().is_empty()
    }

    /// Whether kube-proxy has refused it, for want of an endpoint.
    pub fn is_refused_by_proxy(&self) -> bool {
        self.walked
            .as_ref()
            .is_some_and(Walked::is_refused_by_proxy)
    }

    /// Whether a filter, a route or a full table could have caused every loss.
    pub fn was_stopped(&self) -> bool {
        self.losses().all(|probe| probe.outcome.was_stopped())
    }

    /// The neighbor that the pod has asked for in vain, so that its query never left.
    pub fn silent_neighbor(&self) -> Option<IpAddr> {
        match self.obstacle()? {
            Obstacle::Unresolved {
                link: None,
                address,
            } => Some(*address),
            _ => None,
        }
    }

    pub fn blames_node(&self) -> bool {
        self.traced
            .as_ref()
            .is_some_and(|traced| traced.blames_node)
    }

    pub fn source(&self) -> Option<IpAddr> {
        let bound = self
            .probes
            .iter()
            .find_map(|probe| probe.source)
            .map(|source| source.ip());
        bound.or_else(|| self.pod?.addresses.first().copied())
    }

    pub fn sender(&self) -> String {
        self.pod.map_or("the node".to_owned(), |pod| {
            format!("pod {}", pod.full_name())
        })
    }
}

/// Every probe of one address over one protocol.
pub struct Target<'a> {
    pub hop: Hop,
    pub address: SocketAddr,
    pub protocol: Protocol,
    /// A Service's address, which exists only in rules.
    pub is_virtual: bool,
    pub flows: Vec<Flow<'a>>,
    pub state: State,
    /// The losses look just as they would under the pods' own policies, which this data plane
    /// hides.
    pub may_be_policy: bool,
    /// A Service that loses queries, and most of whose endpoints are dead.
    pub draws_mostly_dead: bool,
}

impl<'a> Target<'a> {
    /// The flows that say something about cluster DNS. A DNS pod's do only where no ordinary pod's
    /// does, and the node's only where no pod has asked.
    pub fn counted(&self) -> impl Iterator<Item = &Flow<'a>> {
        let believed = self.flows.iter().filter(|flow| flow.exclusion.is_none());
        let weakest = match believed.clone().map(Flow::sender_class).min() {
            Some(SenderClass::Tenant | SenderClass::System) => SenderClass::System,
            _ if self.hop.is_of_clients() && !self.is_asked_by_pods() => SenderClass::Node,
            _ => SenderClass::DnsPod,
        };
        believed.filter(move |flow| flow.sender_class() <= weakest)
    }

    /// Whether more than half of the queries that count are lost. A few draws cannot tell a half
    /// from two thirds, and a count of the endpoints can.
    pub fn loses_most(&self) -> bool {
        let counts = self.counted().map(|flow| Count {
            hits: flow.losses().count() as u64,
            of: flow.probes.len() as u64,
        });
        self.draws_mostly_dead || counts.sum::<Count>().is_majority()
    }

    pub fn failed_flows(&self) -> impl Iterator<Item = &Flow<'a>> {
        self.counted().filter(|flow| flow.is_failing())
    }

    pub fn is_failing(&self) -> bool {
        matches!(self.state, State::Lossy | State::Lost)
    }

    /// Whether queries get answers, if only at times.
    pub fn works(&self) -> bool {
        matches!(self.state, State::Answered | State::Lossy)
    }

    /// False where the node had to ask in their place.
    pub fn is_asked_by_pods(&self) -> bool {
        self.flows.iter().any(|flow| flow.pod.is_some())
    }

    /// The most telling sender that gets every answer.
    pub fn best_answered(&self) -> Option<SenderClass> {
        self.flows
            .iter()
            .filter(|flow| !flow.is_failing())
            .map(Flow::sender_class)
            .min()
    }

    pub fn by_node(&self) -> Option<&Flow<'a>> {
        self.flows.iter().find(|flow| flow.pod.is_none())
    }

    /// Every sender's lost probes.
    pub fn losses(&self) -> impl Iterator<Item = &'a Probe> {
        self.flows.iter().flat_map(Flow::losses)
    }

    /// Whether it is what a pod's resolver asks: cluster DNS, over UDP.
    pub fn is_lookup(&self) -> bool {
        (self.hop, self.protocol) == (Hop::Service, Protocol::Udp)
    }

    /// One refusal speaks for all: the kernel sends a pod few ICMP errors, and the other queries
    /// time out. The node always gets its own, though only the trace shows it.
    pub(super) fn was_refused_before_nat(&self) -> bool {
        let is_refused = |probe: &Probe| {
            let mut seen = probe.trace.get().into_iter().flat_map(|it| &it.sightings);
            (probe.outcome == Outcome::Refused
                || seen.any(|seen| matches!(seen.packet.role, Role::Refusal(_))))
                && probe.sender.get().is_none_or(|own| !own.has_firewall)
        };
        self.is_virtual
            && self
                .losses()
                .any(|probe| is_refused(probe) && receiver(probe, true).is_none())
    }

    /// Where conntrack says that the lost queries were sent.
    pub fn lost_receivers(&self) -> impl Iterator<Item = IpAddr> {
        self.losses()
            .filter_map(|probe| probe.receiver())
            .filter(|&receiver| receiver != self.address.ip())
    }

    /// Where a flow's packets are really headed. A Service's address that nothing translates
    /// leads nowhere.
    pub fn destinations(&self, flow: &Flow) -> Vec<IpAddr> {
        match &flow.walked {
            Some(walked) if walked.is_translated() => walked.receivers(),
            _ if self.is_virtual => Vec::new(),
            _ => vec![self.address.ip()],
        }
    }

    /// One answer cancels no loss, and one lost packet is no fault.
    pub(super) fn count(&self) -> State {
        let Some(measure) = self.counted().map(Flow::sender_class).min() else {
            return State::Untested;
        };
        if self.failed_flows().next().is_none() {
            return State::Answered;
        }
        let losses: Vec<&Probe> = self
            .flows
            .iter()
            .filter(|flow| flow.exclusion.is_none())
            .flat_map(Flow::losses)
            .collect();
        if losses.len() < 2 && losses.iter().all(|probe| probe.outcome == Outcome::Timeout) {
            return if self.counted().count() > 1 {
                State::Answered
            } else {
                State::Untested
            };
        }
        let is_total = self
            .counted()
            .filter(|flow| flow.sender_class() == measure)
            .all(|flow| flow.state() == State::Lost);
        let cut_off = self
            .counted()
            .filter(|flow| flow.state() == State::Lost && flow.probes.len() > 1);
        let is_random = self.flows.iter().any(|flow| flow.state() == State::Lossy);
        if is_total || (spans_namespaces(cut_off) && !is_random) {
            State::Lost
        } else {
            State::Lossy
        }
    }
}

pub(super) fn spans_namespaces<'t, 'a: 't>(flows: impl Iterator<Item = &'t Flow<'a>>) -> bool {
    let pods: Vec<&Pod> = flows.filter_map(|flow| flow.pod).collect();
    !pods.is_empty() && sole_namespace(pods).is_none()
}
