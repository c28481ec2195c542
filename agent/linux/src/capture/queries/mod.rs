//! The pods' own queries, watched on every link of the node and reduced at once to counts.

mod budget;
mod continuous;
mod filter;
mod frequent;
mod ledger;
mod memory;
mod message;
mod reader;
mod ring;
mod sheet;
mod sheets;

use std::{net::IpAddr, ops::ControlFlow, time::Duration};

use foldhash::HashSet;
use node53_facts::{Crossing, Unreadable, Window};

pub use self::{continuous::Capture, frequent::FrequentNames};
use self::{ledger::Ledger, reader::Reader};
use crate::view::Netns;

/// A query with no reply in this time is unanswered. CoreDNS gives its upstream as long.
pub const WAIT: Duration = Duration::from_secs(2);

/// What is known of the node beforehand.
#[derive(Clone, Default)]
pub struct Setup {
    pub ports: Vec<u16>,
    pub cluster_domain: String,
    /// The addresses of the node and its pods.
    pub clients: HashSet<IpAddr>,
    /// Those of cluster DNS and its pods.
    pub servers: HashSet<IpAddr>,
    /// The pods whose replies are sure to be seen on their own link.
    pub plain_pods: HashSet<IpAddr>,
    /// A proxy on the node may take a pod's query, and ask the same again.
    pub has_proxy: bool,
}

/// Windows that follow each other without a gap.
#[derive(Clone, Copy, Default)]
pub struct Schedule {
    pub window: Duration,
    pub windows: usize,
    pub keeps_names: bool,
}

/// The memory that a capture may take.
#[derive(Clone, Copy)]
struct Limits {
    ring: ring::Size,
    waiting: usize,
    streams: usize,
}

impl Limits {
    const DAEMON: Self = Self {
        ring: ring::Size {
            block_bytes: 128 << 10,
            blocks: 8,
            flush_after: Duration::from_millis(100),
        },
        waiting: 5_000,
        streams: 256,
    };
    const COMMAND: Self = Self {
        ring: ring::Size {
            block_bytes: 256 << 10,
            blocks: 32,
            flush_after: Duration::from_millis(50),
        },
        waiting: 50_000,
        streams: 2_048,
    };
}

/// A complete window.
pub struct Counted {
    pub window: Window,
    /// The share that it has of all queries since the window before it ended.
    pub coverage: f64,
    /// Empty unless the schedule keeps them.
    pub names: FrequentNames,
}

struct Frame<'b> {
    /// In microseconds, by the wall clock.
    at: i64,
    crossing: Crossing,
    is_loopback: bool,
    /// From the IP header on.
    bytes: &'b [u8],
}

/// Counts every query, whatever that costs. Calls `on_open` once packets are seen, and `on_window`
/// as each is complete. The socket does not outlive the call.
pub fn watch(
    netns: &Netns,
    (setup, schedule): (Setup, Schedule),
    on_open: impl FnOnce() + Send,
    mut on_window: impl FnMut(Counted) -> ControlFlow<()> + Send,
) -> Result<(), Unreadable> {
    let inside = || {
        let mut reader = Reader::open(setup, Limits::COMMAND)?;
        reader.start(schedule)?;
        on_open();
        while !reader.ledger.is_done() {
            let mut complete = reader.read()?.into_iter();
            if complete.try_for_each(&mut on_window).is_break() {
                break;
            }
        }
        Ok(())
    };
    netns.enter(inside)?.map_err(super::unwatched)
}

/// Counts bytes as frames of one window, for the fuzzer.
pub fn count_frames<'b>(frames: impl IntoIterator<Item = &'b [u8]>) -> u64 {
    let setup = Setup {
        ports: vec![53],
        cluster_domain: "cluster.local".to_owned(),
        ..Setup::default()
    };
    let schedule = Schedule {
        window: WAIT,
        windows: 1,
        keeps_names: true,
    };
    let mut ledger = Ledger::new(setup, Limits::DAEMON);
    ledger.start(0, schedule, 1);
    for (index, bytes) in frames.into_iter().enumerate() {
        let crossing = Crossing {
            link: index as u32 / 2 % 3,
            outgoing: index % 2 == 1,
        };
        ledger.see(&Frame {
            at: index as i64,
            crossing,
            is_loopback: false,
            bytes,
        });
    }
    let counted = ledger.advance(i64::from(u32::MAX));
    counted
        .iter()
        .map(|counted| counted.window.queries() + counted.names.most_asked(1).len() as u64)
        .sum()
}

#[cfg(test)]
mod tests;
