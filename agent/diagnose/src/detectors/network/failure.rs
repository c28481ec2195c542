//! The losses that the causes on this node are matched against.

use std::{net::IpAddr, ops::Deref};

use node53_facts::{Hop, Probe, Protocol, Unreadable, text::list};

use crate::{
    hypothesis::{Effect, Hypothesis},
    model::{
        Model, Walked,
        path::{Flow, Target},
        trace::Traced,
    },
};

/// One pod's losses on the way to one address.
#[derive(Clone, Copy)]
pub struct Failure<'m> {
    pub target: &'m Target<'m>,
    pub flow: &'m Flow<'m>,
    pub probe: &'m Probe,
    /// The pod's address.
    pub source: IpAddr,
    /// A measured loss could have taken them by chance.
    pub is_by_chance: bool,
    /// Why the data plane, or what the kernel does on a bridge, is not known.
    unread: Option<&'m Unreadable>,
    /// Lookups over UDP fail too.
    pub is_in_outage: bool,
}

/// Those of every broken hop, less what a measured loss with a known rule has taken.
pub fn all<'m>(model: &'m Model<'m>) -> Vec<Failure<'m>> {
    let mut failures = Vec::new();
    for target in model
        .path
        .broken
        .iter()
        .flat_map(|&hop| model.path.failing(hop))
    {
        failures.extend(
            target
                .failed_flows()
                .filter_map(|flow| Failure::of(model, target, flow)),
        );
    }
    let loss = model
        .measured
        .as_ref()
        .and_then(|measured| measured.loss.as_ref());
    if loss.is_some_and(|loss| loss.suspects.culprit.is_some()) {
        failures.retain(|failure| !failure.is_by_chance);
    }
    failures
}

/// Those that a filter, a route or a full table could have caused.
pub fn stopped<'m>(model: &'m Model<'m>) -> Vec<Failure<'m>> {
    matching(&all(model), |failure| failure.probe.outcome.was_stopped())
}

/// With kubelet's probes of a DNS pod, as the node repeated them.
pub fn stopped_or_unhealthy<'m>(model: &'m Model<'m>) -> Vec<Failure<'m>> {
    let targets = model.lost_health_checks().into_iter();
    let checks = targets.filter_map(|target| Failure::of(model, target, target.by_node()?));
    stopped(model)
        .into_iter()
        .chain(checks.filter(|failure| failure.probe.outcome.was_stopped()))
        .collect()
}

impl Hypothesis {
    /// It is what these probes were lost to.
    pub fn stops(mut self, failures: &[Failure]) -> Self {
        for failure in failures {
            self.breaks
                .extend([Effect::of(failure.target), Effect::Forwarding]);
            self.breaks
                .extend(failure.is_by_chance.then_some(Effect::Loss));
        }
        self.unread
            .extend(failures.first().and_then(|failure| failure.unread).cloned());
        self
    }
}

/// A failure is one flow, seen with its target.
impl<'m> Deref for Failure<'m> {
    type Target = Flow<'m>;

    fn deref(&self) -> &Flow<'m> {
        self.flow
    }
}

impl<'m> Failure<'m> {
    /// `None` if the sender lost nothing.
    pub fn of(model: &Model<'m>, target: &'m Target<'m>, flow: &'m Flow<'m>) -> Option<Self> {
        Some(Self {
            target,
            flow,
            probe: flow.loss()?,
            source: flow.source()?,
            is_by_chance: model.is_lost_by_chance(target),
            unread: model.facts.cni.error().or(model.facts.sysctls.error()),
            is_in_outage: model.path.resolves() == Some(false),
        })
    }

    pub fn hop(&self) -> Hop {
        self.target.hop
    }

    pub fn address(&self) -> IpAddr {
        self.target.address.ip()
    }

    pub fn walked(&self) -> Option<&'m Walked<'m>> {
        self.flow.walked.as_ref()
    }

    pub fn traced(&self) -> Option<&'m Traced<'m>> {
        self.flow.traced.as_ref()
    }

    pub fn destinations(&self) -> Vec<IpAddr> {
        self.target.destinations(self.flow)
    }

    /// `None` when the node did not ask.
    pub fn answers_the_node(&self) -> Option<bool> {
        self.target
            .by_node()
            .map(|flow| flow.probes.iter().any(|probe| probe.outcome.arrived()))
    }
}

pub fn matching<'m>(
    failures: &[Failure<'m>],
    fits: impl Fn(&Failure<'m>) -> bool,
) -> Vec<Failure<'m>> {
    failures.iter().copied().filter(fits).collect()
}

/// Whether they are lookups over TCP, and those over UDP still work.
pub fn is_tcp_alone(failures: &[Failure]) -> bool {
    let is_over_tcp = |own: &Failure| {
        own.target.protocol == Protocol::Tcp && own.hop() != Hop::Api && !own.is_in_outage
    };
    !failures.is_empty() && failures.iter().all(is_over_tcp)
}

pub fn victims(failures: &[Failure]) -> String {
    let by_pods = matching(failures, |failure| failure.hop() != Hop::Health);
    if by_pods.is_empty() {
        return "the DNS pod".to_owned();
    }
    let lookups = matching(&by_pods, |failure| failure.hop().is_of_clients());
    list(by_pods.iter().map(|failure| match failure.hop() {
        Hop::Service | Hop::Cache | Hop::Endpoint if is_tcp_alone(&lookups) => {
            "cluster DNS over TCP"
        }
        Hop::Service | Hop::Cache | Hop::Endpoint => "cluster DNS",
        Hop::Api => "the API server",
        Hop::Nameserver => "its nameserver",
        _ => "the upstream",
    }))
}

/// Whose packets are lost.
pub fn senders(failures: &[Failure]) -> &'static str {
    match failures
        .iter()
        .map(Failure::hop)
        .find(|&hop| hop != Hop::Health)
    {
        None => "kubelet's probes",
        Some(Hop::Nameserver) => "the pod's queries",
        Some(_) if failures.iter().all(|failure| failure.pod.is_none()) => "the node's own queries",
        Some(_) => "pods",
    }
}
