//! What `top` prints, and the totals behind the daemon's metrics.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use jiff::Timestamp;
use node53_facts::Tally;
use serde::{Deserialize, Serialize};

/// The part of the DNS path that counted queries travel on, by their client and server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TrafficHop {
    /// From this node or its pods to cluster DNS.
    Service,
    /// From NodeLocal DNSCache to cluster DNS.
    Cache,
    /// From a DNS pod to its upstreams.
    Upstream,
    /// From other nodes to a DNS pod here.
    Inbound,
    Other,
}

/// The figures behind the traffic metrics: totals since the daemon started, and current gauges.
#[derive(Clone, Default)]
pub struct TrafficTotals {
    pub watched: BTreeMap<TrafficHop, Tally>,
    pub probed: BTreeMap<TrafficHop, Tally>,
    /// The pods' queries to cluster DNS, scaled up where they were sampled.
    pub by_namespace: BTreeMap<String, Tally>,
    /// The share of all queries that the last window had.
    pub coverage: f64,
    pub missed_packets: u64,
    /// In the last window.
    pub per_second: BTreeMap<TrafficHop, f64>,
    /// Of the DNS server here that is worst off.
    pub throttled_share: Option<f64>,
    pub memory_share: Option<f64>,
}

/// What `top -o json` gives. Each list is busiest first.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Top {
    pub node_name: String,
    pub started_at: Timestamp,
    pub seconds: f64,
    /// Packets that `top` itself had no room for. No query is counted as unanswered for them.
    pub missed_packets: u64,
    pub pods: Vec<TopPod>,
    pub other_clients: Vec<TopClient>,
    pub servers: Vec<TopServer>,
    pub names: Vec<TopName>,
}

/// One pod's row in `top`: the queries that it sent.
#[derive(Serialize, Deserialize)]
pub struct TopPod {
    /// `NAMESPACE/NAME`
    pub pod: String,
    #[serde(flatten)]
    pub figures: Figures,
}

/// A row in `top` for a client that is not known as one of this node's pods.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopClient {
    /// Null for all those past the limit.
    pub address: Option<IpAddr>,
    /// It is the node's, and so also that of its host-network pods.
    pub is_node: bool,
    #[serde(flatten)]
    pub figures: Figures,
}

/// One DNS server's row in `top`: the queries that were sent to it.
#[derive(Serialize, Deserialize)]
pub struct TopServer {
    /// After NAT, for the queries that got so far. Null for all those past the limit.
    pub server: Option<SocketAddr>,
    pub pod: Option<String>,
    /// That of most of its queries.
    pub hop: TrafficHop,
    #[serde(flatten)]
    pub figures: Figures,
}

/// A name that was queried while `top` watched, and how often.
#[derive(Serialize, Deserialize)]
pub struct TopName {
    pub name: String,
    pub queries: u64,
}

/// The query count, rate, failures and latency of one row in `top`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub queries: u64,
    pub per_second: f64,
    pub unanswered: u64,
    /// Their reply may be among the missed packets.
    pub unjudged: u64,
    /// SERVFAIL and REFUSED.
    pub errors: u64,
    pub nxdomain: u64,
    pub p50_seconds: Option<f64>,
    pub p99_seconds: Option<f64>,
}

impl Figures {
    pub fn new(tally: &Tally, seconds: f64) -> Self {
        let replies = tally.reply_times();
        let quantile = |share| replies.quantile(share).map(|time| time.as_secs_f64());
        Self {
            queries: tally.queries(),
            per_second: tally.queries() as f64 / seconds.max(0.001),
            unanswered: tally.unanswered,
            unjudged: tally.unjudged,
            errors: tally.errors.count(),
            nxdomain: tally.misses,
            p50_seconds: quantile(0.5),
            p99_seconds: quantile(0.99),
        }
    }
}
