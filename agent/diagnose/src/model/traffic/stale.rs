//! A client whose socket still leads to a DNS pod that is gone.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;
use node53_facts::{Pod, Stream, Tally, Traffic};

use super::{Parties, Sample};
use crate::model::Model;

const LOST_NEEDED: u64 = 3;
const WINDOWS_NEEDED: usize = 2;
/// It is over once this many windows have not seen it.
const WINDOWS_KEPT: usize = 6;
/// kube-proxy has moved every flow by then.
const PROXY_SECONDS: u32 = 10;

/// A pod's socket whose queries still go to the address of a DNS pod that is gone.
pub struct StaleSocket<'a> {
    pub pod: &'a Pod,
    pub gone: IpAddr,
    /// The Service's address, if it is NAT that sends the queries there.
    pub through: Option<IpAddr>,
    pub lost: u64,
    pub port: Option<u16>,
}

/// While probes from new sockets go the same way, it is the Service's rules that are stale.
fn rules_current_since(model: &Model, traffic: &Traffic) -> Timestamp {
    let is_astray = |(stream, tally): &(Stream, Tally)| {
        let is_to_service = stream
            .asked
            .is_some_and(|own| model.cluster_dns().contains(&own.ip()));
        is_to_service
            && tally.unanswered > 0
            && stream
                .server
                .is_none_or(|server| model.is_gone(server.ip()))
    };
    match traffic
        .probed
        .iter()
        .rposition(|window| window.streams.iter().any(is_astray))
    {
        Some(last) => traffic
            .probed
            .get(last + 1)
            .map_or(Timestamp::MAX, |window| window.started_at),
        None => Timestamp::MIN,
    }
}

pub fn find<'a>(
    model: &Model<'a>,
    parties: &Parties<'a>,
    watched: &Sample,
    traffic: &Traffic,
) -> Vec<StaleSocket<'a>> {
    let flows = model.stale_flows();
    let is_vacant = |address: IpAddr| {
        let is_here = model
            .local_subnets()
            .iter()
            .any(|range| range.contains(&address));
        is_here
            && parties.pod(address).is_none()
            && !parties.is_node(address)
            && model.facts.pods.get().is_some()
    };
    let mut found: BTreeMap<(IpAddr, IpAddr), (StaleSocket, Vec<usize>)> = BTreeMap::new();
    let since = rules_current_since(model, traffic);
    let rows = watched
        .rows
        .iter()
        .filter(|row| watched.windows[row.window].started_at >= since);
    for row in rows.filter(|row| row.tally.unanswered > 0 && row.tally.replies() == 0) {
        let (Some(client), Some(asked)) = (row.stream.client, row.stream.asked.map(|own| own.ip()))
        else {
            continue;
        };
        let is_to_service = model.cluster_dns().contains(&asked);
        // A query for a neighbour that does not answer is never seen after NAT.
        let tracked = || {
            flows
                .iter()
                .find(|flow| (flow.client, flow.service) == (client, asked))
                .map(|flow| flow.target)
        };
        let server = row
            .stream
            .server
            .map(|own| own.ip())
            .or_else(tracked)
            .unwrap_or(asked);
        let was_dns_pod = (is_to_service && server != asked)
            || traffic.former_endpoints.contains(&server)
            || is_vacant(server);
        let Some(pod) = parties
            .pod(client)
            .filter(|_| was_dns_pod && model.is_gone(server))
        else {
            continue;
        };
        let new = StaleSocket {
            pod,
            gone: server,
            through: is_to_service.then_some(asked),
            lost: 0,
            port: None,
        };
        let (socket, windows) = found.entry((client, server)).or_insert((new, Vec::new()));
        (socket.lost, socket.port) = (socket.lost + row.tally.unanswered, row.tally.lost_port);
        windows.extend((windows.last() != Some(&row.window)).then_some(row.window));
    }
    let changed_at = model.facts.cluster.endpoints_changed_at.get();
    let lasts = |(socket, windows): &(StaleSocket, Vec<usize>)| {
        let Some(&last) = windows.last() else {
            return false;
        };
        let waited = changed_at.map(|&at| {
            watched.windows[last]
                .started_at
                .duration_since(at)
                .as_secs()
        });
        socket.lost >= LOST_NEEDED
            && windows.len() >= WINDOWS_NEEDED
            && last + WINDOWS_KEPT >= watched.windows.len()
            && waited.is_none_or(|seconds| seconds >= PROXY_SECONDS.into())
    };
    found
        .into_values()
        .filter(lasts)
        .map(|(socket, _)| socket)
        .collect()
}
