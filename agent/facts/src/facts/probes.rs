use std::{
    fmt,
    net::{IpAddr, SocketAddr},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fact, Pod, Protocol, Trace, Unreadable};

pub const NOERROR: u16 = 0;
pub const SERVFAIL: u16 = 2;
pub const NXDOMAIN: u16 = 3;
pub const NOTIMP: u16 = 4;
pub const REFUSED: u16 = 5;
/// The names of the response codes, by their numbers.
pub const RESPONSE_CODES: [&str; 6] = [
    "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED",
];

/// The type of record that a query asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum RecordKind {
    #[default]
    A,
    Aaaa,
    Cname,
    Dnskey,
    Ns,
    Ptr,
    Srv,
    Txt,
}

impl RecordKind {
    pub const ALL: [Self; 8] = [
        Self::A,
        Self::Aaaa,
        Self::Cname,
        Self::Dnskey,
        Self::Ns,
        Self::Ptr,
        Self::Srv,
        Self::Txt,
    ];

    /// The type of the record that holds this address.
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() {
            Self::A
        } else {
            Self::Aaaa
        }
    }

    /// The root zone has no address, so its name servers are asked for in place of one.
    pub fn for_name(self, name: &str) -> Self {
        if (self, name) == (Self::A, ".") {
            Self::Ns
        } else {
            self
        }
    }

    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// The part of the DNS path that a probe tests: who asks whom, and for what.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Hop {
    /// From a pod to kubelet's `clusterDNS`.
    Service,
    /// From NodeLocal DNSCache to the address that it forwards cluster names to.
    Cache,
    /// From a pod to a DNS pod's own address.
    Endpoint,
    /// From a DNS pod to the API service.
    Api,
    /// From a DNS pod, or the node, to an upstream server.
    Upstream,
    /// From the node to its own resolver.
    HostResolver,
    /// A query that fills a packet, to a DNS pod on another node.
    LargePacket,
    /// A made-up name under a search domain.
    Wildcard,
    /// From the node to a pod that is not ready, as kubelet probes it.
    Health,
    /// From a pod to cluster DNS, for a name from the node's or the cluster's configuration.
    Lookup,
    /// For the same name, straight to an upstream or to one of the node's nameservers.
    Forwarder,
    /// From the pod that `why` is about to one of its own nameservers.
    Nameserver,
    /// From a pod to cluster DNS, a replica or an upstream, for a record whose answer is known.
    Record,
    /// From the node to its own nameservers, for the root zone or a made-up name below a zone.
    NodeResolver,
}

impl Hop {
    /// Whether it leads from a client to cluster DNS.
    pub fn is_of_clients(self) -> bool {
        matches!(self, Self::Service | Self::Endpoint)
    }
}

/// One query or connection to make.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    pub hop: Hop,
    /// The UID of the pod to ask from; `None` for the node itself.
    pub pod_uid: Option<String>,
    pub target: SocketAddr,
    pub protocol: Protocol,
    /// The name to ask for; for a wildcard, the search domain; for a health check, the HTTP path if
    /// it has one.
    pub name: String,
    #[serde(
        default,
        rename = "type",
        skip_serializing_if = "RecordKind::is_default"
    )]
    pub kind: RecordKind,
}

impl Question {
    /// Whether it asks as a pod's resolver does: cluster DNS, over UDP.
    pub fn is_lookup(&self) -> bool {
        (self.hop, self.protocol) == (Hop::Service, Protocol::Udp)
    }

    pub fn new(
        hop: Hop,
        pod: Option<&Pod>,
        target: SocketAddr,
        protocol: Protocol,
        name: &str,
    ) -> Self {
        Self {
            hop,
            pod_uid: pod.map(|pod| pod.uid.clone()),
            target,
            protocol,
            name: name.to_owned(),
            kind: RecordKind::A,
        }
    }

    pub fn of_kind(self, kind: RecordKind) -> Self {
        Self { kind, ..self }
    }
}

/// One query or connection that node53 tried, and what came of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    pub question: Question,
    pub source: Option<SocketAddr>,
    pub outcome: Outcome,
    /// The first of those that the answer has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_truncated: bool,
    pub microseconds: u64,
    /// The size of the packet, where that is the point.
    pub bytes: Option<u32>,
    /// Where NAT in the sender's own network sent it.
    pub redirected_to: Option<IpAddr>,
    /// It was sent because an earlier one was lost.
    #[serde(default)]
    pub confirms: bool,
    /// An earlier round sent it.
    #[serde(default)]
    pub carried_over: bool,
    /// Its entry in the node's conntrack.
    pub tracked: Fact<Tracked>,
    pub sender: Fact<Sender>,
    /// Only a lost probe of the second wave has one.
    pub trace: Fact<Trace>,
}

