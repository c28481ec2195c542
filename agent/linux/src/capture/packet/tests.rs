use std::os::unix::net::UnixDatagram;

use etherparse::{Icmpv4Type, PacketBuilder, icmpv4::DestUnreachableHeader};
use proptest::prelude::*;

use super::*;
use crate::capture::filter;

const TOKEN: u16 = 0x9a63;
const TOKENS: Tokens = Tokens::around(TOKEN);
const POD: [u8; 4] = [10, 244, 1, 2];
const DNS_POD: [u8; 4] = [10, 244, 0, 2];
const NODE: [u8; 4] = [10, 200, 0, 3];
const PEER: [u8; 4] = [10, 200, 0, 2];

macro_rules! built {
    ($builder:expr, $payload:expr) => {{
        let mut bytes = Vec::new();
        $builder.write(&mut bytes, $payload).unwrap();
        bytes
    }};
}

fn message(id: u16, flags: u8) -> Vec<u8> {
    [
        &id.to_be_bytes()[..],
        &[flags, 0, 0, 1, 0, 0, 0, 0, 0, 0],
        b"\x0akubernetes\0\0\x01\0\x01",
    ]
    .concat()
}

fn query(id: u16) -> Vec<u8> {
    built!(
        PacketBuilder::ipv4(POD, DNS_POD, 64).udp(40_000, 53),
        &message(id, 1)
    )
}

fn in_udp_tunnel(port: u16, header: &[u8], inner: &[u8]) -> Vec<u8> {
    built!(
        PacketBuilder::ipv4(NODE, PEER, 64).udp(50_000, port),
        &[header, &[0; 14], inner].concat()
    )
}

fn in_ip(protocol: IpNumber, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    PacketBuilder::ipv4(NODE, PEER, 64)
        .write(&mut bytes, protocol, payload)
        .unwrap();
    bytes
}

fn refused(packet: &[u8]) -> Vec<u8> {
    let error = Icmpv4Type::DestinationUnreachable(DestUnreachableHeader::Port);
    built!(PacketBuilder::ipv4(PEER, NODE, 64).icmpv4(error), packet)
}

/// Each of our packets, with its role and what carries it.
fn samples(token: u16) -> Vec<(Vec<u8>, Role, Option<Carrier>)> {
    let first = Tokens::first_sequence_number(token);
    let out = || PacketBuilder::ipv4(POD, DNS_POD, 64).tcp(40_000, 53, first, 1000);
    let back = || PacketBuilder::ipv4(DNS_POD, POD, 64).tcp(53, 40_000, 7, 1000);
    let vxlan = in_udp_tunnel(8472, &[8, 0, 0, 0, 0, 0, 1, 0], &query(token));
    let geneve = in_udp_tunnel(6081, &[&[2][..], &[0; 15]].concat(), &query(token));
    let over_ipv6 = built!(
        PacketBuilder::ipv6([1; 16], [2; 16], 64).udp(53, 40_000),
        &message(token, 0x81)
    );
    vec![
        (query(token), Role::Query, None),
        (over_ipv6, Role::Reply, None),
        (built!(out().syn(), &[]), Role::Query, None),
        (built!(back().syn().ack(first + 1), &[]), Role::Reply, None),
        (built!(back().ack(first + 80), b"answer"), Role::Reply, None),
        (
            built!(back().rst().ack(first + 1), &[]),
            Role::Refusal(DNS_POD.into()),
            None,
        ),
        (geneve, Role::Query, Some(Carrier::Udp(6081))),
        (
            in_ip(IpNumber::IPV4, &query(token)),
            Role::Query,
            Some(Carrier::IpInIp),
        ),
        (
            in_ip(IpNumber::GRE, &[&[0, 0, 8, 0][..], &query(token)].concat()),
            Role::Query,
            Some(Carrier::Gre),
        ),
        (refused(&query(token)), Role::Refusal(PEER.into()), None),
        (
            refused(&vxlan),
            Role::Refusal(PEER.into()),
            Some(Carrier::Udp(8472)),
        ),
        (vxlan, Role::Query, Some(Carrier::Udp(8472))),
    ]
}

fn read(bytes: &[u8]) -> Option<Dissected> {
    dissect(bytes, TOKENS, &USUAL_PORTS)
}

/// The kernel runs a filter on a Unix socket too, and that takes no privilege.
fn passes_the_kernels_filter(bytes: &[u8]) -> bool {
    let (sender, receiver) = UnixDatagram::pair().unwrap();
    socket2::SockRef::from(&receiver)
        .attach_filter(&filter::for_probes(TOKENS, &USUAL_PORTS))
        .unwrap();
    receiver.set_nonblocking(true).unwrap();
    sender.send(bytes).unwrap();
    receiver.recv(&mut [0; SNAP_LENGTH]).is_ok()
}

#[test]
fn our_packets_are_known_in_every_wrapping_by_the_kernel_and_by_us() {
    for (bytes, role, carrier) in samples(TOKEN) {
        let packet = read(&bytes).unwrap();
        let seen = (
            packet.token,
            packet.headers.role,
            packet.headers.tunnel.map(|outer| outer.carrier),
        );
        assert_eq!(seen, (TOKEN, role, carrier));
        assert!(passes_the_kernels_filter(&bytes), "{packet:?}");
    }
}

#[test]
fn other_packets_stay_in_the_kernel() {
    for (bytes, ..) in samples(TOKEN + 32) {
        assert_eq!(
            (read(&bytes), passes_the_kernels_filter(&bytes)),
            (None, false)
        );
    }
}

#[test]
fn a_query_with_our_id_and_another_name_is_not_ours() {
    let packet = read(&query(TOKEN)).unwrap();
    assert!(
        packet.may_ask_about("kubernetes.default.svc.cluster.local")
            && !packet.may_ask_about("example.com")
    );
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]
    #[test]
    fn a_damaged_packet_is_skipped_or_still_carries_a_token(
        sample in 0..12usize,
        changes in proptest::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..6),
        cut in any::<prop::sample::Index>(),
    ) {
        let mut bytes = samples(TOKEN).swap_remove(sample).0;
        for (at, value) in changes {
            *at.get_mut(&mut bytes) = value;
        }
        for bytes in [&bytes[..], &bytes[..cut.index(bytes.len())]] {
            if let Some(packet) = read(bytes) {
                prop_assert_eq!(packet.token & Tokens::MASK, TOKENS.base);
                prop_assert!(bytes.windows(2).any(|pair| pair == packet.token.to_be_bytes()));
            }
        }
    }
}
