//! Every way to lose a packet that we know of, at every place on the way where it can be done.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// Both pods on one bridge.
    Bridge,
    /// Both pods on this node, each behind a link of its own.
    Routed,
    /// The same, with the DNS pod on the other node.
    RoutedAcross,
    /// A bridge on each node, and a tunnel between them.
    Vxlan,
}

/// A link of the node that sees the packet. A name that starts with `$` is a variable of the lab's
/// `scene`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub packet: &'static str,
    pub direction: &'static str,
    pub link: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    ThisNode,
    OtherNode,
    Router,
}

#[derive(Clone)]
pub struct Fault {
    pub site: Site,
    pub apply: String,
    pub undo: String,
    pub place: &'static str,
    pub lost: &'static str,
    /// The last of the node's links to see that packet.
    pub last: Option<Point>,
    /// The headline's reason, and words of the trace's cause. `None` where this node cannot know.
    pub mechanism: Option<(&'static str, String)>,
}

const QUERY: &str = "query";
const REPLY: &str = "reply";
const FIREWALL: &str = "FirewallBlocks";
const TC: &str = "TrafficControlDrops";
pub const HUNG: &str = "DnsPodHung";
const SILENT: &str = "DnsEndpointUnreachable";
/// Classic BPF that drops IPv4 UDP.
const DROP_UDP: &str = "6,40 0 0 12,21 0 3 2048,48 0 0 23,21 0 1 17,6 0 0 2,6 0 0 0";

impl Layout {
    fn way(self) -> Vec<Point> {
        let links: &[(&str, &str)] = match self {
            Self::Bridge | Self::Routed => &[("in", "$CLIENT"), ("out", "$DNS")],
            Self::RoutedAcross => &[("in", "$CLIENT"), ("out", "eth0")],
            Self::Vxlan => &[
                ("in", "$CLIENT"),
                ("in", "cni0"),
                ("out", "flannel.1"),
                ("out", "eth0"),
            ],
        };
        let there = links.iter().map(|&(direction, link)| Point {
            packet: QUERY,
            direction,
            link,
        });
        let turned = |direction| if direction == "in" { "out" } else { "in" };
        let back = links.iter().rev().map(|&(direction, link)| Point {
            packet: REPLY,
            direction: turned(direction),
            link,
        });
        there.chain(back).collect()
    }

    pub fn is_across(self) -> bool {
        matches!(self, Self::RoutedAcross | Self::Vxlan)
    }

    fn has_bridge(self) -> bool {
        matches!(self, Self::Bridge | Self::Vxlan)
    }

    fn point(self, packet: &str, link: &str) -> Point {
        *self
            .way()
            .iter()
            .find(|point| (point.packet, point.link) == (packet, link))
            .unwrap()
    }

    /// Where a packet is last seen before the node routes it.
    fn before_routing(self, packet: &str) -> Point {
        *self
            .way()
            .iter()
            .rfind(|point| (point.packet, point.direction) == (packet, "in"))
            .unwrap()
    }

    fn before(self, point: Point) -> Point {
        let way = self.way();
        way[way.iter().position(|own| *own == point).unwrap() - 1]
    }

    /// The last point at which the query is on this node.
    fn exit(self) -> Point {
        *self
            .way()
            .iter()
            .rfind(|point| point.packet == QUERY)
            .unwrap()
    }
}

fn on_node(
    last: Point,
    apply: impl ToString,
    undo: impl ToString,
    reason: &'static str,
    words: impl ToString,
) -> Fault {
    let (apply, undo, mechanism) = (
        apply.to_string(),
        undo.to_string(),
        Some((reason, words.to_string())),
    );
    Fault {
        site: Site::ThisNode,
        apply,
        undo,
        place: "on-node",
        lost: last.packet,
        last: Some(last),
        mechanism,
    }
}

fn port(packet: &str) -> &'static str {
    if packet == QUERY {
        "dport 53"
    } else {
        "sport 53"
    }
}

