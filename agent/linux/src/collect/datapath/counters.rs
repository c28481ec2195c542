//! The kernel's counters of dropped packets, to be read before a wave and after it.

use std::collections::BTreeMap;

use node53_facts::{CounterKind, DropCounter, known::drops::COUNTERS};

use super::tc;
use crate::view::{Netns, net_folder};

pub type Counts = BTreeMap<CounterKind, u64>;

/// What cannot be read is left out, and so never seems to rise.
pub fn read(netns: &Netns) -> Counts {
    let inside = || {
        let file = |name: &str| {
            std::fs::read_to_string(format!("{}/{name}", net_folder())).unwrap_or_default()
        };
        let mut named = [
            tables(&file("snmp")),
            tables(&file("netstat")),
            pairs(&file("snmp6")),
        ]
        .concat();
        named.extend(pairs(&file("xfrm_stat")));
        named.retain(|(name, _)| COUNTERS.iter().any(|(known, _)| known == name));
        let mut counts: Counts = named
            .into_iter()
            .map(|(name, count)| (CounterKind::Protocol(name), count))
            .collect();
        for queue in tc::queues().unwrap_or_default() {
            let kind = if queue.is_hook() {
                CounterKind::Filters(queue.link)
            } else {
                CounterKind::Queue(queue.link)
            };
            *counts.entry(kind).or_default() += u64::from(queue.drops);
        }
        counts
    };
    netns.enter(inside).unwrap_or_default()
}

/// What each queue of the calling thread's network has dropped.
pub fn of_queues() -> Vec<(DropCounter, u64)> {
    let counted = tc::queues()
        .unwrap_or_default()
        .into_iter()
        .filter(|queue| queue.drops > 0);
    let mut counts: BTreeMap<DropCounter, u64> = BTreeMap::new();
    for queue in counted {
        *counts
            .entry(DropCounter::Queue {
                link: queue.link,
                kind: queue.kind,
            })
            .or_default() += u64::from(queue.drops);
    }
    counts.into_iter().collect()
}

pub fn risen(before: &Counts, after: Counts) -> impl Iterator<Item = CounterKind> {
    after
        .into_iter()
        .filter(|(kind, count)| before.get(kind).is_some_and(|old| old < count))
        .map(|(kind, _)| kind)
}

/// A line of names, and a line of values, for each protocol.
pub fn tables(text: &str) -> Vec<(String, u64)> {
    let lines: Vec<&str> = text.lines().collect();
    let mut counts = Vec::new();
    for [names, values] in lines.as_chunks().0 {
        let Some((protocol, names)) = names.split_once(':') else {
            continue;
        };
        let columns = names
            .split_whitespace()
            .zip(values.split_whitespace().skip(1));
        counts.extend(
            columns.filter_map(|(name, value)| {
                Some((format!("{protocol}{name}"), value.parse().ok()?))
            }),
        );
    }
    counts
}

pub fn pairs(text: &str) -> Vec<(String, u64)> {
    let pair = |line: &str| {
        let (name, value) = line.split_once(char::is_whitespace)?;
        Some((name.to_owned(), value.trim().parse().ok()?))
    };
    text.lines().filter_map(pair).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_layouts_give_nstats_names() {
        let read = tables("Ip: Forwarding InHdrErrors\nIp: 1 7\nTcp: MaxConn\nTcp: -1\n");
        assert_eq!(
            read,
            [
                ("IpForwarding".to_owned(), 1),
                ("IpInHdrErrors".to_owned(), 7)
            ]
        );
        assert_eq!(
            pairs("XfrmOutPolBlock     \t3\n"),
            [("XfrmOutPolBlock".to_owned(), 3)]
        );
    }
}
