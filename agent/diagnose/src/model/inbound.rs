//! Whether other nodes' queries can get in to a DNS pod here, and the replies back.
//! No probe from this node takes that way.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use node53_facts::{
    Hop, Link, Peer, Protocol, Route,
    known::{data_planes::PodRoutes, footprints::NetworkPart},
};
use node53_netfilter::{End, Hit, Hook, Layer, Packet, Side, Verdict};

use super::{Model, Node, Owner, firewall::Firewall, is_policy_chain};

/// A firewall treats the other nodes alike, so a few stand for all.
const PEERS_WALKED: usize = 3;
const RECENT_WINDOWS: usize = 2;
/// Each costs a pass over the routes.
const CLIENTS_ROUTED: usize = 64;
const CLIENT_PORT: u16 = 49_152;

/// The firewall rules that keep other nodes' queries from a DNS pod here.
pub struct ShutOut<'a> {
    pub hits: Vec<Hit<'a>>,
    /// False if some other node's queries get in, or some of its pods' may.
    pub is_total: bool,
}

/// Why replies do not get back to a pod of another node.
pub enum WayBack<'a> {
    Discarded(&'a Route),
    IntoBridge(&'a Route),
    NoTunnelPeer(&'a Link),
    /// With what shows that there should be a route.
    Missing {
        sign: String,
        is_sure: bool,
    },
}

impl<'a> Node<'a> {
    pub fn dns_pod_here(&self) -> Option<SocketAddr> {
        let serves = |address: IpAddr| {
            let mut servers = self.servers().filter(|server| server.is_cluster_dns());
            servers.any(|server| {
                !server.pod().host_network && server.pod().addresses.contains(&address)
            })
        };
        self.endpoints
            .iter()
            .map(|endpoint| endpoint.address)
            .find(|address| serves(address.ip()))
    }

    fn ranges_around(&self, pod: IpAddr) -> Vec<IpNet> {
        // Where the cluster's range is not known, the usual size of one.
        let usual = IpNet::new(pod, if pod.is_ipv4() { 16 } else { 48 }).map(|range| range.trunc());
        self.pod_ranges()
            .into_iter()
            .chain(usual)
            .filter(|range| range.contains(&pod))
            .collect()
    }

    fn pod_tunnels(&self) -> Vec<&'a Link> {
        let ranges = self
            .dns_pod_here()
            .map(|own| self.ranges_around(own.ip()))
            .unwrap_or_default();
        let is_for_pods = |link: &Link| {
            link.addresses
                .iter()
                .any(|own| ranges.iter().any(|range| range.contains(&own.addr())))
        };
        let links = self.links();
        links
            .filter(|link| link.tunnel_port.is_some() && is_for_pods(link))
            .collect()
    }

    /// The tunnel of a data plane whose programs choose each packet's far end. No route leads into it.
    fn programmed_tunnel(&self) -> Option<&'a Link> {
        let is_cnis = |link: &Link| {
            matches!(
                self.owner_of(&NetworkPart::Link(link.name.clone())),
                Some(Owner::Cni(_))
            )
        };
        self.links().find(|link| {
            self.data_plane.bypasses_forwarding
                && link.up
                && link.tunnel_port.is_some()
                && is_cnis(link)
        })
    }

    /// No probe fails for it, so only a route that cannot be right counts: many networks route pods
    /// by default.
    pub fn broken_way_back(&self, client: IpAddr) -> Option<WayBack<'a>> {
        let (network, own) = (self.facts.network.get()?, self.local_subnets());
        let is_remote_pod = self
            .pod_ranges()
            .iter()
            .any(|range| range.contains(&client))
            && !own.iter().any(|subnet| subnet.contains(&client))
            && !self.is_pod_here(client)
            && !self.is_local(client);
        let is_routed_by_main = network.route_to(client).is_none_or(Route::is_main);
        if !is_remote_pod || !is_routed_by_main || self.data_plane.bypasses_forwarding {
            return None;
        }
        let cluster = self.pod_range_of(client);
        let is_backstop = |route: &Route| own.iter().any(|own| route.destination.contains(own));
        match network.route_to(client) {
            // Without the node's subnets, that may be for a pod of its own that is gone.
            Some(route) if route.device.is_none() && own.is_empty() => None,
            Some(route) if route.device.is_none() && !is_backstop(route) => {
                Some(WayBack::Discarded(route))
            }
            Some(route)
                if let Some(bridge) = network
                    .link_to(client)
                    .filter(|link| self.is_host_only_bridge(link)) =>
            {
                // Unless it hides the route to a node, the client may really be a container on that
                // bridge.
                let is_to_node =
                    |other: &Route| other.gateway.is_some() && cluster.contains(&other.destination);
                let mut others = network
                    .routes
                    .iter()
                    .filter(|other| other.destination.contains(&client));
                let is_foreign = bridge.addresses.iter().all(|own| !own.contains(&client));
                (is_foreign || others.any(is_to_node)).then_some(WayBack::IntoBridge(route))
            }
            Some(route) if let Some(tunnel) = self.tunnel_without_peer(route) => {
                Some(WayBack::NoTunnelPeer(tunnel))
            }
            _ if self.lacks_route_to(client) => self.missing_way_back(),
            _ => None,
        }
    }

    fn missing_way_back(&self) -> Option<WayBack<'a>> {
        let tunnel = self.pod_tunnels().into_iter().find(|link| link.up);
        let sibling = self
            .peers_to_let_in()
            .into_iter()
            .next()
            .map(|(peer, _)| peer);
        let by_agent = self.data_plane.pod_routes == PodRoutes::Agent;
        match (tunnel, sibling) {
            _ if self.data_plane.pod_routes == PodRoutes::Network => None,
            (Some(tunnel), _) => Some(WayBack::Missing {
                sign: format!("{} is a tunnel for pods", tunnel.name),
                // One that nobody uses may be left over.
                is_sure: by_agent || sibling.is_some_and(|peer| peer.link == tunnel.index),
            }),
            (None, Some(peer)) if by_agent => Some(WayBack::Missing {
                sign: format!(
                    "the CNI's agent has routed another node's pods, {}",
                    peer.pod_range
                ),
                is_sure: true,
            }),
            _ => None,
        }
    }

    fn tunnel_without_peer(&self, route: &Route) -> Option<&'a Link> {
        let peer = self
            .facts
            .peers
            .iter()
            .find(|peer| peer.pod_range == route.destination)?;
        // Other agents use tunnels that take their far end from a program or from the route.
        let is_flannels =
            |link: &&Link| link.tunnel_port.is_some() && link.name.starts_with("flannel");
        self.link_at(peer.link)
            .filter(is_flannels)
            .filter(|_| peer.remote.is_none())
    }

    /// Pods of other nodes that have lately asked the DNS pod here, and to which no reply can get.
    /// Those of a Node that was deleted just after they asked look the same for a while.
    pub fn unroutable_clients(&self) -> Vec<(IpAddr, WayBack<'a>)> {
        let Some(server) = self.dns_pod_here() else {
            return Vec::new();
        };
        let windows = self.facts.traffic.get().map_or(&[][..], |traffic| {
            traffic.watched.list().unwrap_or_default()
        });
        let streams = windows
            .iter()
            .rev()
            .take(RECENT_WINDOWS)
            .flat_map(|window| &window.streams);
        let watched = streams
            .filter(|(stream, _)| stream.asked == Some(server))
            .filter_map(|(stream, _)| stream.client);
        let tracked = self
            .facts
            .dns_flows
            .iter()
            .filter(|flow| flow.is_direct())
            .map(|flow| flow.client);
        let clients: BTreeSet<IpAddr> = tracked.chain(watched).collect();
        clients
            .into_iter()
            .take(CLIENTS_ROUTED)
            .filter_map(|own| Some((own, self.broken_way_back(own)?)))
            .collect()
    }

    /// A few routes to other nodes' pods, each with its gateway if that lies inside a tunnel.
    pub fn peers_to_let_in(&self) -> Vec<(Peer, Option<IpAddr>)> {
        let Some((own, network)) = self
            .dns_pod_here()
            .map(|own| own.ip())
            .zip(self.facts.network.get())
        else {
            return Vec::new();
        };
        let ranges = self.ranges_around(own);
        let leads_to_peer = |route: &&Route| {
            let is_pods = ranges
                .iter()
                .any(|range| range.contains(&route.destination));
            is_pods
                && route.is_main()
                && route.gateway.is_some()
                && !route.destination.contains(&own)
        };
        let peer = |route: &Route| {
            let link = network.link_at(route.device?)?;
            Some((
                Peer {
                    pod_range: route.destination,
                    link: link.index,
                    remote: None,
                },
                link.tunnel_port.and(route.gateway),
            ))
        };
        let routes =
            network.routes.iter().filter(leads_to_peer).filter(|_| {
                !self.data_plane.bypasses_forwarding || self.programmed_tunnel().is_some()
            });
        routes.filter_map(peer).take(PEERS_WALKED).collect()
    }
}