fn nft(last: Point, family: &str, hook: &str, rule: &str) -> Fault {
    let apply = format!(
        "nft \"add table {family} fault; add chain {family} fault it {{ type filter hook {hook} priority 5; }}; add rule {family} fault it {rule}\""
    );
    on_node(
        last,
        apply,
        format!("nft delete table {family} fault"),
        FIREWALL,
        format!("table {family} fault"),
    )
}

fn iptables(last: Point, tool: &str, table: &str, chain: &str, rule: &str) -> Fault {
    let change = |verb| format!("{tool} -t {table} {verb} {chain} {rule}");
    on_node(
        last,
        change("-I"),
        change("-D"),
        FIREWALL,
        format!("table {table}, chain {chain}"),
    )
}

pub fn all(layout: Layout) -> Vec<Fault> {
    let mut faults: Vec<Fault> = layout
        .way()
        .into_iter()
        .flat_map(|point| on_link(layout, point))
        .collect();
    faults.extend(
        [QUERY, REPLY]
            .into_iter()
            .flat_map(|packet| in_stack(layout, packet)),
    );
    faults.extend(at_ends(layout));
    match layout {
        Layout::Bridge => faults.extend(on_bridge(layout).into_iter().chain(between_ports(layout))),
        Layout::Vxlan => faults.extend(on_bridge(layout).into_iter().chain(in_tunnel(layout))),
        Layout::Routed | Layout::RoutedAcross => {}
    }
    faults
}

/// A link's ingress filters come after its capture point, and its egress filters and queue before.
fn on_link(layout: Layout, point: Point) -> Vec<Fault> {
    let (link, is_ingress) = (point.link, point.direction == "in");
    let (side, last) = if is_ingress {
        ("ingress", point)
    } else {
        ("egress", layout.before(point))
    };
    let port = if layout == Layout::Vxlan && link == "eth0" {
        "dport 8472"
    } else {
        port(point.packet)
    };
    let filter = |filter: &str| {
        format!("tc qdisc add dev {link} clsact; tc filter add dev {link} {side} pref 7 {filter}")
    };
    let no_filter = format!("tc qdisc delete dev {link} clsact");
    let mirred = filter(&format!(
        "protocol ip u32 match ip protocol 17 0xff match ip {port} 0xffff action mirred egress redirect dev sink"
    ));
    let mut faults = vec![
        nft(
            last,
            "netdev",
            &format!("{side} device {link}"),
            &format!("udp {port} drop"),
        ),
        on_node(
            last,
            filter(&format!("bpf da bytecode '{DROP_UDP}'")),
            &no_filter,
            TC,
            format!("bpf pref 7 on the {side} of {link}"),
        ),
        on_node(
            last,
            format!("ip link add sink type veth peer name sunk; {mirred}"),
            format!("{no_filter}; ip link delete sink"),
            TC,
            format!("u32 mirred pref 7 on the {side} of {link}"),
        ),
    ];
    // A queue on the uplink would cut kubelet off too.
    if !is_ingress && link != "eth0" {
        for (kind, options) in [("pfifo", "limit 0"), ("tbf", "rate 8bit burst 40 limit 40")] {
            let (apply, undo) = (
                format!("tc qdisc add dev {link} root {kind} {options}"),
                format!("tc qdisc delete dev {link} root"),
            );
            faults.push(on_node(
                last,
                apply,
                undo,
                TC,
                format!("the qdisc {kind} on {link}"),
            ));
        }
    }
    faults
}

