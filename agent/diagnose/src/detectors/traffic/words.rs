//! Shares, rates and parties, in the words that the traffic findings share.

use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use node53_facts::text::{list, thousands};

use crate::{
    model::{
        Model,
        traffic::{Client, Count, Demand, Episode, Measured, UNKNOWN_NAMESPACE, ranked},
    },
    report::{Affects, Evidence, Fix, TrafficHop},
};

/// In queries a second. A client that sends fewer is not worth naming for that alone.
pub const BUSY: f64 = 50.0;
const PARTIES_SHOWN: usize = 4;

pub fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".to_owned(),
        percent @ ..0.095 => format!("{percent:.2}%"),
        percent @ ..9.95 => format!("{percent:.1}%"),
        percent => format!("{percent:.0}%"),
    }
}

/// "2.1% ± 0.9%"
pub fn share(count: Count) -> String {
    format!("{} ± {}", percent(count.share()), percent(count.margin()))
}

pub fn part(count: Count) -> String {
    format!(
        "{} of {}",
        thousands(count.hits as usize),
        thousands(count.of as usize)
    )
}

fn rate(per_second: f64) -> String {
    if per_second < 9.95 {
        format!("{per_second:.1}")
    } else {
        thousands(per_second.round() as usize)
    }
}

pub fn queries_a_second(per_second: f64) -> String {
    format!("{} queries a second", rate(per_second))
}

pub fn time(at: Timestamp) -> String {
    at.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

pub fn client(measured: &Measured, address: IpAddr) -> String {
    match measured.parties.pod(address) {
        Some(pod) => format!("pod {}", pod.full_name()),
        None if measured.parties.is_node(address) => "the node".to_owned(),
        None => address.to_string(),
    }
}

pub fn server(model: &Model, measured: &Measured, server: SocketAddr) -> String {
    let ip = server.ip();
    let address = if server.port() == 53 {
        ip.to_string()
    } else {
        server.to_string()
    };
    match (
        measured.parties.pod(ip),
        model.endpoint_at(ip).map(|own| (&own.pod, &own.node)),
    ) {
        (Some(pod), _) => format!("{} at {address}", pod.name),
        (_, Some((Some(pod), Some(node)))) => format!("{pod} at {address} on {node}"),
        _ => address,
    }
}

/// Those that have a part in the trouble, worst first.
pub fn servers(episode: &Episode) -> Vec<SocketAddr> {
    let after_nat = ranked(&episode.rows, |row| row.stream.server);
    let has_hits = after_nat.iter().any(|(_, count)| count.hits > 0);
    let all = if has_hits {
        after_nat
    } else {
        ranked(&episode.rows, |row| row.stream.asked)
    };
    all.into_iter()
        .filter(|(_, count)| count.hits > 0)
        .map(|(server, _)| server)
        .collect()
}

/// "this node's DNS queries", "the DNS pod's queries to the upstream 192.0.2.53".
pub fn queries(model: &Model, measured: &Measured, episode: &Episode) -> String {
    let named = || {
        list(
            servers(episode)
                .into_iter()
                .map(|own| server(model, measured, own)),
        )
    };
    let worst = ranked(&episode.rows, |row| row.stream.client)
        .first()
        .map(|&(address, _)| address);
    let whose = match (episode.hop, worst, episode.tenant) {
        (TrafficHop::Upstream, ..) => {
            return format!("the DNS pod's queries to the upstream {}", named());
        }
        (TrafficHop::Cache, ..) => "NodeLocal DNSCache's queries".to_owned(),
        (_, Some(worst), Some(UNKNOWN_NAMESPACE)) => {
            format!("the queries of {}", client(measured, worst))
        }
        (_, _, Some(tenant)) => format!("the queries of namespace {tenant}"),
        (TrafficHop::Inbound, ..) => "other nodes' queries".to_owned(),
        _ => "this node's DNS queries".to_owned(),
    };
    let names = if episode.goes_upstream() {
        " for outside names"
    } else {
        ""
    };
    let to = if episode.server.is_some() {
        format!(" to {}", named())
    } else {
        String::new()
    };
    format!("{whose}{names}{to}")
}

/// The count behind a message, and since when, for whom and at which servers it holds.
pub fn evidence(
    model: &Model,
    measured: &Measured,
    episode: &Episode,
    what: &str,
) -> Vec<Evidence> {
    let kind = if episode.is_of_probes {
        "probes"
    } else {
        "watched queries"
    };
    let since = if episode.is_from_start {
        " or earlier"
    } else {
        ""
    };
    let clients = ranked(&episode.rows, |row| row.stream.client)
        .into_iter()
        .take(PARTIES_SHOWN);
    let clients: Vec<String> = clients
        .map(|(own, count)| format!("{} {}", client(measured, own), part(count)))
        .collect();
    // Queries that are lost before NAT shows have no server.
    let mut servers = ranked(&episode.rows, |row| row.stream.server);
    servers.truncate(if servers.iter().any(|(_, count)| count.hits > 0) {
        PARTIES_SHOWN
    } else {
        0
    });
    let servers = servers.into_iter();
    let servers: Vec<String> = servers
        .map(|(own, count)| format!("{}: {}", server(model, measured, own), part(count)))
        .collect();
    let mut evidence = vec![
        Evidence::observed(what, format_args!("{} {kind}", part(episode.count))),
        Evidence::observed("since", format_args!("{}{since}", time(episode.since()))),
    ];
    for (source, parts) in [("by client", clients), ("by server", servers)] {
        if !parts.is_empty() {
            evidence.push(Evidence::observed(source, parts.join(", ")));
        }
    }
    evidence
}

/// "pod shop/web-0 sends 2,000 queries a second, 4 for each lookup because ndots walks the search
/// list"
pub fn asker(measured: &Measured, own: &Client) -> String {
    let multiplied = own
        .multiplier
        .map(|times| format!(", {times:.0} for each lookup because ndots walks the search list"));
    format!(
        "{} sends {}{}",
        client(measured, own.address),
        queries_a_second(own.per_second),
        multiplied.unwrap_or_default()
    )
}

pub fn askers(measured: &Measured, demand: &Demand) -> Vec<Evidence> {
    let notable = demand
        .clients
        .iter()
        .filter(|own| own.per_second * 10.0 >= demand.per_second);
    notable
        .map(|own| Evidence::observed("who asks", asker(measured, own)))
        .collect()
}

/// The client that floods, if one does.
pub fn flooder(demand: &Demand) -> Option<&Client> {
    demand.dominant().filter(|own| own.per_second >= BUSY)
}

pub fn ask_less(measured: &Measured, own: &Client) -> Fix {
    let who = client(measured, own.address);
    let summary = match own.multiplier {
        Some(_) => format!(
            "make {who} ask less: end its outside names with a dot, or lower ndots in its \
             dnsConfig"
        ),
        None => {
            format!("make {who} ask less, as by caching its lookups; this shows what it asks for")
        }
    };
    Fix::new(Affects::Pod, summary).read("node53 top")
}
