//! Where connection tracking sends DNS queries.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use netlink_packet_core::NLA_F_NESTED;
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
    conntrack::{ConntrackAttribute, ConntrackMessage, IPTuple, ProtoTuple, Protocol, Tuple},
};

use super::{
    modules,
    netlink::{self, Scope},
};
use crate::{
    facts::{CONNTRACK_COUNT, DnsFlow, Fact},
    view::View,
};

/// Before Linux 5.8 the kernel does not filter, and sends the whole table.
const ENTRY_LIMIT: usize = 300_000;
const FLOWS_KEPT: usize = 64;

#[derive(Default)]
struct Direction {
    source: Option<IpAddr>,
    destination: Option<IpAddr>,
    is_udp: bool,
    port: u16,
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
                _ => {}
            }),
            _ => {}
        }
    }
    direction
}

fn flow(message: NetfilterMessage) -> Option<DnsFlow> {
    let NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes)) = message.inner else { return None };
    let (mut original, mut reply) = Default::default();
    for attribute in &attributes {
        match attribute {
            ConntrackAttribute::CtaTupleOrig(tuples) => original = direction(tuples),
            ConntrackAttribute::CtaTupleReply(tuples) => reply = direction(tuples),
            _ => {}
        }
    }
    let (original, reply): (Direction, Direction) = (original, reply);
    let flow = DnsFlow { client: original.source?, service: original.destination?, target: reply.source? };
    (original.is_udp && original.port == 53).then_some(flow)
}

/// Absent where nothing tracks connections.
fn ask(
    view: &View,
    ipv6: bool,
    attributes: Vec<ConntrackAttribute>,
    scope: Scope,
    mut on_flow: impl FnMut(DnsFlow) + Send,
) -> Fact<()> {
    view.netns.sysctl::<u64>(CONNTRACK_COUNT).and_then(|_| {
        if !modules::is_safe_to_query(view, "nf_conntrack_netlink") {
            return Fact::unreadable("conntrack", "the module nf_conntrack_netlink is not loaded");
        }
        let family = if ipv6 { NetfilterProtoFamily::IPv6 } else { NetfilterProtoFamily::IPv4 };
        let request = NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), ConntrackMessage::Get(attributes));
        let mut entries = 0..ENTRY_LIMIT;
        let talk = || {
            netlink::ask(
                &netlink_sys::Socket::new(netlink_sys::protocols::NETLINK_NETFILTER)?,
                request,
                scope,
                |reply| {
                    flow(reply).into_iter().for_each(&mut on_flow);
                    entries
                        .next()
                        .map(drop)
                        .ok_or_else(|| io::Error::other(format!("it has more than the limit of {ENTRY_LIMIT} entries")))
                },
            )
        };
        view.netns.enter(talk).map_or_else(Fact::Unreadable, |result| Fact::from_io("conntrack", result))
    })
}

fn to_port_53() -> Vec<ProtoTuple> {
    vec![ProtoTuple::Protocol(Protocol::Udp), ProtoTuple::DestinationPort(53)]
}

/// The address that really got a UDP query. It asks for one entry, not for the table.
pub fn receiver(view: &View, source: SocketAddr, target: SocketAddr) -> Option<IpAddr> {
    let addresses = Tuple::Ip(vec![IPTuple::SourceAddress(source.ip()), IPTuple::DestinationAddress(target.ip())]);
    let ports = Tuple::Proto([to_port_53(), vec![ProtoTuple::SourcePort(source.port())]].concat());
    let mut found = None;
    ask(view, target.is_ipv6(), vec![ConntrackAttribute::CtaTupleOrig(vec![addresses, ports])], Scope::One, |flow| {
        found = Some(flow.target)
    });
    found
}

/// Flows to these service addresses that NAT sends elsewhere: one for each receiver.
pub fn flows(view: &View, services: &[IpAddr]) -> Fact<Vec<DnsFlow>> {
    // CTA_FILTER, holding CTA_FILTER_ORIG_FLAGS for the protocol and the destination port.
    let headers = [12, 25 | NLA_F_NESTED, 8, 1].map(u16::to_ne_bytes).concat();
    let filter = [&headers[..], &(1u32 << 3 | 1 << 5).to_ne_bytes()].concat();
    let mut flows: Vec<DnsFlow> = Vec::new();
    for ipv6 in [false, true].into_iter().filter(|&ipv6| services.iter().any(|service| service.is_ipv6() == ipv6)) {
        let request = vec![ConntrackAttribute::CtaTupleOrig(vec![Tuple::Proto(to_port_53())])];
        let dumped = ask(view, ipv6, request, Scope::Dump(&filter), |flow| {
            let is_new = || flows.len() < FLOWS_KEPT && flows.iter().all(|known| known.target != flow.target);
            if services.contains(&flow.service) && ![flow.service, flow.client].contains(&flow.target) && is_new() {
                flows.push(flow);
            }
        });
        if dumped.get().is_none() {
            return dumped.map(|()| flows);
        }
    }
    Fact::Read(flows)
}
