//! Moments in which the pods lost many queries. They are too short for a finding, and worth a record.

use std::{collections::BTreeSet, fmt, sync::Arc};

use jiff::Timestamp;
use node53_facts::{
    Names, Stream, Window,
    text::{list, thousands},
};

use super::{Count, Parties};
use crate::report::TrafficHop;

/// A window has a part in a burst from this share on.
const LOSSY: f64 = 0.02;
/// A burst has a window that lost this share, beyond chance.
const PEAK: f64 = 0.05;
const LOST_NEEDED: u64 = 5;
const NAMESPACES_NAMED: usize = 4;

/// A run of windows with loss, between windows without.
pub struct Burst {
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    /// Scaled up where the queries were sampled.
    count: Count,
    namespaces: BTreeSet<String>,
}

impl fmt::Display for Burst {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [lost, all] = [self.count.hits, self.count.of].map(|own| thousands(own as usize));
        let seconds = self.ended_at.duration_since(self.started_at).as_secs_f64();
        write!(
            f,
            "{lost} of {all} queries to cluster DNS got no answer within {:.0} s",
            seconds.ceil()
        )?;
        let names: Vec<&String> = self.namespaces.iter().collect();
        match names.len() {
            0 => Ok(()),
            1..=NAMESPACES_NAMED => write!(f, ", from pods in {}", list(names)),
            many => write!(f, ", from pods in {many} namespaces"),
        }
    }
}

/// The bursts that are over, oldest first. Only clients that are answered before or after count:
/// the others are cut off for good, as by their own policy.
pub fn bursts(windows: &[Arc<Window>], parties: &Parties) -> Vec<Burst> {
    let way = |stream: &Stream| (stream.client, stream.asked, stream.tcp);
    let streams = windows.iter().flat_map(|window| &window.streams);
    let answered = streams.filter(|(_, tally)| tally.replies() > 0);
    let answered: BTreeSet<_> = answered.map(|(stream, _)| way(stream)).collect();
    let counts = |stream: &Stream| {
        !stream.probes
            && stream.names != Names::NeverAnswered
            && parties.hop(stream) == TrafficHop::Service
            && answered.contains(&way(stream))
    };
    let counted = |window: &Window| -> Count {
        let streams = window.streams.iter().filter(|(stream, _)| counts(stream));
        streams
            .map(|(_, tally)| Count {
                hits: tally.unanswered,
                of: tally.judged(),
            })
            .sum()
    };
    let windows: Vec<(&Window, Count)> = windows.iter().map(|own| (&**own, counted(own))).collect();
    let mut runs: Vec<_> = windows.split(|(_, count)| count.share() < LOSSY).collect();
    runs.pop();
    let burst = |run: &[(&Window, Count)]| {
        run.iter()
            .find(|(_, count)| count.hits >= LOST_NEEDED && count.bounds().0 >= PEAK)?;
        let (first, last) = (run.first()?.0, run.last()?.0);
        let streams = run.iter().flat_map(|(window, _)| &window.streams);
        let losing = streams.filter(|(stream, tally)| tally.unanswered > 0 && counts(stream));
        let scaled = |&(window, count): &(&Window, Count)| {
            let one_in = u64::from(window.one_in);
            Count {
                hits: count.hits * one_in,
                of: count.of * one_in,
            }
        };
        Some(Burst {
            started_at: first.started_at,
            ended_at: last.ended_at(),
            count: run.iter().map(scaled).sum(),
            namespaces: losing
                .filter_map(|(stream, _)| Some(parties.pod(stream.client?)?.namespace.clone()))
                .collect(),
        })
    };
    runs.into_iter().filter_map(burst).collect()
}
