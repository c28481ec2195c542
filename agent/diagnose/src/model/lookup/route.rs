//! Where the Corefile sends a name.

use std::net::{IpAddr, SocketAddr};

use node53_facts::{Corefile, Forward, Pod, Protocol, ServerBlock, Upstream, text::is_in_zone};

use crate::model::{Node, Server};

const UPSTREAM_LIMIT: usize = 8;

/// The Corefile of the first server that pods' queries come to.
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
    /// `None` when no `forward` takes the name.
    pub forward: Option<&'a Forward>,
    /// Those that can be asked from here.
    pub upstreams: Vec<SocketAddr>,
    pub block: Option<&'a ServerBlock>,
}

impl Route<'_> {
    pub fn protocol(&self) -> Protocol {
        if self.forward.is_some_and(|forward| forward.force_tcp) {
            Protocol::Tcp
        } else {
            Protocol::Udp
        }
    }

    /// Whether its upstreams are written in the Corefile, and so the same on every node.
    pub fn names_upstreams(&self) -> bool {
        self.forward
            .is_some_and(|forward| !forward.to.iter().any(|to| matches!(to, Upstream::File(_))))
    }
}

impl<'a> Forwarding<'a> {
    pub fn of(node: &Node<'a>) -> Option<Self> {
        let cache = node
            .cluster_dns()
            .first()
            .and_then(|&address| node.cache_at(address));
        let is_cluster_dns = |server: &Server| server.is_cluster_dns() && server.is_listening();
        // In a kube-dns pod, dnsmasq stands before the server that knows the cluster.
        let rank = |server: &Server| {
            (
                server.listeners().all(|own| own.port != 53),
                server.pod().created_at,
            )
        };
        let own = node
            .servers()
            .filter(is_cluster_dns)
            .min_by_key(rank)
            .filter(|_| node.uses_dns_service());
        let server = cache
            .or(node.cache_upstream().map(|(cache, _)| cache))
            .or(own);
        let (corefile, file) = match server {
            Some(server) => (
                server.container.corefile.get()?,
                server.dns.resolv_conf.get(),
            ),
            None if node.uses_dns_service() => {
                (node.facts.cluster.corefile.get()?, node.resolver_file())
            }
            None => return None,
        };
        let inherited = file.map(|file| file.inherited()).unwrap_or_default();
        Some(Self {
            server,
            corefile,
            inherited,
            cluster_dns: node.cluster_dns().to_vec(),
        })
    }

    /// The pod from which its upstreams are asked; `None` for the node.
    pub fn pod(&self) -> Option<&'a Pod> {
        self.server.map(|server| server.pod())
    }

    /// Each block that pods' queries can reach, once for each of its zones.
    fn blocks(&self) -> impl Iterator<Item = (&'a str, &'a ServerBlock)> + use<'a> {
        let blocks = &self.corefile.servers;
        let main = blocks
            .iter()
            .find(|block| !block.cluster_zones.is_empty())
            .and_then(|block| block.zones.first());
        let port = main.map_or(53, |&(_, port)| port);
        let zones = blocks
            .iter()
            .flat_map(|block| block.zones.iter().map(move |zone| (zone, block)));
        zones
            .filter(move |((_, own), _)| *own == port)
            .map(|((zone, _), block)| (zone.as_str(), block))
    }

    pub fn route(&self, name: &str) -> Route<'a> {
        let serving = self.blocks().filter(|(zone, _)| is_in_zone(name, zone));
        let Some((zone, block)) = serving.max_by_key(|(zone, _)| zone.trim_matches('.').len())
        else {
            return Route {
                zone: ".",
                forward: None,
                upstreams: Vec::new(),
                block: None,
            };
        };
        let takes_it = |forward: &&Forward| {
            is_in_zone(name, &forward.zone)
                && !forward.except.iter().any(|zone| is_in_zone(name, zone))
        };
        // CoreDNS takes the first that fits. dnsmasq, whose flags have no line, takes the
        // narrowest.
        let rank = |forward: &&Forward| {
            std::cmp::Reverse(if forward.line == 0 {
                forward.zone.len()
            } else {
                0
            })
        };
        let forward = block.forwards.iter().filter(takes_it).min_by_key(rank);
        Route {
            zone: forward.map_or(zone, |forward| narrower(zone, &forward.zone)),
            upstreams: forward
                .map(|forward| self.upstreams(forward))
                .unwrap_or_default(),
            forward,
            block: Some(block),
        }
    }

    fn upstreams(&self, forward: &Forward) -> Vec<SocketAddr> {
        let addresses = forward.to.iter().flat_map(|upstream| match upstream {
            Upstream::Address(address, port) => vec![SocketAddr::new(*address, *port)],
            Upstream::File(path) if path == "/etc/resolv.conf" => self
                .inherited
                .iter()
                .map(|&address| SocketAddr::new(address, 53))
                .collect(),
            _ => Vec::new(),
        });
        let mut found = Vec::new();
        for server in addresses
            .filter(|server| can_be_asked(server.ip()) && !self.cluster_dns.contains(&server.ip()))
        {
            if !found.contains(&server) && self.pod().is_none_or(|pod| pod.has_family(server.ip()))
            {
                found.push(server);
            }
        }
        found.truncate(UPSTREAM_LIMIT);
        found
    }

    /// The zones with a `forward` of their own, less the reverse zones that every cluster has.
    pub fn stub_zones(&self) -> Vec<&'a str> {
        let mut zones: Vec<&str> = Vec::new();
        for (zone, block) in self.blocks() {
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
