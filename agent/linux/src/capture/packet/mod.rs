//! Reads one of our own packets out of bytes that anyone may have sent.

use std::net::{IpAddr, SocketAddr};

use etherparse::{IpNumber, Ipv4HeaderSlice, Ipv6HeaderSlice, TcpHeaderSlice, UdpHeaderSlice};
use node53_facts::{Carrier, Headers, Outer, Role};

use super::Tokens;

/// Enough for the headers of a tunnel's packet, and the start of the name that it asks for.
pub const SNAP_LENGTH: usize = 256;
/// An ICMP error about a tunnel's packet has three IP headers.
pub(super) const LAYERS: usize = 3;
pub(super) const GENEVE_PORT: u16 = 6081;
/// Linux's and IANA's for VXLAN, and Geneve's.
const USUAL_PORTS: [u16; 3] = [8472, 4789, GENEVE_PORT];
const PORT_LIMIT: usize = 8;
const DNS_HEADER: usize = 12;

#[derive(Clone, Debug, PartialEq)]
pub struct Dissected {
    pub token: u16,
    pub headers: Headers,
    pub is_handshake: bool,
    /// Of the name in a UDP message, if it is whole.
    first_label: Option<Vec<u8>>,
}

impl Dissected {
    /// Another client's query can have the same id by chance.
    pub fn may_ask_about(&self, name: &str) -> bool {
        let own = name.split('.').next().unwrap_or_default();
        self.first_label
            .as_ref()
            .is_none_or(|label| label.eq_ignore_ascii_case(own.as_bytes()))
    }
}

pub fn with_usual_ports(own: &[u16]) -> Vec<u16> {
    let mut ports = USUAL_PORTS.to_vec();
    for port in own {
        if ports.len() < PORT_LIMIT && !ports.contains(port) {
            ports.push(*port);
        }
    }
    ports
}

struct Ip<'b> {
    source: IpAddr,
    destination: IpAddr,
    protocol: IpNumber,
    ttl: u8,
    payload: &'b [u8],
    /// As the header states it. The payload may have been cut.
    length: usize,
}

/// `bytes` start at an IP header.
pub fn dissect(mut bytes: &[u8], tokens: Tokens, tunnel_ports: &[u16]) -> Option<Dissected> {
    let (mut tunnel, mut refused_by) = (None, None);
    for _ in 0..LAYERS {
        let ip = ip(bytes)?;
        let found = match ip.protocol {
            IpNumber::TCP => Some(tcp(&ip, tokens)?),
            IpNumber::UDP => dns(&ip, tokens),
            _ => None,
        };
        if let Some(mut packet) = found {
            packet.headers.tunnel = tunnel;
            packet.headers.role = refused_by.map_or(packet.headers.role, Role::Refusal);
            return Some(packet);
        }
        if is_icmp_error(&ip) {
            (refused_by, bytes) = (Some(ip.source), ip.payload.get(8..)?);
        } else {
            let (carrier, inner) = unwrap(&ip, tunnel_ports)?;
            (tunnel, bytes) = (
                Some(Outer {
                    carrier,
                    source: ip.source,
                    destination: ip.destination,
                }),
                inner,
            );
        }
    }
    None
}

fn ip(bytes: &[u8]) -> Option<Ip<'_>> {
    let (source, destination, protocol, ttl, header, length) = match bytes.first()? >> 4 {
        4 => {
            let ip = Ipv4HeaderSlice::from_slice(bytes)
                .ok()
                .filter(|ip| ip.fragments_offset().value() == 0)?;
            let length = ip.payload_len().ok()?;
            (
                ip.source_addr().into(),
                ip.destination_addr().into(),
                ip.protocol(),
                ip.ttl(),
                ip.slice().len(),
                length,
            )
        }
        _ => {
            let ip = Ipv6HeaderSlice::from_slice(bytes).ok()?;
            let length = ip.payload_length();
            (
                ip.source_addr().into(),
                ip.destination_addr().into(),
                ip.next_header(),
                ip.hop_limit(),
                ip.slice().len(),
                length,
            )
        }
    };
    let (payload, length) = (bytes.get(header..)?, usize::from(length));
    Some(Ip {
        source,
        destination,
        protocol,
        ttl,
        payload: payload.get(..length).unwrap_or(payload),
        length,
    })
}

fn is_icmp_error(ip: &Ip) -> bool {
    matches!(
        (ip.protocol, ip.payload.first()),
        (IpNumber::ICMP, Some(3 | 11 | 12)) | (IpNumber::IPV6_ICMP, Some(1..=4))
    )
}

fn headers(ip: &Ip, role: Role, source_port: u16, destination_port: u16) -> Headers {
    let (source, destination) = (
        SocketAddr::new(ip.source, source_port),
        SocketAddr::new(ip.destination, destination_port),
    );
    Headers {
        role,
        source,
        destination,
        ttl: ip.ttl,
        tunnel: None,
    }
}

fn tcp(ip: &Ip, tokens: Tokens) -> Option<Dissected> {
    let tcp = TcpHeaderSlice::from_slice(ip.payload).ok()?;
    let (token, role) = match tokens.in_sequence_number(tcp.sequence_number()) {
        Some(token) => (token, Role::Query),
        None if tcp.rst() => (
            tokens.in_sequence_number(tcp.acknowledgment_number())?,
            Role::Refusal(ip.source),
        ),
        None => (
            tokens.in_sequence_number(tcp.acknowledgment_number())?,
            Role::Reply,
        ),
    };
    let has_data = ip.length > tcp.slice().len();
    let headers = headers(ip, role, tcp.source_port(), tcp.destination_port());
    let says_something = has_data || tcp.syn() || matches!(role, Role::Refusal(_));
    says_something.then_some(Dissected {
        token,
        headers,
        is_handshake: !has_data,
        first_label: None,
    })
}

fn dns(ip: &Ip, tokens: Tokens) -> Option<Dissected> {
    let udp = UdpHeaderSlice::from_slice(ip.payload).ok()?;
    let message = ip.payload.get(8..)?;
    let &[id_high, id_low, flags, _, 0, questions @ (0 | 1), ..] = message else {
        return None;
    };
    let token = tokens.in_id(u16::from_be_bytes([id_high, id_low]))?;
    let role = if flags & 0x80 == 0 {
        Role::Query
    } else {
        Role::Reply
    };
    let name = message
        .get(DNS_HEADER..)
        .filter(|_| questions == 1)
        .and_then(<[u8]>::split_first);
    let first_label = name
        .and_then(|(&length, rest)| rest.get(..length.into()))
        .map(<[u8]>::to_vec);
    let headers = headers(ip, role, udp.source_port(), udp.destination_port());
    Some(Dissected {
        token,
        headers,
        is_handshake: false,
        first_label,
    })
}

fn unwrap<'b>(ip: &Ip<'b>, tunnel_ports: &[u16]) -> Option<(Carrier, &'b [u8])> {
    let (carrier, header) = match ip.protocol {
        IpNumber::IPV4 | IpNumber::IPV6 => (Carrier::IpInIp, 0),
        IpNumber::GRE => (Carrier::Gre, 4),
        IpNumber::UDP => {
            let port = UdpHeaderSlice::from_slice(ip.payload)
                .ok()?
                .destination_port();
            let options = if port == GENEVE_PORT {
                usize::from(ip.payload.get(8)? & 0x3f) * 4
            } else {
                0
            };
            tunnel_ports
                .contains(&port)
                .then_some((Carrier::Udp(port), 8 + 8 + options + 14))?
        }
        _ => return None,
    };
    Some((carrier, ip.payload.get(header..)?))
}

#[cfg(test)]
mod tests;
