//! The counted queries that say something about cluster DNS, and the episodes of trouble in them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use node53_facts::{Names, Stream, Tally, Traffic, Window};

use super::{
    Parties,
    series::{self, Count},
};
use crate::report::TrafficHop;

/// Queries in a row without a reply, which a loss of 30% gives once in 1,400 tries.
const SILENCE: u64 = 6;
/// A new pod's policy and routes may not be in place yet.
const YOUTH: SignedDuration = SignedDuration::from_secs(10);
const BEFORE_UPHEAVAL: SignedDuration = SignedDuration::from_secs(3);
const AFTER_UPHEAVAL: SignedDuration = SignedDuration::from_secs(7);
const SERVERS_TRIED: usize = 4;
/// One failed query upstream may stand for this many, since sampling picks the two hops apart.
const LOST_PER_FORWARDED: u64 = 4;

/// One stream in one window.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub window: usize,
    pub hop: TrafficHop,
    pub stream: &'a Stream,
    pub tally: &'a Tally,
}

impl Row<'_> {
    /// Where its queries went, or were meant to.
    pub fn destination(&self) -> Option<SocketAddr> {
        self.stream.server.or(self.stream.asked)
    }

    /// Names that were never answered go with the outside ones. `None` is for both kinds.
    pub fn is_for(&self, names: Option<Names>) -> bool {
        names.is_none_or(|names| (names == Names::Cluster) == (self.stream.names == Names::Cluster))
    }
}

/// The counted queries of recent windows, watched or probed, and those that count as evidence.
#[derive(Default)]
pub struct Sample<'a> {
    pub windows: &'a [Arc<Window>],
    pub is_of_probes: bool,
    pub rows: Vec<Row<'a>>,
    /// Less those of rollouts, of new pods, of names that nobody answers, and of clients and
    /// servers that are cut off: an outage is for the other checks to find, and a pod's own policy
    /// is no fault.
    pub believed: Vec<Row<'a>>,
    /// The servers that have stopped answering.
    pub silent: BTreeMap<IpAddr, Silence>,
}

/// A server's last queries over UDP, none of which was answered.
#[derive(Clone, Copy)]
pub struct Silence {
    pub since: Timestamp,
    pub windows: usize,
    pub lost: u64,
}

/// A kind of trouble to look for in a sample: the hop, what counts as a hit, and the least share.
#[derive(Clone, Copy)]
pub struct Test<'t> {
    pub hop: TrafficHop,
    /// `None` for both kinds.
    pub names: Option<Names>,
    pub floor: f64,
    pub count: &'t dyn Fn(&Row) -> Count,
}

/// A test that has held from one window up to now.
#[derive(Clone)]
pub struct Episode<'a> {
    pub hop: TrafficHop,
    pub names: Option<Names>,
    /// Set if it is about this one alone.
    pub server: Option<SocketAddr>,
    /// The namespace, if the trouble is its alone and others are shown to be fine. `count` and `rows`
    /// are then its own, unless they are a forwarder's.
    pub tenant: Option<&'a str>,
    pub is_of_probes: bool,
    pub windows: &'a [Arc<Window>],
    /// It may have begun before the first window.
    pub is_from_start: bool,
    pub count: Count,
    pub rows: Vec<(Row<'a>, Count)>,
    pub last_hit_at: Timestamp,
}

/// A client, a server, or one as the other sees it; and whether over TCP, since a firewall may stop
/// UDP alone.
type Party = (Option<IpAddr>, Option<IpAddr>, bool);

fn parties_of(stream: &Stream) -> BTreeSet<Party> {
    let servers = [stream.asked, stream.server]
        .into_iter()
        .flatten()
        .map(|server| Some(server.ip()));
    let all = servers
        .flat_map(|server| [(None, server), (stream.client, server)])
        .chain([(stream.client, None)]);
    all.filter(|&party| party != (None, None))
        .map(|(client, server)| (client, server, stream.tcp))
        .collect()
}

/// The DNS pods that leave names unanswered without asking their upstream, so that the names' own
/// servers are no excuse. A pod that is never seen to ask may do so over TLS.
fn not_forwarding(windows: &[Arc<Window>], parties: &Parties) -> BTreeSet<IpAddr> {
    let mut unanswered: BTreeMap<IpAddr, u64> = BTreeMap::new();
    let mut failed_upstream: BTreeMap<IpAddr, u64> = BTreeMap::new();
    for (stream, tally) in windows.iter().flat_map(|window| &window.streams) {
        match (parties.hop(stream), stream.client, stream.server) {
            (TrafficHop::Upstream, Some(pod), _) => {
                *failed_upstream.entry(pod).or_default() += tally.queries() - tally.answers.count();
            }
            (_, _, Some(server)) if stream.names == Names::NeverAnswered => {
                *unanswered.entry(server.ip()).or_default() += tally.unanswered;
            }
            _ => {}
        }
    }
    unanswered.retain(|pod, lost| {
        failed_upstream
            .get(pod)
            .is_some_and(|failed| failed * LOST_PER_FORWARDED < *lost)
    });
    unanswered.into_keys().collect()
}