/// Between the link that the packet comes in on and the one that it is to leave by.
fn in_stack(layout: Layout, packet: &'static str) -> Vec<Fault> {
    let (last, port) = (layout.before_routing(packet), port(packet));
    // br_netfilter runs PREROUTING before the bridge's own link sees the packet.
    let first = if packet == QUERY {
        layout.way()[0]
    } else {
        last
    };
    let from = if packet == QUERY {
        "$CLIENT_IP"
    } else {
        "$DNS_IP"
    };
    let udp = |rest: &str| format!("-p udp --{port} {rest}");
    let mut faults = vec![
        iptables(first, "iptables", "raw", "PREROUTING", &udp("-j DROP")),
        iptables(last, "iptables", "filter", "FORWARD", &udp("-j REJECT")),
        iptables(
            last,
            "iptables-legacy",
            "mangle",
            "POSTROUTING",
            &udp("-j DROP"),
        ),
        iptables(
            last,
            "iptables",
            "filter",
            "FORWARD",
            &udp("-m string --string kubernetes --algo bm -j DROP"),
        ),
        iptables(
            last,
            "iptables",
            "mangle",
            "FORWARD",
            &udp("-j NFQUEUE --queue-num 9"),
        ),
        nft(last, "inet", "forward", &format!("udp {port} drop")),
        nft(
            last,
            "ip",
            "forward",
            &format!("udp {port} ip ttl gt 1 drop"),
        ),
    ];
    if layout == Layout::Bridge {
        return faults;
    }
    let rule = |selector: &str, words: &str| {
        on_node(
            last,
            format!("ip rule add pref 90 {selector}"),
            "ip rule delete pref 90",
            "RouteDrops",
            words,
        )
    };
    let marked = format!(
        "-t mangle -I PREROUTING {}",
        udp("-j MARK --set-xmark 0x80/0x80")
    );
    let xfrm = format!("src {from} proto udp {port} dir");
    let ipsec = |rest: &str| {
        on_node(
            last,
            format!("ip xfrm policy add {xfrm} {rest}"),
            "ip xfrm policy flush",
            "PacketDropped",
            "IPsec policy",
        )
    };
    faults.extend([
        rule(&format!("ipproto udp {port} blackhole"), "the ip rule \"90: from all ipproto 17"),
        rule(&format!("from {from} prohibit"), "prohibit"),
        Fault {
            apply: format!("ip route add unreachable default table 77; ip rule add pref 90 from {from} lookup 77"),
            undo: "ip rule delete pref 90; ip route flush table 77".to_owned(),
            ..rule("", "table 77")
        },
        Fault {
            apply: format!("iptables {marked}; ip route add blackhole default table 78; ip rule add pref 90 fwmark 0x80/0x80 lookup 78"),
            undo: format!("iptables {}; ip rule delete pref 90; ip route flush table 78", marked.replace("-I", "-D")),
            ..rule("", "table 78")
        },
        ipsec("fwd action block"),
        ipsec("out action block"),
        ipsec("out tmpl src 192.0.2.1 dst 192.0.2.2 proto esp mode tunnel"),
        Fault {
            apply: format!("nft 'add table ip fault; add chain ip fault it {{ type filter hook prerouting priority 5; }}; add rule ip fault it udp {port} ip ttl set 1'"),
            mechanism: Some(("PacketDropped", "TTL".to_owned())),
            ..nft(last, "ip", "", "")
        },
        on_node(
            first,
            format!("ip link add other type bridge; ip link set other up; ip route add {from} dev other table 79; ip rule add pref 90 to {from} lookup 79; sysctl -qw net.ipv4.conf.all.rp_filter=1"),
            "sysctl -qw net.ipv4.conf.all.rp_filter=0; ip rule delete pref 90; ip link delete other",
            "ReversePathFilterDrops",
            "its route leads to other",
        ),
    ]);
    // The route that turns the reply's source away would take the query first.
    faults.truncate(faults.len() - usize::from(packet == REPLY));
    faults
}