impl<'a> Model<'a> {
    /// The pods' tunnel, if it is down and no other way leads to other nodes' pods. With a DNS pod
    /// elsewhere, a probe would show that.
    pub fn fallen_tunnel(&self) -> Option<&'a Link> {
        let tunnel = self.pod_tunnels().into_iter().find(|link| !link.up)?;
        let needs_it = !self.data_plane.bypasses_forwarding
            && self.data_plane.pod_routes != PodRoutes::Network;
        let are_all_here = self
            .endpoints
            .iter()
            .all(|own| self.is_pod_here(own.address.ip()));
        (needs_it && are_all_here && self.peers_to_let_in().is_empty()).then_some(tunnel)
    }

    /// The node's own rules that are sure to stop those queries, or their replies.
    pub fn shut_out(&self) -> Option<ShutOut<'a>> {
        let (firewall, server) = (self.firewall.as_ref()?, self.dns_pod_here()?);
        // A policy that picks out the DNS pod is the cluster's, and the other nodes' probes meet
        // it.
        let is_nodes = |hit: &Hit<'a>| {
            !is_policy_chain(hit)
                && (!hit.packet.expects_reply
                    || firewall.selector(hit, Side::Server, server.ip()).is_none())
        };
        let of_peer = |peer: &Peer, client: Option<IpAddr>| {
            let mut verdicts = self.through_tunnel(firewall, peer).unwrap_or_default();
            if !self.data_plane.bypasses_forwarding {
                verdicts.extend(query(firewall, peer, client, server).unwrap_or_default());
            }
            let blocks = verdicts.into_iter().filter_map(|verdict| {
                if let Verdict::Blocks(hits) = verdict {
                    Some(hits)
                } else {
                    None
                }
            });
            blocks.flatten().filter(is_nodes).collect::<Vec<_>>()
        };
        let peers = self.facts.peers.list().unwrap_or_default();
        let client = |peer: &Peer| match self.masquerades_lookups() {
            true => firewall.network.route_to(peer.pod_range.addr())?.gateway,
            // The first address of a range is the bridge's.
            false => peer.pod_range.hosts().nth(2),
        };
        let by_peer: Vec<Vec<Hit>> = peers
            .iter()
            .map(|peer| of_peer(peer, client(peer)))
            .collect();
        // Rules may admit pods one by one, and which pods that node has is not known here.
        let is_total = by_peer.iter().all(|hits| !hits.is_empty())
            && peers.iter().all(|peer| !of_peer(peer, None).is_empty());
        Some(ShutOut {
            hits: by_peer.concat(),
            is_total,
        })
        .filter(|shut| !shut.hits.is_empty())
    }

    /// Every node's kube-proxy is taken to do as this one's. It always masquerades a pod that draws
    /// itself.
    fn masquerades_lookups(&self) -> bool {
        let by_pods = self
            .path
            .flows_on(Hop::Service)
            .filter(|own| own.pod.is_some());
        let entries = by_pods
            .flat_map(|flow| &flow.probes)
            .filter_map(|probe| probe.source.zip(probe.tracked.get()));
        let mut to_others = entries
            .filter(|(source, entry)| entry.receiver != source.ip())
            .peekable();
        to_others.peek().is_some() && to_others.all(|(_, entry)| entry.masqueraded)
    }

    /// For the tunnel's packets each way, unless an answer has just come through it.
    fn through_tunnel(&self, firewall: &Firewall<'a>, peer: &Peer) -> Option<Vec<Verdict<'a>>> {
        let mut answering = self
            .path
            .on(Hop::Endpoint)
            .filter(|target| target.best_answered().is_some());
        if answering.any(|target| {
            let address = target.address.ip();
            !self.is_pod_here(address)
                && self
                    .link_to(address)
                    .is_some_and(|link| link.index == peer.link)
        }) {
            return None;
        }
        if let Some(tunnel) = self.programmed_tunnel() {
            let packet = firewall.tunnel_packet_in(tunnel.tunnel_port?)?;
            return Some(coming_in(firewall, packet, packet.input?));
        }
        let (remote, port) = (
            peer.remote?,
            firewall.network.link_at(peer.link)?.tunnel_port?,
        );
        let uplink = self.link_to(remote)?;
        let own = uplink
            .addresses
            .iter()
            .map(IpNet::addr)
            .find(|own| own.is_ipv4() == remote.is_ipv4())?;
        let packet = |from, to| {
            Packet::of_tunnel(
                End {
                    address: Some(from),
                    port: None,
                },
                SocketAddr::new(to, port),
            )
        };
        let mut verdicts = coming_in(firewall, packet(remote, own), &uplink.name);
        verdicts.push(firewall.walk(packet(own, remote)).verdict);
        Some(verdicts)
    }
}

fn query<'a>(
    firewall: &Firewall<'a>,
    peer: &Peer,
    client: Option<IpAddr>,
    server: SocketAddr,
) -> Option<Vec<Verdict<'a>>> {
    let packet = Packet::new(
        Protocol::Udp,
        End {
            address: client,
            port: Some(CLIENT_PORT),
        },
        server,
    );
    Some(coming_in(
        firewall,
        packet,
        &firewall.network.link_at(peer.link)?.name,
    ))
}

fn coming_in<'a>(
    firewall: &Firewall<'a>,
    mut packet: Packet<'a>,
    link: &'a str,
) -> Vec<Verdict<'a>> {
    packet.input = Some(link);
    let at_link = firewall.ruleset.at_link(
        Layer::Device(link),
        Hook::Ingress,
        packet,
        &firewall.node(packet.ipv6),
    );
    vec![at_link, firewall.walk(packet).verdict]
}
