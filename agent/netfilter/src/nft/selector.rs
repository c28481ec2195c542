//! The left side of an nftables match, and its comparison with a value.

use std::net::IpAddr;

use node53_facts::Protocol;

use crate::{
    Node, Packet,
    packet::Tracking,
    three_valued::any,
    words::{in_addresses, in_range, is_link, number},
};

/// The value that the left side of an nftables match has for a packet.
#[derive(Clone, Copy)]
pub enum Selected<'a> {
    Address(Option<IpAddr>),
    Number(Option<u32>),
    Link(Option<&'a str>),
    /// Every way to spell its one value.
    Symbol(&'static [&'static str]),
    State,
    AddressType(Option<IpAddr>),
    /// The type of the destination address, where only the incoming link's own addresses are local.
    TypeOnLink,
    /// A random number: any key may come up.
    Random,
    /// A header that the packet does not have. The rule ends there, even under `!=`.
    Missing,
    Unknown,
}

const OTHER_HEADERS: &[&str] = &[
    "icmp", "icmpv6", "igmp", "sctp", "dccp", "udplite", "esp", "ah", "gre", "arp",
];

/// What the first words select, and how many they are. `None` when even that is not known.
pub fn select<'a>(words: &[&str], packet: &Packet<'a>) -> Option<(Selected<'a>, usize)> {
    use Selected::*;
    let protocol: &[&str] = if packet.protocol == Protocol::Tcp {
        &["tcp", "6"]
    } else {
        &["udp", "17"]
    };
    let family = if packet.ipv6 { "ip6" } else { "ip" };
    let port = |port: Option<u16>| Number(port.map(u32::from));
    let if_tracked = |selected| {
        if packet.tracking == Tracking::Tracked {
            selected
        } else {
            Missing
        }
    };
    Some(match *words {
        ["iifname" | "iif", ..] => (Link(packet.input), 1),
        ["oifname" | "oif", ..] => (Link(packet.output), 1),
        [header @ ("ip" | "ip6"), _, ..] if header != family => (Missing, 2),
        ["ip" | "ip6", "saddr", ..] => (Address(packet.source.address), 2),
        ["ip" | "ip6", "daddr", ..] => (Address(packet.destination.address), 2),
        ["ip" | "ip6", "protocol" | "nexthdr", ..] | ["meta", "l4proto", ..] => {
            (Symbol(protocol), 2)
        }
        [header @ ("tcp" | "udp"), _, ..] if header != protocol[0] => (Missing, 2),
        [header, _, ..] if OTHER_HEADERS.contains(&header) => (Missing, 2),
        ["tcp" | "udp" | "th", "sport", ..] => (port(packet.source.port), 2),
        ["tcp" | "udp" | "th", "dport", ..] => (port(packet.destination.port), 2),
        ["meta", "nfproto", ..] => (
            Symbol(if packet.ipv6 {
                &["ipv6", "10"]
            } else {
                &["ipv4", "2"]
            }),
            2,
        ),
        ["meta", "protocol", ..] | ["ether", "type", ..] => {
            (Symbol(if packet.ipv6 { &["ip6"] } else { &["ip"] }), 2)
        }
        ["meta", "pkttype", ..] => (Symbol(&["host", "unicast"]), 2),
        ["meta", "mark", ..] => (Number(packet.mark), 2),
        ["ct", "state", ..] => (State, 2),
        ["ct", "status", ..] => (if_tracked(State), 2),
        ["ct", "direction", ..] => (
            if_tracked(Symbol(if packet.is_reply {
                &["reply"]
            } else {
                &["original"]
            })),
            2,
        ),
        ["ct", "original", own, "daddr", ..] if own == family => {
            (if_tracked(Address(packet.original_destination.address)), 4)
        }
        ["ct", "original", "proto-dst", ..] => {
            (if_tracked(port(packet.original_destination.port)), 3)
        }
        ["fib", "daddr", "type", ..] => (AddressType(packet.destination.address), 3),
        ["fib", "daddr", ".", "iif", "type", ..] if packet.destination.address.is_some() => {
            (TypeOnLink, 5)
        }
        ["fib", "saddr", "type", ..] => (AddressType(packet.source.address), 3),
        ["numgen", _, "mod", _, ..] => (Random, 4),
        ["ip", "ttl" | "dscp" | "length", ..]
        | ["meta", "skuid" | "skgid" | "length", ..]
        | ["ether", "saddr" | "daddr", ..]
        | ["meta", "ibrname" | "obrname", ..]
        | ["ct", "mark" | "helper", ..] => (Unknown, 2),
        _ => return None,
    })
}

impl Selected<'_> {
    /// Whether it equals a literal, lies in a range, or has one of a list's flags.
    pub fn matches(self, value: &str, packet: &Packet, node: &Node) -> Option<bool> {
        match self {
            _ if value == "*" => None,
            Self::Address(address) => in_addresses(address, value),
            Self::Number(own) => match value.split_once('/') {
                // A mask of leading bits may be printed as a prefix length.
                Some((start, length)) => {
                    Some((own? ^ number(start)?).leading_zeros() >= number(length)?)
                }
                None => in_range(own, value),
            },
            Self::Link(link) => is_link(link, value, '*'),
            // A range of protocols is rare, and not worked out.
            Self::Symbol(_)
                if value
                    .split_once('-')
                    .is_some_and(|(low, _)| number(low).is_some()) =>
            {
                None
            }
            Self::Symbol(spellings) => Some(spellings.contains(&value)),
            Self::State => any(value.split(',').map(|state| packet.has_state(state))),
            Self::AddressType(address) => node.address_is(address, value),
            Self::TypeOnLink => {
                let address = packet.destination.address?;
                let is_on_link = node
                    .network
                    .link(packet.input?)?
                    .addresses
                    .iter()
                    .any(|own| own.addr() == address);
                (is_on_link || !node.network.is_local(address))
                    .then(|| node.address_is(Some(address), value))?
            }
            Self::Missing => Some(false),
            Self::Random | Self::Unknown => None,
        }
    }

    pub fn compare(self, operator: &str, value: &str) -> Option<bool> {
        let Self::Number(Some(own)) = self else {
            return None;
        };
        let order = own.cmp(&number(value)?);
        Some(match operator {
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            ">" => order.is_gt(),
            _ => order.is_ge(),
        })
    }
}
