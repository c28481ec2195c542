//! What each check has verified, and what was out of its sight. Faults are the detectors' to find.

mod cluster_dns;
mod cni;
mod host;
mod joining;
mod lookup;
mod network;
mod path;
mod traffic;

use node53_facts::{ErrorKind, Fact, Unreadable, text::escaped};

use crate::{
    hypothesis::Hypothesis,
    model::Model,
    report::{Check, CheckId, Report, Selection, Status},
};

/// What a check comes to when it could read all that it needs.
enum Coverage {
    Verified(String),
    Skipped(String),
}

fn skipped(why: &str) -> Result<Coverage, Unreadable> {
    Ok(Coverage::Skipped(why.to_owned()))
}

/// The evidence that a check had to do without. It is kept even when the check ends `unknown`.
#[derive(Default)]
struct Notes(Vec<String>);

impl Notes {
    fn optional<'a, T>(&mut self, what: &str, fact: &'a Fact<T>) -> Option<&'a T> {
        if let Some(error) = fact.error() {
            self.unverified(format!("{what} ({error})"));
        }
        fact.get()
    }

    fn unread<'e>(&mut self, errors: impl IntoIterator<Item = &'e Unreadable>) {
        for error in errors {
            self.unverified(format!("{} ({})", error.what, error.cause));
        }
    }

    fn unverified(&mut self, what: impl AsRef<str>) {
        let what = escaped(what);
        if !self.0.contains(&what) {
            self.0.push(what);
        }
    }
}

/// Fills in the report's `checks` as they stand before any finding counts. `unread` is what kept
/// detectors from telling.
pub fn describe(
    model: &Model,
    selection: &Selection,
    hypotheses: &[Hypothesis],
    unread: &[(CheckId, Unreadable)],
    report: &mut Report,
) {
    for &id in CheckId::all() {
        let mut notes = Notes::default();
        let mut coverage = if selection.includes(id) {
            cover(id, model, hypotheses, &mut notes)
        } else {
            skipped("switched off")
        };
        if let (Ok(_), Some((_, error))) =
            (&coverage, unread.iter().find(|(check, _)| *check == id))
        {
            coverage = Err(error.clone());
        }
        let (status, summary) = match coverage {
            Ok(Coverage::Verified(summary)) => (Status::Ok, summary),
            Ok(Coverage::Skipped(summary)) => (Status::Skipped, summary),
            Err(error)
                if model.facts.agent_is_root || error.kind != ErrorKind::PermissionDenied =>
            {
                (Status::Unknown, error.to_string())
            }
            Err(error) => {
                report.hint = Some("run node53 with sudo to read the rest".to_owned());
                (Status::Unknown, format!("{error}; that takes root"))
            }
        };
        let summary = escaped(summary);
        report.checks.push(Check {
            id,
            status,
            apart_from_findings: (status, summary.clone()),
            summary,
            unverified: notes.0,
        });
    }
}

fn cover(
    id: CheckId,
    model: &Model,
    hypotheses: &[Hypothesis],
    notes: &mut Notes,
) -> Result<Coverage, Unreadable> {
    match id {
        CheckId::Port53 => host::port53(model, notes),
        CheckId::Bind => host::bind(model, hypotheses, notes),
        CheckId::Rootless => host::rootless(model, notes),
        CheckId::Resolver => host::resolver(model, hypotheses, notes),
        CheckId::Cni => cni::cover(model, notes),
        _ if !model.is_member() => joining::cover(id, model, notes),
        CheckId::ClusterDns => cluster_dns::cover(model, notes),
        CheckId::Path => path::cover(model, hypotheses, notes),
        CheckId::Network => network::cover(model, hypotheses, notes),
        CheckId::Lookup => lookup::cover(model, hypotheses, notes),
        CheckId::Traffic => traffic::cover(model, notes),
    }
}
