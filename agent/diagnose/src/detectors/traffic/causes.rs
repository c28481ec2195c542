//! One fault shows in the counts and in the probes. This decides which finding is the root.
//!
//! A measured share outranks a few probes that chance could have lost. What fails outright outranks
//! a share.

use std::{net::SocketAddr, time::Duration};

use node53_facts::{Hop, Outcome, Probe};
use node53_netfilter::Verdict;

use super::overload;
use crate::{
    detectors::path::reason_of,
    model::{
        Model,
        path::{Attempt, HOPS, State, Target},
        traffic::{Loss, Measured, Spell, pressure::Overload},
    },
    report::{Finding, Reason, Reason::*, Scope, Severity, TrafficHop},
};

/// Probes that a measured loss would take less often than this have a cause of their own.
const PLAUSIBLE: f64 = 1e-4;
/// A probe waits for a second.
const TOO_LATE: Duration = Duration::from_millis(900);

const OF_LOOKUPS: [Reason; 3] = [OutsideNamesFail, ForwardedZoneFails, ProbeNameFails];
/// What makes queries to cluster DNS fail outright, likeliest first.
const BREAKS_QUERIES: [Reason; 12] = [
    DnsServiceUnreachable,
    DnsEndpointUnreachable,
    CacheUpstreamUnreachable,
    DnsEndpointStale,
    DnsNoEndpoints,
    NodeLocalDnsDown,
    DnsBackendDown,
    DnsPodHung,
    DnsPodCrashing,
    ResolverLoop,
    ConntrackFull,
    MtuMismatch,
];
const BREAKS_OUTSIDE_NAMES: [Reason; 5] = [
    UpstreamUnreachable,
    OutsideNamesFail,
    ForwardedZoneFails,
    CorefileForwardMissing,
    ResolverEmpty,
];

pub fn link(model: &Model, measured: &Measured, findings: &mut [Finding]) {
    let mut links = Links(findings);
    if let Some(loss) = &measured.loss {
        links.under_loss(model, measured, loss);
    }
    if let Some(spell) = &measured.slowness {
        links.under_slowness(model, spell);
    }
    for overload in &measured.overloads {
        links.under_overload(model, measured, overload);
    }
    let may_share_its_rule = links.find(FirewallBlocks).is_some();
    let loss = measured
        .loss
        .as_ref()
        .filter(|loss| loss.suspects.culprit.is_none() || may_share_its_rule);
    let loss = loss.map(|loss| &loss.spell);
    links.yield_to_outage(QueriesLost, loss, &[]);
    links.yield_to_outage(QueriesSlow, measured.slowness.as_ref(), &[QueriesLost]);
    links.yield_to_outage(
        DnsServerErrors,
        measured.errors.as_ref(),
        &[ApiServiceUnreachable, QueriesLost, QueriesSlow],
    );
    let stale_entries = links.find(ConntrackStale);
    for socket in links.all(|finding| finding.reason == StaleDnsSocket) {
        stale_entries
            .into_iter()
            .for_each(|cause| links.put_under(socket, cause));
    }
}

/// Losses come in bursts, so the measured share is taken three times over. Most queries lost is an
/// outage, and no chance.
fn is_plausible(loss: &Loss, lost: usize) -> bool {
    let share = loss.spell.count.share();
    share < 0.6 && (share * 3.0).min(0.9).powi(lost as i32) >= PLAUSIBLE
}

fn fails_by_chance(measured: &Measured, loss: &Loss, target: &Target) -> bool {
    let losses = || target.failed_attempts().flat_map(Attempt::losses);
    let mut cut_off = target
        .failed_attempts()
        .filter(|attempt| attempt.state() == State::Lost);
    let is_on_node = loss.ending.place.is_on_node() || loss.suspects.culprit.is_some();
    let is_on_its_way =
        is_on_node || (target.hop == Hop::Upstream) == (loss.spell.hop == TrafficHop::Upstream);
    // The daemon's share reaches back for minutes, and an outage may have begun since.
    let mut walks = target
        .failed_attempts()
        .filter_map(|attempt| attempt.walked.as_ref());
    let is_walled_off = walks.any(|walked| {
        matches!(walked.walk.verdict, Verdict::Blocks(_)) && !walked.blocking.is_empty()
    });
    let lost_in_a_row = measured.lost_in_a_row(target.address.ip());
    is_on_its_way
        && !is_walled_off
        && loss.spell.count.bounds().1.powf(lost_in_a_row as f64) >= PLAUSIBLE
        && losses().all(|probe| probe.outcome.was_stopped())
        && !measured.is_silent(target.address.ip())
        && cut_off.all(|attempt| is_plausible(loss, attempt.losses().count()))
}

