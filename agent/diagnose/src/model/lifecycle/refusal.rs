//! When a refusal by the API server, in a program's log or in node53's own test, is why that program
//! is stuck.

use node53_facts::{
    ComponentKind, Hop, Lifecycle, NOERROR, Outcome, Program, RefusalKind, ServerKind,
};

use super::{Stall, Unready};
use crate::model::{Model, Server, path::Flow};

/// An API server that restarts refuses everyone for a few seconds.
const REFUSAL_LASTS: i64 = 10;

impl<'a> Model<'a> {
    pub(super) fn refused(
        &self,
        lifecycle: &'a Lifecycle,
        program: &'a Program,
    ) -> Option<Stall<'a>> {
        let access = lifecycle
            .api_access
            .as_ref()
            .filter(|_| self.server_in(lifecycle, &program.name).is_some());
        let tested = access.and_then(|own| own.certificate.get().or(own.rights.get()));
        if let Some(kind) = tested {
            return Some(Stall::Refused(program, kind, None));
        }
        let failed = self.failed_run(lifecycle, program);
        let log = failed.unwrap_or(&program.latest).log.get()?;
        // CoreDNS may have been restarted before it has logged the refusal again.
        let earlier = program
            .previous
            .as_ref()
            .filter(|_| self.says_it_is_unready(lifecycle));
        let refusal = log
            .refusal
            .as_ref()
            .or_else(|| earlier?.log.get()?.refusal.as_ref())?;
        let holds_it_up = program.latest.exit.is_none()
            && (refusal.line.lasted().as_secs() >= REFUSAL_LASTS
                || (self.has_outage() && self.may_have_stopped_working(lifecycle)));
        (failed.is_some() || holds_it_up).then_some(Stall::Refused(
            program,
            &refusal.kind,
            Some(&refusal.line),
        ))
    }

    /// One that reaches the API server, says that it is not ready, and has logged no reason that names
    /// the flaw.
    pub fn server_waiting_for_api(&self) -> Option<Server<'a>> {
        let is_waiting = |server: &Server<'a>| {
            let stall = self
                .lifecycle_of(server.pod())
                .and_then(|own| self.stall(own));
            matches!(
                stall,
                Some(
                    Stall::Unready(Unready::Denied(..))
                        | Stall::Refused(_, RefusalKind::CertificateUntrusted, _)
                )
            )
        };
        let mut servers = self.servers().filter(|server| {
            server.is_cluster_dns() && server.container.kind == ServerKind::CoreDns
        });
        servers
            .find(is_waiting)
            .filter(|_| self.path.answers(Hop::Api))
    }

    fn may_have_stopped_working(&self, lifecycle: &Lifecycle) -> bool {
        match lifecycle.kind {
            ComponentKind::KubeProxy => !self.lacks_endpoints() && self.service_leads_nowhere(),
            ComponentKind::ClusterDns | ComponentKind::NodeCache => {
                self.says_it_is_unready(lifecycle) || self.resolves_for_nobody(lifecycle)
            }
            // Their refusals are only quoted, in a finding about the work that they have not done.
            _ => true,
        }
    }

    fn service_leads_nowhere(&self) -> bool {
        self.path.failing(Hop::Service).any(|target| {
            target.failed_flows().any(|flow| {
                let mut destinations = target.destinations(flow).into_iter();
                !flow.is_blocked() && destinations.all(|address| self.is_gone(address))
            })
        })
    }

    /// CoreDNS answers from what it may list, and stays out of the Service until it has the rest.
    fn says_it_is_unready(&self, lifecycle: &Lifecycle) -> bool {
        self.flows_at(lifecycle, Hop::Health)
            .flat_map(|flow| &flow.probes)
            .any(|probe| matches!(probe.outcome, Outcome::Http { status: 500.., .. }))
    }

    fn resolves_for_nobody(&self, lifecycle: &Lifecycle) -> bool {
        let mut flows = self.flows_at(lifecycle, Hop::Endpoint).peekable();
        // Only a pod that is ready is asked, so one that is not has said as much.
        let is_shown = flows.peek().is_some()
            || lifecycle
                .pod()
                .is_some_and(|pod| self.is_listed_unready(pod));
        is_shown && flows.all(|flow| !resolved(flow) && !flow.is_blocked())
    }

    fn flows_at(&self, lifecycle: &Lifecycle, hop: Hop) -> impl Iterator<Item = &Flow<'a>> {
        let addresses = lifecycle.pod().map_or(&[][..], |pod| &pod.addresses);
        self.path
            .on(hop)
            .filter(move |target| addresses.contains(&target.address.ip()))
            .flat_map(|target| &target.flows)
    }
}

fn resolved(flow: &Flow) -> bool {
    let mut outcomes = flow.probes.iter().map(|probe| &probe.outcome);
    outcomes.any(|outcome| matches!(outcome, Outcome::Answered { code: NOERROR, .. }))
}
