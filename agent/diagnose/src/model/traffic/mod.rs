//! What the counted queries and the counters mean: how much is lost, slow or refused, since when,
//! where, and why.

mod bursts;
mod chance;
mod demand;
mod parties;
mod place;
pub mod pressure;
mod rules;
mod sample;
mod series;
mod stale;
mod tenant;
#[cfg(test)]
mod tests;
pub mod top;

use std::{net::IpAddr, time::Duration};

use node53_facts::{DropCounter, Names, Pod, Traffic};

pub use self::{
    bursts::{Burst, bursts},
    demand::{Client, Demand},
    parties::Parties,
    place::Ending,
    rules::Suspects,
    sample::{Episode, Row, Sample, ranked, rate},
    series::Count,
    stale::StaleSocket,
    tenant::UNKNOWN_NAMESPACE,
};
use self::{
    place::Locator,
    pressure::{Overload, Rise},
    sample::Test,
};
use super::{Model, trace::Place};
use crate::report::{
    TrafficHop,
    TrafficHop::{Cache, Inbound, Service, Upstream},
};

/// A reply that takes longer is slow.
pub const SLOW: Duration = Duration::from_millis(250);

/// The shares from which it is a fault. Beyond the cluster, some loss, delay and failure is
/// ordinary.
const LOST: f64 = 0.005;
const LOST_OUTSIDE: f64 = 0.02;
/// While a counter rises that is nearly DNS's own.
const LOST_WITH_WITNESS: f64 = 0.0005;
const SLOW_SHARE: f64 = 0.1;
/// Also for probes, whose times include the agent's own wait for a processor.
const SLOW_SHARE_OUTSIDE: f64 = 0.5;
const ERRORS: f64 = 0.01;
const ERRORS_OUTSIDE: f64 = 0.05;

const CLUSTER: Option<Names> = Some(Names::Cluster);
const OUTSIDE: Option<Names> = Some(Names::Outside);

/// What the counted queries show: loss, slowness, errors, overloads and stale sockets.
pub struct Measured<'a> {
    pub facts: &'a Traffic,
    pub parties: Parties<'a>,
    pub watched: Sample<'a>,
    pub probed: Sample<'a>,
    pub loss: Option<Loss<'a>>,
    pub slowness: Option<Episode<'a>>,
    pub errors: Option<Episode<'a>>,
    pub overloads: Vec<Overload<'a>>,
    pub stale_sockets: Vec<StaleSocket<'a>>,
    /// The hops on which more samples might show a fault, or its end.
    pub doubted: Vec<TrafficHop>,
}

/// An episode of unanswered queries, with where they ended and what may have dropped them.
pub struct Loss<'a> {
    pub episode: Episode<'a>,
    pub ending: Ending<'a>,
    pub suspects: Suspects<'a>,
    /// Every counter that rose meanwhile.
    pub rises: Vec<Rise<'a>>,
    /// The index of the one that fits the place and the amount.
    pub witness: Option<usize>,
}

fn unanswered(row: &Row) -> Count {
    Count {
        hits: row.tally.unanswered,
        of: row.tally.judged(),
    }
}

fn slow(row: &Row) -> Count {
    Count {
        hits: row.tally.answers.slower_than(SLOW),
        of: row.tally.answers.count(),
    }
}

fn failed(row: &Row) -> Count {
    Count {
        hits: row.tally.errors.count(),
        of: row.tally.replies(),
    }
}

fn tests<'t, const N: usize>(
    count: &'t dyn Fn(&Row) -> Count,
    kinds: [(TrafficHop, Option<Names>, f64); N],
) -> [Test<'t>; N] {
    kinds.map(|(hop, names, floor)| Test {
        hop,
        names,
        floor,
        count,
    })
}

impl<'a> Measured<'a> {
    /// `None` if nothing was counted. It is not part of the model, which the probe plan makes many
    /// times.
    pub fn of(model: &Model<'a>) -> Option<Self> {
        let (facts, parties) = (model.facts.traffic.get()?, Parties::of(model));
        let mut watched = Sample::new(
            facts.watched.list().unwrap_or_default(),
            false,
            &parties,
            facts,
        );
        let stale_sockets = stale::find(model, &parties, &watched, facts);
        let is_stale = |row: &Row| {
            stale_sockets.iter().any(|own| {
                row.stream
                    .client
                    .is_some_and(|client| own.pod.addresses.contains(&client))
            })
        };
        watched.believed.retain(|row| !is_stale(row));
        // Where no probe can tell, the pods' own queries have to show an outage.
        let shows_outage = model.path.resolves().is_none() && is_outage(&watched, &parties);
        let mut measured = Self {
            watched: if shows_outage {
                watched
            } else {
                watched.without_the_cut_off()
            },
            probed: Sample::new(&facts.probed, true, &parties, facts).without_the_cut_off(),
            facts,
            parties,
            stale_sockets,
            loss: None,
            slowness: None,
            errors: None,
            overloads: Vec::new(),
            doubted: Vec::new(),
        };
        measured.judge(model);
        Some(measured)
    }

