//! kubelet's probes of a pod: which to repeat, and what their results mean.

use std::net::{IpAddr, SocketAddr};

use node53_facts::{
    ComponentKind, HealthAction, HealthCheck, HealthKind, Hop, Lifecycle, Outcome, Pod, Program,
    Protocol, Question,
};

use super::status_of;
use crate::model::{
    Model, Node, Server,
    path::{Flow, Target},
};

/// A server opens its ports and fills its caches within this many seconds.
const READY_WITHIN: i64 = 30;
const READY_WITHIN_IN_OUTAGE: i64 = 6;

/// One of kubelet's probes of a container, and the request with which node53 repeats it.
pub struct Check<'a> {
    pub lifecycle: &'a Lifecycle,
    pub program: &'a Program,
    pub check: HealthCheck,
    /// `None` for a check that is not repeated.
    pub question: Option<Question>,
    /// The pod's spec cannot be read, and this is what its Corefile offers.
    pub is_assumed: bool,
}

/// Why a pod whose containers run is not ready.
pub enum Unready<'m> {
    /// Nothing in the pod listens where the check goes.
    Closed(Check<'m>),
    /// The server answers, and says no.
    Denied(Check<'m>, &'m Outcome),
    /// The port is open, and the check does not get there or back.
    Lost(Check<'m>, &'m Target<'m>),
    /// The check cannot pass, or is not one that can be repeated.
    Unchecked(Check<'m>),
    /// kubelet has yet to try.
    Delayed(Check<'m>),
    Gates(&'m [String]),
    Unknown,
}

impl<'m> Unready<'m> {
    pub fn check(&self) -> Option<&Check<'m>> {
        match self {
            Self::Closed(check)
            | Self::Denied(check, _)
            | Self::Lost(check, _)
            | Self::Unchecked(check)
            | Self::Delayed(check) => Some(check),
            Self::Gates(_) | Self::Unknown => None,
        }
    }
}

impl<'a> Node<'a> {
    /// Those of the running containers that are not ready, or that kubelet has just restarted.
    pub fn health_checks(&self) -> Vec<Check<'a>> {
        let mut checks = Vec::new();
        for (lifecycle, pod) in self
            .lifecycles()
            .filter_map(|lifecycle| Some((lifecycle, lifecycle.pod()?)))
        {
            for program in lifecycle
                .programs
                .iter()
                .filter(|own| own.latest.exit.is_none() && own.latest.started_at.is_some())
            {
                let status = status_of(lifecycle, &program.name);
                let mut own = status.map_or_else(
                    || self.assumed_check(lifecycle, program),
                    |status| status.health_checks.clone(),
                );
                let is_ready = status.is_some_and(|status| status.is_ready);
                own.retain(|check| {
                    !is_ready || (check.kind == HealthKind::Liveness && program.previous.is_some())
                });
                checks.extend(own.into_iter().map(|check| Check {
                    lifecycle,
                    program,
                    question: self.question_for(pod, &check.action),
                    check,
                    is_assumed: status.is_none(),
                }));
            }
        }
        checks
    }

    fn assumed_check(&self, lifecycle: &Lifecycle, program: &Program) -> Vec<HealthCheck> {
        let is_in_doubt =
            |pod: &Pod| self.facts.cluster.endpoints.get().is_none() || self.is_listed_unready(pod);
        let server = self.server_in(lifecycle, &program.name).filter(|server| {
            lifecycle.kind == ComponentKind::ClusterDns && is_in_doubt(server.pod())
        });
        let blocks = server.into_iter().flat_map(Server::blocks);
        let ready = blocks
            .flat_map(|block| &block.http)
            .find(|http| http.plugin == "ready" && http.address.is_none());
        let action = ready.map(|http| HealthAction::Connect {
            scheme: "http".into(),
            host: None,
            port: http.port,
            path: "/ready".into(),
        });
        Vec::from_iter(action.map(|action| HealthCheck {
            kind: HealthKind::Readiness,
            action,
            initial_delay: 0,
            period: 0,
        }))
    }

    /// Only to the pod itself: its spec can name any host.
    /// An HTTPS or gRPC probe gets only a connection, and an exec probe is never run.
    fn question_for(&self, pod: &Pod, action: &HealthAction) -> Option<Question> {
        let HealthAction::Connect {
            scheme,
            host,
            port,
            path,
        } = action
        else {
            return None;
        };
        let is_its = |host: &IpAddr| {
            pod.addresses.contains(host)
                || (pod.host_network && (host.is_loopback() || self.is_local(*host)))
        };
        let of_node =
            || Some(self.uplink(false)?.addresses.first()?.addr()).filter(|_| pod.host_network);
        let address = match host {
            Some(host) => Some(*host).filter(is_its),
            None => pod.addresses.first().copied().or_else(of_node),
        };
        let path = if scheme == "http" { path } else { "" };
        let target = SocketAddr::new(address?, *port);
        Some(Question::new(
            Hop::Health,
            None,
            target,
            Protocol::Tcp,
            path,
        ))
    }
}

impl Check<'_> {
    /// Whether a socket in the pod would take it; `None` when the sockets are not known.
    fn is_open(&self) -> Option<bool> {
        let target = self.question.as_ref()?.target;
        let mut on_port = self
            .lifecycle
            .sockets
            .get()?
            .iter()
            .filter(|own| (own.protocol, own.port) == (Protocol::Tcp, target.port()));
        Some(on_port.any(|own| own.address.is_unspecified() || own.address == target.ip()))
    }
}

impl<'a> Model<'a> {
    fn has_had_time(&self, run: &node53_facts::Run) -> bool {
        self.age_of(run)
            >= if self.has_outage() {
                READY_WITHIN_IN_OUTAGE
            } else {
                READY_WITHIN
            }
    }

    fn result_of<'m>(&'m self, check: Check<'m>) -> Option<Unready<'m>> {
        if matches!(check.check.action, HealthAction::UnknownPort(_)) {
            return Some(Unready::Unchecked(check));
        }
        // A server that is configured without the port will not open it later.
        let is_listening = self
            .server_in(check.lifecycle, &check.program.name)
            .is_some_and(|server| server.is_listening());
        let question = check.question.as_ref()?;
        let target = self
            .path
            .on(Hop::Health)
            .find(|target| target.address == question.target);
        let probes = target
            .and_then(Target::by_node)
            .map_or(&[][..], |flow| &flow.probes);
        let answer = probes
            .iter()
            .find(|probe| probe.question == *question && probe.outcome.arrived())
            .map(|probe| &probe.outcome);
        let has_had_time = self.has_had_time(&check.program.latest);
        match (answer, target) {
            (Some(outcome @ Outcome::Http { status: 404, .. }), _) => {
                Some(Unready::Denied(check, outcome))
            }
            (Some(outcome @ Outcome::Http { status: 400.., .. }), _) => {
                has_had_time.then_some(Unready::Denied(check, outcome))
            }
            (Some(_), _) => None,
            _ if check.is_assumed && !self.has_outage() => None,
            _ if check.is_open() == Some(false) => {
                (has_had_time || is_listening).then_some(Unready::Closed(check))
            }
            (None, Some(target)) => (has_had_time
                && target.by_node().is_some_and(Flow::is_failing))
            .then_some(Unready::Lost(check, target)),
            (None, None) => None,
        }
    }

    /// The checks that something on the way stops, while their ports are open.
    pub fn lost_health_checks(&self) -> Vec<&Target<'_>> {
        let checks = self
            .health_checks()
            .into_iter()
            .filter(|check| check.lifecycle.kind.serves_dns());
        let lost = checks.filter_map(|check| match self.result_of(check)? {
            Unready::Lost(_, target) => Some(target),
            _ => None,
        });
        lost.collect()
    }

    pub(super) fn unready<'m>(&'m self, lifecycle: &'a Lifecycle) -> Option<Unready<'m>> {
        let checks = || {
            self.health_checks()
                .into_iter()
                .filter(|check| std::ptr::eq(check.lifecycle, lifecycle))
        };
        if let Some(result) = checks().find_map(|check| self.result_of(check)) {
            return Some(result);
        }
        let status = lifecycle.status.get();
        let is_unready = status.map_or(
            lifecycle
                .pod()
                .is_some_and(|pod| self.is_listed_unready(pod)),
            |status| !status.is_ready,
        );
        let mut running = lifecycle
            .programs
            .iter()
            .filter(|program| program.latest.exit.is_none())
            .peekable();
        if !is_unready
            || running.peek().is_none()
            || !running.all(|program| self.has_had_time(&program.latest))
        {
            return None;
        }
        let mut deciding = checks().filter(|check| check.check.kind != HealthKind::Liveness);
        let is_early = |check: &Check| {
            self.age_of(&check.program.latest)
                < i64::from(check.check.initial_delay + check.check.period)
        };
        match (
            status.map_or(&[][..], |status| &status.unmet_gates),
            deciding.next(),
        ) {
            (gates @ [_, ..], _) => Some(Unready::Gates(gates)),
            (_, Some(check)) if is_early(&check) => {
                (i64::from(check.check.initial_delay) > 2 * READY_WITHIN && self.has_outage())
                    .then_some(Unready::Delayed(check))
            }
            (_, Some(check)) if check.question.is_none() => Some(Unready::Unchecked(check)),
            // It passes now, and kubelet will see that.
            (_, Some(_)) if self.facts.probes.get().is_some() => None,
            _ => self.has_outage().then_some(Unready::Unknown),
        }
    }
}
