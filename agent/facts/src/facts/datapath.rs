//! What the kernel holds about the way of a packet. Read only after a failed probe.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{BootSetting, Protocol, Unreadable};

/// The entry of a forwarding database for every address that has none.
pub const ANY_MAC: &str = "00:00:00:00:00:00";

/// The kernel state that decides a packet's way: links, routing rules, neighbors and sysctls.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Datapath {
    /// The node's links, less those of pods that neither ask nor answer.
    pub links: Vec<LinkState>,
    pub pods: Vec<PodNetwork>,
    /// In the kernel's order.
    pub policy_rules: Vec<PolicyRule>,
    pub lookups: Vec<(RouteQuestion, Routed)>,
    pub neighbors: Vec<Neighbor>,
    pub fdb: Vec<FdbEntry>,
    pub has_ipsec_policies: bool,
    /// By a link's name, or `all`.
    pub rp_filter: BTreeMap<String, u8>,
    /// What a new link starts with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_rp_filter: Option<u8>,
    /// By a link's name, `all`, `default` or `*`.
    pub rp_filter_at_boot: BTreeMap<String, BootSetting>,
    /// The links, or `all`, whose `arp_ignore` keeps them from answering for any address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignoring_arp: Vec<String>,
    pub unread: Vec<Unreadable>,
}

impl Datapath {
    pub fn link(&self, index: u32) -> Option<&LinkState> {
        self.links.iter().find(|link| link.index == index)
    }

    pub fn pod(&self, uid: &str) -> Option<&PodNetwork> {
        self.pods.iter().find(|pod| pod.uid == uid)
    }

    pub fn lookup(&self, question: &RouteQuestion) -> Option<&Routed> {
        self.lookups
            .iter()
            .find(|(asked, _)| asked == question)
            .map(|(_, routed)| routed)
    }

    pub fn neighbor(&self, link: u32, address: IpAddr) -> Option<&Neighbor> {
        self.neighbors
            .iter()
            .find(|neighbor| (neighbor.link, neighbor.address) == (link, address))
    }

    /// The far end to which a VXLAN link sends frames for this neighbor.
    pub fn remote(&self, link: u32, neighbor: IpAddr) -> Option<IpAddr> {
        let for_mac = |mac: &str| {
            self.fdb
                .iter()
                .filter(|entry| entry.link == link && entry.mac == mac)
                .find_map(|entry| entry.remote)
        };
        for_mac(self.neighbor(link, neighbor)?.mac.as_ref()?).or_else(|| for_mac(ANY_MAC))
    }
}

/// What can stop a packet at one link: its carrier, bridge port, XDP program, filters and queue.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LinkState {
    pub index: u32,
    pub carrier: bool,
    pub port: Option<BridgePort>,
    /// For a tunnel: whether a program or a route tells it where to send each packet.
    pub is_external: bool,
    pub xdp_program: Option<String>,
    pub filters: Vec<TcFilter>,
    /// Unless it is `noqueue`.
    pub qdisc: Option<Qdisc>,
}

/// A link's STP state and flags as a member of a bridge.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BridgePort {
    /// As `bridge link` spells it.
    pub state: String,
    pub isolated: bool,
    pub locked: bool,
}

/// A traffic control filter, or a tcx program, on a link's ingress or egress.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TcFilter {
    pub ingress: bool,
    /// `bpf`, `u32` and so on, or `tcx`.
    pub kind: String,
    /// Its program's name, or its actions.
    pub name: Option<String>,
    /// `None` for tcx, which `tc` does not manage.
    pub priority: Option<u16>,
    /// The handle of the queue that holds it, unless that is the link's ingress or egress hook.
    pub parent: Option<u16>,
}

impl TcFilter {
    pub fn redirects(&self) -> bool {
        self.name.as_deref() == Some("mirred")
    }
}

/// The queueing discipline that a link sends through, with its backlog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Qdisc {
    pub kind: String,
    /// Packets that wait in it.
    pub waiting: u32,
}

/// The links and failed neighbor entries inside one pod's network namespace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PodNetwork {
    pub uid: String,
    pub links: Vec<PodLink>,
    /// The neighbors that do not answer it.
    pub unresolved: Vec<IpAddr>,
}

/// A network interface inside a pod, usually one end of a veth pair.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PodLink {
    pub index: u32,
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub mac: Option<String>,
    /// The other end of its pair, among the node's links.
    pub peer: Option<u32>,
}

/// One line of `ip rule`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyRule {
    pub ipv6: bool,
    pub priority: u32,
    pub inverted: bool,
    pub from: Option<IpNet>,
    pub to: Option<IpNet>,
    pub input: Option<String>,
    /// With its mask.
    pub mark: Option<(u32, u32)>,
    pub protocol: Option<u8>,
    pub source_ports: Option<(u16, u16)>,
    pub destination_ports: Option<(u16, u16)>,
    /// It also selects by something that node53 does not follow.
    pub has_other_selector: bool,
    pub suppress_prefix_length: Option<u32>,
    pub action: RuleAction,
}

/// What an `ip rule` does with a packet that it matches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RuleAction {
    Lookup(u32),
    Goto(u32),
    /// `blackhole`, `unreachable` or `prohibit`.
    Discard(String),
    #[default]
    Nop,
}

/// The arguments of `ip route get`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteQuestion {
    pub source: Option<IpAddr>,
    pub destination: IpAddr,
    /// `None` for the node's own packet.
    pub input: Option<u32>,
    pub mark: u32,
    pub protocol: Protocol,
    pub source_port: u16,
    pub destination_port: u16,
}

/// The kernel's answer to `ip route get`: local delivery, a next hop, or an error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Routed {
    Local,
    Via {
        link: u32,
        gateway: Option<IpAddr>,
        source: Option<IpAddr>,
    },
    /// In the kernel's words, which differ between releases.
    Refused(String),
}

/// One entry of the kernel's ARP or NDP table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Neighbor {
    pub link: u32,
    pub address: IpAddr,
    /// `None` while it does not answer.
    pub mac: Option<String>,
    pub permanent: bool,
}

/// Where a bridge or a VXLAN link sends frames for one MAC address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FdbEntry {
    pub link: u32,
    pub mac: String,
    pub remote: Option<IpAddr>,
    pub is_static: bool,
}