    /// In each list, what can cause the others comes first.
    fn judge(&mut self, model: &Model<'a>) {
        let locator = Locator::new(&self.parties, model.facts.network.get(), &self.watched);
        let on_node = |row: &Row| Count {
            hits: locator.lost_on_node(row),
            ..unanswered(row)
        };
        let rises = pressure::rises(&self.facts.readings, jiff::Timestamp::MIN);
        let has_witness = rises
            .iter()
            .any(|rise| rise.is_telling() && rise.times >= 3);
        let (near, far) = if has_witness {
            (LOST_WITH_WITNESS, LOST)
        } else {
            (LOST, LOST_OUTSIDE)
        };
        let losses = [
            &tests(
                &unanswered,
                [(Cache, CLUSTER, near), (Service, CLUSTER, near)],
            )[..],
            &tests(&on_node, [(Service, OUTSIDE, near), (Upstream, None, near)]),
            &tests(
                &unanswered,
                [
                    (Upstream, None, far),
                    (Service, OUTSIDE, far),
                    (Inbound, CLUSTER, near),
                ],
            ),
        ]
        .concat();
        let by_depth = |count, near, far| {
            let kinds = [
                (Cache, CLUSTER, near),
                (Service, CLUSTER, near),
                (Inbound, CLUSTER, near),
                (Upstream, None, far),
                (Service, OUTSIDE, far),
            ];
            tests(count, kinds)
        };
        let (delays, errors) = (
            by_depth(&slow, SLOW_SHARE, SLOW_SHARE_OUTSIDE),
            by_depth(&failed, ERRORS, ERRORS_OUTSIDE),
        );
        let probe_delays = by_depth(&slow, SLOW_SHARE_OUTSIDE, SLOW_SHARE_OUTSIDE);

        let slowness = self.first_episode(&delays, &probe_delays);
        // A probe waits for a second, so it takes a later reply for a lost one.
        let median = slowness
            .as_ref()
            .and_then(|episode| episode.tally().answers.quantile(0.5));
        let is_merely_late =
            |episode: &Episode| episode.is_of_probes && median > Some(Duration::from_millis(900));
        let loss = self
            .first_episode(&losses, &losses)
            .filter(|episode| !is_merely_late(episode));
        let loss = loss.map(|episode| self.explain(model, locator.ending(&episode), episode));
        // Any reply to a probe of an upstream counts as an answer.
        let errors_found = self.first_episode(&errors, &errors[..3]);
        let hinted = |sample: &Sample, tests: &[&[Test]]| {
            tests
                .concat()
                .into_iter()
                .filter(|test| sample.has_hint(test))
                .map(|test| test.hop)
                .collect::<Vec<_>>()
        };
        let doubted = [
            hinted(&self.watched, &[&losses, &delays, &errors]),
            hinted(&self.probed, &[&losses, &probe_delays]),
        ]
        .concat();
        (self.loss, self.slowness, self.errors, self.doubted) =
            (loss, slowness, errors_found, doubted);
        let has_harm = |pod| {
            self.is_lost_at(pod)
                || self
                    .slowness
                    .as_ref()
                    .is_some_and(|episode| self.is_at(episode, pod))
        };
        self.overloads = pressure::servers(model.facts, &self.facts.readings)
            .filter_map(|server| server.overload(has_harm(&server.dns.pod)))
            .collect();
    }

    /// Whether most of the episode's trouble is with queries that went to this DNS pod, or may have.
    /// One tenant's trouble is not the server's.
    pub fn is_at(&self, episode: &Episode, pod: &Pod) -> bool {
        let is_its = |row: &Row| {
            row.stream
                .server
                .is_none_or(|server| self.parties.is_served_by(server.ip(), pod))
        };
        let hits: u64 = episode
            .rows
            .iter()
            .filter(|(row, _)| is_its(row))
            .map(|(_, count)| count.hits)
            .sum();
        episode.hop != Upstream && episode.tenant.is_none() && hits * 2 >= episode.count.hits
    }

    /// Whether a rule or a counter of this node explains the loss.
    pub fn is_lost_on_node(&self) -> bool {
        self.loss
            .as_ref()
            .is_some_and(|loss| loss.suspects.culprit.is_some() || loss.witness.is_some())
    }

    /// The hop on which probes could show that a loss or a delay with no cause is one tenant's.
    pub fn lacks_control_on(&self) -> Option<TrafficHop> {
        let loss = self.loss.as_ref().filter(|_| !self.is_lost_on_node());
        let mut episodes = loss
            .map(|loss| &loss.episode)
            .into_iter()
            .chain(&self.slowness);
        let episode = episodes.find(|episode| episode.tenant.is_none() && !episode.is_of_probes)?;
        Some(if episode.goes_upstream() {
            Upstream
        } else {
            episode.hop
        })
    }

