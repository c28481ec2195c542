//! Keeps a moment's trouble out of the verdict. The last state and the time go in.

pub mod events;
pub mod readiness;

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use jiff::Timestamp;

use crate::report::{CheckId, Finding, Report, Selection, Severity, Status};

/// Rounds start a little late or early; one that is due at 20 s counts as 20 s.
const SLACK: Duration = Duration::from_millis(50);

/// How long a finding must last before it counts, and be gone before it clears.
#[derive(Clone, Copy)]
pub struct Timers {
    pub fail_after: Duration,
    pub clear_after: Duration,
    /// The node booted or joined less than `--startup-grace` ago.
    pub node_is_starting: bool,
}

/// A finding's step between rounds: it waits to count, starts to count, or has cleared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Pending,
    Counted,
    Cleared,
}

/// A finding at one severity: a turn for the worse waits its time like a new finding.
struct Tracked {
    finding: Finding,
    /// The time up to each round that saw it again. A round that looked and did not adds nothing.
    seen_for: Duration,
    last_seen: Duration,
    /// The last round that could have seen it. One that could not is no evidence either way.
    last_in_sight: Duration,
}

/// What the rounds themselves have shown, before any debouncing.
#[derive(Clone, Copy, Default, PartialEq)]
enum Health {
    #[default]
    NeverShown,
    Shown,
    /// Every round since then was `failing` or `unknown`.
    InDoubtSince(Duration),
}

/// The daemon's memory of findings across rounds, which keeps brief faults out of the status.
#[derive(Default)]
pub struct Debouncer {
    tracked: Vec<Tracked>,
    health: Health,
    /// Each check's last state that was not `unknown`.
    last_states: HashMap<CheckId, (Status, String)>,
    /// A check is `unknown` in this round, and still shows its last state.
    holds_unknown: bool,
    /// Some round has had no failure pending.
    has_settled: bool,
}

impl Debouncer {
    /// Rewrites a round's report as the daemon shows it. `now` is any monotonic time.
    pub fn apply(
        &mut self,
        report: &mut Report,
        now: Duration,
        timers: Timers,
    ) -> Vec<(Change, Finding)> {
        self.health = match self.health {
            _ if report.status().is_healthy() => Health::Shown,
            Health::Shown => Health::InDoubtSince(now),
            other => other,
        };
        self.holds_unknown = false;
        if report.checks.is_empty() {
            return Vec::new();
        }
        let may_look_healthy = match self.health {
            Health::NeverShown => false,
            Health::Shown => true,
            Health::InDoubtSince(since) => !has_passed(timers.fail_after, since, now),
        };
        let mut changes = self.clear_unseen(report, now, timers);
        for finding in std::mem::take(&mut report.findings) {
            changes.extend(self.track(finding, report.checked_at, now, timers));
        }

        let is_recent =
            |known: &&Tracked| now.saturating_sub(known.last_in_sight) < timers.fail_after + SLACK;
        report.findings = self
            .tracked
            .iter()
            .filter(is_recent)
            .map(|known| known.finding.clone())
            .collect();
        self.hold_unknown(report, may_look_healthy);
        self.withhold_ok(report, may_look_healthy && !timers.node_is_starting);
        report.findings.sort_by_key(|finding| {
            (
                finding.id.clone(),
                !finding.counts(),
                Reverse(finding.severity()),
            )
        });
        report
            .findings
            .dedup_by(|later, first| later.id == first.id);
        report.conclude();
        changes
    }

    fn clear_unseen(
        &mut self,
        report: &Report,
        now: Duration,
        timers: Timers,
    ) -> Vec<(Change, Finding)> {
        let is_gone = |known: &mut Tracked| {
            let is_seen = report
                .findings
                .iter()
                .any(|finding| is_same(finding, &known.finding));
            if is_seen || !is_in_sight(report, known.finding.check) {
                return false;
            }
            known.last_in_sight = now;
            has_passed(timers.clear_after, known.last_seen, now)
        };
        self.tracked
            .extract_if(.., is_gone)
            .map(|known| (Change::Cleared, known.finding))
            .collect()
    }

