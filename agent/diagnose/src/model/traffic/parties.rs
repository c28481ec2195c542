//! Who is behind an address, and which hop a stream of queries is on.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use node53_facts::{Pod, Stream};

use crate::{
    model::{Node, lookup::Forwarding},
    report::TrafficHop,
};

/// An index of who is behind each address, which assigns a stream of queries to its hop.
pub struct Parties<'a> {
    pods: BTreeMap<IpAddr, &'a Pod>,
    local: BTreeSet<IpAddr>,
    /// Pods' nameservers, and the DNS pods behind them.
    cluster_dns: BTreeSet<IpAddr>,
    nameservers: Vec<IpAddr>,
    endpoints: Vec<IpAddr>,
    has_cache: bool,
    /// Where the DNS pods in the node's network forward to.
    upstreams_of_node: BTreeSet<IpAddr>,
    pod_subnets: Vec<IpNet>,
}

impl<'a> Parties<'a> {
    pub fn of(node: &Node<'a>) -> Self {
        let facts = node.facts;
        let links = facts.network.each(|network| &network.links);
        // IPVS gives the node every Service's address.
        let links = links.filter(|link| {
            !node53_facts::known::data_planes::IPVS_LINKS.contains(&link.name.as_str())
        });
        let dns_pods = || facts.dns_pods.iter().map(|dns| &dns.pod);
        let endpoints = facts
            .cluster
            .endpoints
            .iter()
            .chain(&node.endpoints)
            .map(|own| own.address.ip());
        let service = facts.cluster.dns_service.each(|service| &service.addresses);
        let networked = dns_pods()
            .filter(|pod| !pod.host_network)
            .flat_map(|pod| &pod.addresses);
        let behind_cache = node
            .cache_upstream()
            .map(|(_, upstream)| upstream.address.ip());
        let endpoints = endpoints.chain(behind_cache);
        Self {
            pods: node
                .networked_pods()
                .flat_map(|pod| pod.addresses.iter().map(move |&own| (own, pod)))
                .collect(),
            local: links
                .flat_map(|link| &link.addresses)
                .map(|own| own.addr())
                .collect(),
            cluster_dns: node
                .cluster_dns()
                .iter()
                .chain(service)
                .chain(networked)
                .copied()
                .chain(endpoints)
                .collect(),
            nameservers: node.cluster_dns().to_vec(),
            endpoints: node.endpoints.iter().map(|own| own.address.ip()).collect(),
            has_cache: node.cache_upstream().is_some(),
            upstreams_of_node: node
                .servers()
                .filter(|server| server.pod().host_network)
                .filter_map(|server| Forwarding::of_server(node, server))
                .flat_map(|forwarding| forwarding.all_upstreams())
                .map(|upstream| upstream.ip())
                .collect(),
            pod_subnets: node.local_subnets(),
        }
    }

    pub fn pod(&self, address: IpAddr) -> Option<&'a Pod> {
        self.pods.get(&address).copied()
    }

    /// Each address of a pod that has a network of its own.
    pub fn pods(&self) -> impl Iterator<Item = (IpAddr, &'a Pod)> {
        self.pods.iter().map(|(&address, &pod)| (address, pod))
    }

    /// Whether the queries are for cluster DNS, from this node or from a pod that is or was here.
    pub fn is_local_lookup(&self, stream: &Stream) -> bool {
        match self.hop(stream) {
            TrafficHop::Service => true,
            TrafficHop::Other => {
                (stream.asked).is_some_and(|asked| self.nameservers.contains(&asked.ip()))
            }
            _ => false,
        }
    }

    pub fn is_node(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.local.contains(&address)
    }

    pub fn on_node(&self) -> impl Iterator<Item = IpAddr> {
        self.pods.keys().chain(&self.local).copied()
    }

    pub fn cluster_dns(&self) -> &BTreeSet<IpAddr> {
        &self.cluster_dns
    }

    /// The DNS pods that NAT may send a query for this address to.
    pub fn behind(&self, asked: IpAddr) -> impl Iterator<Item = IpAddr> {
        let is_service = self.cluster_dns.contains(&asked)
            && !self.endpoints.contains(&asked)
            && !self.is_node(asked);
        self.endpoints
            .iter()
            .copied()
            .filter(move |own| is_service && own.is_ipv6() == asked.is_ipv6())
    }

    pub fn hop(&self, stream: &Stream) -> TrafficHop {
        let Some(asked) = stream.asked else {
            return TrafficHop::Other;
        };
        let (asked, pod) = (
            asked.ip(),
            stream.client.and_then(|client| self.pod(client)),
        );
        let is_from_node = stream.client.is_some_and(|client| self.is_node(client));
        let is_to_here = self.pod(asked).is_some() || self.is_node(asked);
        // Such a client is a pod of this node that has gone since.
        let was_here = self.nameservers.contains(&asked)
            || stream
                .client
                .is_some_and(|client| self.pod_subnets.iter().any(|own| own.contains(&client)));
        // The node's own queries are first seen after NAT, so the cache's seem to be for a DNS pod.
        let leaves_node = is_from_node && !self.is_node(asked);
        match (self.cluster_dns.contains(&asked), pod) {
            (true, _) if leaves_node && self.has_cache => TrafficHop::Cache,
            (true, _) if pod.is_some() || is_from_node => TrafficHop::Service,
            (true, _) if is_to_here && !was_here => TrafficHop::Inbound,
            (false, Some(pod)) if pod.dns_role.is_some() => TrafficHop::Upstream,
            (false, None) if leaves_node && self.upstreams_of_node.contains(&asked) => {
                TrafficHop::Upstream
            }
            _ => TrafficHop::Other,
        }
    }

    /// Whether a query to this address is for that pod.
    pub fn is_served_by(&self, address: IpAddr, pod: &Pod) -> bool {
        if pod.host_network {
            self.is_node(address)
        } else {
            pod.addresses.contains(&address)
        }
    }
}
