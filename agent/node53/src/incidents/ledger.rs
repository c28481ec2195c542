//! Which rounds make up an incident, and which incidents are kept. Pure: the reports carry the
//! time.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use node53_diagnose::report::{Report, Status};
use node53_facts::text::clip;

use super::record::{Blip, Cause, Change, Incident, Pause};

pub const MAX_AGE: SignedDuration = SignedDuration::from_hours(30 * 24);
const MAX_INCIDENTS: u64 = 400;
const MAX_BYTES: u64 = 64 << 20;
/// A reason with this many incidents in a day is flapping, and its next ones join the last.
const FLAPPING: usize = 5;
const DAY: SignedDuration = SignedDuration::from_hours(24);
/// A fault that stays away for this long has stopped flapping, and one that is out of sight for
/// this long has ended.
const GAP: SignedDuration = SignedDuration::from_hours(1);
/// A warning that turns into a failure this soon was its first sign.
const PRELUDE: SignedDuration = SignedDuration::from_mins(5);
const MAX_CAUSES: usize = 12;
const MAX_PAUSES: usize = 50;
const MAX_BLIPS: usize = 200;
const BLIPS_PER_REASON: usize = 40;

#[derive(Default)]
pub struct Ledger {
    /// Oldest first.
    pub incidents: Vec<Incident>,
    pub blips: Vec<Blip>,
    /// Whether this agent has seen a settled round yet.
    is_watching: bool,
    /// Since when the verdict is `unknown`, while an incident of another status lasts.
    out_of_sight_since: Option<Timestamp>,
}

/// What a round did to the records.
#[derive(Default)]
pub struct Entries {
    pub changed: Vec<String>,
    /// The round's report and snapshot belong to this incident, under this number.
    pub evidence: Option<(String, u32)>,
}

/// Counts, addresses and PIDs differ from round to round while the cause stays.
fn is_same_cause(one: &Cause, other: &Cause) -> bool {
    let words = |cause: &Cause| {
        cause
            .summary
            .replace(|c: char| c.is_ascii_digit() || c == '.' || c == ',', "")
    };
    (one.status, &one.reason, &one.subject) == (other.status, &other.reason, &other.subject)
        && words(one) == words(other)
}

fn cause_of(report: &Report) -> Option<Cause> {
    let root = report.findings.iter().find(|own| {
        own.counts() && Some(own.reason) == report.reason() && own.message == report.summary
    });
    Some(Cause {
        at: root
            .and_then(|root| root.since)
            .unwrap_or(report.checked_at),
        status: report.status(),
        reason: report.reason()?.to_string(),
        subject: root.map_or(String::new(), |root| clip(&root.subject, 300)),
        summary: clip(&report.summary, 500),
        evidence: 1,
        changes: Vec::new(),
    })
}

impl Ledger {
    /// `changes` gives what changed before a cause that began at the given time.
    pub fn enter(
        &mut self,
        report: &Report,
        changes: impl FnOnce(Timestamp) -> Vec<Change>,
    ) -> Entries {
        let (now, mut entries) = (report.checked_at, Entries::default());
        let mut cause = cause_of(report);
        let mut open = self.incidents.iter().position(|own| own.ended_at.is_none());
        if let Some(incident) = open.map(|index| &mut self.incidents[index]) {
            // Losing sight of a fault for a while does not end it.
            let is_out_of_sight =
                report.status() == Status::Unknown && incident.status != Status::Unknown;
            self.out_of_sight_since =
                is_out_of_sight.then(|| self.out_of_sight_since.unwrap_or(now));
            if self
                .out_of_sight_since
                .is_some_and(|since| now.duration_since(since) < GAP)
            {
                return entries;
            }
            let is_unseen = self.out_of_sight_since.take().is_some() || !self.is_watching;
            if !cause
                .as_ref()
                .is_some_and(|cause| goes_on(incident, cause, self.is_watching))
            {
                (incident.ended_at, incident.ended_unseen) =
                    (Some(now.max(incident.started_at)), is_unseen);
                entries.changed.push(incident.id.clone());
                open = None;
            }
            // A cause that was there all along takes over only now.
            cause
                .iter_mut()
                .filter(|own| own.at <= last_cause_at(incident))
                .for_each(|own| own.at = now);
        }
        self.is_watching = true;
        let Some(cause) = cause else { return entries };
        let index = open.unwrap_or_else(|| self.begin(report, &cause, &mut entries));
        let incident = &mut self.incidents[index];
        if let Some(number) = add_cause(incident, report, cause, changes) {
            entries.changed.push(incident.id.clone());
            entries.evidence = Some((incident.id.clone(), number));
        }
        entries
    }

