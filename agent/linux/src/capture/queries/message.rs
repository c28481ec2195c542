//! Reads DNS messages out of bytes that anyone may have sent. It runs for every packet, and
//! allocates nothing.

use std::net::{IpAddr, SocketAddr};

use etherparse::{IpNumber, Ipv4HeaderSlice, Ipv6HeaderSlice, TcpHeaderSlice, UdpHeaderSlice};

use crate::probe::OWN_BUFFER_SIZE;

/// A whole packet, since a TCP segment may hold many messages.
pub const SNAP_LENGTH: usize = 1500;
pub const TCP_FLAGS: usize = 13;
const FIN: u8 = 1;
pub const RST: u8 = 4;
const DNS_HEADER: usize = 12;
const NAME_LIMIT: usize = 255;

/// A UDP datagram or a TCP segment, to a server or from one.
pub struct Segment<'b> {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub is_tcp: bool,
    /// It is a FIN or an RST.
    pub closes: bool,
    /// IPv4's id or IPv6's flow label, which NAT leaves alone.
    pub stamp: u32,
    payload: &'b [u8],
    /// As the IP header states it. The payload may have been cut.
    length: usize,
}

#[derive(Clone, Copy)]
pub struct Message<'b> {
    pub id: u16,
    pub is_reply: bool,
    pub code: u16,
    /// From the question on.
    body: &'b [u8],
}

/// A name in lower case, with a length before each label, and then the type that is asked for.
pub struct Question {
    bytes: [u8; NAME_LIMIT + 2],
    /// Where its last three labels start, the last first; 0 for those that it lacks.
    last_labels: [usize; 3],
    name_length: usize,
    /// An agent has sent it.
    pub is_probe: bool,
}

impl<'b> Segment<'b> {
    /// `bytes` start at an IP header.
    pub fn read(bytes: &'b [u8]) -> Option<Self> {
        let (source, destination, protocol, stamp, header, length): (IpAddr, IpAddr, _, _, _, _);
        if bytes.first()? >> 4 == 4 {
            let ip = Ipv4HeaderSlice::from_slice(bytes).ok()?;
            (source, destination, stamp) = (
                ip.source().into(),
                ip.destination().into(),
                ip.identification().into(),
            );
            (protocol, header, length) =
                (ip.protocol(), ip.slice().len(), usize::from(ip.total_len()));
        } else {
            let ip = Ipv6HeaderSlice::from_slice(bytes).ok()?;
            (source, destination, stamp) = (
                ip.source().into(),
                ip.destination().into(),
                ip.flow_label().value(),
            );
            (protocol, header) = match ip.next_header() {
                IpNumber::IPV6_FRAGMENTATION_HEADER => (IpNumber(*bytes.get(40)?), 48),
                protocol => (protocol, 40),
            };
            length = 40 + usize::from(ip.payload_length());
        }
        let transport = bytes.get(header..length.min(bytes.len()))?;
        let (source_port, destination_port, own_header) = match protocol {
            IpNumber::UDP => UdpHeaderSlice::from_slice(transport)
                .ok()
                .map(|udp| (udp.source_port(), udp.destination_port(), 8))?,
            IpNumber::TCP => {
                let tcp = TcpHeaderSlice::from_slice(transport).ok()?;
                (tcp.source_port(), tcp.destination_port(), tcp.slice().len())
            }
            _ => return None,
        };
        Some(Self {
            source: SocketAddr::new(source, source_port),
            destination: SocketAddr::new(destination, destination_port),
            is_tcp: protocol == IpNumber::TCP,
            closes: protocol == IpNumber::TCP && transport.get(TCP_FLAGS)? & (FIN | RST) != 0,
            stamp,
            payload: transport.get(own_header..)?,
            length: length - header - own_header,
        })
    }

    pub fn has_data(&self) -> bool {
        self.length > 0
    }

