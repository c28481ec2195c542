//! The detectors. Each reads the model and returns hypotheses, and knows nothing of the others.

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

pub mod bind;

mod cluster_dns;
pub mod cni;
mod commands;
mod corefile_words;
pub mod holders;
mod incomplete;
pub mod joining;
mod kubelet_setting;
mod lifecycle;
pub mod list;
pub mod lookup;
pub mod network;
pub mod node_facts;
pub mod path;
mod policy_words;
mod port53;
mod preconditions;
pub mod preview;
mod remarks;
pub mod resolver;
pub mod rootless;
mod steps;
#[cfg(test)]
mod tests;
mod trace_words;
pub mod traffic;
pub mod why;

use node53_facts::{Facts, Unreadable};

use crate::{
    hypothesis::Hypothesis,
    model::{Model, trace::Obstacle},
    report::CheckId,
};

/// A function that finds hypotheses, and the check that it belongs to: one line of [`list`].
#[derive(Clone, Copy)]
pub struct Detector {
    pub check: CheckId,
    /// An error makes its check `unknown`.
    pub detect: fn(&Model) -> Result<Vec<Hypothesis>, Unreadable>,
}

/// What a detector's `detect` may return.
trait Detected {
    fn into_result(self) -> Result<Vec<Hypothesis>, Unreadable>;
}

impl Detected for Option<Hypothesis> {
    fn into_result(self) -> Result<Vec<Hypothesis>, Unreadable> {
        Ok(Vec::from_iter(self))
    }
}

impl Detected for Vec<Hypothesis> {
    fn into_result(self) -> Result<Vec<Hypothesis>, Unreadable> {
        Ok(self)
    }
}

impl<T: Detected> Detected for Result<T, Unreadable> {
    fn into_result(self) -> Result<Vec<Hypothesis>, Unreadable> {
        self?.into_result()
    }
}

/// Keeps the fixes that are known to work on this node, in its own commands.
pub fn word_fixes(model: &Model, hypothesis: &mut Hypothesis) {
    preconditions::enforce(model, hypothesis);
    commands::use_own_kubectl(model.facts, hypothesis);
}

/// The firewall's and the routing rules that stop a probe, each as its own tool prints it.
pub fn rules_in_the_way(facts: &Facts) -> Vec<String> {
    let (model, mut rules) = (Model::new(facts), Vec::new());
    for flow in model.path.failed_flows() {
        let blocking = flow.blocking().iter();
        rules.extend(blocking.map(|hit| format!("{} ({})", hit.quoted(), hit.place())));
        if let Some(Obstacle::Route(fault)) = flow.obstacle() {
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