    /// Takes in what is on disk. Only the latest incident can still last; returns the IDs of those
    /// that it ends.
    pub fn restore(&mut self, stored: Vec<Incident>) -> Vec<String> {
        self.incidents.extend(stored);
        self.incidents.sort_by_key(|own| own.started_at);
        let mut open: Vec<&mut Incident> = self
            .incidents
            .iter_mut()
            .filter(|own| own.ended_at.is_none())
            .collect();
        let end = open.pop().map(|latest| latest.started_at);
        open.iter_mut()
            .for_each(|own| (own.ended_at, own.ended_unseen) = (end, true));
        open.iter().map(|own| own.id.clone()).collect()
    }

    /// Returns its index.
    fn begin(&mut self, report: &Report, cause: &Cause, entries: &mut Entries) -> usize {
        let is_alike = |own: &Incident| (own.status, &own.reason) == (cause.status, &cause.reason);
        let today = self
            .incidents
            .iter()
            .filter(|own| is_alike(own) && cause.at.duration_since(own.started_at).abs() < DAY);
        let has_just_ended =
            |own: &Incident| cause.at.duration_since(own.last_active_at(cause.at)).abs() < GAP;
        let last = self
            .incidents
            .iter()
            .rposition(|own| is_alike(own) && has_just_ended(own));
        if let Some(index) = last.filter(|_| today.count() >= FLAPPING) {
            let incident = &mut self.incidents[index];
            let pause = incident.ended_at.take().map(|from| Pause {
                from,
                to: cause.at.max(from),
            });
            incident.pauses.extend(pause);
            incident
                .pauses
                .drain(..incident.pauses.len().saturating_sub(MAX_PAUSES));
            (incident.recurrences, incident.ended_unseen) =
                (incident.recurrences.saturating_add(1), false);
            entries.changed.push(incident.id.clone());
            return index;
        }
        let time = id_for(cause.at);
        let mut ids =
            std::iter::once(time.clone()).chain((2..).map(|number| format!("{time}-{number}")));
        self.incidents.push(Incident {
            id: ids
                .find(|id| self.incidents.iter().all(|own| own.id != *id))
                .unwrap_or_default(),
            status: cause.status,
            reason: cause.reason.clone(),
            scope: report.scope(),
            summary: cause.summary.clone(),
            started_at: cause.at,
            ended_at: None,
            ended_unseen: false,
            causes: Vec::new(),
            recurrences: 0,
            pauses: Vec::new(),
        });
        self.incidents.len() - 1
    }

    pub fn add_blips(&mut self, blips: impl IntoIterator<Item = Blip>) {
        for blip in blips {
            let alike: Vec<usize> = (0..self.blips.len())
                .filter(|&index| self.blips[index].reason == blip.reason)
                .collect();
            if alike.len() >= BLIPS_PER_REASON {
                self.blips.remove(alike[0]);
            }
            self.blips.push(blip);
        }
        self.blips.sort_by_key(|blip| blip.started_at);
        self.blips
            .drain(..self.blips.len().saturating_sub(MAX_BLIPS));
    }

    pub fn evict_blips(&mut self, now: Timestamp) {
        self.blips
            .retain(|own| now.duration_since(own.ended_at) <= MAX_AGE);
    }

    /// Drops what is past the limits, and returns its IDs. `bytes` has the size of each incident's
    /// files. Without the time, nothing is too old.
    pub fn evict(&mut self, bytes: &BTreeMap<String, u64>, now: Option<Timestamp>) -> Vec<String> {
        let mut evicted = Vec::new();
        let size = |own: &Incident| bytes.get(&own.id).copied().unwrap_or_default();
        while let Some(index) = (self.incidents.iter())
            .position(|own| {
                now.is_some_and(|now| now.duration_since(own.last_active_at(now)) > MAX_AGE)
            })
            .or_else(|| self.surplus(MAX_BYTES, size))
            .or_else(|| self.surplus(MAX_INCIDENTS, |_| 1))
        {
            evicted.push(self.incidents.remove(index).id);
        }
        // Files whose record cannot be read have their age in their name.
        let oldest = now.map_or(String::new(), |now| id_for(now - MAX_AGE));
        let is_orphan = |id: &&String| self.incidents.iter().all(|own| own.id != **id);
        evicted.extend(
            bytes
                .keys()
                .filter(|id| **id < oldest)
                .filter(is_orphan)
                .cloned(),
        );
        evicted
    }

