//! Where connection tracking sends DNS queries.

use std::{collections::BTreeMap, io, net::IpAddr};

use ipnet::IpNet;
use netlink_packet_core::{NLA_F_NESTED, Nla as _};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
    conntrack::{
        ConntrackAttribute, ConntrackMessage, IPTuple, ProtoTuple, Protocol, Status, Tuple,
    },
};
use node53_facts::{CONNTRACK_COUNT, DnsFlow, Fact, Probe, Tracked};

use super::{
    modules,
    netlink::{self, Scope},
};
use crate::view::{Netns, View};

/// Before Linux 5.8 the kernel does not filter, and sends the whole table.
const ENTRY_LIMIT: usize = 300_000;
const FLOWS_KEPT: usize = 64;
const BLOCKS_KEPT: usize = 256;
const GET_STATS_CPU: u8 = 4;
/// The counters of packets that conntrack dropped, each with its netlink attribute.
pub const DROP_COUNTERS: [(&str, u16); 3] =
    [("insert_failed", 9), ("drop", 10), ("early_drop", 11)];

#[derive(Default)]
struct Direction {
    source: Option<IpAddr>,
    destination: Option<IpAddr>,
    is_udp: bool,
    port: u16,
    source_port: Option<u16>,
}

fn direction(tuples: &[Tuple]) -> Direction {
    let mut direction = Direction::default();
    for tuple in tuples {
        match tuple {
            Tuple::Ip(parts) => parts.iter().for_each(|part| match part {
                IPTuple::SourceAddress(address) => direction.source = Some(*address),
                IPTuple::DestinationAddress(address) => direction.destination = Some(*address),
                _ => {}
            }),
            Tuple::Proto(parts) => parts.iter().for_each(|part| match part {
                ProtoTuple::Protocol(protocol) => direction.is_udp = *protocol == Protocol::Udp,
                ProtoTuple::DestinationPort(port) => direction.port = *port,
                ProtoTuple::SourcePort(port) => direction.source_port = Some(*port),
                _ => {}
            }),
            _ => {}
        }
    }
    direction
}

struct Entry {
    original: Direction,
    reply: Direction,
    replied: bool,
    timeout: Option<u32>,
}

fn entry(message: NetfilterMessage) -> Option<Entry> {
    let NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes)) = message.inner else {
        return None;
    };
    let mut entry = Entry {
        original: Direction::default(),
        reply: Direction::default(),
        replied: false,
        timeout: None,
    };
    for attribute in &attributes {
        match attribute {
            ConntrackAttribute::CtaTupleOrig(tuples) => entry.original = direction(tuples),
            ConntrackAttribute::CtaTupleReply(tuples) => entry.reply = direction(tuples),
            ConntrackAttribute::CtaStatus(status) => {
                entry.replied = status.contains(Status::SeenReply)
            }
            ConntrackAttribute::CtaTimeout(seconds) => entry.timeout = Some(*seconds),
            _ => {}
        }
    }
    Some(entry)
}

fn dns_flow(
    Entry {
        original,
        reply,
        timeout,
        ..
    }: Entry,
) -> Option<DnsFlow> {
    let flow = DnsFlow {
        client: original.source?,
        service: original.destination?,
        target: reply.source?,
        timeout,
        seen_before: None,
    };
    (original.is_udp && original.port == 53).then_some(flow)
}

/// Absent where nothing tracks connections.
fn with_socket<T: Send>(
    view: &View,
    netns: &Netns,
    talk: impl FnOnce(&netlink_sys::Socket) -> io::Result<T> + Send,
) -> Fact<T> {
    netns.sysctl::<u64>(CONNTRACK_COUNT).and_then(|_| {
        if !modules::is_safe_to_query(view, "nf_conntrack_netlink") {
            return Fact::unreadable("conntrack", "the module nf_conntrack_netlink is not loaded");
        }
        let inside = || {
            talk(&netlink_sys::Socket::new(
                netlink_sys::protocols::NETLINK_NETFILTER,
            )?)
        };
        netns.enter(inside).map_or_else(Fact::Unreadable, |result| {
            Fact::from_io("conntrack", result)
        })
    })
}

fn request(ipv6: bool, tuple: Vec<Tuple>) -> NetfilterMessage {
    let family = if ipv6 {
        NetfilterProtoFamily::IPv6
    } else {
        NetfilterProtoFamily::IPv4
    };
    NetfilterMessage::new(
        NetfilterHeader::new(family, 0, 0),
        ConntrackMessage::Get(vec![ConntrackAttribute::CtaTupleOrig(tuple)]),
    )
}

