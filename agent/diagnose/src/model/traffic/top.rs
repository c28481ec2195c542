//! Windows summed by pod and by server.

use std::{cmp::Reverse, collections::BTreeMap, net::SocketAddr};

use node53_facts::{Tally, Window};

use super::Parties;
use crate::{
    model::Node,
    report::{Figures, Top, TopClient, TopName, TopPod, TopServer, TrafficHop},
};

/// The first of `nodes` is the latest. The others know the pods that have gone since.
pub fn summarise<'w>(
    nodes: &[Node],
    windows: impl Iterator<Item = &'w Window> + Clone,
    names: Vec<(String, u64)>,
) -> Top {
    let parties: Vec<Parties> = nodes.iter().map(Parties::of).collect();
    let pod_at = |address| {
        parties
            .iter()
            .find_map(|own| own.pod(address))
            .map(|pod| pod.full_name())
    };
    let (mut pods, mut others) = (
        BTreeMap::<String, Tally>::new(),
        BTreeMap::<_, Tally>::new(),
    );
    let mut servers: BTreeMap<Option<SocketAddr>, (Tally, BTreeMap<TrafficHop, u64>)> =
        BTreeMap::new();
    let streams = windows.clone().flat_map(|window| &window.streams);
    for (stream, tally) in streams.filter(|(stream, _)| !stream.probes) {
        match stream.client.and_then(pod_at) {
            Some(pod) => pods.entry(pod).or_default().add(tally),
            None => others.entry(stream.client).or_default().add(tally),
        }
        let hop = parties
            .iter()
            .map(|own| own.hop(stream))
            .min()
            .unwrap_or(TrafficHop::Other);
        let (sum, hops) = servers.entry(stream.server.or(stream.asked)).or_default();
        sum.add(tally);
        *hops.entry(hop).or_default() += tally.queries();
    }
    let seconds = windows
        .clone()
        .map(|window| window.duration.as_secs_f64())
        .sum();
    let figures = |tally: &Tally| Figures::new(tally, seconds);
    let client = |(&address, tally): (&Option<_>, _)| {
        let is_node = address.is_some_and(|address| parties.iter().any(|own| own.is_node(address)));
        TopClient {
            address,
            is_node,
            figures: figures(tally),
        }
    };
    let server = |(server, (tally, hops)): (Option<SocketAddr>, (Tally, BTreeMap<_, _>))| {
        let elsewhere = |address| {
            let node = nodes
                .iter()
                .find(|node| node.endpoint_at(address).is_some())?;
            Some(format!(
                "{}/{}",
                node.facts.dns_service()?.namespace,
                node.endpoint_at(address)?.pod.as_ref()?
            ))
        };
        let pod = server.and_then(|server| pod_at(server.ip()).or_else(|| elsewhere(server.ip())));
        let hop = hops
            .into_iter()
            .max_by_key(|&(_, queries)| queries)
            .map_or(TrafficHop::Other, |(hop, _)| hop);
        TopServer {
            server,
            pod,
            hop,
            figures: figures(&tally),
        }
    };
    let mut top = Top {
        node_name: nodes
            .first()
            .map(|node| node.facts.node_name.clone())
            .unwrap_or_default(),
        started_at: windows
            .clone()
            .next()
            .map(|window| window.started_at)
            .unwrap_or_default(),
        seconds,
        missed_packets: windows.map(|window| window.missed_packets).sum(),
        pods: pods
            .into_iter()
            .map(|(pod, tally)| TopPod {
                pod,
                figures: figures(&tally),
            })
            .collect(),
        other_clients: others.iter().map(client).collect(),
        servers: servers.into_iter().map(server).collect(),
        names: names
            .into_iter()
            .map(|(name, queries)| TopName { name, queries })
            .collect(),
    };
    top.pods.sort_by_key(|pod| Reverse(pod.figures.queries));
    top.other_clients
        .sort_by_key(|client| Reverse(client.figures.queries));
    top.servers
        .sort_by_key(|server| Reverse(server.figures.queries));
    top
}
