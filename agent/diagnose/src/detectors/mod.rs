//! From facts to a report, with a folder for each check.

/// Makes a constant of each catalogue entry, named as its reason: what it means, how it is detected,
/// and the fix. Error texts follow, as `"who prints it": "text"`.
macro_rules! entries {
    ($($reason:ident => $meaning:literal, $detection:literal, $fix:literal $(, $source:literal: $text:literal)*;)*) => {$(
        #[allow(non_upper_case_globals)]
        pub(crate) const $reason: $crate::report::Entry = $crate::report::Entry {
            reason: $crate::report::Reason::$reason,
            check: None,
            meaning: $meaning,
            detection: $detection,
            fix: $fix,
            error_texts: &[$($crate::report::ErrorText { source: $source, text: $text }),*],
        };
    )*};
}

mod bind;
mod causes;
mod cluster_dns;
mod cni;
mod commands;
mod corefile_words;
mod holders;
mod incomplete;
mod kubelet_setting;
mod lifecycle;
pub mod list;
mod lookup;
mod network;
mod node_facts;
mod path;
mod port53;
mod preconditions;
mod remarks;
mod resolver;
mod rootless;
mod steps;
#[cfg(test)]
mod tests;
mod trace_words;
mod traffic;
pub mod why;

use node53_facts::{ErrorKind, Fact, Facts, Unreadable, text::escaped};

use crate::{
    model::{Model, trace::Obstacle, traffic::Measured},
    report::{Check, CheckId, Finding, Reason, Report, Selection, Severity, Status},
};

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
        let what = escaped(what);
        if !self.unverified.contains(&what) {
            self.unverified.push(what);
        }
    }
}

type Outcome = Result<Verdict, Unreadable>;

fn run(id: CheckId, model: &Model, measured: Option<&Measured>, notes: &mut Notes) -> Outcome {
    match id {
        CheckId::Port53 => port53::check(model, notes),
        CheckId::Bind => bind::check(model, notes),
        CheckId::Rootless => rootless::check(model, notes),
        CheckId::Cni => cni::check(model, notes),
        CheckId::Resolver => resolver::check(model, notes),
        CheckId::ClusterDns => cluster_dns::check(model, notes),
        CheckId::Path => path::check(model, notes),
        CheckId::Network => network::check(model, measured, notes),
        CheckId::Lookup => lookup::check(model, notes),
        CheckId::Traffic => traffic::check(model, measured, notes),
    }
}

/// The firewall's and the routing rules that stop a probe, each as its own tool prints it.
pub fn rules_in_the_way(facts: &Facts) -> Vec<String> {
    let (model, mut rules) = (Model::new(facts), Vec::new());
    for attempt in model
        .path
        .targets
        .iter()
        .flat_map(|target| target.failed_attempts())
    {
        let blocking = attempt.walked.iter().flat_map(|walked| &walked.blocking);
        rules.extend(blocking.map(|hit| format!("{} ({})", hit.quoted(), hit.place())));
        if let Some(Obstacle::Route(fault)) = attempt
            .traced
            .as_ref()
            .and_then(|traced| traced.obstacle.as_ref())
        {
            rules.extend(
                fault
                    .rule
                    .filter(|_| fault.is_by_policy())
                    .map(|rule| format!("ip rule {}", trace_words::of_rule(rule))),
            );
        }
    }
    rules.sort();
    rules.dedup();
    rules
}

pub fn diagnose(facts: &Facts, selection: &Selection) -> Report {
    let model = &Model::new(facts);
    let measured = Measured::of(model);
    let mut report = Report::incomplete(&facts.node_name, facts.collected_at, "");
    report.booted_at = facts
        .booted_at
        .and_then(|at| jiff::Timestamp::from_second(at.as_second()).ok());
    report.node = node_facts::describe(model);
    report.path = path::describe(model);
    report.tested = path::tested(model);
    let mut explained = Vec::new();
    for &id in CheckId::all() {
        let mut notes = Notes::default();
        let outcome = if selection.includes(id) {
            let outcome = run(id, model, measured.as_ref(), &mut notes);
            notes.add_all(remarks::findings(id, facts));
            outcome
        } else {
            Ok(Verdict::Skipped("switched off".to_owned()))
        };
        let (status, summary) = match outcome {
            Ok(Verdict::Verified(summary)) => (Status::Ok, escaped(summary)),
            Ok(Verdict::Skipped(summary)) => (Status::Skipped, escaped(summary)),
            Err(error) if facts.agent_is_root || error.kind != ErrorKind::PermissionDenied => {
                (Status::Unknown, escaped(error.to_string()))
            }
            Err(error) => {
                report.hint = Some("run node53 with sudo to read the rest".to_owned());
                (
                    Status::Unknown,
                    escaped(format!("{error}; that takes root")),
                )
            }
        };
        let apart_from_findings = (status, summary.clone());
        report.checks.push(Check {
            id,
            status,
            summary,
            unverified: notes.unverified,
            apart_from_findings,
        });
        report.findings.extend(notes.findings);
        explained.extend(notes.explains);
    }
    lifecycle::explain(model, &mut report.findings);
    for finding in &mut report.findings {
        preconditions::enforce(model, finding);
        commands::use_own_kubectl(facts, finding);
        finding.ignored = selection.ignore.contains(&finding.reason);
        if !model.is_member() {
            finding.severity = finding.severity.min(Severity::Warning);
        }
    }
    causes::link(&mut report.findings, &explained);
    if let Some(measured) = &measured {
        traffic::link(model, measured, &mut report.findings);
    }
    report.conclude();
    report
}
