//! The rules of evidence. Only here does a hypothesis get a severity, a scope and a cause.

mod causes;
mod finding;
mod impact;
mod rivals;
mod status;
#[cfg(test)]
pub(crate) mod tests;

use self::causes::Causes;
pub(crate) use self::rivals::sift;
pub use self::{finding::Finding, status::Report};
use crate::{
    hypothesis::{Domain, Effect, Hypothesis},
    model::Model,
    report::{Reason, Scope, Severity},
};

/// The findings of a node's inspection, with those of the reasons in `ignore` and their symptoms
/// marked.
pub(crate) fn of_node(
    model: &Model,
    hypotheses: Vec<Hypothesis>,
    ignore: &[Reason],
) -> Vec<Finding> {
    let mut hypotheses = hypotheses;
    hypotheses.sort_by(|a, b| (a.reason, &a.subject).cmp(&(b.reason, &b.subject)));
    let causes = Causes::among(&hypotheses, ignore);
    let mut findings = Vec::new();
    for (index, mut hypothesis) in hypotheses.into_iter().enumerate() {
        if causes.of(index).is_some() {
            hypothesis.leads.clear();
        }
        let (severity, impact) = impact::judge(model, &hypothesis);
        findings.push(Finding {
            impact,
            ..Finding::new(severity, scope(&hypothesis), hypothesis)
        });
    }
    for symptom in 0..findings.len() {
        findings[symptom].ignored = causes.is_ignored(symptom);
        findings[symptom].caused_by = causes.of(symptom).map(|cause| findings[cause].id.clone());
        // A cause is as severe as its worst symptom, however long the chain.
        let (severity, impact) = (findings[symptom].severity, findings[symptom].impact);
        for cause in std::iter::successors(causes.of(symptom), |&next| causes.of(next)) {
            findings[cause].severity = findings[cause].severity.max(severity);
            findings[cause].impact = findings[cause].impact.into_iter().chain(impact).min();
        }
    }
    findings
}

/// The findings about one pod's lookup, in their order. The first is the cause of those that depend
/// on the lookup.
pub(crate) fn of_lookup(hypotheses: Vec<Hypothesis>, has_failed: bool) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for hypothesis in hypotheses {
        let severity = match hypothesis.explains(&Effect::PodLookup) {
            true if has_failed => Severity::Failing,
            false if hypothesis.is_harmless => Severity::Info,
            _ => Severity::Warning,
        };
        let is_symptom = hypothesis.depends_on.contains(&Effect::PodLookup);
        let mut finding = Finding::new(severity, scope(&hypothesis), hypothesis);
        finding.caused_by = findings
            .first()
            .filter(|_| is_symptom)
            .map(|cause| cause.id.clone());
        findings.push(finding);
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    findings
}

/// The findings about a change, worst first. No probe can overrule what it would break.
pub(crate) fn of_change(hypotheses: Vec<Hypothesis>) -> Vec<Finding> {
    let judged = hypotheses.into_iter().map(|hypothesis| {
        let severity = match hypothesis.breaks[..] {
            _ if hypothesis.is_harmless => Severity::Info,
            [] => Severity::Warning,
            _ => Severity::Failing,
        };
        Finding::new(severity, scope(&hypothesis), hypothesis)
    });
    let mut findings = Vec::from_iter(judged);
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    findings
}

/// Scope `node` gets nodes drained, so it takes evidence, and every fact that it rests on.
fn scope(hypothesis: &Hypothesis) -> Scope {
    match hypothesis.domain {
        Domain::Node if !hypothesis.evidence.is_empty() && hypothesis.unread.is_empty() => {
            Scope::Node
        }
        Domain::Cluster | Domain::Tenant => Scope::Cluster,
        Domain::Node | Domain::Unknown => Scope::Undetermined,
    }
}
