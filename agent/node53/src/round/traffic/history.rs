//! What is kept of the counts from one round to the next, in bounded space. Pure: the time goes in.

use std::{net::IpAddr, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use node53_diagnose::{
    model::{
        Node,
        traffic::{Burst, Count, Parties, bursts, pressure},
    },
    report::{TrafficHop, TrafficTotals},
};
use node53_facts::{Fact, Facts, Reading, Traffic, Window};
use node53_linux::capture::queries::Counted;

use super::namespaces::Namespaces;

const LIFETIME: SignedDuration = SignedDuration::from_mins(15);
/// Of watched windows: three rounds', and more of them until they hold enough queries.
const FEWEST_WINDOWS: usize = 9;
/// Only the probes of their time are a control for them.
const FEWEST_IN_DOUBT: usize = 18;
const MOST_WINDOWS: usize = 90;
const QUERIES_WANTED: u64 = 3_000;
const PROBE_WINDOWS: usize = 90;
const READINGS: usize = 7;
const EVENTS: usize = 64;

#[derive(Default)]
pub struct History {
    pub traffic: Traffic,
    /// Each with when it last was one.
    endpoints: Vec<(IpAddr, Timestamp)>,
    pub totals: TrafficTotals,
    namespaces: Namespaces,
    /// Those that have not been taken yet, and the end of the last.
    pub bursts: Vec<Burst>,
    bursts_until: Timestamp,
}

fn keep_last<T>(items: &mut Vec<T>, count: usize) {
    items.drain(..items.len().saturating_sub(count));
}

impl History {
    /// Takes in what a capture has counted, or why there is nothing.
    pub fn add_counted(&mut self, counted: Fact<Vec<Counted>>, parties: &Parties, now: Timestamp) {
        self.namespaces.follow(parties, now);
        let kept = std::mem::take(&mut self.traffic.watched).ok();
        self.traffic.watched = counted.map(|counted| {
            let mut windows = kept.unwrap_or_default();
            for Counted {
                window, coverage, ..
            } in counted
            {
                self.namespaces.add(&window, coverage, parties);
                self.add_to_totals(&window, coverage, parties);
                windows.push(Arc::new(window));
            }
            windows
        });
        self.totals.by_namespace = self.namespaces.totals.clone();
        let Some(windows) = self.traffic.watched.get() else {
            return self.totals.coverage = 0.0;
        };
        for burst in bursts(windows, parties) {
            if burst.ended_at > self.bursts_until {
                self.bursts_until = burst.ended_at;
                self.bursts.push(burst);
            }
        }
    }

    fn add_to_totals(&mut self, window: &Window, coverage: f64, parties: &Parties) {
        self.totals.coverage = coverage;
        self.totals.missed_packets += window.missed_packets;
        self.totals
            .per_second
            .values_mut()
            .for_each(|rate| *rate = 0.0);
        self.totals
            .per_second
            .entry(TrafficHop::Service)
            .or_default();
        for (stream, tally) in window.streams.iter().filter(|(stream, _)| !stream.probes) {
            self.totals
                .watched
                .entry(parties.hop(stream))
                .or_default()
                .add(tally);
            *self
                .totals
                .per_second
                .entry(parties.hop(stream))
                .or_default() += window.rate(tally.queries());
        }
    }

    pub fn add_probed(&mut self, window: Window, parties: &Parties) {
        for (stream, tally) in &window.streams {
            self.totals
                .probed
                .entry(parties.hop(stream))
                .or_default()
                .add(tally);
        }
        self.traffic
            .probed
            .extend((!window.streams.is_empty()).then(|| Arc::new(window)));
    }

    pub fn add_reading(&mut self, reading: Reading, facts: &Facts) {
        self.traffic.readings.push(Arc::new(reading));
        let servers = || pressure::servers(facts, &self.traffic.readings);
        let throttled = servers()
            .filter_map(|server| server.throttling().pop())
            .map(Count::share);
        let memory = servers().filter_map(|server| server.usage.memory.get().copied());
        self.totals.throttled_share = throttled.reduce(f64::max);
        self.totals.memory_share = memory
            .map(|memory| memory.used as f64 / memory.limit.max(1) as f64)
            .reduce(f64::max);
    }

    pub fn note_dns_pods(&mut self, node: &Node) {
        let (facts, traffic) = (node.facts, &mut self.traffic);
        let starts = node
            .servers()
            .filter_map(|server| server.container.started_at);
        traffic
            .upheavals
            .extend(starts.chain(facts.cluster.endpoints_changed_at.get().copied()));
        traffic.upheavals.sort();
        traffic.upheavals.dedup();
        keep_last(&mut traffic.upheavals, EVENTS);
        let current: Vec<IpAddr> = facts
            .cluster
            .endpoints
            .iter()
            .chain(&node.endpoints)
            .map(|own| own.address.ip())
            .collect();
        self.endpoints
            .retain(|(address, _)| !current.contains(address));
        keep_last(&mut self.endpoints, EVENTS);
        // Another pod may have been given the address.
        let former = self.endpoints.iter().map(|&(address, _)| address);
        traffic.former_endpoints = former
            .filter(|&address| node.is_gone(address) && !node.is_pod_here(address))
            .collect();
        self.endpoints.extend(
            current
                .into_iter()
                .map(|address| (address, facts.collected_at)),
        );
        self.endpoints.dedup();
    }

    /// For the daemon. A command keeps all that it has measured.
    pub fn forget_old(&mut self, now: Timestamp, is_in_doubt: bool) {
        let is_recent = |at: Timestamp| now.duration_since(at).abs() < LIFETIME;
        let traffic = &mut self.traffic;
        if let Fact::Read(windows) = &mut traffic.watched {
            windows.retain(|window| is_recent(window.started_at));
            let mut queries = 0;
            let needed = windows.iter().rev().take_while(|window| {
                let lacks = queries < QUERIES_WANTED;
                queries += window.queries();
                lacks
            });
            let fewest = if is_in_doubt {
                FEWEST_IN_DOUBT
            } else {
                FEWEST_WINDOWS
            };
            let count = needed.count().clamp(fewest, MOST_WINDOWS);
            keep_last(windows, count);
        }
        traffic.probed.retain(|window| is_recent(window.started_at));
        keep_last(&mut traffic.probed, PROBE_WINDOWS);
        keep_last(&mut traffic.readings, READINGS);
        self.endpoints.retain(|&(_, at)| is_recent(at));
    }
}