    /// A segment may hold several, or one whose length came in a segment of its own.
    pub fn for_each_message(&self, mut on_message: impl FnMut(Message<'b>)) {
        let (mut rest, mut has_prefixed) = (if self.is_tcp { self.payload } else { &[] }, false);
        while let Some((&prefix, after)) = rest.split_first_chunk()
            && let Some(message) = Message::read(after)
        {
            on_message(message);
            has_prefixed = true;
            rest = after
                .get(usize::from(u16::from_be_bytes(prefix)).max(DNS_HEADER)..)
                .unwrap_or_default();
        }
        if !has_prefixed && let Some(message) = Message::read(self.payload) {
            on_message(message);
        }
    }
}

impl<'b> Message<'b> {
    /// A standard query with one question and no records to it, or a reply to one.
    fn read(bytes: &'b [u8]) -> Option<Self> {
        let (header, body) = bytes.split_first_chunk::<DNS_HEADER>()?;
        let &[
            id_high,
            id_low,
            flags,
            code,
            0,
            questions,
            answers_high,
            answers_low,
            ..,
        ] = header
        else {
            return None;
        };
        let is_reply = flags & 0x80 != 0;
        let is_well_formed = if is_reply {
            questions <= 1
        } else {
            (questions, answers_high, answers_low) == (1, 0, 0)
        };
        let id = u16::from_be_bytes([id_high, id_low]);
        (is_well_formed && flags & 0x78 == 0).then_some(Self {
            id,
            is_reply,
            code: u16::from(code & 0x0f),
            body,
        })
    }

    pub fn question(&self) -> Option<Question> {
        let (mut at, mut last_labels) = (0, [0; 3]);
        loop {
            match usize::from(*self.body.get(at)?) {
                0 => break,
                length @ 1..64 => {
                    (last_labels, at) = ([at, last_labels[0], last_labels[1]], at + 1 + length)
                }
                _ => return None,
            }
        }
        let mut bytes = [0; NAME_LIMIT + 2];
        bytes
            .get_mut(..at + 3)?
            .copy_from_slice(self.body.get(..at + 3)?);
        bytes[..at].make_ascii_lowercase();
        // After the type and the class: the root's name, the type OPT, and the buffer size.
        let [high, low] = OWN_BUFFER_SIZE.to_be_bytes();
        Some(Question {
            is_probe: self.body.get(at + 5..at + 10) == Some(&[0, 0, 41, high, low]),
            bytes,
            last_labels,
            name_length: at,
        })
    }
}

impl Question {
    pub fn name(&self) -> &[u8] {
        &self.bytes[..self.name_length]
    }

    pub fn name_and_type(&self) -> &[u8] {
        &self.bytes[..self.name_length + 3]
    }

    /// As much of the name as one owner is likely to answer for. Every network has its own part of
    /// `arpa`.
    pub fn domain(&self) -> &[u8] {
        let name = self.name();
        let is_under_country =
            name.len() - self.last_labels[0] == 3 && self.last_labels[0] - self.last_labels[1] <= 4;
        if name.ends_with(b"\x04arpa") {
            name
        } else {
            &name[self.last_labels[1 + usize::from(is_under_country)]..]
        }
    }
}

/// A name as a question has it.
pub fn encode(name: &str) -> Vec<u8> {
    let labels = name.split('.').filter(|label| !label.is_empty());
    labels
        .flat_map(|label| {
            [label.len() as u8]
                .into_iter()
                .chain(label.to_ascii_lowercase().into_bytes())
        })
        .collect()
}

/// As `dig` writes it, with any odd byte as a number.
pub fn decode(mut name: &[u8]) -> String {
    let mut text = String::new();
    while let Some((label, rest)) = name
        .split_first()
        .and_then(|(&length, rest)| rest.split_at_checked(length.into()))
    {
        for &byte in label {
            match byte.is_ascii_graphic() && !b".\\".contains(&byte) {
                true => text.push(byte.into()),
                false => text += &format!("\\{byte:03}"),
            }
        }
        text.push('.');
        name = rest;
    }
    if text.is_empty() {
        ".".to_owned()
    } else {
        text
    }
}
