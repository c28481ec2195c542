//! What each CNI, and encryption, puts in a node's network.

use crate::facts::{Link, PolicyRule, Route, TcFilter};

/// Something in the node's network that a fix removes, goes round or stands in for.
#[derive(Clone, Debug, PartialEq)]
pub enum NetworkPart {
    Link(String),
    Route(Route),
    RoutingRule(PolicyRule),
    /// With the index of its link.
    Filter(u32, TcFilter),
    Queue(u32),
    FirewallRule {
        table: String,
        chain: String,
        text: String,
    },
    /// The firewall's rules that a packet no longer meets once it is accepted.
    LaterRules(Vec<String>),
    ConfigFile(String),
    /// Giving pods their network in the first place.
    PodNetwork,
    /// The routes to other nodes' pods.
    PodRoutes,
    Masquerade,
}

/// The links, routing tables, rules, chains and programs that mark one CNI's presence.
pub struct Footprint {
    /// The CNI's own name, and those of the bundles that have it.
    pub names: &'static [&'static str],
    /// A word of its configuration file's name.
    pub files: &'static [&'static str],
    pub link_prefixes: &'static [&'static str],
    pub route_tables: &'static [u32],
    pub rule_priorities: &'static [u32],
    /// It discards what is sent to a vacant address of the node's own block.
    pub has_blackhole: bool,
    /// Of its chains and nftables tables.
    pub chain_prefixes: &'static [&'static str],
    pub program_prefixes: &'static [&'static str],
}

const NONE: Footprint = Footprint {
    names: &[],
    files: &[],
    link_prefixes: &[],
    route_tables: &[],
    rule_priorities: &[],
    has_blackhole: false,
    chain_prefixes: &[],
    program_prefixes: &[],
};

pub const FOOTPRINTS: &[Footprint] = &[
    Footprint {
        names: &["calico", "canal"],
        files: &["calico", "canal"],
        link_prefixes: &[
            "cali",
            "tunl",
            "vxlan.calico",
            "vxlan-v6.calico",
            "wireguard.cali",
            "wg-v6.cali",
            "bpfin.cali",
        ],
        rule_priorities: &[99],
        has_blackhole: true,
        chain_prefixes: &["cali-", "calico"],
        program_prefixes: &["cali_", "calico_"],
        ..NONE
    },
    Footprint {
        names: &["cilium"],
        files: &["cilium"],
        link_prefixes: &["cilium_", "lxc"],
        route_tables: &[200, 201, 202, 2004, 2005],
        rule_priorities: &[9, 20, 109, 110, 111],
        chain_prefixes: &["CILIUM_"],
        program_prefixes: &["cil_", "bpf_lxc", "bpf_host", "bpf_netdev", "bpf_overlay"],
        ..NONE
    },
    Footprint {
        names: &["flannel", "canal"],
        files: &["flannel"],
        link_prefixes: &["flannel"],
        chain_prefixes: &["FLANNEL-", "flannel-"],
        ..NONE
    },
    Footprint {
        names: &["kube-router"],
        files: &["kuberouter"],
        link_prefixes: &["tun-", "kube-dummy-if"],
        route_tables: &[77, 78, 79],
        chain_prefixes: &["KUBE-ROUTER", "KUBE-POD-FW", "KUBE-NWPLCY", "kube-router"],
        ..NONE
    },
    Footprint {
        names: &["aws-vpc"],
        files: &["aws"],
        link_prefixes: &["eni", "vlan.eth."],
        rule_priorities: &[10, 20, 512, 1024, 1025, 1536],
        chain_prefixes: &["AWS-"],
        program_prefixes: &["handle_ingress", "handle_egress"],
        ..NONE
    },
    Footprint {
        names: &["weave"],
        files: &["weave"],
        link_prefixes: &["weave", "vethwe", "datapath"],
        chain_prefixes: &["WEAVE"],
        ..NONE
    },
    Footprint {
        names: &["antrea"],
        files: &["antrea"],
        link_prefixes: &["antrea-"],
        chain_prefixes: &["ANTREA-"],
        ..NONE
    },
    Footprint {
        names: &["ovn-kubernetes"],
        files: &["ovn-kubernetes"],
        link_prefixes: &["ovn-k8s-", "br-int", "br-ex"],
        route_tables: &[7],
        chain_prefixes: &["OVN-KUBE", "ovn-kubernetes"],
        ..NONE
    },
    Footprint {
        names: &["kindnet"],
        files: &["kindnet"],
        chain_prefixes: &["KIND-MASQ", "kindnet"],
        ..NONE
    },
    Footprint {
        names: &["multus"],
        files: &["multus"],
        ..NONE
    },
];

const ENCRYPTING_KINDS: &[&str] = &[
    "wireguard",
    "xfrm",
    "vti",
    "vti6",
    "macsec",
    "ovpn",
    "ovpn-dco",
];
/// A TUN device is a VPN's, but for the one through which slirp4netns or pasta serves a rootless
/// node.
const VPN_TUN_PREFIXES: &[&str] = &["tun", "wg", "tailscale", "nebula", "zt", "flannel-wg"];

/// Whether a link is an encrypting tunnel, by its kind or, for a tun device, by its name.
pub fn encrypts(link: &Link) -> bool {
    match link.kind.as_deref() {
        Some("tun") => VPN_TUN_PREFIXES
            .iter()
            .any(|prefix| link.name.starts_with(prefix)),
        Some(kind) => ENCRYPTING_KINDS.contains(&kind),
        None => false,
    }
}

/// In a firewall rule that stops what is not encrypted.
pub const CLEAR_TEXT_MATCHES: &[&str] = &["--pol none", "ipsec missing", "secpath missing"];
