use std::net::{IpAddr, SocketAddr};

use node53_facts::Protocol;

/// A packet's source or destination: an address and a port.
/// `None` stands for what is not known, and makes a match on it undecidable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct End {
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
}

impl From<SocketAddr> for End {
    fn from(socket: SocketAddr) -> Self {
        Self {
            address: Some(socket.ip()),
            port: Some(socket.port()).filter(|&port| port != 0),
        }
    }
}

/// Whether conntrack follows a packet, is told not to, or has yet to see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracking {
    /// Before conntrack's hook.
    Unseen,
    Untracked,
    Tracked,
}

/// An end of a connection, whichever way a packet goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Client,
    Server,
}

/// The first packet of a connection, or the first reply to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    pub protocol: Protocol,
    pub ipv6: bool,
    pub source: End,
    pub destination: End,
    /// Empty where the hook has no such link.
    pub input: Option<&'a str>,
    pub output: Option<&'a str>,
    pub is_reply: bool,
    /// False for a tunnel, each direction of which is a flow of its own.
    pub expects_reply: bool,
    pub dnat: bool,
    pub snat: bool,
    pub(super) original_destination: End,
    pub(super) mark: Option<u32>,
    pub(super) tracking: Tracking,
    pub(super) bridged: Option<bool>,
}

impl Packet<'_> {
    pub fn new(protocol: Protocol, source: End, destination: SocketAddr) -> Self {
        Self {
            protocol,
            ipv6: destination.is_ipv6(),
            source,
            destination: destination.into(),
            input: Some(""),
            output: Some(""),
            is_reply: false,
            expects_reply: true,
            dnat: false,
            snat: false,
            original_destination: destination.into(),
            mark: Some(0),
            tracking: Tracking::Unseen,
            bridged: Some(false),
        }
    }

    pub fn of_tunnel(source: End, destination: SocketAddr) -> Self {
        Self {
            expects_reply: false,
            ..Self::new(Protocol::Udp, source, destination)
        }
    }

    pub fn end(&self, side: Side) -> End {
        if (side == Side::Client) != self.is_reply {
            self.source
        } else {
            self.destination
        }
    }

    /// The same packet with another address on one side, and with `own_link`, another link of a
    /// like name.
    pub fn with_stranger(mut self, side: Side, stranger: IpAddr, own_link: bool) -> Self {
        let (end, link) = match (side == Side::Client) != self.is_reply {
            true => (&mut self.source, &mut self.input),
            false => (&mut self.destination, &mut self.output),
        };
        end.address = end.address.and(Some(stranger));
        if own_link {
            *link =
                link.map(|name| &name[..name.floor_char_boundary(name.len().saturating_sub(1))]);
        }
        self
    }

    /// `name` is a conntrack state in either tool's spelling.
    pub(super) fn has_state(&self, name: &str) -> Option<bool> {
        let tracked = self.tracking == Tracking::Tracked;
        Some(match name.to_ascii_lowercase().as_str() {
            "new" => tracked && !self.is_reply,
            "established" => tracked && self.is_reply,
            "related" => false,
            "invalid" => self.tracking == Tracking::Unseen,
            "untracked" => self.tracking == Tracking::Untracked,
            "dnat" => tracked && self.dnat,
            "snat" => tracked && self.snat,
            _ => return None,
        })
    }

    /// Whether, of the flags in `mask`, exactly those in `set` are set.
    pub(super) fn has_tcp_flags(&self, mask: &[&str], set: &[&str]) -> bool {
        let names = |list: &[&str], flag: &str| {
            list.iter()
                .any(|name| name.eq_ignore_ascii_case(flag) || *name == "ALL")
        };
        let is_set = |flag| flag == "syn" || (flag == "ack" && self.is_reply);
        ["fin", "syn", "rst", "psh", "ack", "urg"]
            .into_iter()
            .all(|flag| (names(mask, flag) && is_set(flag)) == names(set, flag))
    }

    pub(super) fn redirect_to(&mut self, target: End) {
        self.destination = End {
            address: target.address,
            port: target.port.or(self.destination.port),
        };
        self.dnat = true;
    }

    pub(super) fn stop_tracking(&mut self) {
        if self.tracking == Tracking::Unseen {
            self.tracking = Tracking::Untracked;
        }
    }
}
