//! For each hop: what was sent, what was lost, and which losses count.

mod isolation;
mod target;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use node53_facts::{Hop, LeftOut, Outcome, Pod, Probe, Protocol, known::drops};

use self::isolation::Judge;
pub use self::{
    isolation::CONTROL_QUERIES,
    target::{Exclusion, Flow, State, Target, succeeded},
};
use super::{
    Node, SenderClass,
    firewall::Firewall,
    trace::{Place, Traced, receiver},
};

pub const HOPS: [Hop; 5] = [
    Hop::Service,
    Hop::Cache,
    Hop::Endpoint,
    Hop::Api,
    Hop::Upstream,
];
/// Rules read for all lost probes together. Later ones are judged without a walk.
const STEP_BUDGET: usize = 1_500_000;

/// A round's probes grouped by target, and the hops that they show to be broken.
#[derive(Default)]
pub struct Path<'a> {
    pub targets: Vec<Target<'a>>,
    /// The hops with an address that fails for a reason of its own.
    pub broken: Vec<Hop>,
    /// Pods whose queries were answered or redirected inside them.
    pub intercepted: Vec<&'a Pod>,
    /// The DNS pods answer through the Service, and not at their own addresses.
    pub is_by_service_alone: bool,
}

impl<'a> Path<'a> {
    pub(super) fn new(node: &Node<'a>, firewall: Option<&Firewall<'a>>) -> Self {
        let mut path = Self::default();
        path.group(node);
        path.trace_losses(node);
        if let Some(firewall) = firewall {
            path.walk_losses(firewall);
        }
        for flow in path.targets.iter_mut().flat_map(|target| &mut target.flows) {
            if let Some(traced) = &mut flow.traced {
                traced.assign_blame(node, flow.walked.as_ref());
            }
        }
        path.attribute(node, firewall);
        let is_mostly_dead = path.are_most_endpoints_dead(node);
        for target in &mut path.targets {
            target.draws_mostly_dead = is_mostly_dead && target.is_virtual && target.is_failing();
        }
        path.broken = HOPS
            .into_iter()
            .filter(|&hop| path.is_broken(hop))
            .collect();
        path
    }

    fn group(&mut self, node: &Node<'a>) {
        let probes = node.facts.probes.iter().filter(|probe| {
            HOPS.contains(&probe.question.hop)
                || matches!(probe.question.hop, Hop::Health | Hop::Nameserver)
        });

        for probe in probes
            .clone()
            .filter(|probe| probe.question.hop.is_of_clients() && probe.was_intercepted())
        {
            self.intercepted.extend(
                node.facts
                    .sender_of(probe)
                    .filter(|pod| !self.is_intercepted(pod)),
            );
        }
        for probe in probes.filter(|probe| is_on_path(node, probe)) {
            let (asked, pod) = (&probe.question, node.facts.sender_of(probe));
            if probe.question.hop.is_of_clients() && pod.is_some_and(|pod| self.is_intercepted(pod))
            {
                continue;
            }
            let is_its = |known: &Target| {
                (known.hop, known.address, known.protocol)
                    == (asked.hop, asked.target, asked.protocol)
            };
            let at = self
                .targets
                .iter()
                .position(is_its)
                .unwrap_or(self.targets.len());
            if at == self.targets.len() {
                self.targets.push(Target {
                    hop: asked.hop,
                    address: asked.target,
                    protocol: asked.protocol,
                    is_virtual: is_virtual(node, probe),
                    flows: Vec::new(),
                    state: State::Untested,
                    may_be_policy: false,
                    draws_mostly_dead: false,
                });
            }
            let flows = &mut self.targets[at].flows;
            match flows
                .iter_mut()
                .find(|known| known.probes[0].question.pod_uid == asked.pod_uid)
            {
                Some(flow) => flow.probes.push(probe),
                None => flows.push(Flow {
                    pod,
                    probes: vec![probe],
                    ..Flow::default()
                }),
            }
        }
        self.targets.sort_by_key(|target| {
            (
                HOPS.iter().position(|&hop| hop == target.hop),
                target.protocol,
            )
        });
    }

    pub fn is_intercepted(&self, pod: &Pod) -> bool {
        self.intercepted.iter().any(|known| known.uid == pod.uid)
    }

    fn trace_losses(&mut self, node: &Node<'a>) {
        for target in &mut self.targets {
            for flow in target.flows.iter_mut().filter(|flow| flow.is_failing()) {
                flow.traced = Traced::of(node, flow, target.is_virtual);
                flow.went_astray = flow.loss().is_some_and(|probe| went_astray(node, probe));
            }
        }
    }