impl Probe {
    /// Where conntrack sent it, after any translation.
    pub fn receiver(&self) -> Option<IpAddr> {
        Some(self.tracked.get()?.receiver)
    }

    pub fn had_no_route(&self) -> bool {
        self.outcome == Outcome::Unreachable && self.source.is_none()
    }

    pub fn new(question: Question, outcome: Outcome) -> Self {
        Self {
            question,
            source: None,
            outcome,
            addresses: Vec::new(),
            is_truncated: false,
            microseconds: 0,
            bytes: None,
            redirected_to: None,
            confirms: false,
            carried_over: false,
            tracked: Fact::NotCollected,
            sender: Fact::NotCollected,
            trace: Fact::NotCollected,
        }
    }

    /// Whether the answer is one that a DNS proxy gives for a name that its policy forbids.
    pub fn was_denied(&self) -> bool {
        matches!(
            self.outcome,
            Outcome::Answered {
                code: REFUSED | NXDOMAIN,
                ..
            }
        )
    }

    /// Whether something inside the sending pod took the query.
    pub fn was_intercepted(&self) -> bool {
        self.question.pod_uid.is_some()
            && (self.redirected_to.is_some()
                || self.sender.get().is_some_and(|sender| sender.has_dns_proxy))
    }

    /// Whether nothing came back, but for the server giving up on a query that never reached it.
    /// CoreDNS waits 2 s.
    pub fn went_unanswered(&self) -> bool {
        self.outcome == Outcome::Timeout
            || (!self.outcome.arrived() && self.microseconds > 1_500_000)
    }

    /// Whether the sender has a route to the target, and an address to use on it.
    pub fn had_a_route(&self) -> bool {
        self.source.is_some_and(|source| match source.ip() {
            IpAddr::V4(address) => !address.is_unspecified(),
            IpAddr::V6(address) => !address.is_unspecified() && !address.is_unicast_link_local(),
        })
    }
}

/// A probe's conntrack entry: where NAT sent it, and whether a reply came.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tracked {
    /// The destination after NAT.
    pub receiver: IpAddr,
    pub receiver_port: Option<u16>,
    pub replied: bool,
    /// NAT has changed its source address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub masqueraded: bool,
}

/// Whether the pod that sent a probe has a firewall or a DNS proxy in its own network.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sender {
    pub has_firewall: bool,
    pub has_dns_proxy: bool,
}

/// A kind of query that a pod is no longer asked to send, and how its last one ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeftOut {
    pub namespace: String,
    pub pod: String,
    pub question: Question,
    /// `None` if something inside the pod took the query.
    pub outcome: Option<Outcome>,
}

/// How a query or a connection ended: the reply, or the way in which it failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// A well-formed reply, whatever its response code.
    Answered {
        code: u16,
        records: usize,
    },
    /// NOERROR for the cluster's own name, with no address of either family.
    NoAddress,
    Connected,
    /// With the start of the body.
    Http {
        status: u16,
        body: String,
    },
    Timeout,
    Refused,
    Unreachable,
    /// The pod's own firewall would not let it out.
    Forbidden,
    /// A resolver library would discard this reply.
    WrongSource(SocketAddr),
    BadReply(String),
    /// The path said that the packet is too large, which is how it should fail.
    TooLarge,
    NotSent(Unreadable),
}

impl Outcome {
    /// Packets went there and came back.
    pub fn arrived(&self) -> bool {
        matches!(
            self,
            Self::Answered { .. } | Self::NoAddress | Self::Connected | Self::Http { .. }
        )
    }

    /// A filter, a route or a full table could have done this.
    pub fn was_stopped(&self) -> bool {
        matches!(
            self,
            Self::Timeout | Self::Refused | Self::Unreachable | Self::Forbidden
        )
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answered { code, .. } => match RESPONSE_CODES.get(usize::from(*code)) {
                Some(name) => f.write_str(name),
                None => write!(f, "response code {code}"),
            },
            Self::NoAddress => f.write_str("NOERROR, but no address"),
            Self::Connected => f.write_str("connected"),
            Self::Http { status, body } if body.is_empty() => write!(f, "HTTP {status}"),
            Self::Http { status, body } => write!(f, "HTTP {status}, \"{body}\""),
            Self::Timeout => f.write_str("timeout"),
            Self::Refused => f.write_str("connection refused"),
            Self::Unreachable => f.write_str("no route to host"),
            Self::Forbidden => f.write_str("stopped inside the sender"),
            Self::WrongSource(source) => write!(f, "reply from the wrong address, {source}"),
            Self::BadReply(flaw) => write!(f, "bad reply: {flaw}"),
            Self::TooLarge => f.write_str("fragmentation needed"),
            Self::NotSent(error) => write!(f, "not sent: {error}"),
        }
    }
}

crate::display_as_serialized!(Hop, RecordKind);
