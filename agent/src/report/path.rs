//! The way from a pod to DNS, and the probes that it was judged by.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::facts::{Hop, Protocol};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Path {
    pub hops: Vec<PathHop>,
    /// Everything that the round sent.
    pub probes: Vec<ProbeFacts>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PathHop {
    pub hop: Hop,
    pub label: String,
    pub state: HopState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HopState {
    Ok,
    Broken,
    Unprobed,
}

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
