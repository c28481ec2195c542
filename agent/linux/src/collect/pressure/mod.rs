//! The running totals of what DNS can run short of: a server's CPU, memory and socket, conntrack,
//! and the links.

mod allowances;
mod limits;

use jiff::Timestamp;
use node53_facts::{
    Datagrams, DropCounter, Fact, Facts, Link, Protocol, Reading, ServerUsage, Socket,
    known::dns::SERVER_NAMES,
};

use super::{
    conntrack::{self, DROP_COUNTERS},
    datapath::counters,
    sockets,
};
use crate::view::{Proc, View, net_folder};

const SERVER_LIMIT: usize = 16;
const UPLINK_LIMIT: usize = 4;

/// What is read, worked out from a round's facts.
#[derive(Clone)]
pub struct Gauges {
    /// Each DNS pod's UID, with its sockets if they are in the node's network.
    pods: Vec<(String, Option<Vec<Socket>>)>,
    uplinks: Vec<Link>,
    /// Every link's queue is read too.
    pub with_queues: bool,
}

impl Gauges {
    pub fn of(facts: &Facts) -> Self {
        let sockets_of = |uid: &String| {
            let is_its = |socket: &&Socket| {
                socket
                    .holders
                    .iter()
                    .any(|own| own.pod_uid.as_ref() == Some(uid))
            };
            facts
                .sockets
                .iter()
                .filter(|socket| socket.protocol == Protocol::Udp)
                .filter(is_its)
                .cloned()
                .collect()
        };
        let pods = facts.dns_pods.iter().map(|dns| &dns.pod);
        let mut uplinks: Vec<Link> = Vec::new();
        if let Some(network) = facts.network.get() {
            let default = [false, true].map(|ipv6| network.uplink(ipv6).map(|link| link.index));
            let is_hardware = |link: &Link| link.kind.is_none() && link.up && link.name != "lo";
            let wanted = network
                .links
                .iter()
                .filter(|link| default.contains(&Some(link.index)) || is_hardware(link));
            uplinks.extend(wanted.take(UPLINK_LIMIT).cloned());
        }
        Self {
            pods: pods
                .map(|pod| {
                    (
                        pod.uid.clone(),
                        pod.host_network.then(|| sockets_of(&pod.uid)),
                    )
                })
                .collect(),
            uplinks,
            with_queues: false,
        }
    }

    /// A counter that cannot be read is left out, and so never seems to rise.
    pub fn read(&self, view: &View) -> Reading {
        let at = Timestamp::now();
        let pod_of = |process: &Proc| {
            self.pods
                .iter()
                .find(|(uid, _)| view.pod_of(process).as_ref() == Some(uid))
        };
        let names = if self.pods.is_empty() {
            &[]
        } else {
            SERVER_NAMES
        };
        let processes = view
            .processes
            .named(names, |process| pod_of(process).is_some())
            .unwrap_or_default();
        let usage = |process: &Proc| {
            let (uid, sockets) = pod_of(process)?;
            Some(ServerUsage {
                pod_uid: uid.clone(),
                process: process.short_name.clone(),
                pid: process.pid,
                cpu: limits::cpu(&view.host, &process.cgroups),
                memory: limits::memory(&view.host, &process.cgroups),
                datagrams: datagrams(view, process, sockets.as_deref()),
            })
        };
        let servers = processes
            .iter()
            .filter_map(usage)
            .take(SERVER_LIMIT)
            .collect();
        let (tracking, mut drops) = view
            .netns
            .enter(|| (tracking_from_proc(), self.of_links()))
            .unwrap_or_default();
        let tracking = tracking
            .or_else(|| conntrack::drop_counts(view).ok())
            .into_iter()
            .flatten();
        drops.extend(
            DROP_COUNTERS
                .iter()
                .map(|(name, _)| DropCounter::Conntrack((*name).to_owned()))
                .zip(tracking),
        );
        Reading { at, servers, drops }
    }

