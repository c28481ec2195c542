//! The traffic that cluster DNS needs across this node, for rules that no probe has met: those of
//! a host that has no pods yet, and those of the next boot.

use std::net::{IpAddr, SocketAddr};

use node53_facts::{
    Hop, Link, Protocol, RecordKind,
    known::{
        boot::{USUAL_POD_LINKS, USUAL_TUNNELS},
        footprints::NetworkPart,
    },
};
use node53_netfilter::{End, Hit, Packet, Verdict};

use super::{Model, Owner, Setup, is_policy_chain, is_proxy_chain, lookup::Forwarding};

/// A firewall treats the replicas alike, so a few stand for all.
const REPLICAS_WALKED: usize = 3;

/// One kind of traffic.
pub struct NeededFlow<'a> {
    /// As the object of "stops".
    pub title: String,
    /// It works if any of these gets through.
    pub packets: Vec<Packet<'a>>,
}

impl<'a> NeededFlow<'a> {
    fn new(title: impl ToString, packets: impl IntoIterator<Item = Packet<'a>>) -> Self {
        Self {
            title: title.to_string(),
            packets: Vec::from_iter(packets),
        }
    }
}

fn query<'a>(from: Option<IpAddr>, to: SocketAddr) -> Packet<'a> {
    Packet::new(
        Protocol::Udp,
        End {
            address: from,
            port: None,
        },
        to,
    )
}