fn at_ends(layout: Layout) -> Vec<Fault> {
    let site = if layout.is_across() {
        Site::OtherNode
    } else {
        Site::ThisNode
    };
    let in_pod = |pod: &str, rule: &str| {
        (
            format!("$IN_{pod} iptables -I {rule}"),
            format!("$IN_{pod} iptables -D {rule}"),
        )
    };
    let client = |(apply, undo), place, lost, last| Fault {
        site: Site::ThisNode,
        apply,
        undo,
        place,
        lost,
        last,
        mechanism: Some(("", "in pod default/client, a firewall rule".to_owned())),
    };
    let server = |(apply, undo), lost, words: &str| match layout.is_across() {
        true => Fault {
            site,
            apply,
            undo,
            place: "left-node",
            lost: QUERY,
            last: Some(layout.exit()),
            mechanism: None,
        },
        false => Fault {
            site,
            apply,
            undo,
            place: "at-server",
            lost,
            last: Some(layout.exit()),
            mechanism: Some((SILENT, words.to_owned())),
        },
    };
    let mut faults = vec![
        client(
            in_pod("CLIENT", "OUTPUT -p udp -j DROP"),
            "in-sender",
            QUERY,
            None,
        ),
        client(
            in_pod("CLIENT", "INPUT -p udp -j DROP"),
            "back-in-sender",
            REPLY,
            layout.way().last().copied(),
        ),
        server(
            in_pod("DNS", "INPUT -p udp --dport 53 -j DROP"),
            QUERY,
            "a firewall rule",
        ),
        server(
            in_pod("DNS", "OUTPUT -p udp --sport 53 -j DROP"),
            REPLY,
            "a firewall rule",
        ),
        Fault {
            mechanism: (!layout.is_across()).then(|| (HUNG, "stopped by a signal".to_owned())),
            ..server(
                (
                    "pkill -STOP -x coredns".into(),
                    "pkill -CONT -x coredns".into(),
                ),
                QUERY,
                "",
            )
        },
    ];
    let restore = if layout.has_bridge() {
        ""
    } else {
        "; ip route replace $CLIENT_IP dev $CLIENT"
    };
    let down = on_node(
        layout.way()[0],
        "ip link set $CLIENT down",
        format!("ip link set $CLIENT up{restore}"),
        "LinkDown",
        "$CLIENT",
    );
    faults.push(Fault {
        place: "in-sender",
        last: None,
        ..down
    });
    let (pod, last) = match layout {
        Layout::Bridge | Layout::Routed => ("DNS", layout.way()[0]),
        Layout::RoutedAcross => ("CLIENT", layout.point(REPLY, "eth0")),
        Layout::Vxlan => ("CLIENT", layout.point(REPLY, "cni0")),
    };
    let device = if layout.has_bridge() {
        "cni0".to_owned()
    } else {
        format!("${pod}")
    };
    let seen_on = *layout
        .way()
        .iter()
        .find(|own| (own.packet, own.direction, &own.link[1..]) == (last.packet, "out", pod))
        .unwrap();
    faults.push(on_node(
        seen_on,
        format!("ip neigh replace ${pod}_IP dev {device} lladdr 02:00:00:00:53:53 nud permanent"),
        format!("ip neigh delete ${pod}_IP dev {device}"),
        "NeighborEntryWrong",
        "02:00:00:00:53:53",
    ));
    if layout.is_across() {
        let beyond = |site, apply: &str, undo: &str| Fault {
            site,
            ..server((apply.to_owned(), undo.to_owned()), QUERY, "")
        };
        let wire = |from: &str| {
            format!(
                "nft 'add table bridge fault; add chain bridge fault it {{ type filter hook forward priority 0; }}; add rule bridge fault it iifname {from} meta l4proto udp drop'"
            )
        };
        faults.extend([
            beyond(
                Site::Router,
                &wire("port3"),
                "nft delete table bridge fault",
            ),
            beyond(
                Site::Router,
                &wire("port2"),
                "nft delete table bridge fault",
            ),
            beyond(
                Site::OtherNode,
                "iptables -I FORWARD -p udp -j DROP",
                "iptables -D FORWARD -p udp -j DROP",
            ),
        ]);
    }
    faults
}