impl<'a> Sample<'a> {
    pub fn new(
        windows: &'a [Arc<Window>],
        is_of_probes: bool,
        parties: &Parties,
        traffic: &Traffic,
    ) -> Self {
        let mut sample = Self {
            windows,
            is_of_probes,
            ..Self::default()
        };
        let not_forwarding = not_forwarding(windows, parties);
        for (index, window) in windows.iter().enumerate() {
            let is_disturbed = traffic.upheavals.iter().any(|&at| {
                let after = window.started_at.duration_since(at);
                after < AFTER_UPHEAVAL && after.saturating_add(window.duration) > -BEFORE_UPHEAVAL
            });
            for (stream, tally) in &window.streams {
                let row = Row {
                    window: index,
                    hop: parties.hop(stream),
                    stream,
                    tally,
                };
                let pod = stream.client.and_then(|client| parties.pod(client));
                // A probe comes from the oldest pod that there is, and shows whether it is answered
                // at all.
                let is_young = !is_of_probes
                    && pod.is_some_and(|pod| {
                        window.started_at.duration_since(pod.created_at) < YOUTH
                    });
                let is_to_gone = row
                    .destination()
                    .is_some_and(|server| traffic.former_endpoints.contains(&server.ip()));
                let is_of_anyone = stream.client.is_none() && tally.unanswered > 0;
                let was_not_forwarded = tally.replies() == 0
                    && stream
                        .server
                        .is_some_and(|server| not_forwarding.contains(&server.ip()));
                let is_domains_fault = stream.names == Names::NeverAnswered && !was_not_forwarded;
                let is_relevant = row.hop != TrafficHop::Other && !is_domains_fault;
                let is_excused = is_disturbed || is_young || is_to_gone || is_of_anyone;
                sample
                    .believed
                    .extend((is_relevant && !is_excused).then_some(row));
                sample.rows.push(row);
            }
        }
        sample
    }

    pub fn without_the_cut_off(mut self) -> Self {
        let losing: BTreeSet<Party> = self
            .believed
            .iter()
            .filter(|row| row.tally.unanswered > 0)
            .flat_map(|row| parties_of(row.stream))
            .collect();
        if losing.is_empty() {
            return self;
        }
        let mut histories: BTreeMap<Party, BTreeMap<usize, Count>> = BTreeMap::new();
        for row in self.rows.iter().filter(|row| row.tally.judged() > 0) {
            for party in parties_of(row.stream).intersection(&losing) {
                let count = histories
                    .entry(*party)
                    .or_default()
                    .entry(row.window)
                    .or_default();
                *count = *count
                    + Count {
                        hits: row.tally.unanswered,
                        of: row.tally.judged(),
                    };
            }
        }
        let mut cut_off: BTreeSet<(Party, usize)> = BTreeSet::new();
        for (party, history) in histories {
            let history: Vec<(usize, Count)> = history.into_iter().collect();
            let is_pair = party.0.is_some() && party.1.is_some();
            for run in history.split(|(_, count)| count.hits < count.of) {
                let lost: u64 = run.iter().map(|(_, count)| count.hits).sum();
                if lost >= SILENCE || (run.len() == history.len() && !is_pair) {
                    cut_off.extend(run.iter().map(|&(window, _)| (party, window)));
                    if let ((None, Some(server), false), true) =
                        (party, run.last() == history.last())
                    {
                        let since = self.windows[run[0].0].started_at;
                        self.silent.insert(
                            server,
                            Silence {
                                since,
                                windows: run.len(),
                                lost,
                            },
                        );
                    }
                }
            }
        }
        let is_cut_off = |row: &Row| {
            parties_of(row.stream)
                .iter()
                .any(|&party| cut_off.contains(&(party, row.window)))
        };
        self.believed
            .retain(|row| row.tally.unanswered == 0 || !is_cut_off(row));
        self
    }

    /// The believed rows that `is_kept` picks.
    pub fn only(&self, is_kept: impl FnMut(&Row<'a>) -> bool) -> Self {
        Self {
            windows: self.windows,
            is_of_probes: self.is_of_probes,
            believed: self.believed.iter().copied().filter(is_kept).collect(),
            ..Self::default()
        }
    }

    fn counted(&self, test: &Test, server: Option<SocketAddr>) -> Vec<(Row<'a>, Count)> {
        let is_wanted = |row: &&Row| {
            row.hop == test.hop
                && row.is_for(test.names)
                && (server.is_none() || row.stream.server == server)
        };
        self.believed
            .iter()
            .filter(is_wanted)
            .map(|row| (*row, (test.count)(row)))
            .collect()
    }

    fn by_window(&self, rows: &[(Row, Count)]) -> Vec<Count> {
        let mut counts = vec![Count::default(); self.windows.len()];
        rows.iter()
            .for_each(|(row, count)| counts[row.window] = counts[row.window] + *count);
        counts
    }

    pub fn count_after(&self, test: &Test, server: Option<SocketAddr>, time: Timestamp) -> Count {
        let rows = self.counted(test, server).into_iter();
        rows.filter(|(row, _)| self.windows[row.window].started_at > time)
            .map(|(_, count)| count)
            .sum()
    }

    /// The rows in which this server replied.
    pub fn replies_of(&self, server: IpAddr) -> impl Iterator<Item = &Row<'a>> {
        let is_its = move |row: &Row| {
            [row.stream.asked, row.stream.server]
                .iter()
                .flatten()
                .any(|own| own.ip() == server)
        };
        self.believed
            .iter()
            .filter(move |row| is_its(row) && row.tally.replies() > 0)
    }

