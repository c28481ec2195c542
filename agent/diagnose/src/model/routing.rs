//! Where the node sends a pod's packet, and whether it forwards it.

use std::net::IpAddr;

use ipnet::IpNet;
use node53_facts::{
    IPV4_FORWARDING, IPV6_FORWARDING, Link, MAIN_TABLE, PodLink, Question, Route, Sysctls,
    known::{
        components::{is_system_namespace, provider_of_pod},
        data_planes::{DataPlane, PodRoutes},
    },
};

use super::{Node, Setup};

impl<'a> Node<'a> {
    pub fn link_to(&self, address: IpAddr) -> Option<&'a Link> {
        self.facts.network.get()?.link_to(address)
    }

    /// Whether slirp4netns or pasta itself answers there, by asking the host's resolver.
    /// RootlessKit gives it the third address of the TAP device's subnet, and Podman a link-local
    /// one.
    pub fn is_rootless_helper(&self, address: IpAddr) -> bool {
        let Some(link) = self
            .link_to(address)
            .filter(|link| link.kind.as_deref() == Some("tun"))
        else {
            return false;
        };
        let is_third = link
            .addresses
            .iter()
            .any(|own| own.addr().is_ipv4() && own.hosts().nth(2) == Some(address));
        let is_slirps = is_third && link.name == "tap0";
        self.facts
            .kubelet_process
            .get()
            .is_some_and(|kubelet| kubelet.user_namespace == Some(true))
            && (is_slirps || address == IpAddr::from([169, 254, 1, 1]))
    }

    /// Whether slirp4netns or pasta is the node's only way out.
    pub fn has_user_mode_network(&self) -> bool {
        let uplink = self.uplink(false);
        self.facts
            .kubelet_process
            .get()
            .is_some_and(|kubelet| kubelet.user_namespace == Some(true))
            && uplink.is_some_and(|link| link.kind.as_deref() == Some("tun"))
    }

    pub fn is_empty_in_ipvs(&self, question: &Question) -> bool {
        let mut services = self
            .facts
            .rules
            .get()
            .into_iter()
            .flat_map(|rules| rules.virtual_servers_for(question.protocol));
        services.any(|(address, servers)| *address == question.target && servers.is_empty())
    }

    pub fn is_local(&self, address: IpAddr) -> bool {
        self.facts
            .network
            .get()
            .is_some_and(|network| network.is_local(address))
    }

    /// The link that holds the address, in a pod that asks or answers.
    pub fn pod_link(&self, address: IpAddr) -> Option<&'a PodLink> {
        // A pod can give its link any address, so the runtime says whose it is.
        let pod = self
            .networked_pods()
            .find(|pod| pod.addresses.contains(&address))?;
        self.facts
            .datapath
            .get()?
            .pod(&pod.uid)?
            .links
            .iter()
            .find(|link| link.addresses.contains(&address))
    }

    /// The node's end of that link.
    pub fn link_of_pod(&self, address: IpAddr) -> Option<u32> {
        self.pod_link(address)?.peer
    }

    pub fn is_pods_link(&self, index: u32) -> bool {
        let pods = self.facts.datapath.each(|datapath| &datapath.pods);
        pods.flat_map(|pod| &pod.links)
            .any(|link| link.peer == Some(index))
    }

    /// A bridge such as Docker's or libvirt's: no pod is on it, and no port of it leads to another
    /// host.
    pub fn is_host_only_bridge(&self, link: &Link) -> bool {
        let Some(network) = self.facts.network.get().filter(|_| link.is_bridge()) else {
            return false;
        };
        let mut routes = network
            .routes
            .iter()
            .filter(|route| route.device == Some(link.index));
        let mut ports = network
            .links
            .iter()
            .filter(|port| port.master == Some(link.index));
        // Inside a container, the way out is a pair too, and then the bridge has a route with a
        // gateway.
        let is_guests = |port: &Link| {
            (port.is_pair() || port.kind.as_deref() == Some("tun"))
                && !self.is_pods_link(port.index)
        };
        let holds_a_pod = || {
            link.addresses.iter().any(|own| {
                self.networked_pods()
                    .any(|pod| pod.addresses.iter().any(|pod| own.contains(pod)))
            })
        };
        self.cni
            .as_ref()
            .and_then(Setup::bridge)
            .map_or_else(|| !holds_a_pod(), |own| own.name != link.name)
            && routes.all(|route| route.gateway.is_none() && route.destination.prefix_len() > 0)
            && ports.all(is_guests)
    }

    /// The gateways that the CNI's config gives pods, and that are not this node.
    pub fn outside_gateways(&self) -> Vec<IpAddr> {
        self.cni
            .iter()
            .flat_map(Setup::other_gateways)
            .filter(|&gateway| !self.is_local(gateway))
            .collect()
    }

    pub fn local_subnets(&self) -> Vec<IpNet> {
        self.cni.as_ref().map(Setup::subnets).unwrap_or_default()
    }

    /// Every range that is known to hold pods.
    pub fn pod_ranges(&self) -> Vec<IpNet> {
        let cluster = self
            .cni
            .iter()
            .flat_map(|setup| setup.cluster_ranges(self.facts));
        cluster
            .map(|(_, range)| range)
            .chain(self.local_subnets())
            .collect()
    }

    /// The widest of them that holds the address: pods on other nodes need the same fix.
    pub fn pod_range_of(&self, address: IpAddr) -> IpNet {
        let holding = self
            .pod_ranges()
            .into_iter()
            .filter(|range| range.contains(&address));
        let of_peer = || {
            self.facts
                .peers
                .iter()
                .map(|peer| peer.pod_range)
                .find(|range| range.contains(&address))
        };
        holding
            .min_by_key(IpNet::prefix_len)
            .or_else(of_peer)
            .unwrap_or_else(|| address.into())
    }

    /// The same, or for a DNS pod of another node the route to it, which covers the pods that will
    /// take its place.
    pub fn lasting_range_of(&self, address: IpAddr) -> IpNet {
        let route = self
            .facts
            .network
            .get()
            .and_then(|network| network.route_in(MAIN_TABLE, address));
        let to_pods = route
            .map(|route| route.destination)
            .filter(|_| self.endpoint_at(address).is_some());
        let known = self.pod_range_of(address);
        to_pods
            .filter(|range| (1..known.prefix_len()).contains(&range.prefix_len()))
            .unwrap_or(known)
    }

    /// A VPC CNI gives pods addresses that the network itself routes.
    pub fn is_in_uplink_subnet(&self, address: IpAddr) -> bool {
        let uplink = self.uplink(address.is_ipv6());
        uplink.is_some_and(|link| link.addresses.iter().any(|own| own.contains(&address)))
    }

    /// The default route, or a site's summary route to the same router, such as 10.0.0.0/8.
    fn is_like_default(&self, route: &Route, address: IpAddr) -> bool {
        let (cluster, routes) = (self.pod_range_of(address), self.routes());
        let is_wider =
            cluster != address.into() && route.destination.prefix_len() < cluster.prefix_len();
        let mut defaults =
            routes.filter(|own| own.destination.prefix_len() == 0 && own.gateway.is_some());
        route.destination.prefix_len() == 0
            || (is_wider && defaults.any(|own| own.gateway == route.gateway))
    }

    /// Whether only the default route, or one that discards, covers a pod's address.
    pub fn lacks_route_to(&self, address: IpAddr) -> bool {
        let Some(network) = self.facts.network.get() else {
            return false;
        };
        let route = network.route_to(address);
        let delivers = route
            .is_some_and(|route| route.device.is_some() && !self.is_like_default(route, address));
        !delivers && !network.is_local(address) && !self.is_in_uplink_subnet(address)
    }

    /// A route that discards the address, and would still do so with the pods' own route in place.
    /// Calico and others keep a wide one as a backstop, which matters only once a narrower route is
    /// gone.
    pub fn overriding_discard(&self, address: IpAddr) -> Option<&'a Route> {
        let network = self.facts.network.get()?;
        let discard = network
            .route_in(MAIN_TABLE, address)
            .filter(|route| route.device.is_none())?;
        let length = discard.destination.prefix_len();
        let mut subnets = self
            .local_subnets()
            .into_iter()
            .filter(|own| own.addr().is_ipv6() == address.is_ipv6());
        let leads_to_pods =
            |route: &Route| match route.device.and_then(|index| network.link_at(index)) {
                Some(link) if self.is_pod_here(address) => {
                    route.gateway.is_none() && (link.is_bridge() || link.is_pair())
                }
                link => link.is_some() && self.pod_range_of(address).contains(&route.destination),
            };
        let mut covering = network
            .routes
            .iter()
            .filter(|route| route.is_main() && route.destination.contains(&address));
        let overrides = length == discard.destination.max_prefix_len()
            || subnets.any(|own| length > own.prefix_len())
            || covering.any(leads_to_pods);
        overrides.then_some(discard)
    }

    /// What shows that this node is meant to hold a route to another node's pod. Without any sign,
    /// the network may be the one that routes pods.
    pub fn sign_of_own_route(&self, address: IpAddr) -> Option<String> {
        let network = self.facts.network.get()?;
        match network.route_to(address) {
            None => return Some("there is no default route either".to_owned()),
            Some(route) if route.device.is_none() => {
                return Some(format!("{} discards packets", route.destination));
            }
            Some(_) => {}
        }
        let mut agents = self
            .facts
            .pods
            .iter()
            .filter(|pod| is_system_namespace(&pod.namespace));
        let routes_pods = |name: &str| DataPlane::of_provider(name).pod_routes == PodRoutes::Agent;
        let has_agent = self.data_plane.pod_routes == PodRoutes::Either
            && agents.any(|pod| provider_of_pod(&pod.name).is_some_and(routes_pods));
        if self.data_plane.pod_routes == PodRoutes::Agent || has_agent {
            return Some("the CNI's agent routes each node's pods".to_owned());
        }
        if let Some(tunnel) = network.links.iter().find(|link| link.tunnel_port.is_some()) {
            return Some(format!("{} is a tunnel to the other nodes", tunnel.name));
        }
        let (cluster, own) = (self.pod_range_of(address), self.local_subnets());
        let mut to_pods = network
            .routes
            .iter()
            .filter(|route| route.gateway.is_some() && cluster.contains(&route.destination));
        let sibling =
            to_pods.find(|route| !own.iter().any(|own| own.contains(&route.destination)))?;
        Some(format!(
            "another node's pods, {}, have a route",
            sibling.destination
        ))
    }

    /// What shows that this node alone has lost its route to another node's pod. When a Node is deleted,
    /// every node loses that route, and the pod stays an endpoint for a while.
    pub fn sign_of_lost_route(&self, address: IpAddr) -> Option<String> {
        let network = self.facts.network.get()?;
        let Some(uplink) = network.uplink(address.is_ipv6()) else {
            return Some("the default route is gone too".to_owned());
        };
        let bridge = self
            .cni
            .as_ref()
            .and_then(Setup::bridge)
            .and_then(|bridge| network.link(&bridge.name));
        match network.links.iter().find(|link| link.tunnel_port.is_some()) {
            Some(tunnel) if !tunnel.up => Some(format!("{} is down", tunnel.name)),
            Some(tunnel) => {
                let gateway = self.tunnel_gateway_to(address)?;
                self.facts.datapath.get()?.neighbor(tunnel.index, gateway)?;
                Some(format!(
                    "{} still has the neighbor entry of that node, {gateway}",
                    tunnel.name
                ))
            }
            None => {
                let narrow = bridge.filter(|bridge| bridge.mtu < uplink.mtu)?;
                Some(format!(
                    "the MTU of {} leaves room for a tunnel, and there is none",
                    narrow.name
                ))
            }
        }
    }

    /// Flannel's tunnel has the first address of each node's range, and the ranges are of one size.
    pub fn tunnel_gateway_to(&self, address: IpAddr) -> Option<IpAddr> {
        let own = self
            .local_subnets()
            .into_iter()
            .find(|own| own.addr().is_ipv6() == address.is_ipv6())?;
        Some(IpNet::new(address, own.prefix_len()).ok()?.network())
    }

    /// The sysctl that keeps the node from forwarding what comes in from this address, if one does.
    /// IPv4 goes by the switch of that link, which `ip_forward` only sets.
    pub fn forwarding_off_for(&self, address: IpAddr) -> Option<String> {
        let sysctls = self.facts.sysctls.get()?;
        let global = if address.is_ipv6() {
            IPV6_FORWARDING
        } else {
            IPV4_FORWARDING
        };
        let global = (sysctls.get(global).get() == Some(&0)).then(|| global.to_owned());
        let Some(link) = self.link_to(address).filter(|_| address.is_ipv4()) else {
            return global;
        };
        let key = Sysctls::link_forwarding(&link.name);
        match sysctls.get(&key).get() {
            Some(0) => global.or(Some(key)),
            Some(_) => None,
            None => global,
        }
    }

    pub fn share_a_bridge(&self, one: IpAddr, other: IpAddr) -> bool {
        self.link_to(one)
            .zip(self.link_to(other))
            .is_some_and(|(one, other)| one.is_bridge() && one.index == other.index)
    }
}
