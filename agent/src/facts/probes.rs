use std::{
    fmt,
    net::{IpAddr, SocketAddr},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Protocol, Unreadable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Hop {
    /// From a pod to kubelet's `clusterDNS`.
    Service,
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
    /// The name to ask for; for a wildcard, the search domain.
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    pub question: Question,
    pub source: Option<SocketAddr>,
    pub outcome: Outcome,
    pub microseconds: u64,
    /// The size of the packet, where that is the point.
    pub bytes: Option<u32>,
    /// Where conntrack says that NAT sent it, for the host's resolver.
    pub redirected_to: Option<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// A well-formed reply, whatever its response code.
    Answered {
        code: u16,
        records: usize,
    },
    Connected,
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
        matches!(self, Self::Answered { .. } | Self::Connected)
    }

    /// A filter, a route or a full table could have done this.
    pub fn was_stopped(&self) -> bool {
        matches!(self, Self::Timeout | Self::Refused | Self::Unreachable | Self::Forbidden)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answered { code, .. } => {
                match ["NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED"].get(usize::from(*code)) {
                    Some(name) => f.write_str(name),
                    None => write!(f, "response code {code}"),
                }
            }
            Self::Connected => f.write_str("connected"),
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
