//! Which Events a report calls for.

use std::collections::BTreeSet;

use crate::report::{Finding, Report, Scope};

/// The reasons of this node's own causes whose Event has been sent, and not yet its `Cleared`.
#[derive(Default)]
pub struct Announced(BTreeSet<String>);

/// A change that calls for a Kubernetes Event: a cause has appeared, or its reason has cleared.
#[derive(Debug)]
pub enum News<'a> {
    Appeared(&'a Finding),
    Cleared(String),
}

impl Announced {
    /// What the process before this one left on the Node.
    pub fn before<'a>(reasons: impl Iterator<Item = &'a str>) -> Self {
        Self(reasons.map(str::to_owned).collect())
    }

    /// A cause that is out of sight, or hidden behind another, has not cleared. That takes a round
    /// that shows health.
    pub fn update<'a>(&mut self, report: &'a Report, has_seen_health: bool) -> Vec<News<'a>> {
        let own = report
            .findings
            .iter()
            .filter(|finding| finding.counts() && finding.scope() == Scope::Node);
        let causes: Vec<&Finding> = own.filter(|finding| report.is_root(finding)).collect();
        let mut news = Vec::new();
        if has_seen_health && report.status().is_healthy() {
            let is_gone = |reason: &String| {
                causes
                    .iter()
                    .all(|cause| cause.reason.to_string() != *reason)
            };
            news.extend(self.0.extract_if(.., is_gone).map(News::Cleared));
        }
        news.extend(
            causes
                .into_iter()
                .filter(|cause| self.0.insert(cause.reason.to_string()))
                .map(News::Appeared),
        );
        news
    }
}
