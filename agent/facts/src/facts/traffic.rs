//! DNS queries as counts, and the counters of what can run short. No name is among them.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Fact, Latencies};

/// The recent counts of DNS queries on the node, and readings of resource and drop counters.
/// Every list is oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    /// What a packet socket saw.
    pub watched: Fact<Vec<Arc<Window>>>,
    /// The agent's own probes.
    pub probed: Vec<Arc<Window>>,
    pub readings: Vec<Arc<Reading>>,
    /// When a DNS pod came, went or restarted.
    pub upheavals: Vec<Timestamp>,
    pub former_endpoints: Vec<IpAddr>,
}

/// The queries that were sent within a span of time, and what came of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    pub started_at: Timestamp,
    pub duration: SignedDuration,
    /// The kernel picked one query in this many.
    pub one_in: u32,
    /// Packets that the socket had no room for.
    pub missed_packets: u64,
    pub streams: Vec<(Stream, Tally)>,
}

impl Window {
    pub fn queries(&self) -> u64 {
        self.streams.iter().map(|(_, tally)| tally.queries()).sum()
    }

    pub fn ended_at(&self) -> Timestamp {
        (self.started_at.checked_add(self.duration)).unwrap_or(self.started_at)
    }

    pub fn has_loss(&self) -> bool {
        self.streams.iter().any(|(_, tally)| tally.unanswered > 0)
    }

    /// The queries a second that `counted` stand for.
    pub fn rate(&self, counted: u64) -> f64 {
        (counted * u64::from(self.one_in)) as f64 / self.duration.as_secs_f64().max(0.001)
    }
}

/// Queries that are counted together. Past a limit of streams, addresses are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stream {
    pub client: Option<IpAddr>,
    /// Before NAT.
    pub asked: Option<SocketAddr>,
    /// After NAT; `None` if the queries did not get far enough to tell.
    pub server: Option<SocketAddr>,
    pub names: Names,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tcp: bool,
    /// They are an agent's probes, seen among the pods' own queries.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub probes: bool,
}

/// The class of name that a stream's queries ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Names {
    /// Under the cluster's domain, so that no upstream has a part in them.
    Cluster,
    Outside,
    /// Names that fail by themselves: a policy refuses them, or their own domain's servers are
    /// down.
    NeverAnswered,
}

/// The counts for a set of queries: answers, errors and losses, and where they were seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Tally {
    /// NOERROR and NXDOMAIN.
    pub answers: Latencies,
    pub errors: Latencies,
    pub unanswered: u64,
    /// Their reply may be among the packets that the socket missed.
    pub unjudged: u64,
    /// Of the answers: NXDOMAIN.
    pub misses: u64,
    /// Queries for a name that is not found under the last of the cluster's search domains, of
    /// which each whole walk has one.
    pub walks: u64,
    /// Where the unanswered were last seen.
    pub ends: Vec<(End, u64)>,
    /// Where the queries were first seen.
    pub entry: Option<Crossing>,
    /// Where an answered query was last seen.
    pub exit: Option<Crossing>,
    /// The client's port of an unanswered query.
    pub lost_port: Option<u16>,
}

/// A link and a direction in which a packet was seen.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Crossing {
    pub link: u32,
    pub outgoing: bool,
}

/// The last place where an unanswered query, or its reply, was seen.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct End {
    pub is_reply: bool,
    pub at: Crossing,
}

impl Tally {
    const ENDS_KEPT: usize = 6;

    pub fn replies(&self) -> u64 {
        self.answers.count() + self.errors.count()
    }

    /// Of answers and errors together.
    pub fn reply_times(&self) -> Latencies {
        let mut replies = self.answers.clone();
        replies.add(&self.errors);
        replies
    }

    pub fn judged(&self) -> u64 {
        self.replies() + self.unanswered
    }

    pub fn queries(&self) -> u64 {
        self.judged() + self.unjudged
    }

    pub fn add_end(&mut self, end: End, count: u64) {
        match self.ends.iter().position(|(known, _)| *known == end) {
            Some(at) => self.ends[at].1 += count,
            None if self.ends.len() < Self::ENDS_KEPT => self.ends.push((end, count)),
            None => {}
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.add_times(other, 1);
    }

    /// Adds each of the other's queries this many times.
    pub fn add_times(&mut self, other: &Self, times: u64) {
        self.answers.add_times(&other.answers, times);
        self.errors.add_times(&other.errors, times);
        self.unanswered += other.unanswered * times;
        self.unjudged += other.unjudged * times;
        self.misses += other.misses * times;
        self.walks += other.walks * times;
        other
            .ends
            .iter()
            .for_each(|&(end, count)| self.add_end(end, count * times));
        self.entry = other.entry.or(self.entry);
        self.exit = other.exit.or(self.exit);
        self.lost_port = other.lost_port.or(self.lost_port);
    }

    pub fn sum<'t>(tallies: impl IntoIterator<Item = &'t Self>) -> Self {
        let mut sum = Self::default();
        tallies.into_iter().for_each(|tally| sum.add(tally));
        sum
    }
}

/// Running totals at one moment. Only their rise says anything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub at: Timestamp,
    pub servers: Vec<ServerUsage>,
    pub drops: Vec<(DropCounter, u64)>,
}

/// The CPU, memory and UDP counters of one DNS server's process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerUsage {
    pub pod_uid: String,
    pub process: String,
    pub pid: i32,
    /// Absent without a limit.
    pub cpu: Fact<CpuUsage>,
    /// Absent without a limit.
    pub memory: Fact<MemoryUsage>,
    pub datagrams: Fact<Datagrams>,
}

/// A cgroup's CPU limit, and in how many scheduler periods it was throttled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CpuUsage {
    pub quota_microseconds: u64,
    pub period_microseconds: u64,
    /// Those in which it ran at all.
    pub periods: u64,
    pub throttled_periods: u64,
}

/// A cgroup's memory in use, against its limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryUsage {
    /// In bytes, without the file cache.
    pub used: u64,
    pub limit: u64,
}

/// The totals of UDP packets that a DNS server received and that its sockets dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Datagrams {
    /// By every socket of the server's network.
    pub received: u64,
    /// For want of room in the socket.
    pub dropped: u64,
}

/// The name of a running total of packets that the node or its cloud has dropped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DropCounter {
    /// By the name that `conntrack -S` shows.
    Conntrack(String),
    /// A cloud's limit on a link, by the name that `ethtool -S` shows.
    Allowance { link: u32, name: String },
    /// Errors and overruns.
    Link(u32),
    /// What a link's queue or its tc filters dropped.
    Queue { link: u32, kind: String },
}