    /// Each target's first sender comes before any target's second, so that a large ruleset leaves
    /// no hop out.
    fn walk_losses(&mut self, firewall: &Firewall<'a>) {
        let mut steps = 0;
        for rank in 0..self
            .targets
            .iter()
            .map(|target| target.flows.len())
            .max()
            .unwrap_or_default()
        {
            for target in &mut self.targets {
                let was_refused_before_nat = target.was_refused_before_nat();
                let is_asked_by_pods = target.is_asked_by_pods();
                let Some(flow) = target.flows.get_mut(rank) else {
                    continue;
                };
                let is_measure = flow.pod.is_some() || !is_asked_by_pods;
                let matters = flow.is_failing() && is_measure && steps < STEP_BUDGET;
                let Some(probe) = flow
                    .loss()
                    .filter(|probe| matters && (probe.outcome.was_stopped() || flow.went_astray))
                else {
                    continue;
                };
                let Some(mut walked) = firewall.follow(probe, target.is_virtual) else {
                    continue;
                };
                steps += walked.walk.steps;
                let watched = flow.traced.as_ref().map_or(probe, |traced| traced.probe);
                if was_refused_before_nat
                    && receiver(watched, true).is_none()
                    && flow.place() != Some(Place::AtServer)
                {
                    let reason = flow.ending().and_then(|ending| ending.reason());
                    walked.allow_for_earlier_refusal(reason == Some(drops::NETFILTER));
                }
                let is_total = flow.state() == State::Lost;
                match &flow.traced {
                    _ if flow.went_astray => {
                        (walked.blocking, walked.candidates) = (Vec::new(), Vec::new())
                    }
                    Some(traced) => firewall.refine(&mut walked, traced, is_total),
                    // An answer overrules a rule that would stop every query.
                    None => walked.blocking.retain(|_| is_total),
                }
                flow.walked = Some(walked);
            }
        }
    }

    fn attribute(&mut self, node: &Node<'a>, firewall: Option<&Firewall<'a>>) {
        for target in self
            .targets
            .iter_mut()
            .filter(|target| !target.hop.is_of_clients())
        {
            target.state = target.count();
        }
        let mut outward = self
            .targets
            .iter()
            .filter(|target| matches!(target.hop, Hop::Api | Hop::Upstream));
        let is_resolving = self
            .lookups()
            .any(|flow| flow.sender_class() < SenderClass::DnsPod && flow.loss().is_none());
        let blocked = self.lookups().filter(|flow| flow.is_blocked());
        let judge = Judge {
            blocked_lookups: blocked.filter_map(|flow| Some(&flow.pod?.uid)).collect(),
            node,
            firewall,
            pods_get_out: is_resolving
                || (self.answers(Hop::Api)
                    && outward.all(|target| target.state == State::Answered)),
        };
        for target in self
            .targets
            .iter_mut()
            .filter(|target| target.hop.is_of_clients())
        {
            judge.exclude_by_evidence(target);
            if target.is_lookup() {
                judge.exclude_partial_loss(target);
            }
        }
        // Endpoints first: a Service is a lottery among them.
        for hop in [Hop::Endpoint, Hop::Service] {
            let is_lottery = hop == Hop::Service && self.has_dead_and_live_endpoints();
            for index in 0..self.targets.len() {
                if self.targets[index].hop != hop {
                    continue;
                }
                let (protocol, is_pods) = (
                    self.targets[index].protocol,
                    hop == Hop::Endpoint || self.targets[index].is_virtual,
                );
                // A policy sees a Service's query after it is translated.
                let reaching = if is_pods {
                    self.pods_that_reach_an_endpoint(protocol)
                } else {
                    Vec::new()
                };
                if !(is_lottery && self.targets[index].is_virtual) {
                    judge.exclude_by_comparison(&mut self.targets[index], &reaching);
                }
                self.targets[index].state = self.targets[index].count();
            }
        }
        self.extend_exclusions();
        for protocol in [Protocol::Udp, Protocol::Tcp] {
            if self.admits_by_service_alone(protocol) {
                let direct = self
                    .targets
                    .iter_mut()
                    .filter(|own| (own.hop, own.protocol) == (Hop::Endpoint, protocol));
                direct.for_each(|target| target.state = State::Untested);
                self.is_by_service_alone = true;
            }
        }
    }

