//! What the kernel's drop reasons and counters mean.

/// The counters that are watched, each with the drop reason that goes with it.
pub const COUNTERS: &[(&str, &str)] = &[
    ("XfrmOutPolBlock", "XFRM_POLICY"),
    ("XfrmOutNoStates", "XFRM_POLICY"),
    ("XfrmInPolBlock", "XFRM_POLICY"),
    ("XfrmInNoPols", "XFRM_POLICY"),
    ("XfrmInTmplMismatch", "XFRM_POLICY"),
    ("XfrmFwdHdrError", "XFRM_POLICY"),
    ("TcpExtIPReversePathFilter", "IP_RPFILTER"),
    ("IpInHdrErrors", "IP_INHDR"),
    ("Ip6InHdrErrors", "IP_INHDR"),
    ("IpInAddrErrors", "IP_INADDRERRORS"),
    ("IpExtInNoRoutes", "IP_INNOROUTES"),
    ("Ip6InNoRoutes", "IP_INNOROUTES"),
    ("IpFragFails", "PKT_TOO_BIG"),
    ("UdpNoPorts", "NO_SOCKET"),
    ("Udp6NoPorts", "NO_SOCKET"),
    ("UdpRcvbufErrors", "SOCKET_RCVBUFF"),
    ("Udp6RcvbufErrors", "SOCKET_RCVBUFF"),
    ("UdpInCsumErrors", "UDP_CSUM"),
    ("Udp6InCsumErrors", "UDP_CSUM"),
    ("TcpExtListenOverflows", "TCP_LISTEN_OVERFLOW"),
];

pub const NETFILTER: &str = "NETFILTER_DROP";
/// The reasons that a policy engine's drop can have.
pub const FILTERS: [&str; 4] = [NETFILTER, "TC_INGRESS", "TC_EGRESS", "XDP"];
pub const IPSEC: &str = "XFRM_POLICY";
pub const BAD_HEADER: &str = "IP_INHDR";
pub const OTHER_HOST: &str = "OTHERHOST";

/// Where the fault behind a reason lies.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The stack that the packet crosses.
    Stack,
    /// The packet is unsound, which its sender may have made it.
    Packet,
    /// The packet arrived, and its socket did not take it.
    Socket,
}

const REASONS: &[(&[&str], Origin, &str)] = &[
    (&[NETFILTER], Origin::Stack, "a firewall rule drops it"),
    (&[IPSEC], Origin::Stack, "an IPsec policy drops it"),
    (
        &["TC_INGRESS", "TC_EGRESS"],
        Origin::Stack,
        "a tc filter drops it",
    ),
    (&["XDP"], Origin::Stack, "an XDP program drops it"),
    (
        &["QDISC_DROP", "QDISC_OVERLIMIT", "QDISC_CONGESTED"],
        Origin::Stack,
        "a link's queue drops it",
    ),
    (
        &["FULL_RING", "CPU_BACKLOG"],
        Origin::Stack,
        "a receive or transmit queue is full",
    ),
    (&["IP_RPFILTER"], Origin::Stack, "rp_filter drops it"),
    (
        &["IP_INNOROUTES", "IP_OUTNOROUTES"],
        Origin::Stack,
        "no route takes it",
    ),
    (
        &["IP_INADDRERRORS"],
        Origin::Stack,
        "it is for another host, and is not forwarded",
    ),
    (
        &["IP_LOCAL_SOURCE"],
        Origin::Stack,
        "its source address is also one of the receiver's own",
    ),
    (
        &["NEIGH_FAILED", "NEIGH_QUEUEFULL", "NEIGH_DEAD"],
        Origin::Stack,
        "its next hop does not answer ARP or NDP",
    ),
    (
        &["NEIGH_CREATEFAIL"],
        Origin::Stack,
        "the neighbor table is full",
    ),
    (
        &["PKT_TOO_BIG"],
        Origin::Stack,
        "it is larger than a link's MTU",
    ),
    (&["DEV_READY"], Origin::Stack, "a link is down"),
    (
        &["BRIDGE_INGRESS_STP_STATE"],
        Origin::Stack,
        "the bridge's port does not forward",
    ),
    (
        &["NO_TX_TARGET", "VXLAN_NO_REMOTE"],
        Origin::Stack,
        "a bridge or tunnel has nowhere to send it",
    ),
    (
        &["VXLAN_VNI_NOT_FOUND"],
        Origin::Packet,
        "no VXLAN link here has its network id",
    ),
    (
        &["BPF_CGROUP_EGRESS"],
        Origin::Stack,
        "a cgroup's eBPF program drops it",
    ),
    (
        &[BAD_HEADER],
        Origin::Packet,
        "its TTL has run out, or its IP header is bad",
    ),
    (
        &["IP_CSUM", "UDP_CSUM", "TCP_CSUM", "SKB_CSUM"],
        Origin::Packet,
        "its checksum is wrong",
    ),
    (
        &["IP_INVALID_SOURCE", "IP_INVALID_DEST", "IP_LOCALNET"],
        Origin::Packet,
        "one of its addresses is not valid there",
    ),
    (
        &["PKT_TOO_SMALL", "MAC_INVALID_SOURCE", "UNHANDLED_PROTO"],
        Origin::Packet,
        "it is malformed",
    ),
    (
        &[OTHER_HOST],
        Origin::Packet,
        "it is addressed to another MAC address",
    ),
    (
        &["NO_SOCKET"],
        Origin::Socket,
        "nothing listens on its port",
    ),
    (
        &[
            "SOCKET_RCVBUFF",
            "SOCKET_BACKLOG",
            "PROTO_MEM",
            "TCP_LISTEN_OVERFLOW",
        ],
        Origin::Socket,
        "the socket's queue is full",
    ),
    (
        &["SOCKET_FILTER"],
        Origin::Socket,
        "a filter on the socket or its cgroup drops it",
    ),
];

/// `None` for a reason that says nothing, or that is newer than this table.
pub fn meaning(reason: &str) -> Option<&'static str> {
    REASONS
        .iter()
        .find(|(names, ..)| names.contains(&reason))
        .map(|&(.., meaning)| meaning)
}

/// Where the fault behind a kernel drop reason lies; `Stack` for a reason that is not listed.
pub fn origin(reason: &str) -> Origin {
    REASONS
        .iter()
        .find(|(names, ..)| names.contains(&reason))
        .map_or(Origin::Stack, |&(_, origin, _)| origin)
}

/// The kernel drop reason that corresponds to an `nstat` counter.
pub fn reason_of_counter(name: &str) -> Option<&'static str> {
    COUNTERS
        .iter()
        .find(|(own, _)| *own == name)
        .map(|&(_, reason)| reason)
}
