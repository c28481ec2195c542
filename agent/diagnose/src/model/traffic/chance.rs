//! Which failed probes a measured share accounts for. A share outranks a few probes that chance
//! could have lost, and what fails outright outranks a share.

use std::{net::SocketAddr, time::Duration};

use node53_facts::{Hop, Outcome, Probe};
use node53_netfilter::Verdict;

use super::{Episode, Loss};
use crate::{
    model::{
        Model,
        path::{Flow, HOPS, State, Target},
    },
    report::TrafficHop,
};

/// Probes that a measured loss would take less often than this have a cause of their own.
const PLAUSIBLE: f64 = 1e-4;
/// Losses come in bursts, so a measured share is taken this many times over.
const BURSTINESS: f64 = 3.0;
/// From this share on it is an outage, and no chance.
const OUTAGE: f64 = 0.6;
/// A probe waits for a second.
const TOO_LATE: Duration = Duration::from_millis(900);

impl Loss<'_> {
    fn could_take(&self, probes: usize) -> bool {
        let share = self.episode.count.share();
        share < OUTAGE && (share * BURSTINESS).min(0.9).powi(probes as i32) >= PLAUSIBLE
    }

    fn is_on_way_to(&self, target: &Target) -> bool {
        let is_on_node = self.ending.is_on_node() || self.suspects.culprit.is_some();
        let is_same_side =
            (target.hop == Hop::Upstream) == (self.episode.hop == TrafficHop::Upstream);
        target.hop != Hop::Api && (is_on_node || is_same_side)
    }
}

impl Episode<'_> {
    fn has_hits_at(&self, server: SocketAddr) -> bool {
        let mut rows = self.rows.iter().filter(|(_, count)| count.hits > 0);
        rows.any(|(row, _)| [row.stream.asked, row.stream.server].contains(&Some(server)))
    }
}

/// The daemon's share reaches back for minutes, and an outage may have begun since.
fn is_walled_off(flow: &Flow) -> bool {
    flow.walked.as_ref().is_some_and(|walked| {
        matches!(walked.walk.verdict, Verdict::Blocks(_)) && !walked.blocking.is_empty()
    })
}

impl<'a> Model<'a> {
    /// Whether the measured loss could have taken these probes by chance.
    pub fn is_lost_by_chance(&self, target: &Target) -> bool {
        let Some((measured, loss)) = self.measured.as_ref().zip(self.shared_loss()) else {
            return false;
        };
        let address = target.address.ip();
        let is_chance = |flow: &Flow| {
            !is_walled_off(flow)
                && flow.was_stopped()
                && (flow.state() != State::Lost || loss.could_take(flow.losses().count()))
        };
        loss.is_on_way_to(target)
            && !measured.is_silent(address)
            && loss
                .episode
                .count
                .bounds()
                .1
                .powf(measured.lost_in_a_row(address) as f64)
                >= PLAUSIBLE
            && target.failed_flows().all(is_chance)
    }

    /// Whether the server answers, but later than a probe waits.
    pub fn is_merely_late(&self, target: &Target) -> bool {
        self.lateness().is_some_and(|episode| {
            episode.goes_upstream() == (target.hop == Hop::Upstream)
                && episode.has_hits_at(target.address)
        })
    }

    /// Whether a measured fault accounts for the timeouts of outside names, so that they say nothing
    /// of those names.
    pub fn explains_lookup_timeouts(&self) -> bool {
        let Some(measured) = &self.measured else {
            return false;
        };
        let probes = self.facts.probes.iter();
        let lost: Vec<&Probe> = probes
            .filter(|probe| {
                !HOPS.contains(&probe.question.hop) && probe.outcome == Outcome::Timeout
            })
            .collect();
        let worst_name = lost
            .chunk_by(|a, b| a.question.name == b.question.name)
            .map(|run| {
                lost.iter()
                    .filter(|other| other.question.name == run[0].question.name)
                    .count()
            })
            .max();
        let upstreams: Vec<SocketAddr> = lost
            .iter()
            .filter(|probe| probe.question.hop == Hop::Forwarder)
            .map(|probe| probe.question.target)
            .collect();
        self.shared_loss()
            .is_some_and(|loss| loss.could_take(worst_name.unwrap_or_default()))
            || self
                .lateness()
                .is_some_and(|episode| upstreams.iter().all(|&server| episode.has_hits_at(server)))
            || (!measured.overloads.is_empty() && upstreams.is_empty())
    }

    fn shared_loss(&self) -> Option<&Loss<'a>> {
        self.measured
            .as_ref()?
            .loss
            .as_ref()
            .filter(|loss| loss.episode.tenant.is_none())
    }

    fn lateness(&self) -> Option<&Episode<'a>> {
        let slowness = self.measured.as_ref()?.slowness.as_ref();
        slowness.filter(|episode| {
            episode.tenant.is_none() && episode.tally().answers.quantile(0.9) >= Some(TOO_LATE)
        })
    }
}