    /// In the calling thread's network.
    fn of_links(&self) -> Vec<(DropCounter, u64)> {
        let table = std::fs::read_to_string(format!("{}/dev", net_folder())).unwrap_or_default();
        let mut drops = if self.with_queues {
            counters::of_queues()
        } else {
            Vec::new()
        };
        for Link {
            index: link, name, ..
        } in &self.uplinks
        {
            // Asked about a link that is gone, the kernel would look for a module of that name.
            let Some(faults) = faults_of(&table, name) else {
                continue;
            };
            drops.push((DropCounter::Link(*link), faults));
            let exceeded = allowances::exceeded(name).into_iter();
            drops.extend(
                exceeded.map(|(name, count)| (DropCounter::Allowance { link: *link, name }, count)),
            );
        }
        drops
    }
}

/// In the node's network, the protocol's counters are every program's.
fn datagrams(view: &View, process: &Proc, shared: Option<&[Socket]>) -> Fact<Datagrams> {
    Fact::from_io("a DNS server's UDP counters", process.text("net/snmp")).and_then(|text| {
        let named = [
            counters::tables(&text),
            counters::pairs(&process.text("net/snmp6").unwrap_or_default()),
        ]
        .concat();
        let sum = |names: [&str; 2]| {
            named
                .iter()
                .filter(|(name, _)| names.contains(&&**name))
                .map(|own| own.1)
                .sum()
        };
        let dropped = shared.map_or(Ok(sum(["UdpRcvbufErrors", "Udp6RcvbufErrors"])), |own| {
            sockets::drops(&view.netns, own)
        });
        dropped
            .map(|dropped| Datagrams {
                received: sum(["UdpInDatagrams", "Udp6InDatagrams"]),
                dropped,
            })
            .into()
    })
}

/// Many kernels are built without this file.
fn tracking_from_proc() -> Option<[u64; 3]> {
    tracking_in(&std::fs::read_to_string(format!("{}/stat/nf_conntrack", net_folder())).ok()?)
}

/// A line of names, and one of hexadecimal numbers for each processor.
fn tracking_in(table: &str) -> Option<[u64; 3]> {
    let (names, rows) = table.split_once('\n')?;
    let [insert_failed, drop, early_drop] = DROP_COUNTERS.map(|(name, _)| {
        let column = names.split_whitespace().position(|own| own == name)?;
        rows.lines()
            .map(|row| u64::from_str_radix(row.split_whitespace().nth(column)?, 16).ok())
            .sum::<Option<u64>>()
    });
    Some([insert_failed?, drop?, early_drop?])
}

/// Errors and overruns both ways, and what it could not send. A healthy link drops frames of
/// unknown protocols.
fn faults_of(table: &str, link: &str) -> Option<u64> {
    let (_, row) = table
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(name, _)| name.trim() == link)?;
    let numbers: Vec<&str> = row.split_whitespace().collect();
    [2, 4, 10, 11, 12]
        .into_iter()
        .map(|column| numbers.get(column)?.parse::<u64>().ok())
        .sum::<Option<u64>>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conntracks_columns_are_found_by_name_and_summed_over_processors() {
        let table = "entries  clashres insert insert_failed drop early_drop\n9 1 0 0000000a 2 \
                     0\n9 1 0 00000010 1 0\n";
        assert_eq!(tracking_in(table), Some([26, 3, 0]));
        assert_eq!(tracking_in("entries searched\n1 2\n"), None);
    }

    #[test]
    fn frames_of_unknown_protocols_are_no_fault_of_a_link() {
        let table =
            "Inter-| Receive\n face |bytes\n  eth0: 900 90 1 700 2 0 0 0 800 80 4 8 16 0 0 0\n";
        assert_eq!(
            (faults_of(table, "eth0"), faults_of(table, "eth")),
            (Some(31), None)
        );
    }
}