impl<'a> Model<'a> {
    /// On a host that has not joined, this takes the facts of [`super::Node::with_supposed_pod`].
    pub fn needed_flows(&self) -> Vec<NeededFlow<'a>> {
        if !self.is_member() {
            return self.flows_once_joined();
        }
        let mut flows = self.tunnels_in_use();
        if !self.data_plane.bypasses_forwarding {
            flows.extend(self.to_cluster_dns());
            flows.extend(self.of_dns_pod());
        }
        flows
    }

    /// The rule that is sure to stop the flow. Kubernetes and its CNIs write their own chains anew.
    pub fn rule_against(&self, flow: &NeededFlow<'a>) -> Option<Hit<'a>> {
        let firewall = self.firewall.as_ref()?;
        let hits = flow
            .packets
            .iter()
            .map(|&packet| match firewall.walk(packet).verdict {
                Verdict::Blocks(hits) => hits.into_iter().find(|hit| !self.is_clusters_rule(hit)),
                Verdict::Accepts | Verdict::Undecidable(_) => None,
            });
        hits.collect::<Option<Vec<Hit>>>()?.into_iter().next()
    }

    /// Whether kube-proxy, a CNI plugin or a CNI's agent wrote the rule.
    pub fn is_clusters_rule(&self, hit: &Hit) -> bool {
        let [table, chain, text] = [hit.table, hit.chain, ""].map(str::to_owned);
        is_proxy_chain(hit)
            || is_policy_chain(hit)
            || hit.chain.starts_with("CNI-")
            || self
                .owner_of(&NetworkPart::FirewallRule { table, chain, text })
                .is_some()
    }

    fn to_cluster_dns(&self) -> Vec<NeededFlow<'a>> {
        let clients = self.sources.namespaces.iter().flatten();
        let clients: Vec<IpAddr> = clients.flat_map(|pod| pod.addresses.clone()).collect();
        let cache = self
            .cluster_dns()
            .first()
            .filter(|&&address| self.cache_link(address).is_some());
        let servers: Vec<SocketAddr> = match cache {
            Some(&address) => vec![(address, 53).into()],
            None => self
                .endpoints
                .iter()
                .take(REPLICAS_WALKED)
                .map(|own| own.address)
                .collect(),
        };
        let flow = |server: SocketAddr| {
            let client = clients
                .iter()
                .find(|own| own.is_ipv4() == server.is_ipv4())?;
            let mut packet = query(Some(*client), server);
            packet.dnat = cache.is_none();
            Some(NeededFlow::new("pods' queries to cluster DNS", [packet]))
        };
        servers.into_iter().filter_map(flow).collect()
    }

    fn of_dns_pod(&self) -> Vec<NeededFlow<'a>> {
        let Some(pod) = self.dns_pod_here() else {
            return Vec::new();
        };
        let route = Forwarding::of_replicas(self).map(|own| own.route(".", RecordKind::A));
        let upstreams = route.into_iter().flat_map(|route| {
            let protocol = route.protocol();
            let reachable = route
                .upstreams
                .into_iter()
                .filter(|own| own.is_ipv4() == pod.is_ipv4());
            reachable
                .map(move |own| Packet::new(protocol, SocketAddr::new(pod.ip(), 0).into(), own))
        });
        let to_api = self.probes(Hop::Api).filter_map(|probe| {
            let tracked = probe.tracked.get()?;
            let server = SocketAddr::new(tracked.receiver, tracked.receiver_port?);
            let mut packet = Packet::new(Protocol::Tcp, probe.source?.into(), server);
            packet.dnat = server != probe.question.target;
            Some(packet)
        });
        // They may come masqueraded, so their source is not known.
        let of_peers = self.facts.peers.iter().filter_map(|peer| {
            let mut packet = query(None, pod);
            packet.input = Some(&self.link_at(peer.link)?.name);
            Some(packet)
        });
        vec![
            NeededFlow::new("the DNS pod's queries to its upstream", upstreams),
            NeededFlow::new("the DNS pod's way to the API server", to_api),
            NeededFlow::new("other nodes' queries to the DNS pod here", of_peers),
        ]
    }

    fn tunnels_in_use(&self) -> Vec<NeededFlow<'a>> {
        let flow = |link: &Link| {
            let packet = self
                .firewall
                .as_ref()?
                .tunnel_packet_in(link.tunnel_port?)?;
            let title = format!("the packets of the tunnel {}", link.name);
            self.carries_dns(link)
                .then(|| NeededFlow::new(title, [packet]))
        };
        self.links().filter_map(flow).collect()
    }

    /// No route leads into the tunnel of a data plane whose programs choose each packet's way.
    fn carries_dns(&self, tunnel: &Link) -> bool {
        let mut remote = self
            .endpoints
            .iter()
            .map(|own| own.address.ip())
            .filter(|&own| !self.is_pod_here(own));
        let owner = self.owner_of(&NetworkPart::Link(tunnel.name.clone()));
        if self.data_plane.bypasses_forwarding && matches!(owner, Some(Owner::Cni(_))) {
            return remote.next().is_some() || self.facts.peers.has_items();
        }
        remote.any(|own| {
            self.link_to(own)
                .is_some_and(|link| link.index == tunnel.index)
        }) || self
            .facts
            .peers
            .iter()
            .any(|peer| peer.link == tunnel.index)
    }

    /// The pods' range and links, and the kind of tunnel, may be yet to be chosen. So a rule counts
    /// only if it stops every choice, or names a tunnel's port.
    fn flows_once_joined(&self) -> Vec<NeededFlow<'a>> {
        let links = match self.cni.as_ref().and_then(Setup::bridge) {
            Some(bridge) => vec![bridge.name.as_str()],
            None => USUAL_POD_LINKS.to_vec(),
        };
        let from_pods = |server: IpAddr| {
            links.iter().map(move |&link| {
                let mut packet = query(None, (server, 53).into());
                packet.input = Some(link);
                packet
            })
        };
        let upstreams = self
            .future_upstreams()
            .into_iter()
            .filter(|own| !own.is_loopback());
        let mut flows = vec![
            NeededFlow::new("pods' queries to a DNS pod", from_pods(self.supposed_pod())),
            NeededFlow::new(
                "a DNS pod's queries to its upstream",
                upstreams.flat_map(from_pods),
            ),
        ];
        flows.extend(self.usual_tunnels());
        flows
    }

    fn usual_tunnels(&self) -> Vec<NeededFlow<'a>> {
        let Some(firewall) = self.firewall.as_ref().filter(|_| self.may_use_tunnel()) else {
            return Vec::new();
        };
        let mut flows: Vec<NeededFlow> = USUAL_TUNNELS
            .iter()
            .map(|&(port, user)| {
                NeededFlow::new(
                    format_args!("UDP port {port}, {user}"),
                    firewall.tunnel_packet_in(port),
                )
            })
            .collect();
        let all = flows.iter().flat_map(|flow| flow.packets.clone());
        let any = NeededFlow::new("every usual tunnel between nodes", all.collect::<Vec<_>>());
        flows.retain(|flow| {
            self.rule_against(flow)
                .is_some_and(|hit| hit.names_a_port())
        });
        flows.push(any);
        flows
    }
}
