//! Where the Corefile sends a name.

use std::net::{IpAddr, SocketAddr};

use node53_facts::{
    Corefile, Forward, Pod, Protocol, RecordKind, ResolvConf, Upstream, plugin_chain::Chain,
    text::is_in_zone,
};

use crate::model::{Node, Server};

const UPSTREAM_LIMIT: usize = 8;

/// A Corefile, with what its upstreams come to.
pub struct Forwarding<'a> {
    /// `None` when it runs on another node, and the Corefile is the ConfigMap's.
    pub server: Option<Server<'a>>,
    pub corefile: &'a Corefile,
    /// What `/etc/resolv.conf` is to it. For a server elsewhere, this node's file stands in.
    inherited: Vec<IpAddr>,
    cluster_dns: Vec<IpAddr>,
}

/// The server block, `forward` directive and upstreams that a Corefile picks for a name.
pub struct Route<'a> {
    /// That of the `forward`, or of its block if that is narrower.
    pub zone: &'a str,
    pub chain: Chain<'a>,
    /// Those that can be asked from here.
    pub upstreams: Vec<SocketAddr>,
}

impl Route<'_> {
    pub fn protocol(&self) -> Protocol {
        if self.chain.forward.is_some_and(|forward| forward.force_tcp) {
            Protocol::Tcp
        } else {
            Protocol::Udp
        }
    }

    /// Whether its upstreams are written in the Corefile, and so the same on every node.
    pub fn names_upstreams(&self) -> bool {
        self.chain
            .forward
            .is_some_and(|forward| !forward.to.iter().any(|to| matches!(to, Upstream::File(_))))
    }
}

impl<'a> Forwarding<'a> {
    /// That of the first server that pods' queries come to.
    pub fn of(node: &Node<'a>) -> Option<Self> {
        let cache = node
            .cluster_dns()
            .first()
            .and_then(|&address| node.cache_at(address));
        match cache.or(node.cache_upstream().map(|(cache, _)| cache)) {
            Some(cache) => Self::of_server(node, cache),
            None => Self::of_replicas(node),
        }
    }

    /// That of the DNS Service's pods.
    pub fn of_replicas(node: &Node<'a>) -> Option<Self> {
        if !node.uses_dns_service() {
            return None;
        }
        let is_cluster_dns = |server: &Server| server.is_cluster_dns() && server.is_listening();
        // In a kube-dns pod, dnsmasq stands before the server that knows the cluster.
        let rank = |server: &Server| {
            (
                server.listeners().all(|own| own.port != 53),
                server.pod().created_at,
            )
        };
        match node.servers().filter(is_cluster_dns).min_by_key(rank) {
            Some(server) => Self::of_server(node, server),
            None => Some(Self::new(
                node,
                None,
                node.facts.cluster.corefile.get()?,
                node.resolver_file(),
            )),
        }
    }

    pub fn of_server(node: &Node, server: Server<'a>) -> Option<Self> {
        let corefile = server.container.corefile.get()?;
        Some(Self::new(
            node,
            Some(server),
            corefile,
            server.dns.resolv_conf.get(),
        ))
    }

    fn new(
        node: &Node,
        server: Option<Server<'a>>,
        corefile: &'a Corefile,
        file: Option<&ResolvConf>,
    ) -> Self {
        Self {
            server,
            corefile,
            inherited: file.map(ResolvConf::inherited).unwrap_or_default(),
            cluster_dns: node.cluster_dns().to_vec(),
        }
    }

    /// The pod from which its upstreams are asked; `None` for the node.
    pub fn pod(&self) -> Option<&'a Pod> {
        self.server.map(|server| server.pod())
    }

    pub fn route(&self, name: &str, kind: RecordKind) -> Route<'a> {
        let chain = self.corefile.chain(name, kind.for_name(name));
        let zone = chain.block.map_or(".", |(zone, _)| zone);
        let mut upstreams = Vec::new();
        for server in chain
            .forward
            .into_iter()
            .flat_map(|forward| self.servers_of(forward))
        {
            let is_elsewhere =
                can_be_asked(server.ip()) && !self.cluster_dns.contains(&server.ip());
            if is_elsewhere && upstreams.len() < UPSTREAM_LIMIT && !upstreams.contains(&server) {
                upstreams.push(server);
            }
        }
        Route {
            zone: chain
                .forward
                .map_or(zone, |forward| narrower(zone, &forward.zone)),
            chain,
            upstreams,
        }
    }

    /// Those of every `forward`.
    pub fn all_upstreams(&self) -> Vec<SocketAddr> {
        let forwards = self
            .corefile
            .servers
            .iter()
            .flat_map(|block| &block.forwards);
        forwards
            .flat_map(|forward| self.servers_of(forward))
            .collect()
    }

    fn servers_of(&self, forward: &Forward) -> Vec<SocketAddr> {
        let addresses = forward.to.iter().flat_map(|upstream| match upstream {
            &Upstream::Address(address, port) => vec![SocketAddr::new(address, port)],
            Upstream::File(path) if path == "/etc/resolv.conf" => self
                .inherited
                .iter()
                .map(|&address| SocketAddr::new(address, 53))
                .collect(),
            _ => Vec::new(),
        });
        addresses.collect()
    }

    /// The zones with a `forward` of their own, less the reverse zones that every cluster has.
    pub fn zones_of(corefile: &'a Corefile) -> Vec<&'a str> {
        let mut zones: Vec<&str> = Vec::new();
        for (zone, block) in corefile.reachable_blocks() {
            for zone in block
                .forwards
                .iter()
                .map(|forward| narrower(zone, &forward.zone))
            {
                if ![".", "in-addr.arpa", "ip6.arpa"].contains(&zone)
                    && !zone.contains('/')
                    && !zones.contains(&zone)
                {
                    zones.push(zone);
                }
            }
        }
        zones
    }
}

fn narrower<'z>(one: &'z str, other: &'z str) -> &'z str {
    if is_in_zone(one, other) { one } else { other }
}

/// Whether the address means the same in any network.
pub fn can_be_asked(address: IpAddr) -> bool {
    !address.is_loopback()
        && !address.is_unspecified()
        && !matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local())
}