fn lookups<'a>(model: &Model<'a>) -> impl Iterator<Item = &'a Probe> + Clone + use<'a> {
    model
        .facts
        .probes
        .items()
        .iter()
        .filter(|probe| !HOPS.contains(&probe.question.hop))
}

/// How many timeouts each name that had any has had.
fn timeouts_by_name(model: &Model) -> Vec<usize> {
    let lost = lookups(model).filter(|probe| probe.outcome == Outcome::Timeout);
    lost.clone()
        .map(|probe| {
            lost.clone()
                .filter(|other| other.question.name == probe.question.name)
                .count()
        })
        .collect()
}

/// Whether lookups have timed out, and no upstream that was asked directly has, but for those that
/// are `excused`.
fn lookups_time_out(model: &Model, excused: impl Fn(SocketAddr) -> bool) -> bool {
    let lost = lookups(model).filter(|probe| probe.outcome == Outcome::Timeout);
    lost.clone().next().is_some()
        && lost
            .filter(|probe| probe.question.hop == Hop::Forwarder)
            .all(|probe| excused(probe.question.target))
}

/// It says that a packet was lost, and not through what.
fn is_vague(finding: &Finding) -> bool {
    finding.reason == PacketDropped
        || (finding.reason == FirewallBlocks && finding.scope == Scope::Undetermined)
}

struct Links<'f>(&'f mut [Finding]);

