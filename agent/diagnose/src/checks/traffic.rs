//! The check `traffic`.

use node53_facts::{
    Fact, Tally, Unreadable,
    text::{count, latency},
};

use super::{Coverage, Notes, skipped};
use crate::{
    detectors::traffic::words,
    model::{
        Model,
        traffic::{Demand, Measured, Row, Sample, pressure::servers},
    },
    report::TrafficHop,
};

pub fn cover(model: &Model, notes: &mut Notes) -> Result<Coverage, Unreadable> {
    model.facts.traffic.readable()?;
    let Some(measured) = &model.measured else {
        return skipped("nothing was counted");
    };
    note_unseen(model, measured, notes);

    let (watched, probed) = (
        to_cluster_dns(&measured.watched),
        to_cluster_dns(&measured.probed),
    );
    let parts = [of_queries(measured, &watched), of_probes(&probed)];
    match parts.into_iter().flatten().collect::<Vec<_>>() {
        _ if model.path.resolves() == Some(false) => skipped("the path has to work first"),
        parts if parts.is_empty() => skipped("no reply was seen"),
        parts => Ok(Coverage::Verified(parts.join("; "))),
    }
}

/// Losses that are not believed, such as those to a pod's own policy, are left out.
fn to_cluster_dns(sample: &Sample) -> Tally {
    let sum = |rows: &[Row]| {
        Tally::sum(
            rows.iter()
                .filter(|row| row.hop == TrafficHop::Service)
                .map(|row| row.tally),
        )
    };
    Tally {
        unanswered: sum(&sample.believed).unanswered,
        ..sum(&sample.rows)
    }
}

fn of_probes(tally: &Tally) -> Option<String> {
    (tally.replies() > 0).then(|| {
        format!(
            "{} of {} answered",
            tally.replies(),
            count(tally.judged() as usize, "probe")
        )
    })
}

fn of_queries(measured: &Measured, tally: &Tally) -> Option<String> {
    let median = latency(tally.answers.quantile(0.5)?);
    let demand = Demand::of(measured, jiff::Timestamp::MIN, |row| {
        row.hop == TrafficHop::Service
    });
    if demand.clients.is_empty() {
        return None;
    }
    let busiest = demand
        .dominant()
        .filter(|client| client.per_second >= words::BUSY || client.multiplier.is_some());
    Some(format!(
        "{}, {} unanswered, median {median}{}",
        words::queries_a_second(demand.per_second),
        words::percent(tally.unanswered as f64 / tally.judged().max(1) as f64),
        busiest.map_or(String::new(), |client| format!(
            "; {}",
            words::asker(measured, client)
        ))
    ))
}

fn note_unseen(model: &Model, measured: &Measured, notes: &mut Notes) {
    let traffic = measured.facts;
    let windows = notes.optional("the pods' own queries", &traffic.watched);
    let missed: u64 = windows
        .into_iter()
        .flatten()
        .map(|window| window.missed_packets)
        .sum();
    if missed > 0 {
        let missed = count(missed as usize, "packet");
        notes.unverified(format!(
            "{missed} that node53's own socket missed, of which none counts as a loss"
        ));
    }
    if matches!(traffic.watched, Fact::NotCollected) && measured.loss.is_some() {
        notes.unverified("where the queries are lost (capturing is switched off)");
    }
    for server in servers(model.facts, &traffic.readings) {
        notes.optional("a DNS server's CPU throttling", &server.usage.cpu);
        notes.optional("a DNS server's memory", &server.usage.memory);
        notes.optional("a DNS server's socket drops", &server.usage.datagrams);
    }
}
