//! Links each symptom to its cause, so that one fault gives one headline.

use crate::report::{Finding, Reason, Reason::*, Severity};

/// What can explain a finding, likeliest first. No reason explains itself, even by way of others.
fn explanations(symptom: Reason) -> &'static [Reason] {
    match symptom {
        // An agent installs its provider's programs, and the runtime waits for both.
        CniPluginMissing => &[CniAgentMissing],
        PodOutsideClusterNetwork => &[CniSubnetMismatch],
        _ => &[],
    }
}

pub fn link(findings: &mut [Finding]) {
    for index in 0..findings.len() {
        let symptom = &findings[index];
        let explains = |cause: &&Finding| cause.severity == Severity::Failing;
        let cause = explanations(symptom.reason)
            .iter()
            .find_map(|&reason| findings.iter().filter(|cause| cause.reason == reason).find(explains));
        findings[index].caused_by = symptom.caused_by.clone().or(cause.map(|cause| cause.id.clone()));
    }
}
