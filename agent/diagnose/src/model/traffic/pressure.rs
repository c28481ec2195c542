//! What has run short: the rise of the counters from one reading to the next.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use node53_facts::{
    CpuUsage, DnsPod, DropCounter, Facts, MemoryUsage, Reading, ServerUsage,
    known::dns::server_kind,
};

use super::series::{self, Count};

/// Shares of the scheduler's periods. A burst is throttled now and then, and hurts nobody.
const THROTTLED: f64 = 0.5;
const THROTTLED_WITH_HARM: f64 = 0.25;
const DROPPED: f64 = 0.005;
const MEMORY_USED: f64 = 0.9;
/// A server works hard while it starts.
const STARTING: SignedDuration = SignedDuration::from_secs(5);

/// A DNS server on this node, with its latest figures.
#[derive(Clone, Copy)]
pub struct Gauged<'a> {
    pub dns: &'a DnsPod,
    pub usage: &'a ServerUsage,
    readings: &'a [Arc<Reading>],
}

/// A DNS server that keeps being throttled by its CPU limit, or dropping datagrams.
pub struct Overload<'a> {
    pub server: Gauged<'a>,
    pub since: Timestamp,
    /// In periods.
    pub throttled: Option<(Count, CpuUsage)>,
    /// In datagrams.
    pub dropped: Option<Count>,
}

/// The increase of one drop counter over a series of readings.
pub struct Rise<'a> {
    pub counter: &'a DropCounter,
    pub by: u64,
    pub per_second: f64,
    /// Between how many pairs of readings.
    pub times: usize,
}

pub fn servers<'a>(
    facts: &'a Facts,
    readings: &'a [Arc<Reading>],
) -> impl Iterator<Item = Gauged<'a>> {
    readings
        .last()
        .into_iter()
        .flat_map(|reading| &reading.servers)
        .filter_map(move |usage| {
            Some(Gauged {
                dns: facts
                    .dns_pods
                    .iter()
                    .find(|dns| dns.pod.uid == usage.pod_uid)?,
                usage,
                readings,
            })
        })
}

impl<'a> Gauged<'a> {
    pub fn container(&self) -> Option<&'a node53_facts::DnsServer> {
        let servers = &self.dns.servers;
        servers
            .iter()
            .find(|server| Some(server.kind) == server_kind(&self.usage.process))
            .or(servers.first())
    }

    fn counts(
        &self,
        count: impl Fn(&ServerUsage, &ServerUsage, SignedDuration) -> Option<Count>,
    ) -> Vec<Count> {
        let started = self.container().and_then(|container| container.started_at);
        let between = |[before, after]: &[Arc<Reading>; 2]| {
            let [old, new] = [before, after]
                .map(|reading| reading.servers.iter().find(|own| own.pid == self.usage.pid));
            let has_started = started.is_none_or(|at| before.at.duration_since(at) > STARTING);
            count(
                old.filter(|_| has_started)?,
                new?,
                after.at.duration_since(before.at),
            )
        };
        self.readings
            .array_windows()
            .map(|pair| between(pair).unwrap_or_default())
            .collect()
    }

    /// The kernel counts no period in which the server was idle, and this does.
    pub fn throttling(&self) -> Vec<Count> {
        self.counts(|old, new, elapsed| {
            let (old, new) = (old.cpu.get()?, new.cpu.get()?);
            let passed = u64::try_from(elapsed.as_micros())
                .ok()?
                .checked_div(new.period_microseconds)?;
            let hits = new.throttled_periods.checked_sub(old.throttled_periods)?;
            Some(Count {
                hits,
                of: new.periods.checked_sub(old.periods)?.max(passed).max(hits),
            })
        })
    }

    pub fn drops(&self) -> Vec<Count> {
        self.counts(|old, new, _| {
            let (old, new) = (old.datagrams.get()?, new.datagrams.get()?);
            let hits = new.dropped.checked_sub(old.dropped)?;
            Some(Count {
                hits,
                of: hits.checked_add(new.received.checked_sub(old.received)?)?,
            })
        })
    }

    /// `has_harm` says that queries are slow or lost.
    pub fn overload(self, has_harm: bool) -> Option<Overload<'a>> {
        let lasting = |counts: Vec<Count>, floor| {
            series::onset(&counts, floor).map(|start| {
                (
                    self.readings[start].at,
                    counts[start..].iter().copied().sum(),
                )
            })
        };
        let dropped = lasting(self.drops(), DROPPED);
        let throttled = lasting(
            self.throttling(),
            if has_harm || dropped.is_some() {
                THROTTLED_WITH_HARM
            } else {
                THROTTLED
            },
        );
        Some(Overload {
            server: self,
            since: dropped
                .into_iter()
                .chain(throttled)
                .map(|(since, _)| since)
                .min()?,
            throttled: throttled
                .map(|(_, count)| count)
                .zip(self.usage.cpu.get().copied()),
            dropped: dropped.map(|(_, count)| count),
        })
    }

    pub fn low_memory(&self) -> Option<MemoryUsage> {
        self.usage
            .memory
            .get()
            .copied()
            .filter(|memory| memory.used as f64 >= memory.limit as f64 * MEMORY_USED)
    }
}

/// The node's counters that have risen since the last reading before this time.
pub fn rises(readings: &[Arc<Reading>], since: Timestamp) -> Vec<Rise<'_>> {
    let readings = &readings[readings
        .iter()
        .rposition(|reading| reading.at <= since)
        .unwrap_or_default()..];
    let mut rises: BTreeMap<&DropCounter, (u64, usize, f64)> = BTreeMap::new();
    for [before, after] in readings.array_windows() {
        for (counter, new) in &after.drops {
            let Some((_, old)) = before.drops.iter().find(|(own, _)| own == counter) else {
                continue;
            };
            let (by, times, seconds) = rises.entry(counter).or_default();
            (*by, *times) = (
                by.saturating_add(new.saturating_sub(*old)),
                *times + usize::from(new > old),
            );
            *seconds += after.at.duration_since(before.at).as_secs_f64();
        }
    }
    let rise = |(counter, (by, times, seconds)): (_, (u64, _, f64))| Rise {
        counter,
        by,
        times,
        per_second: by as f64 / seconds.max(0.001),
    };
    rises
        .into_iter()
        .map(rise)
        .filter(|rise| rise.by > 0)
        .collect()
}

impl Rise<'_> {
    /// Whether the counter is nearly DNS's own: conntrack's race of two queries from one socket,
    /// and EC2's limit on packets to its resolver.
    pub fn is_telling(&self) -> bool {
        match self.counter {
            DropCounter::Conntrack(name) => name == "insert_failed",
            DropCounter::Allowance { name, .. } => name.starts_with("linklocal"),
            _ => false,
        }
    }
}