    /// No DNS pod answers at its own address, and yet one of them answers through the Service,
    /// which loses nothing. No resolver takes the direct way.
    fn admits_by_service_alone(&self, protocol: Protocol) -> bool {
        let on = |hop| {
            self.on(hop)
                .filter(move |target| target.protocol == protocol)
        };
        let lookups = || {
            self.on(Hop::Service)
                .flat_map(Target::counted)
                .flat_map(|flow| &flow.probes)
        };
        let answers_by_service = |target: &Target| {
            lookups().any(|probe| {
                probe.tracked.error().is_some() || probe.receiver() == Some(target.address.ip())
            })
        };
        on(Hop::Service).any(|target| target.is_virtual && target.state == State::Answered)
            && lookups().all(|probe| succeeded(probe))
            && on(Hop::Endpoint).all(|target| target.state == State::Lost)
            && on(Hop::Endpoint).any(answers_by_service)
    }

    fn pods_that_reach_an_endpoint(&self, protocol: Protocol) -> Vec<&'a String> {
        let flows = self
            .on(Hop::Endpoint)
            .filter(|target| target.protocol == protocol)
            .flat_map(|target| &target.flows);
        flows
            .filter(|flow| flow.state() != State::Lost)
            .filter_map(|flow| Some(&flow.pod?.uid))
            .collect()
    }

    /// A pod that its own policy keeps from cluster DNS is no measure of any other address either.
    fn extend_exclusions(&mut self) {
        let isolated: Vec<(&Pod, Exclusion)> = self
            .lookups()
            .filter_map(|flow| flow.pod.zip(flow.exclusion.clone()))
            .filter(|(_, exclusion)| *exclusion != Exclusion::NoHairpin)
            .collect();
        for target in self
            .targets
            .iter_mut()
            .filter(|target| target.hop.is_of_clients())
        {
            for flow in target
                .flows
                .iter_mut()
                .filter(|flow| flow.is_failing() && flow.exclusion.is_none())
            {
                let own = isolated.iter().find(|(pod, _)| flow.is_from(pod));
                flow.exclusion = own.map(|(_, exclusion)| exclusion.clone());
            }
            target.state = target.count();
        }
    }

    fn is_broken(&self, hop: Hop) -> bool {
        self.failing(hop).next().is_some() && !(hop == Hop::Service && self.loses_by_lottery())
    }

    /// The addresses of cluster DNS, asked over UDP.
    pub fn lookup_targets(&self) -> impl Iterator<Item = &Target<'a>> {
        self.targets.iter().filter(|target| target.is_lookup())
    }

    /// Every sender's queries to them.
    pub fn lookups(&self) -> impl Iterator<Item = &Flow<'a>> {
        self.lookup_targets().flat_map(|target| &target.flows)
    }

    /// Every sender's probes of a hop.
    pub fn flows_on(&self, hop: Hop) -> impl Iterator<Item = &Flow<'a>> {
        self.on(hop).flat_map(|target| &target.flows)
    }

    /// Those of every hop.
    pub fn flows(&self) -> impl Iterator<Item = &Flow<'a>> {
        self.targets.iter().flat_map(|target| &target.flows)
    }

    /// Those that count, and fail.
    pub fn failed_flows(&self) -> impl Iterator<Item = &Flow<'a>> {
        self.targets.iter().flat_map(Target::failed_flows)
    }

    /// Whether somebody's answer shows that the namespaces which are cut off have only themselves to
    /// blame. For several, that takes an ordinary pod's.
    pub fn has_control(&self, left_out: &[LeftOut]) -> bool {
        let excluded = self
            .lookups()
            .filter(|flow| flow.exclusion.is_some() && flow.sender_class() < SenderClass::DnsPod);
        let mut cut_off: BTreeSet<&String> = excluded
            .filter_map(|flow| Some(&flow.pod?.namespace))
            .collect();
        cut_off.extend(
            left_out
                .iter()
                .filter(|left| left.question.is_lookup() && left.outcome.is_some())
                .map(|left| &left.namespace),
        );
        match self
            .lookups()
            .filter(|flow| flow.state() != State::Lost)
            .map(Flow::sender_class)
            .min()
        {
            Some(SenderClass::Tenant | SenderClass::System) => true,
            Some(_) => cut_off.len() <= 1,
            None => cut_off.is_empty(),
        }
    }

    pub fn on(&self, hop: Hop) -> impl Iterator<Item = &Target<'a>> {
        self.targets.iter().filter(move |target| target.hop == hop)
    }

    /// Those of every hop.
    pub fn failing_targets(&self) -> impl Iterator<Item = &Target<'a>> {
        self.targets.iter().filter(|target| target.is_failing())
    }

    /// UDP first.
    pub fn failing(&self, hop: Hop) -> impl Iterator<Item = &Target<'a>> {
        self.on(hop).filter(|target| target.is_failing())
    }

    pub fn answers(&self, hop: Hop) -> bool {
        self.on(hop).any(|target| target.state == State::Answered)
    }

    fn is_live_endpoint(&self, address: IpAddr) -> bool {
        let own = || {
            self.on(Hop::Endpoint)
                .filter(|target| target.address.ip() == address)
        };
        own().any(|target| target.state == State::Answered)
            && !own().any(|target| target.is_failing() && target.protocol == Protocol::Udp)
    }

    /// Of those that are listed, or that a query was seen to go to. One loss may be chance.
    fn are_most_endpoints_dead(&self, node: &Node) -> bool {
        let mut answers: BTreeMap<IpAddr, Vec<bool>> = BTreeMap::new();
        let over_udp = self
            .targets
            .iter()
            .filter(|own| own.protocol == Protocol::Udp);
        for target in over_udp.filter(|own| own.hop == Hop::Endpoint || own.is_lookup()) {
            for probe in target.counted().flat_map(|flow| &flow.probes) {
                if let Some(endpoint) = receiver(probe, target.is_virtual) {
                    answers
                        .entry(endpoint.ip())
                        .or_default()
                        .push(succeeded(probe));
                }
            }
        }
        let drawn = node.drawn_endpoints();
        answers.retain(|&address, _| {
            node.endpoint_at(address)
                .is_none_or(|endpoint| drawn.contains(&endpoint))
        });
        let dead = answers
            .values()
            .filter(|own| own.len() > 1 && !own.contains(&true));
        // Nothing shows where a socket load balancer has sent a query that was answered.
        let is_answered = self.lookups().any(|flow| flow.state() != State::Lost);
        let has_unseen = is_answered && answers.values().all(|own| !own.contains(&true));
        2 * dead.count() > (answers.len() + usize::from(has_unseen)).max(drawn.len())
    }

    fn has_dead_and_live_endpoints(&self) -> bool {
        let mut endpoints = self.on(Hop::Endpoint);
        self.failing(Hop::Endpoint)
            .any(|target| !self.is_live_endpoint(target.address.ip()))
            && endpoints.any(|target| self.is_live_endpoint(target.address.ip()))
    }

    fn loses_only_to_dead_endpoints(&self, service: &Target) -> bool {
        let is_dead = |address: IpAddr| {
            self.failing(Hop::Endpoint)
                .any(|endpoint| endpoint.address.ip() == address)
                && !self.is_live_endpoint(address)
        };
        let mut receivers = service.lost_receivers().peekable();
        service.works() && receivers.peek().is_some() && receivers.all(is_dead)
    }

    /// Whether the Service's losses are those of a dead endpoint among live ones. They then fall by
    /// chance, and the endpoint is the finding.
    pub fn loses_by_lottery(&self) -> bool {
        let falls_by_chance = |target: &Target| {
            let mut losses = target.failed_flows().flat_map(Flow::losses);
            // Where dead endpoints took every loss, their count says more than a run of bad draws.
            let loses_most = if self.loses_only_to_dead_endpoints(target) {
                target.draws_mostly_dead
            } else {
                target.loses_most()
            };
            target.is_virtual
                && !(target.protocol == Protocol::Udp && loses_most)
                && losses.all(|probe| probe.outcome.was_stopped())
        };
        self.has_dead_and_live_endpoints() && self.failing(Hop::Service).all(falls_by_chance)
    }

    /// Whether pods get a cluster name resolved over UDP, at least half of the time; `None` when none that
    /// counts asked.
    pub fn resolves(&self) -> Option<bool> {
        let mut asked = self
            .on(Hop::Service)
            .filter(|target| target.protocol == Protocol::Udp && target.state != State::Untested)
            .peekable();
        asked.peek()?;
        Some(asked.any(|target| target.works() && !target.loses_most()) || self.loses_by_lottery())
    }

    /// As [`Self::resolves`], but the node's own query shows nothing, and a tenant's own loss counts
    /// where no other pod is answered.
    pub fn resolves_for_pods(&self) -> Option<bool> {
        let mut by_pods = self
            .lookups()
            .filter(|flow| flow.pod.is_some() && flow.exclusion != Some(Exclusion::NoHairpin))
            .peekable();
        by_pods.peek()?;
        Some(self.resolves() == Some(true) && by_pods.any(|flow| flow.state() != State::Lost))
    }

    /// The most telling pod that got a cluster name resolved.
    pub fn tested_by(&self) -> Option<SenderClass> {
        let lookups = self.lookup_targets().flat_map(Target::counted);
        lookups
            .filter(|flow| !flow.is_failing())
            .map(Flow::sender_class)
            .min()
    }

    /// What the pods' nameserver at this address said over UDP.
    pub fn answer_from(&self, address: IpAddr) -> Option<&'a Outcome> {
        let target = self
            .on(Hop::Service)
            .find(|target| (target.address.ip(), target.protocol) == (address, Protocol::Udp))?;
        let probe = match target.state {
            State::Untested => None,
            State::Lost if !self.loses_by_lottery() => {
                let is_strangers = |flow: &Flow| {
                    flow.went_astray && flow.losses().all(|probe| probe.outcome.arrived())
                };
                target
                    .failed_flows()
                    .filter(|flow| !is_strangers(flow))
                    .find_map(Flow::loss)
            }
            _ => target
                .counted()
                .flat_map(|flow| flow.probes.iter().copied())
                .find(|probe| succeeded(probe)),
        };
        probe.map(|probe| &probe.outcome)
    }

    /// Each flow that does not count, with its target.
    pub fn excluded(&self) -> impl Iterator<Item = (&Target<'a>, &Flow<'a>, &Exclusion)> {
        let flows = self
            .targets
            .iter()
            .flat_map(|target| target.flows.iter().map(move |flow| (target, flow)));
        flows.filter_map(|(target, flow)| Some((target, flow, flow.exclusion.as_ref()?)))
    }

    /// Whether the firewall's rules could explain a pod's loss on this hop.
    pub fn has_stopped_probes(&self, hop: Hop) -> bool {
        let by_pods = self
            .on(hop)
            .flat_map(|target| &target.flows)
            .filter(|flow| flow.pod.is_some());
        let mut open = by_pods
            .chain(self.on(hop).flat_map(Target::counted))
            .filter(|flow| flow.is_failing());
        open.any(|flow| {
            !matches!(
                flow.exclusion,
                Some(Exclusion::InsidePod | Exclusion::NoHairpin)
            ) && (flow.went_astray || flow.losses().any(|probe| probe.outcome.was_stopped()))
        })
    }

    /// Whether some address of cluster DNS has answered nobody, as when the endpoints have changed.
    pub fn has_silent_address(&self) -> bool {
        let mut clients = self.on(Hop::Service).chain(self.on(Hop::Endpoint));
        clients.any(|target| target.best_answered().is_none() || target.state == State::Lossy)
    }
}

