//! The node as it is set up, before any probe is judged.

use std::net::IpAddr;

use node53_facts::{
    CacheUpstream, Distribution, DnsRole, Endpoint, ErrorKind, Fact, Facts, Hop, Kubelet, Link,
    Pod, Probe, Protocol, ResolvConf, Route, Unit, Unreadable,
    known::{
        cni::name_of,
        data_planes::{DataPlane, IPVS_LINKS},
    },
};

use super::{Server, Setup, Sources, cni, data_plane, endpoints, kubelet, servers};

/// This node's setup as the facts show it, before any probe is judged.
pub struct Node<'a> {
    pub facts: &'a Facts,
    /// kubelet's settings, with the assumed ones replaced by what shows of them elsewhere.
    pub kubelet: Fact<Kubelet>,
    /// The CNI configuration that wins, if it is valid.
    pub cni: Option<Setup<'a>>,
    pub data_plane: DataPlane,
    /// The DNS servers in this node's pods.
    pub servers: Vec<Server<'a>>,
    /// The DNS pods that should answer, here and elsewhere.
    pub endpoints: Vec<Endpoint>,
    pub sources: Sources<'a>,
}

impl<'a> Node<'a> {
    pub fn new(facts: &'a Facts) -> Self {
        let (cni, servers): (_, Vec<_>) = (cni::setup(facts), servers::all(facts).collect());
        Self {
            facts,
            kubelet: kubelet::effective(facts),
            data_plane: data_plane::of(facts, cni.as_ref()),
            endpoints: endpoints::expected(facts, &servers),
            sources: Sources::of(facts),
            cni,
            servers,
        }
    }

    /// A host that has not joined is judged as one that is about to.
    pub fn is_member(&self) -> bool {
        !self.facts.joined_at.is_absent()
    }

