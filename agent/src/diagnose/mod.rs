//! From facts to a report. Pure: no I/O and no clock, so the same facts give the same report anywhere.

mod bind;
mod bind_fixes;
pub mod bind_rules;
mod causes;
mod cluster_dns;
mod cni;
mod commands;
mod dns_pods;
mod holders;
pub mod hops;
mod kubelet_setting;
mod network;
mod node_facts;
mod path;
mod port53;
mod remarks;
mod resolver;
mod rootless;
#[cfg(test)]
pub(crate) mod tests;

pub use self::network::is_gone;
use crate::{
    facts::{Fact, Facts, Unreadable},
    report::{Check, CheckId, Finding, Reason, Report, Severity, Status},
    text::inert,
};

/// Which checks run, and which reasons stay out of the verdict.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Selection {
    pub only: Vec<CheckId>,
    pub skip: Vec<CheckId>,
    pub ignore: Vec<Reason>,
}

impl Selection {
    pub fn includes(&self, check: CheckId) -> bool {
        (self.only.is_empty() || self.only.contains(&check)) && !self.skip.contains(&check)
    }
}

/// What a check returns when it could read all that it needs.
enum Verdict {
    Verified(String),
    Skipped(String),
}

/// What a check gathers on the way. It is kept even when the check ends `unknown`.
#[derive(Default)]
struct Notes {
    findings: Vec<Finding>,
    unverified: Vec<String>,
    /// The symptoms that its own findings explain, where a table of reasons cannot say.
    explains: Vec<(Reason, String)>,
}

impl Notes {
    fn add(&mut self, finding: Finding) {
        if self.findings.iter().all(|known| known.id != finding.id) {
            self.findings.push(finding);
        }
    }

    fn add_all(&mut self, findings: impl IntoIterator<Item = Finding>) {
        findings.into_iter().for_each(|finding| self.add(finding));
    }

    /// Evidence that the check can do without.
    fn optional<'a, T>(&mut self, what: &str, fact: &'a Fact<T>) -> Option<&'a T> {
        if let Some(error) = fact.error() {
            self.unverified(format!("{what} ({error})"));
        }
        fact.get()
    }

    fn unverified(&mut self, what: impl AsRef<str>) {
        let what = inert(what);
        if !self.unverified.contains(&what) {
            self.unverified.push(what);
        }
    }
}

type Outcome = Result<Verdict, Unreadable>;

fn run(id: CheckId, facts: &Facts, notes: &mut Notes) -> Outcome {
    match id {
        CheckId::Port53 => port53::check(facts, notes),
        CheckId::Bind => bind::check(facts, notes),
        CheckId::Rootless => rootless::check(facts, notes),
        CheckId::Cni => cni::check(facts, notes),
        CheckId::Resolver => resolver::check(facts, notes),
        CheckId::ClusterDns => cluster_dns::check(facts, notes),
        CheckId::Path => path::check(facts, notes),
        CheckId::Network => network::check(facts, notes),
    }
}

pub fn diagnose(facts: &Facts, selection: &Selection) -> Report {
    let sent = facts.probes.items();
    let corrected = network::stops_every_client(facts).then(|| hops::without_dns_witnesses(facts));
    let facts = corrected.as_ref().unwrap_or(facts);
    let mut report = Report::incomplete(&facts.node_name, facts.collected_at, "");
    report.booted_at = facts.booted_at.and_then(|at| jiff::Timestamp::from_second(at.as_second()).ok());
    report.node = node_facts::describe(facts);
    report.path = path::describe(facts, sent);
    let mut explained = Vec::new();
    for &id in CheckId::all() {
        let mut notes = Notes::default();
        let outcome = if selection.includes(id) {
            let outcome = run(id, facts, &mut notes);
            notes.add_all(remarks::findings(id, facts));
            outcome
        } else {
            Ok(Verdict::Skipped("switched off".to_owned()))
        };
        let (status, summary) = match outcome {
            Ok(Verdict::Verified(summary)) => (Status::Ok, inert(summary)),
            Ok(Verdict::Skipped(summary)) => (Status::Skipped, inert(summary)),
            Err(error) if facts.agent_is_root || !error.cause.contains("os error 13") => {
                (Status::Unknown, inert(error.to_string()))
            }
            Err(error) => {
                report.hint = Some("run node53 with sudo to read the rest".to_owned());
                (Status::Unknown, inert(format!("{error}; that takes root")))
            }
        };
        let apart_from_findings = (status, summary.clone());
        report.checks.push(Check { id, status, summary, unverified: notes.unverified, apart_from_findings });
        report.findings.extend(notes.findings);
        explained.extend(notes.explains);
    }
    for finding in &mut report.findings {
        commands::use_own_kubectl(facts, finding);
        finding.ignored = selection.ignore.contains(&finding.reason);
        if !is_member(facts) {
            finding.severity = finding.severity.min(Severity::Warning);
        }
    }
    causes::link(&mut report.findings, &explained);
    report.conclude();
    report
}

/// A host that has not joined is judged as one that is about to.
fn is_member(facts: &Facts) -> bool {
    !facts.joined_at.is_absent()
}
