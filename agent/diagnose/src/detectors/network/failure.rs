//! The losses that the causes on this node are matched against.

use std::net::IpAddr;

use node53_facts::{Hop, Probe, Protocol, text::list};

use crate::{
    model::{
        Model, Walked,
        path::{Attempt, Target},
        trace::Traced,
    },
    report::{Finding, Severity},
};

/// One pod's losses on the way to one address.
#[derive(Clone, Copy)]
pub struct Failure<'m> {
    pub target: &'m Target<'m>,
    pub attempt: &'m Attempt<'m>,
    pub probe: &'m Probe,
    /// The pod's address.
    pub source: IpAddr,
    pub severity: Severity,
}

/// A finding with the failures that it explains.
pub type Cause<'m> = (Finding, Vec<Failure<'m>>);

pub fn all<'m>(model: &'m Model<'m>) -> Vec<Failure<'m>> {
    let mut failures = Vec::new();
    for broken in &model.path.broken {
        let severity = Severity::failing_if(broken.is_outage);
        for target in model.path.failing(broken.hop) {
            let failure = |attempt: &'m Attempt<'m>| {
                Some(Failure {
                    target,
                    attempt,
                    probe: attempt.loss()?,
                    source: attempt.source()?,
                    severity,
                })
            };
            failures.extend(target.failed_attempts().filter_map(failure));
        }
    }
    failures
}

/// kubelet's probes of a DNS pod, as the node repeated them.
pub fn of_health_checks<'m>(model: &'m Model<'m>) -> Vec<Failure<'m>> {
    let severity = Severity::failing_if(model.has_outage());
    let failure = |target: &'m Target<'m>| {
        let attempt = target.by_node()?;
        let probe = attempt.loss().filter(|probe| probe.outcome.was_stopped())?;
        Some(Failure {
            target,
            attempt,
            probe,
            source: attempt.source()?,
            severity,
        })
    };
    model
        .lost_health_checks()
        .into_iter()
        .filter_map(failure)
        .collect()
}

impl<'m> Failure<'m> {
    pub fn hop(&self) -> Hop {
        self.target.hop
    }

    pub fn address(&self) -> IpAddr {
        self.target.address.ip()
    }

    pub fn walked(&self) -> Option<&'m Walked<'m>> {
        self.attempt.walked.as_ref()
    }

    pub fn traced(&self) -> Option<&'m Traced<'m>> {
        self.attempt.traced.as_ref()
    }

    pub fn destinations(&self) -> Vec<IpAddr> {
        self.target.destinations(self.attempt)
    }

    /// `None` when the node did not ask.
    pub fn answers_the_node(&self) -> Option<bool> {
        self.target
            .by_node()
            .map(|attempt| attempt.probes.iter().any(|probe| probe.outcome.arrived()))
    }
}

pub fn matching<'m>(
    failures: &[Failure<'m>],
    fits: impl Fn(&Failure<'m>) -> bool,
) -> Vec<Failure<'m>> {
    failures.iter().copied().filter(fits).collect()
}

pub fn worst(failures: &[Failure]) -> Severity {
    // The API hop is only a warning while CoreDNS lives on what it knows; cut off by this node, it
    // is broken.
    let severity = |failure: &Failure| {
        if failure.hop() == Hop::Api {
            Severity::Failing
        } else {
            failure.severity
        }
    };
    failures
        .iter()
        .map(severity)
        .max()
        .unwrap_or(Severity::Warning)
}

/// Whether they are lookups over TCP, and those over UDP still work.
pub fn is_tcp_alone(failures: &[Failure]) -> bool {
    let is_over_tcp = |own: &Failure| own.target.protocol == Protocol::Tcp && own.hop() != Hop::Api;
    !failures.is_empty()
        && failures
            .iter()
            .all(|own| is_over_tcp(own) && own.severity < Severity::Failing)
}

pub fn victims(failures: &[Failure]) -> String {
    let by_pods = matching(failures, |failure| failure.hop() != Hop::Health);
    if by_pods.is_empty() {
        return "the DNS pod".to_owned();
    }
    let lookups = matching(&by_pods, |failure| {
        matches!(failure.hop(), Hop::Service | Hop::Endpoint)
    });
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
        Some(_) => "pods",
    }
}