fn on_bridge(layout: Layout) -> Vec<Fault> {
    let (entry, to_client) = (
        layout.way()[0],
        layout.before(layout.point(REPLY, "$CLIENT")),
    );
    let port = |setting: &str, undo: &str, words: &str| {
        let set = |setting| format!("bridge link set dev $CLIENT {setting}");
        on_node(entry, set(setting), set(undo), "LinkDown", words)
    };
    let ebtables = |verb| {
        format!(
            "ebtables-nft -t nat {verb} PREROUTING -p IPv4 --ip-proto udp --ip-dport 53 -j DROP"
        )
    };
    let mut cold = port("state 0", "state 3", "in the state disabled");
    cold.apply += "; $IN_CLIENT ip neigh flush all";
    vec![
        port("state 0", "state 3", "in the state disabled"),
        Fault { place: "in-sender", last: None, ..cold },
        Fault {
            apply:
                "bridge link set dev $CLIENT locked on learning off; bridge fdb flush dev cni0 brport $CLIENT dynamic"
                    .into(),
            ..port("", "locked off learning on", "locked")
        },
        nft(entry, "bridge", "prerouting", "udp dport 53 drop"),
        nft(to_client, "bridge", "postrouting", "udp sport 53 drop"),
        on_node(entry, ebtables("-I"), ebtables("-D"), FIREWALL, "table bridge nat"),
    ]
}

fn between_ports(layout: Layout) -> Vec<Fault> {
    let entry = layout.way()[0];
    let isolate = |state| {
        format!("for port in $CLIENT $DNS; do bridge link set dev $port isolated {state}; done")
    };
    vec![
        on_node(
            entry,
            isolate("on"),
            isolate("off"),
            "LinkDown",
            "are isolated",
        ),
        on_node(
            entry,
            "bridge link set dev $DNS state 1",
            "bridge link set dev $DNS state 3",
            "LinkDown",
            "$DNS",
        ),
        on_node(
            entry,
            "ip link set $DNS down",
            "ip link set $DNS up",
            "LinkDown",
            "$DNS",
        ),
        nft(entry, "bridge", "forward", "udp dport 53 drop"),
        nft(
            layout.point(REPLY, "$DNS"),
            "bridge",
            "forward",
            "udp sport 53 drop",
        ),
        on_node(
            entry,
            "bridge fdb replace $DNS_MAC dev $CLIENT master static sticky",
            "bridge fdb delete $DNS_MAC dev $CLIENT master",
            "NeighborEntryWrong",
            "the wrong port, $CLIENT",
        ),
    ]
}

fn in_tunnel(layout: Layout) -> Vec<Fault> {
    let (inside, arrived) = (
        layout.point(QUERY, "flannel.1"),
        layout.point(REPLY, "eth0"),
    );
    let peer = "02:00:00:00:00:00 dev flannel.1";
    let neighbor = "10.244.0.0 dev flannel.1";
    vec![
        iptables(
            inside,
            "iptables",
            "filter",
            "OUTPUT",
            "-p udp --dport 8472 -j DROP",
        ),
        nft(inside, "inet", "postrouting", "udp dport 8472 drop"),
        iptables(
            arrived,
            "iptables",
            "filter",
            "INPUT",
            "-p udp --dport 8472 -j DROP",
        ),
        iptables(
            arrived,
            "iptables-legacy",
            "raw",
            "PREROUTING",
            "-p udp --dport 8472 -m length --length 90:2000 -j DROP",
        ),
        nft(layout.way()[0], "bridge", "input", "udp dport 53 drop"),
        nft(
            layout.point(REPLY, "cni0"),
            "bridge",
            "output",
            "udp sport 53 drop",
        ),
        on_node(
            inside,
            format!("bridge fdb delete {peer}"),
            format!("bridge fdb add {peer} dst 10.200.0.2"),
            "NeighborEntryWrong",
            "flannel.1 lacks",
        ),
        on_node(
            layout.point(QUERY, "cni0"),
            format!("ip neigh delete {neighbor}"),
            format!("ip neigh replace {neighbor} lladdr 02:00:00:00:00:00 nud permanent"),
            "NeighborEntryWrong",
            "flannel.1 lacks",
        ),
        on_node(
            inside,
            "ip rule add pref 90 ipproto udp dport 8472 unreachable",
            "ip rule delete pref 90",
            "RouteDrops",
            "dport 8472 unreachable",
        ),
        on_node(
            inside,
            "ip xfrm policy add dst 10.200.0.2 proto udp dport 8472 dir out action block",
            "ip xfrm policy flush",
            "PacketDropped",
            "IPsec policy",
        ),
    ]
}
