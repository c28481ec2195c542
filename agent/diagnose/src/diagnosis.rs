//! From facts to a report: the model, the detectors, the verdict, and the wording of fixes.

use node53_facts::{Facts, Unreadable};

use crate::{
    checks,
    detectors::{self, Detector, list::DETECTORS, node_facts, path},
    hypothesis::Hypothesis,
    model::Model,
    report::{CheckId, Report, Selection},
    verdict,
};

/// The report that these facts give, anywhere and at any time.
pub fn diagnose(facts: &Facts, selection: &Selection) -> Report {
    diagnose_with(DETECTORS, facts, selection)
}

pub(crate) fn diagnose_with(
    detectors: &[Detector],
    facts: &Facts,
    selection: &Selection,
) -> Report {
    let model = &Model::whole(facts);
    let (mut hypotheses, unread) = detect(detectors, model, selection);
    let mut report = Report::incomplete(&facts.node_name, facts.collected_at, "");
    report.booted_at = facts
        .booted_at
        .and_then(|at| jiff::Timestamp::from_second(at.as_second()).ok());
    report.node = node_facts::describe(model);
    report.path = path::describe(model);
    report.all_clear = path::all_clear(model, selection);
    report.pods_resolve = model.path.resolves_for_pods();
    checks::describe(model, selection, &hypotheses, &unread, &mut report);
    for hypothesis in &mut hypotheses {
        detectors::word_fixes(model, hypothesis);
    }
    report.findings = verdict::of_node(model, hypotheses, &selection.ignore);
    report.conclude();
    report
}

/// The faults, then a symptom for each hop that fails; and what kept a detector from telling.
fn detect(
    detectors: &[Detector],
    model: &Model,
    selection: &Selection,
) -> (Vec<Hypothesis>, Vec<(CheckId, Unreadable)>) {
    let (mut found, mut unread) = (Vec::new(), Vec::new());
    for &Detector { check, detect } in detectors
        .iter()
        .filter(|detector| selection.includes(detector.check))
    {
        match detect(model) {
            Ok(own) => found.extend(own.into_iter().map(|own| Hypothesis { check, ..own })),
            Err(error) => unread.push((check, error)),
        }
    }
    found.retain(|hypothesis| model.is_member() || hypothesis.reason.applies_before_joining());
    if let Some(doubt) = model.doubt_of_membership() {
        found
            .iter_mut()
            .for_each(|hypothesis| hypothesis.unread.push(doubt.clone()));
    }
    unread.sort_by_key(|(_, error)| error.to_string());
    let mut hypotheses = verdict::sift(found);
    if selection.includes(CheckId::Path) && model.is_member() {
        hypotheses.extend(path::symptoms::of(model, &hypotheses));
    }
    (hypotheses, unread)
}