fn went_astray(node: &Node, probe: &Probe) -> bool {
    let receiver = probe
        .receiver()
        .filter(|&own| own != probe.question.target.ip());
    match probe.outcome {
        Outcome::WrongSource(_) => true,
        ref outcome => {
            outcome.arrived()
                && probe.question.hop == Hop::Service
                && receiver.is_some_and(|own| node.is_gone(own))
        }
    }
}

fn is_on_path(node: &Node, probe: &Probe) -> bool {
    let (asked, pod) = (&probe.question, node.facts.sender_of(probe));
    let is_sent =
        !matches!(probe.outcome, Outcome::NotSent(_)) && pod.is_some() == asked.pod_uid.is_some();
    is_sent
        && match (asked.hop, pod) {
            (Hop::Endpoint, _) => node
                .endpoints
                .iter()
                .any(|endpoint| endpoint.address == asked.target),
            // A server in a family that the pod lacks is the resolver check's.
            (Hop::Upstream, Some(pod)) => {
                pod.dns_role.is_some() && (pod.has_family(asked.target.ip()) || probe.had_a_route())
            }
            _ => true,
        }
}

fn is_virtual(node: &Node, probe: &Probe) -> bool {
    let target = probe.question.target;
    match probe.question.hop {
        Hop::Nameserver if !node.cluster_dns().contains(&target.ip()) => probe
            .tracked
            .get()
            .is_some_and(|entry| entry.receiver != target.ip()),
        Hop::Service | Hop::Nameserver => {
            node.cache_link(target.ip()).is_none()
                && !node.is_outside_nameserver(target.ip())
                && node.stopped_host_dns().is_none()
        }
        Hop::Cache => {
            node.endpoint_at(target.ip()).is_none()
                && !node.is_pod_here(target.ip())
                && !node.is_local(target.ip())
        }
        // A pod may be told the API server's own address.
        Hop::Api => target.port() == 443 && node.cache_link(target.ip()).is_none(),
        _ => false,
    }
}