impl Links<'_> {
    fn find(&self, reason: Reason) -> Option<usize> {
        self.0
            .iter()
            .position(|finding| finding.reason == reason && finding.counts())
    }

    /// To ignore a share must not turn the probes that it takes into an outage.
    fn find_even_if_ignored(&self, reason: Reason) -> Option<usize> {
        self.0
            .iter()
            .position(|finding| finding.reason == reason && finding.severity > Severity::Info)
    }

    fn all(&self, is_wanted: impl Fn(&Finding) -> bool) -> Vec<usize> {
        (0..self.0.len())
            .filter(|&at| is_wanted(&self.0[at]))
            .collect()
    }

    fn cause_of(&self, symptom: usize) -> Option<usize> {
        self.0
            .iter()
            .position(|cause| self.0[symptom].caused_by.as_ref() == Some(&cause.id))
    }

    fn root_of(&self, symptom: usize) -> usize {
        std::iter::successors(Some(symptom), |&at| self.cause_of(at))
            .take(self.0.len())
            .last()
            .unwrap_or(symptom)
    }

    fn put_under(&mut self, symptom: usize, cause: usize) {
        if self.0[symptom].caused_by.is_none() && self.root_of(cause) != symptom {
            self.0[symptom].caused_by = Some(self.0[cause].id.clone());
        }
    }

    /// Its own fixes would lead away from the cause.
    fn absorb(&mut self, symptom: usize, cause: usize) {
        self.put_under(symptom, cause);
        if self.cause_of(symptom) == Some(cause) {
            self.0[symptom].fixes.clear();
        }
    }

    /// The same fault under another name is silenced by the same setting.
    fn ignore_with(&mut self, symptom: usize, cause: usize) {
        self.0[symptom].ignored |= self.0[cause].ignored && self.root_of(symptom) == cause;
    }

    fn cap(&mut self, at: usize, severity: Severity) {
        self.0[at].severity = self.0[at].severity.min(severity);
    }

    fn under_loss(&mut self, model: &Model, measured: &Measured, loss: &Loss) {
        let Some(lost) = self.find_even_if_ignored(QueriesLost) else {
            return;
        };
        let by_chance = |&hop: &Hop| {
            model
                .path
                .failing(hop)
                .all(|target| fails_by_chance(measured, loss, target))
        };
        let mut reasons: Vec<Reason> = HOPS
            .iter()
            .filter(|&&hop| hop != Hop::Api)
            .filter(|hop| by_chance(hop))
            .map(|&hop| reason_of(hop))
            .collect();
        let timeouts = timeouts_by_name(model);
        if !timeouts.is_empty() && timeouts.iter().all(|&lost| is_plausible(loss, lost)) {
            reasons.extend(OF_LOOKUPS);
        }
        let (symptoms, severity) = (
            self.all(|finding| reasons.contains(&finding.reason)),
            self.0[lost].severity,
        );
        for &symptom in &symptoms {
            let root = self.root_of(symptom);
            let has_other_symptom = (0..self.0.len()).any(|at| {
                at != root && at != lost && self.root_of(at) == root && !symptoms.contains(&at)
            });
            let is_dropper = matches!(
                self.0[root].reason,
                FirewallBlocks | PacketDropped | TrafficControlDrops
            );
            if root != lost && !symptoms.contains(&root) && (has_other_symptom || !is_dropper) {
                continue;
            }
            self.cap(symptom, severity);
            self.cap(root, severity);
            if is_dropper && !is_vague(&self.0[root]) && loss.suspects.culprit.is_none() {
                self.put_under(lost, root);
            } else if root != lost {
                self.absorb(root, lost);
            }
            self.ignore_with(symptom, lost);
            self.ignore_with(root, lost);
        }
    }

    fn under_slowness(&mut self, model: &Model, spell: &Spell) {
        let Some(slow) = self.find_even_if_ignored(QueriesSlow) else {
            return;
        };
        if spell.tally().answers.quantile(0.9) < Some(TOO_LATE) {
            return;
        }
        let hops: &[Hop] = if spell.goes_upstream() {
            &[Hop::Upstream]
        } else {
            &[Hop::Service, Hop::Endpoint, Hop::Cache]
        };
        let is_late = |server: SocketAddr| {
            spell.rows.iter().any(|(row, count)| {
                count.hits > 0 && [row.stream.asked, row.stream.server].contains(&Some(server))
            })
        };
        let mut reasons: Vec<Reason> = hops
            .iter()
            .filter(|&&hop| {
                model
                    .path
                    .failing(hop)
                    .all(|target| is_late(target.address))
            })
            .map(|&hop| reason_of(hop))
            .collect();
        if lookups_time_out(model, is_late) {
            reasons.extend(OF_LOOKUPS);
        }
        for symptom in
            self.all(|finding| reasons.contains(&finding.reason) && finding.caused_by.is_none())
        {
            self.cap(symptom, Severity::Warning);
            self.absorb(symptom, slow);
            self.ignore_with(symptom, slow);
        }
    }

    fn under_overload(&mut self, model: &Model, measured: &Measured, overload: &Overload) {
        let subject = overload::subject(&overload.server);
        let is_it = |finding: &Finding| {
            finding.reason == DnsServerOverloaded && finding.subject == subject && finding.counts()
        };
        let Some(&overloaded) = self.all(is_it).first() else {
            return;
        };
        let pod = &overload.server.dns.pod;
        let is_its = |target: &Target| measured.parties.is_served_by(target.address.ip(), pod);
        let is_there = |spell: &Option<Spell>| {
            spell
                .as_ref()
                .is_some_and(|spell| measured.is_at(spell, pod))
        };
        let is_symptom = |finding: &Finding| match finding.reason {
            QueriesLost => measured.is_lost_at(pod),
            QueriesSlow => is_there(&measured.slowness),
            DnsServerErrors => is_there(&measured.errors),
            DnsServiceUnreachable => true,
            DnsEndpointUnreachable => model.path.failing(Hop::Endpoint).all(is_its),
            DnsPodNotReady | DnsPodHung | NodeLocalDnsDown => finding.subject == subject,
            reason => OF_LOOKUPS.contains(&reason) && lookups_time_out(model, |_| false),
        };
        let symptoms = self.all(is_symptom);
        for &symptom in &symptoms {
            let root = self.root_of(symptom);
            if symptoms.contains(&root) || is_vague(&self.0[root]) {
                self.absorb(root, overloaded);
            }
            if self.root_of(symptom) == overloaded {
                self.0[symptom].fixes.clear();
            }
        }
    }

    /// `nearer` are tried last.
    fn yield_to_outage(&mut self, reason: Reason, spell: Option<&Spell>, nearer: &[Reason]) {
        let (Some(symptom), Some(spell)) = (self.find(reason), spell) else {
            return;
        };
        let outside = BREAKS_OUTSIDE_NAMES
            .iter()
            .filter(|_| spell.goes_upstream());
        let mut causes = outside
            .chain(&BREAKS_QUERIES)
            .chain(nearer)
            .filter_map(|&cause| self.find(cause));
        let explains = |&cause: &usize| {
            self.root_of(cause) != symptom && self.0[cause].severity >= self.0[symptom].severity
        };
        if let Some(cause) = causes.find(explains) {
            self.put_under(symptom, cause);
        }
    }
}