    /// For a host that is in sight and runs no kubelet: what would show whether it has ever joined.
    pub fn doubt_of_membership(&self) -> Option<&'a Unreadable> {
        let is_idle = self.facts.kubelet_process.is_absent() && self.facts.network.get().is_some();
        self.facts.joined_at.error().filter(|_| is_idle)
    }

    pub fn servers(&self) -> impl Iterator<Item = Server<'a>> + Clone {
        self.servers.iter().copied()
    }

    pub fn links(&self) -> impl Iterator<Item = &'a Link> + Clone + use<'a> {
        self.facts.network.each(|network| &network.links)
    }

    pub fn routes(&self) -> impl Iterator<Item = &'a Route> + Clone + use<'a> {
        self.facts.network.each(|network| &network.routes)
    }

    pub fn link_at(&self, index: u32) -> Option<&'a Link> {
        self.facts.network.get()?.link_at(index)
    }

    pub fn uplink(&self, ipv6: bool) -> Option<&'a Link> {
        self.facts.network.get()?.uplink(ipv6)
    }

    /// The probes of one hop.
    pub fn probes(&self, hop: Hop) -> impl Iterator<Item = &'a Probe> + Clone + use<'a> {
        self.facts
            .probes
            .iter()
            .filter(move |probe| probe.question.hop == hop)
    }

    /// The resolver file that kubelet hands out.
    pub fn resolver_file(&self) -> Option<&'a ResolvConf> {
        self.facts.resolver.get()?.file.get()
    }

    /// The pods that have a network of their own.
    pub fn networked_pods(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.facts.pods.iter().filter(|pod| !pod.host_network)
    }

    pub fn is_pod_here(&self, address: IpAddr) -> bool {
        self.networked_pods()
            .any(|pod| pod.addresses.contains(&address))
    }

    pub fn has_pods(&self, ipv6: bool) -> bool {
        self.networked_pods()
            .flat_map(|pod| &pod.addresses)
            .any(|address| address.is_ipv6() == ipv6)
    }

    /// k3s keeps the configuration of its own flannel among its agent's files.
    pub fn has_built_in_flannel(&self) -> bool {
        let is_own = |setup: &Setup| {
            name_of(setup.network) == "flannel" && setup.file.path.contains("/agent/etc/")
        };
        self.facts.distribution() == Distribution::K3s && self.cni.as_ref().is_some_and(is_own)
    }

    /// Service addresses depend on bridge netfilter only where kube-proxy meets a bridge.
    pub fn needs_bridge_filter(&self) -> bool {
        self.facts.runs_kube_proxy()
            && self
                .cni
                .as_ref()
                .is_some_and(|setup| setup.bridge().is_some())
    }

    /// A file that kubelet has not read yet says nothing about running pods, so then the cluster's
    /// own word is taken.
    pub fn settings_are_in_force(&self) -> bool {
        self.kubelet
            .get()
            .is_some_and(|kubelet| kubelet.changed_since_start.is_none())
    }

    /// The nameservers that running pods have.
    pub fn cluster_dns(&self) -> &[IpAddr] {
        let configured = self
            .kubelet
            .get()
            .map_or(&[][..], |kubelet| &kubelet.cluster_dns.value);
        let is_cached = configured
            .iter()
            .any(|&address| self.cache_link(address).is_some());
        match self.facts.dns_service() {
            Some(service) if !self.settings_are_in_force() && !is_cached => &service.addresses,
            _ => configured,
        }
    }

    /// A name that every cluster has.
    pub fn cluster_name(&self) -> String {
        format!("kubernetes.default.svc.{}", self.cluster_domain())
    }

    pub fn cluster_domain(&self) -> &str {
        let served = self
            .facts
            .cluster
            .corefile
            .get()
            .and_then(|corefile| corefile.cluster_domains().next());
        let configured = self
            .kubelet
            .get()
            .map(|kubelet| kubelet.cluster_domain.value.trim_matches('.'));
        let domain = served
            .filter(|_| !self.settings_are_in_force())
            .or(configured)
            .filter(|domain| !domain.is_empty());
        domain.unwrap_or("cluster.local")
    }

    /// The link of this node that holds the address for a local DNS cache.
    pub fn cache_link(&self, address: IpAddr) -> Option<&'a Link> {
        let mut links = self
            .links()
            .filter(|link| !IPVS_LINKS.contains(&link.name.as_str()));
        links.find(|link| link.addresses.iter().any(|own| own.addr() == address))
    }

    /// The NodeLocal DNSCache server here that is set up to listen on the address.
    pub fn cache_at(&self, address: IpAddr) -> Option<Server<'a>> {
        let mut caches = self
            .servers()
            .filter(|server| server.pod().dns_role == Some(DnsRole::NodeCache));
        caches.find(|cache| cache.listeners().any(|own| own.address == Some(address)))
    }

    /// The cache that pods ask, and where it sends cluster names.
    pub fn cache_upstream(&self) -> Option<(Server<'a>, &'a CacheUpstream)> {
        let address = *self.cluster_dns().first()?;
        let is_cache = |server: &Server| server.pod().dns_role == Some(DnsRole::NodeCache);
        let on_wildcard = || {
            self.servers()
                .find(is_cache)
                .filter(|_| self.cache_link(address).is_some())
        };
        let cache = self
            .cache_at(address)
            .or_else(on_wildcard)
            .filter(Server::is_listening)?;
        Some((cache, cache.container.cache_upstream.as_ref()?))
    }

    /// Whether a socket of the node's would take a query for the address; `None` when the sockets
    /// are not known.
    pub fn is_served_here(&self, address: IpAddr) -> Option<bool> {
        let mut on_53 = self
            .facts
            .sockets
            .get()?
            .iter()
            .filter(|socket| socket.port == 53 && socket.protocol == Protocol::Udp);
        Some(on_53.any(|socket| socket.address == address || socket.address.is_unspecified()))
    }

    /// The unit of the host whose socket takes the queries for this very address.
    pub fn unit_serving(&self, address: IpAddr) -> Option<&'a Unit> {
        let sockets = self
            .facts
            .sockets
            .iter()
            .filter(|socket| (socket.address, socket.port) == (address, 53));
        let mut holders = sockets.flat_map(|socket| socket.holders.iter());
        holders
            .find(|holder| holder.pod_uid.is_none())?
            .unit
            .as_ref()
            .filter(|unit| unit.name.ends_with(".service"))
    }

    /// Whether pods' nameserver is the node's own, outside the cluster, as with a cloud's managed
    /// cluster DNS.
    pub fn is_outside_nameserver(&self, address: IpAddr) -> bool {
        let (facts, service) = (self.facts, &self.facts.cluster.dns_service);
        let inherited = self.resolver_file().map(|conf| conf.inherited());
        // No Service has a link-local address, and conntrack shows when nothing has translated one.
        let is_untranslated = facts.probes.iter().any(|probe| {
            probe.question.target.ip() == address
                && probe
                    .tracked
                    .get()
                    .is_some_and(|entry| entry.replied && entry.receiver == address)
        });
        let is_no_service = match service.known() {
            Ok(service) => service.is_none_or(|service| !service.addresses.contains(&address)),
            Err(_) => {
                is_untranslated || matches!(address, IpAddr::V4(address) if address.is_link_local())
            }
        };
        let is_cache = self.cache_link(address).is_some() || self.cache_at(address).is_some();
        is_no_service && !is_cache && inherited.is_some_and(|servers| servers.contains(&address))
    }

    /// Whether pods' queries go to the DNS Service's pods, by its address or through a cache.
    pub fn uses_dns_service(&self) -> bool {
        self.cluster_dns()
            .first()
            .is_none_or(|&address| !self.is_outside_nameserver(address))
    }

    /// Whether an address is known to be no DNS pod's any more.
    pub fn is_gone(&self, address: IpAddr) -> bool {
        if self
            .facts
            .dns_pods
            .iter()
            .any(|dns| dns.pod.addresses.contains(&address))
        {
            return false;
        }
        match (self.facts.cluster.endpoints.get(), &self.cni) {
            (Some(endpoints), _) => {
                // Endpoints list one family of a dual-stack Service.
                let lists_its_family = endpoints
                    .first()
                    .is_none_or(|first| first.address.is_ipv4() == address.is_ipv4());
                lists_its_family
                    && endpoints
                        .iter()
                        .all(|endpoint| endpoint.address.ip() != address)
            }
            (None, Some(setup)) => self.facts.dns_pods.get().is_some() && setup.holds(address),
            (None, None) => false,
        }
    }

    /// Whether the Service is known to lead to no pod that serves.
    pub fn has_no_endpoint(&self) -> bool {
        self.facts.cluster.endpoints.get().is_some() && self.endpoints.is_empty()
    }

    /// Whether the API server has left one of node53's own requests unanswered.
    pub fn is_api_silent(&self) -> bool {
        let cluster = &self.facts.cluster;
        let errors = [
            cluster.node.error(),
            cluster.dns_service.error(),
            cluster.endpoints.error(),
        ];
        errors
            .into_iter()
            .flatten()
            .any(|error| error.kind == ErrorKind::Unreachable)
    }

    pub fn endpoints_changed_within(&self, seconds: u32) -> bool {
        let changed = self.facts.cluster.endpoints_changed_at.get();
        changed.is_some_and(|&at| self.seconds_since(at) < i64::from(seconds))
    }

    /// Whether the pod is NodeLocal DNSCache's. One that has no sandbox has no role yet.
    pub fn is_node_cache(&self, pod: &Pod) -> bool {
        let kind = self.lifecycle_of(pod).map(|lifecycle| lifecycle.kind);
        pod.dns_role == Some(DnsRole::NodeCache)
            || kind == Some(node53_facts::ComponentKind::NodeCache)
    }

    /// The endpoints among which the Service draws on this node.
    pub fn drawn_endpoints(&self) -> Vec<&Endpoint> {
        endpoints::preferred(self.facts, &self.endpoints)
    }

    pub fn endpoint_at(&self, address: IpAddr) -> Option<&Endpoint> {
        self.endpoints
            .iter()
            .find(|endpoint| endpoint.address.ip() == address)
    }
}