    pub fn has_hint(&self, test: &Test) -> bool {
        let rows = self.counted(test, None);
        let holds = |rows: &[(Row, Count)]| series::has_hint(&self.by_window(rows), test.floor);
        rows.iter().any(|(_, count)| count.hits > 0)
            && (holds(&rows)
                || worst_servers(&rows).any(|server| holds(&self.counted(test, Some(server)))))
    }

    /// Of the whole hop, unless one server has nearly all of it.
    pub fn episode(&self, test: &Test) -> Option<Episode<'a>> {
        let rows = self.counted(test, None);
        let of_one = worst_servers(&rows).find_map(|server| {
            self.episode_in(test, Some(server), self.counted(test, Some(server)))
        });
        match (self.episode_in(test, None, rows), of_one) {
            (Some(all), Some(one))
                if one.count.hits * 10 < all.count.hits * 9
                    || one.count.of * 10 > all.count.of * 8 =>
            {
                Some(all)
            }
            (all, one) => one.or(all),
        }
    }

    fn episode_in(
        &self,
        test: &Test,
        server: Option<SocketAddr>,
        mut rows: Vec<(Row<'a>, Count)>,
    ) -> Option<Episode<'a>> {
        let counts = self.by_window(&rows);
        let start = series::onset(&counts, test.floor)?;
        rows.retain(|(row, _)| row.window >= start);
        Some(Episode {
            hop: test.hop,
            names: test.names,
            server,
            tenant: None,
            is_of_probes: self.is_of_probes,
            windows: &self.windows[start..],
            is_from_start: counts[..start].iter().all(|count| count.of == 0),
            count: counts[start..].iter().copied().sum(),
            last_hit_at: self.windows[counts.iter().rposition(|count| count.hits > 0)?].started_at,
            rows,
        })
    }
}

fn worst_servers(rows: &[(Row, Count)]) -> impl Iterator<Item = SocketAddr> + use<> {
    let servers = ranked(rows, |row| row.stream.server).into_iter();
    servers
        .filter(|(_, count)| count.hits > 0)
        .take(SERVERS_TRIED)
        .map(|(server, _)| server)
}

/// Most hits first.
pub fn ranked<K: Ord>(rows: &[(Row, Count)], key: impl Fn(&Row) -> Option<K>) -> Vec<(K, Count)> {
    let mut sums: BTreeMap<K, Count> = BTreeMap::new();
    for (key, count) in rows
        .iter()
        .filter_map(|(row, count)| Some((key(row)?, *count)))
    {
        let sum = sums.entry(key).or_default();
        *sum = *sum + count;
    }
    let mut sums: Vec<(K, Count)> = sums.into_iter().collect();
    sums.sort_by_key(|(_, count)| std::cmp::Reverse(count.hits));
    sums
}

/// The queries a second that `count` of each row stand for, over these windows. `rows` index `all`.
pub fn rate<'r>(
    all: &[Arc<Window>],
    since: Timestamp,
    rows: impl Iterator<Item = (&'r Row<'r>, u64)>,
) -> f64 {
    let is_within = |window: &&Arc<Window>| window.started_at >= since;
    let seconds: f64 = all
        .iter()
        .filter(is_within)
        .map(|window| window.duration.as_secs_f64())
        .sum();
    let queries = rows.filter_map(|(row, count)| {
        Some(count as f64 * f64::from(all.get(row.window).filter(is_within)?.one_in))
    });
    queries.sum::<f64>() / seconds.max(0.001)
}

impl Episode<'_> {
    pub fn since(&self) -> Timestamp {
        self.windows
            .first()
            .map(|window| window.started_at)
            .unwrap_or_default()
    }

    /// From its first window to the end of the last that had a hit.
    pub fn length(&self) -> Duration {
        let last = self
            .windows
            .iter()
            .rfind(|window| window.started_at <= self.last_hit_at);
        let length = last.map(|window| window.ended_at().duration_since(self.since()));
        length.unwrap_or_default().unsigned_abs()
    }

    pub fn tally(&self) -> Tally {
        Tally::sum(self.rows.iter().map(|(row, _)| row.tally))
    }

    /// Whether a DNS server sent these queries for its clients.
    pub fn is_forwarded(&self) -> bool {
        matches!(self.hop, TrafficHop::Cache | TrafficHop::Upstream)
    }

    /// Whether an upstream has a part in these queries.
    pub fn goes_upstream(&self) -> bool {
        self.hop == TrafficHop::Upstream || self.names == Some(Names::Outside)
    }
}
