//! Who asks, and how much.

use std::net::IpAddr;

use jiff::Timestamp;
use node53_facts::Tally;

use super::{
    Count, Measured, Row, Sample,
    sample::{ranked, rate},
};
use crate::report::TrafficHop;

/// Fewer than this say nothing about how a client searches.
const QUERIES_NEEDED: u64 = 20;
const CLIENTS_KEPT: usize = 3;
/// Four of them may have sent only probes.
const CLIENTS_TRIED: usize = CLIENTS_KEPT + 4;

/// The rate of DNS queries, in total and by client.
pub struct Demand {
    pub per_second: f64,
    /// Busiest first.
    pub clients: Vec<Client>,
}

/// One source address of queries, with its rate and how much the search list inflates it.
pub struct Client {
    pub address: IpAddr,
    pub per_second: f64,
    /// How many queries it sends for each that is needed, where walks of the search list make that
    /// two or more.
    pub multiplier: Option<f64>,
}

impl Demand {
    /// The queries to cluster DNS that `is_wanted` picks, less the probes that were sent among
    /// them.
    pub fn of(measured: &Measured, since: Timestamp, is_wanted: impl Fn(&Row) -> bool) -> Self {
        let (sample, probed) = (&measured.watched, &measured.probed);
        let asked = to_cluster_dns(sample, since);
        let mut probes = to_cluster_dns(probed, since);
        let was_watched = |at| {
            let mut windows = sample.windows.iter();
            windows.any(|window| (window.started_at..window.ended_at()).contains(&at))
        };
        probes.retain(|row| is_wanted(row) && was_watched(probed.windows[row.window].started_at));
        let windows = sample
            .windows
            .iter()
            .filter(|window| window.started_at >= since);
        let seconds = windows
            .map(|window| window.duration.as_secs_f64())
            .sum::<f64>()
            .max(0.001);
        let wanted = asked.iter().filter(|row| is_wanted(row));
        let rows: Vec<(Row, Count)> = wanted
            .map(|&row| {
                (
                    row,
                    Count {
                        hits: row.tally.queries(),
                        of: 0,
                    },
                )
            })
            .collect();
        let rate_of = |client: Option<IpAddr>| {
            let is_its = |row: &Row| client.is_none() || row.stream.client == client;
            let own = rows
                .iter()
                .filter(|(row, _)| is_its(row))
                .map(|(row, count)| (row, count.hits));
            let probes: u64 = probes
                .iter()
                .filter(|row| is_its(row))
                .map(|row| row.tally.queries())
                .sum();
            (rate(sample.windows, since, own) - probes as f64 / seconds).max(0.0)
        };
        let client = |(address, _)| {
            let is_its = |row: &&Row| row.stream.client == Some(address);
            let all = Tally::sum(asked.iter().filter(is_its).map(|row| row.tally));
            let probes = probes
                .iter()
                .filter(is_its)
                .map(|row| row.tally.queries())
                .sum();
            Client {
                address,
                per_second: rate_of(Some(address)),
                multiplier: multiplier(&all, probes),
            }
        };
        let mut clients: Vec<Client> = ranked(&rows, |row| row.stream.client)
            .into_iter()
            .take(CLIENTS_TRIED)
            .map(client)
            .collect();
        clients.retain(|client| client.per_second >= 1.0);
        clients.sort_by(|one, other| other.per_second.total_cmp(&one.per_second));
        clients.truncate(CLIENTS_KEPT);
        Self {
            per_second: rate_of(None),
            clients,
        }
    }

    /// The client that sends at least half.
    pub fn dominant(&self) -> Option<&Client> {
        self.clients
            .first()
            .filter(|client| client.per_second * 2.0 >= self.per_second)
    }
}

fn to_cluster_dns<'a>(sample: &Sample<'a>, since: Timestamp) -> Vec<Row<'a>> {
    let recent = sample
        .rows
        .iter()
        .filter(|row| sample.windows[row.window].started_at >= since);
    recent
        .filter(|row| matches!(row.hop, TrafficHop::Service | TrafficHop::Inbound))
        .copied()
        .collect()
}

/// Each walk misses under the cluster's three search domains, and then under the node's.
fn multiplier(tally: &Tally, probes: u64) -> Option<f64> {
    let (queries, walks) = (tally.queries().saturating_sub(probes), tally.walks);
    let needed = queries
        .saturating_sub(
            tally
                .misses
                .clamp(walks.saturating_mul(3), walks.saturating_mul(6)),
        )
        .max(walks);
    (queries >= QUERIES_NEEDED && walks > 0 && queries >= needed.saturating_mul(2))
        .then(|| queries as f64 / needed as f64)
}
