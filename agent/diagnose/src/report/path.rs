//! The way from a pod to DNS, and the probes that it was judged by.

use std::net::SocketAddr;

use node53_facts::{Hop, Protocol};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The way from a pod to DNS, hop by hop, and the probes that tested it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Path {
    pub hops: Vec<PathHop>,
    /// Everything that the round sent.
    pub probes: Vec<ProbeFacts>,
    /// Those that show a cause come first.
    #[serde(default)]
    pub traces: Vec<PacketTrace>,
    /// The other nodes whose DNS pods this node's pods do not reach.
    #[serde(default)]
    pub unreached_nodes: Vec<String>,
}

/// One part of the way from a pod to DNS, and whether it works.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PathHop {
    pub hop: Hop,
    pub label: String,
    pub state: HopState,
}

/// Whether a hop works, is broken, or was not tested.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HopState {
    Ok,
    Broken,
    Unprobed,
}

/// One test query or connection that node53 tried, and its result.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProbeFacts {
    pub hop: Hop,
    /// `NAMESPACE/NAME`; null for the node itself.
    pub pod: Option<String>,
    pub target: SocketAddr,
    pub protocol: Protocol,
    pub ok: bool,
    /// A response code, `connected`, `timeout`, `connection refused` and so on.
    pub result: String,
    pub seconds: f64,
}

/// A lost probe that was sent again and watched.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PacketTrace {
    pub hop: Hop,
    /// `NAMESPACE/NAME`
    pub pod: Option<String>,
    pub target: SocketAddr,
    pub protocol: Protocol,
    /// Each link that saw the query or the reply, in order.
    pub steps: Vec<TraceStep>,
    pub lost: PacketKind,
    pub place: Place,
    /// The place, in words.
    pub summary: String,
    /// What stopped it there; null if nothing on this node tells.
    pub cause: Option<String>,
    /// The kernel's own name for it, such as `NETFILTER_DROP`.
    pub drop_reason: Option<String>,
}

/// One point at which a traced query or reply was seen entering or leaving a link.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TraceStep {
    pub packet: PacketKind,
    /// The pod whose link it is; null for the node's.
    pub pod: Option<String>,
    pub link: String,
    pub direction: Direction,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// The tunnel's packet around it.
    pub tunnel: Option<String>,
}

/// Whether a packet is the probe's query or the reply to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PacketKind {
    Query,
    Reply,
}

/// Whether a packet was received or sent on a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    In,
    Out,
}

/// Where a lost packet ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    // The query never left the pod.
    InSender,
    OnNode,
    LeftNode,
    // It reached the pod or the node that was to answer, and no reply came out.
    AtServer,
    // The reply reached the pod, and not its socket.
    BackInSender,
}