    pub fn is_lost_at(&self, pod: &Pod) -> bool {
        self.loss.as_ref().is_some_and(|loss| {
            let is_there = matches!(loss.ending.place, Some(Place::AtServer) | None);
            is_there && loss.suspects.culprit.is_none() && self.is_at(&loss.episode, pod)
        })
    }

    /// The first that is not one tenant's. Failing that, a tenant's, if possible in its own queries.
    fn first_episode(&self, of_watched: &[Test], of_probes: &[Test]) -> Option<Episode<'a>> {
        let mut episodes = Vec::new();
        for (index, test) in of_watched.iter().enumerate() {
            let of_probes = of_probes.get(index);
            if let Some(episode) = self.watched.episode(test) {
                episodes.push(self.attribute(episode, test, of_probes));
            }
            if let Some(of_probes) = of_probes
                && let Some(episode) = self.probed.episode(of_probes)
                // The pods' own queries are many more than the probes, and can end their episode.
                && !self
                    .watched
                    .count_after(test, episode.server, episode.last_hit_at)
                    .contradicts(episode.count, test.floor)
            {
                episodes.push(self.attribute(episode, of_probes, None));
            }
        }
        episodes
            .into_iter()
            .min_by_key(|episode| episode.tenant.map(|_| episode.is_forwarded()))
    }

    fn explain(&self, model: &Model<'a>, ending: Ending<'a>, episode: Episode<'a>) -> Loss<'a> {
        let server = ending.example.and_then(|(row, _)| row.destination());
        let is_served_by_node = server.is_some_and(|server| self.parties.is_node(server.ip()));
        let rises = pressure::rises(&self.facts.readings, episode.since());
        let lost_rate = match episode.is_of_probes {
            true => 0.0,
            false => rate(
                self.watched.windows,
                episode.since(),
                episode.rows.iter().map(|(row, count)| (row, count.hits)),
            ),
        };
        let fits = |rise: &Rise| {
            let is_there = match rise.counter {
                DropCounter::Conntrack(name) => {
                    name != "early_drop" && matches!(ending.place, Some(Place::OnNode) | None)
                }
                DropCounter::Queue { link, .. } => {
                    ending.is_on_node() && ending.last.union(&ending.next).any(|own| own == link)
                }
                _ if rise.is_telling() => {
                    !ending.is_on_node() && (episode.goes_upstream() || !model.uses_dns_service())
                }
                _ => ending.place == Some(Place::LeftNode),
            };
            is_there && rise.times >= 2 && rise.per_second * 4.0 >= lost_rate
        };
        let fitting = rises.iter().enumerate().filter(|(_, rise)| fits(rise));
        let witness = fitting
            .min_by_key(|(_, rise)| !rise.is_telling())
            .map(|(index, _)| index);
        let suspects = model
            .firewall
            .as_ref()
            .map(|own| own.suspects(&ending, is_served_by_node, witness.is_some()));
        Loss {
            suspects: suspects.unwrap_or_default(),
            witness,
            episode,
            ending,
            rises,
        }
    }

    /// Whether the rules could say more about the loss.
    pub fn needs_rules(&self) -> bool {
        self.loss.as_ref().is_some_and(|loss| {
            loss.ending.place != Some(Place::AtServer) || self.overloads.is_empty()
        })
    }

    pub fn is_silent(&self, server: IpAddr) -> bool {
        let is_silent = |sample: &Sample| sample.silent.contains_key(&server);
        let answers =
            |sample: &Sample| !is_silent(sample) && sample.replies_of(server).next().is_some();
        let samples = [&self.watched, &self.probed];
        samples.into_iter().any(is_silent) && !samples.into_iter().any(answers)
    }

    /// The most queries in a row that this server has left unanswered, over several windows and up
    /// to now.
    pub fn lost_in_a_row(&self, server: IpAddr) -> u64 {
        let samples = [&self.watched, &self.probed];
        let last_reply_in = |sample: &Sample| {
            let over_udp = sample.replies_of(server).filter(|row| !row.stream.tcp);
            over_udp
                .map(|row| sample.windows[row.window].started_at)
                .max()
        };
        let last_reply = samples.into_iter().filter_map(last_reply_in).max();
        let silences = samples
            .into_iter()
            .filter_map(|sample| sample.silent.get(&server));
        let lasting =
            silences.filter(|own| own.windows > 1 && last_reply.is_none_or(|at| at <= own.since));
        lasting.map(|own| own.lost).max().unwrap_or_default()
    }
}

/// In the last windows, pods of several namespaces asked, and none was answered.
fn is_outage(watched: &Sample, parties: &Parties) -> bool {
    let recent = watched
        .believed
        .iter()
        .filter(|row| row.hop == Service && row.window + 3 >= watched.windows.len());
    let asking = recent
        .clone()
        .filter_map(|row| Some(&parties.pod(row.stream.client?)?.namespace));
    asking.collect::<std::collections::BTreeSet<_>>().len() > 1
        && recent.into_iter().all(|row| row.tally.replies() == 0)
}
