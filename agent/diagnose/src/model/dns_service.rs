//! Whether the DNS Service, as it is written, can lead to the DNS pods.

use node53_facts::{
    ComponentKind, DnsService, Endpoint, Hop, Lifecycle, Outcome, Protocol, ServicePort,
    ServiceSpec,
};

use super::{Model, Server, lifecycle::status_of, path::Target};

/// Why the DNS Service, as it is written, does not lead queries to the DNS pods.
pub enum ServiceFault<'a> {
    /// There is none. A DNS pod may run here.
    Missing(Option<Server<'a>>),
    Headless,
    LacksPort(Protocol),
    /// Its label tells kube-proxy to leave it to this other proxy.
    OtherProxy(&'a str),
    /// It selects no pod, and not this one.
    Selector(&'a Lifecycle),
    /// It also selects this pod, which serves no DNS.
    Stray(&'a Endpoint),
    /// It sends queries to a port that this server does not listen on.
    TargetPort(&'a ServicePort, Server<'a>),
    /// The server listens on the right port, but not on its pod's address.
    Bind(Server<'a>),
    /// It is for each node's own DNS pods, and this node has none.
    NodeLocal,
}

impl<'a> Model<'a> {
    /// Whether pods ask the DNS Service, and it is gone or has no ready pod.
    pub fn lacks_dns_pods(&self) -> bool {
        let cluster = &self.facts.cluster;
        let is_empty = cluster.dns_service.is_absent() || cluster.endpoints.lacks(|own| own.ready);
        is_empty && self.uses_dns_service() && self.path.resolves() != Some(true)
    }

    /// Whether kube-proxy has written anything for any Service.
    pub fn has_service_rules(&self) -> bool {
        self.firewall.as_ref().is_some_and(|firewall| {
            let mut chains = ["KUBE-SVC-", "service-"].into_iter();
            chains.any(|chain| firewall.ruleset.has_rules_in(None, chain))
                || !firewall.rules.virtual_servers.is_empty()
        })
    }

    /// An answered query overrules all of this.
    pub fn service_fault(&self) -> Option<ServiceFault<'a>> {
        let server = self
            .servers()
            .find(|server| server.is_cluster_dns() && server.is_listening());
        let address = *self.cluster_dns().first()?;
        let is_cached = self.cache_link(address).is_some() || self.cache_at(address).is_some();
        if is_cached || !self.uses_dns_service() {
            return None;
        }
        let Some(service) = self.facts.cluster.dns_service.known().ok()? else {
            let is_unknown_here = self
                .path
                .answer_from(address)
                .is_some_and(|answer| answer.was_stopped());
            // A Service in another namespace may be out of sight, and then its rules show.
            let is_translated = self
                .path
                .on(Hop::Service)
                .any(|own| own.lost_receivers().next().is_some());
            let do_services_work = self.path.answers(Hop::Api)
                || self.has_service_rules()
                || !self.facts.runs_kube_proxy();
            let is_missing = is_unknown_here
                && !is_translated
                && do_services_work
                && self.stopped_host_dns().is_none();
            return is_missing.then_some(ServiceFault::Missing(server));
        };
        let spec = service.spec.get()?;
        if let Some(stray) = self.stray_endpoint() {
            return Some(ServiceFault::Stray(stray));
        }
        let fails = |protocol| {
            self.path
                .failing(Hop::Service)
                .any(|target| target.protocol == protocol)
        };
        let protocol = match self.path.resolves() {
            Some(true) => Some(Protocol::Tcp).filter(|&tcp| fails(tcp))?,
            _ => Protocol::Udp,
        };
        if service.addresses.is_empty() {
            return Some(ServiceFault::Headless);
        }
        let Some(port) = spec
            .ports
            .iter()
            .find(|port| (port.port, port.protocol) == (53, protocol))
        else {
            return Some(ServiceFault::LacksPort(protocol));
        };
        self.absent_proxy(spec)
            .map(ServiceFault::OtherProxy)
            .or_else(|| {
                self.unselected_pod(service, spec)
                    .map(ServiceFault::Selector)
            })
            .or_else(|| self.wrong_target(port, server?))
            .or_else(|| {
                self.lacks_local_endpoint(spec)
                    .then_some(ServiceFault::NodeLocal)
            })
    }

    /// Unless another endpoint answers, it may be the DNS pod, with a server that node53 does not
    /// know.
    fn stray_endpoint(&self) -> Option<&'a Endpoint> {
        self.facts
            .dns_pods
            .get()
            .filter(|_| self.path.answers(Hop::Endpoint))?;
        let is_stray = |target: &&Target| {
            let address = target.address.ip();
            let has_server = self
                .servers()
                .any(|server| server.pod().addresses.contains(&address));
            // ICMP is rate-limited, so one sender's refusal stands for all.
            let mut losses = target.losses();
            let is_closed = target.best_answered().is_none()
                && losses.any(|probe| probe.outcome == Outcome::Refused);
            target.protocol == Protocol::Udp
                && is_closed
                && self.is_pod_here(address)
                && !has_server
        };
        let address = self.path.failing(Hop::Endpoint).find(is_stray)?.address;
        self.facts
            .cluster
            .endpoints
            .iter()
            .find(|own| own.address == address)
    }

    fn absent_proxy(&self, spec: &'a ServiceSpec) -> Option<&'a str> {
        let mut flows = self.path.flows_on(Hop::Service);
        let is_translated = self
            .path
            .on(Hop::Service)
            .any(|target| target.lost_receivers().next().is_some())
            || flows.any(|flow| {
                flow.walked
                    .as_ref()
                    .is_some_and(|walked| walked.is_translated())
            });
        spec.proxy_name
            .as_deref()
            .filter(|_| self.path.resolves() == Some(false) && self.shows_nat() && !is_translated)
    }

    fn unselected_pod(&self, service: &DnsService, spec: &ServiceSpec) -> Option<&'a Lifecycle> {
        // A Service that has lost its selector keeps the endpoints that it had.
        let is_left_over = |own: &Endpoint| {
            let is_gone = own.node.as_ref() == Some(&self.facts.node_name)
                && !self.is_pod_here(own.address.ip());
            spec.selector.is_empty() && is_gone && !self.is_local(own.address.ip())
        };
        self.facts
            .cluster
            .endpoints
            .known()
            .ok()
            .filter(|all| all.is_none_or(|all| all.iter().all(is_left_over)))?;
        let is_selected = |own: &Lifecycle| {
            !spec.selector.is_empty()
                && spec
                    .selector
                    .iter()
                    .all(|(key, value)| own.labels.get(key) == Some(value))
        };
        let is_dns = |own: &&Lifecycle| {
            own.kind == ComponentKind::ClusterDns
                && !own.labels.is_empty()
                && own
                    .pod()
                    .is_some_and(|pod| pod.namespace == service.namespace)
        };
        let pods: Vec<&Lifecycle> = self.lifecycles().filter(is_dns).collect();
        pods.first()
            .copied()
            .filter(|_| !pods.iter().any(|pod| is_selected(pod)))
    }

    fn wrong_target(&self, port: &'a ServicePort, server: Server<'a>) -> Option<ServiceFault<'a>> {
        let in_pod = || {
            self.servers()
                .filter(|own| own.pod().uid == server.pod().uid)
        };
        let number = match port.target.parse::<u16>() {
            Ok(number) => number,
            Err(_) => {
                let lifecycle = self.lifecycle_of(server.pod())?;
                let containers: Vec<_> = in_pod()
                    .map(|own| status_of(lifecycle, &own.container.container))
                    .collect::<Option<_>>()?;
                match containers
                    .iter()
                    .flat_map(|own| &own.ports)
                    .find(|(name, _)| *name == port.target)
                {
                    Some(&(_, number)) => number,
                    None => return Some(ServiceFault::TargetPort(port, server)),
                }
            }
        };
        // A server that is down, or binds by an interface's name, leaves open where it would
        // listen.
        let is_plain = |own: Server| {
            own.is_listening()
                && own
                    .container
                    .corefile
                    .get()
                    .is_some_and(|file| !file.incomplete)
        };
        if !in_pod().all(is_plain) {
            return None;
        }
        let listeners: Vec<_> = in_pod()
            .flat_map(|own| &own.container.listeners)
            .filter(|own| own.port == number)
            .collect();
        if listeners.is_empty() {
            return Some(ServiceFault::TargetPort(port, server));
        }
        let is_elsewhere = listeners
            .iter()
            .all(|own| own.address.is_some_and(|address| address.is_loopback()));
        is_elsewhere.then_some(ServiceFault::Bind(server))
    }

    fn lacks_local_endpoint(&self, spec: &ServiceSpec) -> bool {
        let mut nodes = self.endpoints.iter().map(|endpoint| endpoint.node.as_ref());
        spec.is_node_local
            && !self.endpoints.is_empty()
            && nodes.all(|node| node != Some(&self.facts.node_name))
    }
}