/// Each probe's entry in this network. It asks for those entries, not for the table.
pub fn entries(view: &View, netns: &Netns, probes: &[&mut Probe]) -> Vec<Fact<Tracked>> {
    let look_up = |socket: &netlink_sys::Socket, probe: &Probe| {
        let (Some(source), target) = (probe.source, probe.question.target) else {
            return Fact::NotCollected;
        };
        let protocol = if probe.question.protocol == node53_facts::Protocol::Udp {
            Protocol::Udp
        } else {
            Protocol::Tcp
        };
        let addresses = vec![
            IPTuple::SourceAddress(source.ip()),
            IPTuple::DestinationAddress(target.ip()),
        ];
        let ports = vec![
            ProtoTuple::Protocol(protocol),
            ProtoTuple::SourcePort(source.port()),
            ProtoTuple::DestinationPort(target.port()),
        ];
        let mut found = None;
        let asked = netlink::ask(
            socket,
            request(
                target.is_ipv6(),
                vec![Tuple::Ip(addresses), Tuple::Proto(ports)],
            ),
            Scope::One,
            |reply| {
                found = entry(reply).and_then(|entry| {
                    Some(Tracked {
                        masqueraded: entry.reply.destination != entry.original.source,
                        receiver: entry.reply.source?,
                        receiver_port: entry.reply.source_port,
                        replied: entry.replied,
                    })
                });
                Ok(())
            },
        );
        Fact::from_io("conntrack", asked)
            .and_then(|()| found.map_or(Fact::NotCollected, Fact::Read))
    };
    match with_socket(view, netns, |socket| {
        Ok(probes.iter().map(|probe| look_up(socket, probe)).collect())
    }) {
        Fact::Read(entries) => entries,
        Fact::Unreadable(error) => vec![error.fact(); probes.len()],
        _ => vec![Fact::NotCollected; probes.len()],
    }
}

/// Flows to these service addresses that NAT sends elsewhere: for each receiver, the one that will
/// last longest. Then those straight to this DNS pod: one for each block of clients.
pub fn flows(view: &View, services: &[IpAddr], dns_pod: Option<IpAddr>) -> Fact<Vec<DnsFlow>> {
    // CTA_FILTER, holding CTA_FILTER_ORIG_FLAGS for the protocol and the destination port.
    let headers = [12, 25 | NLA_F_NESTED, 8, 1].map(u16::to_ne_bytes).concat();
    let filter = [&headers[..], &(1u32 << 3 | 1 << 5).to_ne_bytes()].concat();
    let is_translated = |flow: &DnsFlow| {
        services.contains(&flow.service) && ![flow.service, flow.client].contains(&flow.target)
    };
    with_socket(view, &view.netns, |socket| {
        let (mut flows, mut direct, mut budget) = (Vec::new(), BTreeMap::new(), 0..ENTRY_LIMIT);
        for ipv6 in [false, true]
            .into_iter()
            .filter(|&ipv6| services.iter().any(|service| service.is_ipv6() == ipv6))
        {
            let to_port_53 = Tuple::Proto(vec![
                ProtoTuple::Protocol(Protocol::Udp),
                ProtoTuple::DestinationPort(53),
            ]);
            netlink::ask(
                socket,
                request(ipv6, vec![to_port_53]),
                Scope::Dump(&filter),
                |reply| {
                    match entry(reply).and_then(dns_flow) {
                        Some(flow) if is_translated(&flow) => keep(&mut flows, flow),
                        Some(flow)
                            if flow.is_direct()
                                && Some(flow.target) == dns_pod
                                && direct.len() < BLOCKS_KEPT =>
                        {
                            direct.entry(block_of(flow.client)).or_insert(flow);
                        }
                        _ => {}
                    }
                    budget.next().map(drop).ok_or_else(|| {
                        io::Error::other(format!(
                            "it has more than the limit of {ENTRY_LIMIT} entries"
                        ))
                    })
                },
            )?;
        }
        flows.extend(direct.into_values());
        Ok(flows)
    })
}

/// Summed over the processors, in the order of `DROP_COUNTERS`.
pub fn drop_counts(view: &View) -> Fact<[u64; 3]> {
    with_socket(view, &view.netns, |socket| {
        let mut counts = [0; 3];
        let message = ConntrackMessage::Other {
            message_type: GET_STATS_CPU,
            attributes: Vec::new(),
        };
        let request = NetfilterMessage::new(
            NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, 0),
            message,
        );
        netlink::ask(socket, request, Scope::Dump(&[]), |reply| {
            if let NetfilterMessageInner::Conntrack(ConntrackMessage::Other {
                attributes, ..
            }) = reply.inner
            {
                for (count, (_, kind)) in counts.iter_mut().zip(DROP_COUNTERS) {
                    let mut value = [0; 4];
                    let own = attributes
                        .iter()
                        .find(|own| own.kind() == kind && own.value_len() == value.len());
                    own.into_iter().for_each(|own| own.emit_value(&mut value));
                    *count += u64::from(u32::from_be_bytes(value));
                }
            }
            Ok(())
        })?;
        Ok(counts)
    })
}

/// Calico's are the smallest that a node is usually given.
fn block_of(client: IpAddr) -> IpNet {
    IpNet::new_assert(client, if client.is_ipv4() { 26 } else { 122 }).trunc()
}

fn keep(flows: &mut Vec<DnsFlow>, flow: DnsFlow) {
    match flows.iter().position(|known| known.target == flow.target) {
        Some(at) if flows[at].timeout < flow.timeout => flows[at] = flow,
        None if flows.len() < FLOWS_KEPT => flows.push(flow),
        _ => {}
    }
}