    /// The oldest that has ended; of one reason, where that takes more than its share of the room.
    fn surplus(&self, limit: u64, weight: impl Fn(&Incident) -> u64) -> Option<usize> {
        let mut by_reason: BTreeMap<&str, u64> = BTreeMap::new();
        self.incidents
            .iter()
            .for_each(|own| *by_reason.entry(&own.reason).or_default() += weight(own));
        if by_reason.values().sum::<u64>() <= limit {
            return None;
        }
        let has_ended = |own: &Incident| own.ended_at.is_some();
        let of_glutton =
            |own: &Incident| has_ended(own) && by_reason[own.reason.as_str()] > limit / 4;
        self.incidents
            .iter()
            .position(of_glutton)
            .or_else(|| self.incidents.iter().position(has_ended))
    }
}

fn id_for(start: Timestamp) -> String {
    start.strftime("%Y%m%d-%H%M%S").to_string()
}

fn last_cause_at(incident: &Incident) -> Timestamp {
    incident
        .causes
        .last()
        .map_or(incident.started_at, |cause| cause.at)
}

/// An outage under a warning of long standing is an incident of its own.
fn goes_on(incident: &Incident, cause: &Cause, was_watched: bool) -> bool {
    let has_reason = incident.causes.iter().any(|own| own.reason == cause.reason);
    match (incident.status, cause.status) {
        _ if !was_watched && !has_reason => false,
        (before, now) if before == now => true,
        (Status::Warning, Status::Failing) => {
            cause.at.duration_since(incident.started_at) < PRELUDE
        }
        _ => false,
    }
}

/// Returns the number for its evidence, unless the incident has had this cause.
fn add_cause(
    incident: &mut Incident,
    report: &Report,
    mut cause: Cause,
    changes: impl FnOnce(Timestamp) -> Vec<Change>,
) -> Option<u32> {
    let is_worse = cause.status > incident.status;
    let is_full = incident.causes.len() >= MAX_CAUSES && !is_worse;
    if is_full
        || incident
            .causes
            .iter()
            .any(|known| is_same_cause(known, &cause))
    {
        return None;
    }
    if is_worse {
        (incident.status, incident.scope) = (cause.status, report.scope());
        (incident.reason, incident.summary) = (cause.reason.clone(), cause.summary.clone());
    }
    cause.evidence = incident.causes.len() as u32 + 1;
    cause.changes = changes(cause.at);
    cause.changes.retain(|own| {
        incident
            .causes
            .iter()
            .all(|known| !known.changes.contains(own))
    });
    incident.causes.push(cause);
    Some(incident.causes.len() as u32)
}

#[cfg(test)]
mod tests {
    use node53_diagnose::{
        report::{Reason, Scope},
        scenario::with_headline,
    };

    use super::*;

    /// A capital letter is a failure, a small one a warning, `.` a healthy round and `?` an unknown
    /// one.
    fn play(ledger: &mut Ledger, first_minute: i64, rounds: &str) -> usize {
        let mut pieces_of_evidence = 0;
        for (minute, letter) in (first_minute..).zip(rounds.chars()) {
            let report = Report::incomplete(
                "n",
                Timestamp::from_second(minute * 60).unwrap(),
                &format!("{minute} lost"),
            );
            let (status, reason) = match letter {
                '.' => (Status::Ok, None),
                '?' => (Status::Unknown, report.reason()),
                'F' => (Status::Failing, Some(Reason::FirewallBlocks)),
                'K' => (Status::Failing, Some(Reason::KubeletDown)),
                _ => (Status::Warning, Some(Reason::BreaksAtReboot)),
            };
            let report = with_headline(report, status, reason, Some(Scope::Undetermined));
            pieces_of_evidence += ledger
                .enter(&report, |_| Vec::new())
                .evidence
                .iter()
                .count();
        }
        pieces_of_evidence
    }

