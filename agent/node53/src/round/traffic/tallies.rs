//! The agent's own probes as a window of counts, like the pods' queries.

use std::{collections::BTreeMap, net::SocketAddr};

use jiff::{SignedDuration, Timestamp};
use node53_facts::{
    Hop, NXDOMAIN, Names, Outcome, Probe, Protocol, REFUSED, SERVFAIL, Stream, Tally, Window,
};

/// A pod's own rules are its own matter, and an upstream is asked again for other names than it
/// lost.
fn is_fair(probe: &Probe) -> bool {
    let tries_another_name = probe.confirms && probe.question.hop == Hop::Upstream;
    !probe.carried_over
        && !tries_another_name
        && probe.question.protocol == Protocol::Udp
        && probe.question.pod_uid.is_some()
        && !probe.was_intercepted()
        && probe.sender.get().is_none_or(|sender| !sender.has_firewall)
}

fn stream_of(probe: &Probe) -> Option<Stream> {
    let asked = probe.question.target;
    let tracked = probe
        .tracked
        .get()
        .map(|entry| SocketAddr::new(entry.receiver, entry.receiver_port.unwrap_or(asked.port())));
    let (server, names) = match probe.question.hop {
        Hop::Service | Hop::Cache => (tracked, Names::Cluster),
        Hop::Endpoint => (Some(asked), Names::Cluster),
        Hop::Upstream => (Some(asked), Names::Outside),
        _ => return None,
    };
    Some(Stream {
        client: Some(probe.source?.ip()),
        asked: Some(asked),
        server,
        names,
        tcp: false,
        probes: false,
    })
}

pub fn of(probes: &[Probe], started_at: Timestamp, duration: SignedDuration) -> Window {
    let mut streams: BTreeMap<Stream, Tally> = BTreeMap::new();
    for probe in probes.iter().filter(|probe| is_fair(probe)) {
        let Some(stream) = stream_of(probe) else {
            continue;
        };
        let tally = streams.entry(stream).or_default();
        match probe.outcome {
            // From an upstream, any reply will do.
            Outcome::Answered {
                code: SERVFAIL | REFUSED,
                ..
            } if stream.names == Names::Cluster => tally.errors.record(probe.microseconds),
            Outcome::Answered { code, .. } => {
                tally.answers.record(probe.microseconds);
                tally.misses += u64::from(code == NXDOMAIN);
            }
            Outcome::Timeout | Outcome::Refused | Outcome::Unreachable => {
                tally.unanswered += 1;
                tally.lost_port = probe.source.map(|source| source.port());
            }
            _ => tally.unjudged += 1,
        }
    }
    Window {
        started_at,
        duration,
        one_in: 1,
        missed_packets: 0,
        streams: streams.into_iter().collect(),
    }
}