    fn track(
        &mut self,
        mut finding: Finding,
        at: Timestamp,
        now: Duration,
        timers: Timers,
    ) -> Option<(Change, Finding)> {
        let position = self
            .tracked
            .iter()
            .position(|known| is_same(&finding, &known.finding));
        let known = position.map(|position| self.tracked.remove(position));
        // A symptom does not count before its cause.
        let head_start = finding
            .caused_by()
            .map_or(finding.measured_for, |_| Duration::ZERO);
        let seen_for = known.as_ref().map_or(head_start, |known| {
            known.seen_for + now.saturating_sub(known.last_in_sight)
        });
        let was_pending = known.as_ref().map(|known| known.finding.pending);
        let in_grace = timers.node_is_starting && finding.reason.is_normal_at_start();
        let too_young = seen_for + SLACK < timers.fail_after || in_grace;
        finding.pending =
            was_pending != Some(false) && too_young && finding.severity() != Severity::Info;
        finding.since = known.and_then(|known| known.finding.since).or(Some(at));
        let change = if finding.pending {
            Change::Pending
        } else {
            Change::Counted
        };
        let news = (was_pending != Some(finding.pending)).then(|| (change, finding.clone()));
        self.tracked.push(Tracked {
            finding,
            seen_for,
            last_seen: now,
            last_in_sight: now,
        });
        news
    }

    /// A pending failure leaves the last verdict standing. After a start there is none, and `ok`
    /// has not been earned.
    fn withhold_ok(&mut self, report: &mut Report, may_look_healthy: bool) {
        let Some(doubt) = report.pending_failure().cloned() else {
            self.has_settled = true;
            return;
        };
        if self.has_settled && may_look_healthy {
            return;
        }
        let mut checks = report.checks.iter_mut();
        if let Some(check) = checks.find(|check| check.id == doubt.check) {
            check.apart_from_findings = (
                Status::Unknown,
                format!("not yet confirmed: {}", doubt.message),
            );
        }
    }

    /// A check that loses sight of something, as while the runtime restarts, keeps its last state
    /// for a while.
    fn hold_unknown(&mut self, report: &mut Report, may_look_healthy: bool) {
        for check in &mut report.checks {
            if check.apart_from_findings.0 != Status::Unknown {
                self.last_states
                    .insert(check.id, check.apart_from_findings.clone());
            } else if may_look_healthy && let Some(last) = self.last_states.get(&check.id) {
                let (_, cause) = std::mem::replace(&mut check.apart_from_findings, last.clone());
                check
                    .unverified
                    .push(format!("its state in the last round ({cause})"));
                self.holds_unknown = true;
            }
        }
    }

    /// Applies a new configuration to the findings that linger.
    pub fn reselect(&mut self, selection: &Selection) {
        self.tracked
            .retain(|known| selection.includes(known.finding.check));
        let mut ignored: Vec<String> = Vec::new();
        // Causes come before their symptoms.
        self.tracked
            .sort_by_key(|known| known.finding.caused_by().is_some());
        for Tracked { finding, .. } in &mut self.tracked {
            let has_ignored_cause = ignored.iter().any(|id| finding.caused_by() == Some(id));
            finding.ignored = selection.ignore.contains(&finding.reason) || has_ignored_cause;
            ignored.extend(finding.ignored.then(|| finding.id.clone()));
        }
    }

    pub fn holds_unknown(&self) -> bool {
        self.holds_unknown
    }

    /// Whether the last round itself found the node healthy.
    pub fn has_seen_health(&self) -> bool {
        self.health == Health::Shown
    }
}

fn has_passed(span: Duration, since: Duration, now: Duration) -> bool {
    now.saturating_sub(since) + SLACK >= span
}

fn is_same(one: &Finding, other: &Finding) -> bool {
    one.id == other.id && one.severity() == other.severity()
}

/// Whether the round could have seen a finding of this check.
fn is_in_sight(report: &Report, id: CheckId) -> bool {
    let needs_probes = matches!(id, CheckId::Network | CheckId::Lookup | CheckId::Traffic);
    let mut needed = report
        .checks
        .iter()
        .filter(|check| check.id == id || (needs_probes && check.id == CheckId::Path));
    needed.all(|check| check.apart_from_findings.0 != Status::Unknown)
}

#[cfg(test)]
mod tests;
