//! The questions that every round starts with.

use std::net::{IpAddr, SocketAddr};

use node53_facts::{DnsPod, DnsRole, Facts, Hop, Pod, Protocol, Question, RecordKind};

use super::Plan;
use crate::{
    model::{SenderClass, lookup::Forwarding},
    report::CheckId,
};

/// In a single check. Eight queries miss a loss of one half in one check of 256.
const LOOKUPS: usize = 8;
const NAMESPACES: usize = 8;
const ENDPOINTS: usize = 48;
/// Of the daemon's twelve, which leaves room for the host's resolver and the rare probes.
const TURN_LIMIT: usize = 9;

impl<'a> Plan<'_, 'a> {
    pub fn first_wave(&self) -> Vec<Question> {
        let facts = self.model.facts;
        let mut questions = if self.follows_path() {
            self.along_path()
        } else {
            Vec::new()
        };
        let health = if self.follows_path() {
            self.health_checks()
        } else {
            Vec::new()
        };
        questions.truncate(self.breadth.pick(usize::MAX, TURN_LIMIT - health.len()));
        questions.extend(health);
        let name = self.model.cluster_name();
        questions.extend(self.focus.nameservers.iter().map(|asked| Question {
            name: name.clone(),
            ..asked.clone()
        }));
        let resolver = host_resolver(facts)
            .filter(|_| self.selection.includes(CheckId::Port53) && facts.pods.get().is_some());
        questions.extend(resolver.map(|address| {
            Question::new(
                Hop::HostResolver,
                None,
                SocketAddr::new(address, 53),
                Protocol::Udp,
                "localhost",
            )
        }));
        questions
    }

    /// Where no pod can ask, the node's own network does.
    fn asks_from_node(&self) -> bool {
        let Some(&address) = self.model.cluster_dns().first() else {
            return false;
        };
        self.model.is_member()
            && self.model.facts.pods.get().is_some()
            && self
                .senders(Hop::Service, Protocol::Udp, address)
                .is_empty()
    }

    /// kubelet's probes of the pods that it finds wanting, sent as it sends them: from the node.
    fn health_checks(&self) -> Vec<Question> {
        let mut questions: Vec<Question> = Vec::new();
        for question in self
            .model
            .health_checks()
            .into_iter()
            .filter_map(|check| check.question)
        {
            if !questions.contains(&question) {
                questions.push(question);
            }
        }
        questions.truncate(self.breadth.pick(12, 3));
        questions
    }

    /// Most needed first.
    fn along_path(&self) -> Vec<Question> {
        let (model, name) = (self.model, self.model.cluster_name());
        let ask = |hop, target: SocketAddr, protocol| {
            let pod = self.senders(hop, protocol, target.ip()).first().copied();
            (pod.is_some() || self.asks_from_node())
                .then(|| Question::new(hop, pod, target, protocol, &name))
        };
        let services: Vec<SocketAddr> = model
            .cluster_dns()
            .iter()
            .take(2)
            .map(|&address| SocketAddr::new(address, 53))
            .collect();
        let mut questions: Vec<Question> = services
            .first()
            .map(|&first| self.lookups(first, &name))
            .unwrap_or_default();
        questions.extend(
            services
                .first()
                .and_then(|&first| ask(Hop::Service, first, Protocol::Tcp)),
        );
        questions.extend(
            services
                .get(1)
                .and_then(|&second| ask(Hop::Service, second, Protocol::Udp)),
        );
        questions.extend(model.cache_upstream().map(|(cache, upstream)| {
            Question::new(
                Hop::Cache,
                Some(cache.pod()),
                upstream.address,
                upstream.protocol,
                &name,
            )
        }));
        if model.uses_dns_service() {
            let endpoints: Vec<SocketAddr> = model
                .endpoints
                .iter()
                .map(|endpoint| endpoint.address)
                .collect();
            let (udp, tcp) = (
                self.watched(&endpoints, self.breadth.pick(ENDPOINTS, 2)),
                self.watched(&endpoints, self.breadth.pick(4, 1)),
            );
            questions.extend(
                udp.into_iter()
                    .filter_map(|target| ask(Hop::Endpoint, target, Protocol::Udp)),
            );
            questions.extend(self.of_dns_pod());
            questions.extend(
                tcp.into_iter()
                    .filter_map(|target| ask(Hop::Endpoint, target, Protocol::Tcp)),
            );
        }
        questions.extend(
            services
                .get(1)
                .and_then(|&second| ask(Hop::Service, second, Protocol::Tcp)),
        );
        questions
    }

    /// The pods that could ask, the one whose turn it is first. A tenant always comes before a
    /// system pod.
    fn senders(&self, hop: Hop, protocol: Protocol, address: IpAddr) -> Vec<&'a Pod> {
        let pods = self.representatives(hop, protocol, address);
        let (tenants, system) = pods.split_at(
            pods.partition_point(|pod| SenderClass::of(Some(pod)) == SenderClass::Tenant),
        );
        let mut pods = self.in_turn(tenants, tenants.len());
        pods.extend(system);
        if let Some(at) = pods
            .iter()
            .position(|pod| Some(&pod.uid) == self.focus.pod_uid.as_ref())
        {
            pods[..=at].rotate_right(1);
        }
        let can_ask = |pod: &&Pod| pod.has_family(address) && self.may_ask(pod, hop, protocol);
        if pods.is_empty() {
            self.model
                .sources
                .dns_pods
                .iter()
                .copied()
                .filter(can_ask)
                .take(1)
                .collect()
        } else {
            pods
        }
    }

    fn lookups(&self, target: SocketAddr, name: &str) -> Vec<Question> {
        let mut pods = self.senders(Hop::Service, Protocol::Udp, target.ip());
        let all = || {
            self.model
                .sources
                .namespaces
                .iter()
                .flatten()
                .chain(&self.model.sources.dns_pods)
        };
        if !all().any(|pod| pod.has_family(target.ip())) {
            // Then that is the fault.
            pods.extend(all().next());
        }
        // Pods keep the routes that they started with, so only the newest shows what today's config
        // gives.
        let lacks_route = self
            .model
            .cni
            .as_ref()
            .is_some_and(|setup| setup.gives_no_route_to(target.ip()));
        if lacks_route || !self.model.outside_gateways().is_empty() {
            let able = self
                .model
                .sources
                .namespaces
                .iter()
                .flatten()
                .filter(|pod| {
                    pod.has_family(target.ip()) && self.may_ask(pod, Hop::Service, Protocol::Udp)
                });
            let newest = able
                .max_by_key(|pod| pod.created_at)
                .filter(|own| pods.iter().all(|pod| pod.uid != own.uid));
            pods.splice(pods.len().min(1)..pods.len().min(1), newest.copied());
        }
        pods.truncate(self.breadth.pick(NAMESPACES, 2));
        tracing::debug!(
            pods = ?pods.iter().map(|pod| pod.full_name()).collect::<Vec<_>>(),
            left_out = ?self.model.facts.left_out.iter().map(|left| &left.pod).collect::<Vec<_>>(),
            unfit = ?self.model.networked_pods().filter_map(|pod| Some((&pod.name, crate::model::Sources::unfit(pod)?))).collect::<Vec<_>>(),
            "source pods: the oldest of each namespace, tenants in turn, and a DNS pod only for want of others"
        );
        let mut senders: Vec<Option<&Pod>> = pods.into_iter().map(Some).collect();
        if senders.is_empty() && self.asks_from_node() {
            senders.push(None);
        }
        // Endpoints that nobody names are found only by drawing them.
        let lookups = if self.model.facts.cluster.endpoints.get().is_some() {
            LOOKUPS
        } else {
            3 * LOOKUPS
        };
        let count = self.breadth.pick(lookups, senders.len());
        senders
            .iter()
            .cycle()
            .take(count)
            .map(|&pod| Question::new(Hop::Service, pod, target, Protocol::Udp, name))
            .collect()
    }

    /// In turn, but for one address that failed in the last round.
    fn watched(&self, addresses: &[SocketAddr], count: usize) -> Vec<SocketAddr> {
        let suspect = addresses
            .iter()
            .copied()
            .find(|address| self.focus.addresses.contains(address));
        let others: Vec<SocketAddr> = addresses
            .iter()
            .copied()
            .filter(|&address| Some(address) != suspect)
            .collect();
        suspect
            .into_iter()
            .chain(self.in_turn(&others, count))
            .take(count)
            .collect()
    }

    fn of_dns_pod(&self) -> Vec<Question> {
        let dns_pods = self
            .model
            .facts
            .dns_pods
            .iter()
            .filter(|dns| !dns.servers.is_empty());
        let Some(dns) = dns_pods.min_by_key(|dns| {
            (
                dns.pod.dns_role != Some(DnsRole::Cluster),
                dns.pod.created_at,
            )
        }) else {
            return Vec::new();
        };
        let api = dns.servers.iter().find_map(|server| server.api);
        let api =
            api.map(|target| Question::new(Hop::Api, Some(&dns.pod), target, Protocol::Tcp, "api"));
        api.into_iter().chain(self.of_upstreams(dns)).collect()
    }

    /// To the servers that a DNS pod asks about outside names.
    fn of_upstreams(&self, dns: &DnsPod) -> Vec<Question> {
        let servers = self
            .model
            .servers()
            .filter(|server| server.pod().uid == dns.pod.uid);
        let forwardings = servers.filter_map(|server| Forwarding::of_server(self.model, server));
        let mut routes = forwardings.map(|forwarding| forwarding.route(".", RecordKind::A));
        let Some(mut route) = routes.find(|route| !route.upstreams.is_empty()) else {
            return Vec::new();
        };
        let of_cache = self
            .model
            .cache_upstream()
            .map(|(_, upstream)| upstream.address);
        route.upstreams.retain(|&server| Some(server) != of_cache);
        let name = self.focus.upstream_name.as_deref().unwrap_or(".");
        let targets = self.watched(&route.upstreams, self.breadth.pick(8, 3));
        let ask = |target| {
            Question::new(
                Hop::Upstream,
                Some(&dns.pod),
                target,
                route.protocol(),
                name,
            )
        };
        targets.into_iter().map(ask).collect()
    }
}

/// A local resolver that NAT could rob of its queries: the one that the host names, else any on
/// loopback.
fn host_resolver(facts: &Facts) -> Option<IpAddr> {
    let named = facts
        .resolver
        .get()
        .and_then(|resolver| resolver.hosts_own())
        .map(|conf| conf.inherited())
        .unwrap_or_default();
    let held = || {
        facts
            .sockets
            .iter()
            .filter(|socket| socket.port == 53 && socket.protocol == Protocol::Udp)
            .map(|socket| socket.address)
    };
    let is_held = |address: &IpAddr| {
        address.is_loopback() && held().any(|own| own == *address || own.is_unspecified())
    };
    named
        .into_iter()
        .chain(held())
        .chain([IpAddr::from([127, 0, 0, 1])])
        .find(is_held)
}