    fn timeline(ledger: &Ledger) -> Vec<String> {
        let minute = |at: Timestamp| (at.as_second() / 60).to_string();
        let line = |own: &Incident| {
            let end = own.ended_at.map(minute).unwrap_or_default();
            format!(
                "{} {}-{end} {}",
                own.reason,
                minute(own.started_at),
                own.causes.len()
            )
        };
        ledger.incidents.iter().map(line).collect()
    }

    fn timeline_of(rounds: &str) -> Vec<String> {
        let mut ledger = Ledger::default();
        play(&mut ledger, 0, rounds);
        timeline(&ledger)
    }

    #[test]
    fn an_incident_lasts_through_a_change_of_cause_and_a_loss_of_sight() {
        assert_eq!(
            timeline_of(".FFK?KF.F"),
            ["FirewallBlocks 1-7 2", "FirewallBlocks 8- 1"]
        );
        assert_eq!(timeline_of(".??."), ["InspectionIncomplete 1-3 1"]);
    }

    #[test]
    fn an_hour_out_of_sight_ends_an_incident() {
        assert_eq!(
            timeline_of(&format!("F{}", "?".repeat(62))),
            ["FirewallBlocks 0-61 1", "InspectionIncomplete 61- 1"]
        );
    }

    #[test]
    fn an_outage_long_after_the_flapping_has_evidence_of_its_own() {
        let mut ledger = Ledger::default();
        assert_eq!(play(&mut ledger, 0, &"F.".repeat(10)), FLAPPING);
        assert_eq!(play(&mut ledger, 200, "F."), 1);
    }

    #[test]
    fn an_outage_is_one_with_its_first_sign_and_apart_from_an_old_warning() {
        assert_eq!(timeline_of(".wF."), ["FirewallBlocks 1-3 2"]);
        assert_eq!(
            timeline_of("wwwwwwFw"),
            [
                "BreaksAtReboot 0-6 1",
                "FirewallBlocks 6-7 1",
                "BreaksAtReboot 7- 1"
            ]
        );
    }

    #[test]
    fn after_a_restart_an_incident_goes_on_or_has_ended_unseen() {
        for (rounds, has_ended) in [("F", false), (".", true), ("K", true)] {
            let mut before = Ledger::default();
            play(&mut before, 0, "F");
            let mut ledger = Ledger::default();
            ledger.restore(before.incidents);
            play(&mut ledger, 10, rounds);
            assert_eq!(
                (
                    ledger.incidents[0].ended_at.is_some(),
                    ledger.incidents[0].ended_unseen
                ),
                (has_ended, has_ended)
            );
        }
    }

    #[test]
    fn a_week_of_flapping_pushes_nothing_out() {
        let mut ledger = Ledger::default();
        play(&mut ledger, 0, "K.");
        let pieces = play(&mut ledger, 2, &"F.".repeat(7 * 24 * 30));
        assert_eq!(
            (pieces, ledger.incidents.len()),
            (7 * FLAPPING, 1 + 7 * FLAPPING)
        );
        let outages: u32 = ledger.incidents[1..]
            .iter()
            .map(|own| own.recurrences + 1)
            .sum();
        assert_eq!(outages, 7 * 24 * 30);
        let bytes = ledger
            .incidents
            .iter()
            .map(|own| (own.id.clone(), 4 << 20))
            .collect();
        assert_eq!(
            ledger
                .evict(&bytes, Timestamp::from_second(7 * 86_400).ok())
                .len(),
            20
        );
        assert_eq!(timeline(&ledger)[0], "KubeletDown 0-1 1");
    }

    #[test]
    fn old_incidents_go_and_one_that_lasts_stays() {
        let mut ledger = Ledger::default();
        play(&mut ledger, 0, "K.w");
        assert_eq!(
            ledger.evict(&BTreeMap::new(), Timestamp::from_second(29 * 86_400).ok()),
            [""; 0]
        );
        assert_eq!(
            ledger.evict(&BTreeMap::new(), Timestamp::from_second(31 * 86_400).ok()),
            ["19700101-000000"]
        );
        assert_eq!(timeline(&ledger), ["BreaksAtReboot 2- 1"]);
    }
}
