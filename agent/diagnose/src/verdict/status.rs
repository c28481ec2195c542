//! From findings to statuses and the one headline.

use std::cmp::Reverse;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Finding;
use crate::report::{
    AGENT_VERSION, Agent, Check, NodeFacts, Path, Reason, SCHEMA_VERSION, Scope, Severity, Status,
};

/// What `check -o json`, `status -o json` and `GET /v1/report` give.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub schema_version: u32,
    pub agent_version: String,
    pub node_name: String,
    pub checked_at: Timestamp,
    /// When the node's init process started, to the second.
    #[serde(default)]
    pub booted_at: Option<Timestamp>,
    status: Status,
    /// The root cause's reason; null for `ok`, and `InspectionIncomplete` for `unknown`.
    reason: Option<Reason>,
    scope: Option<Scope>,
    pub summary: String,
    /// How to let the agent see more, when a lack of privilege left something unknown.
    pub hint: Option<String>,
    pub checks: Vec<Check>,
    /// Causes first, worst first.
    pub findings: Vec<Finding>,
    pub node: NodeFacts,
    /// The way from a pod to DNS; null when no probe was sent.
    #[serde(default)]
    pub path: Option<Path>,
    /// Only the daemon's report has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Agent>,
    /// The summary while no finding counts.
    #[serde(skip)]
    pub all_clear: String,
    /// Whether a query from a pod's network was answered in this round; `None` if no pod asked.
    #[serde(skip)]
    pub pods_resolve: Option<bool>,
}

impl Report {
    /// The worst status of any check.
    pub fn status(&self) -> Status {
        self.status
    }

    /// The reason of the worst root cause.
    pub fn reason(&self) -> Option<Reason> {
        self.reason
    }

    /// Whose fault that root cause is.
    pub fn scope(&self) -> Option<Scope> {
        self.scope
    }

    /// A report with no verdict, for `summary`'s reason.
    pub fn incomplete(node_name: &str, checked_at: Timestamp, summary: &str) -> Self {
        Self {
            schema_version: SCHEMA_VERSION,
            agent_version: AGENT_VERSION.to_owned(),
            node_name: node53_facts::text::escaped(node_name),
            checked_at,
            booted_at: None,
            status: Status::Unknown,
            reason: Some(Reason::InspectionIncomplete),
            scope: Some(Scope::Undetermined),
            summary: summary.to_owned(),
            hint: None,
            checks: Vec::new(),
            findings: Vec::new(),
            node: NodeFacts::default(),
            path: None,
            agent: None,
            all_clear: String::new(),
            pods_resolve: None,
        }
    }

    /// Whether no finding that counts explains this one.
    pub fn is_root(&self, finding: &Finding) -> bool {
        !self
            .findings
            .iter()
            .any(|cause| cause.counts() && Some(&cause.id) == finding.caused_by.as_ref())
    }

    /// Works out every status, and the headline, from the findings as they now stand.
    pub fn conclude(&mut self) {
        self.findings.sort_by_key(|finding| {
            (
                finding.caused_by.is_some(),
                !finding.counts(),
                Reverse(finding.severity),
                finding.scope,
                finding.reason,
            )
        });
        for check in &mut self.checks {
            let own = self
                .findings
                .iter()
                .filter(|finding| finding.check == check.id && finding.counts());
            (check.status, check.summary) =
                match own.min_by_key(|finding| Reverse(finding.severity)) {
                    Some(worst) if worst.severity.status() > check.apart_from_findings.0 => {
                        (worst.severity.status(), worst.message.clone())
                    }
                    _ => check.apart_from_findings.clone(),
                };
        }
        let worst = self.checks.iter().min_by_key(|check| Reverse(check.status));
        let incomplete = |summary: &str| {
            (
                Some(Reason::InspectionIncomplete),
                Some(Scope::Undetermined),
                summary.to_owned(),
            )
        };
        let roots = self
            .findings
            .iter()
            .filter(|finding| finding.counts() && self.is_root(finding));
        let root = roots.min_by_key(|root| Reverse(root.severity));
        self.status = worst
            .map(|check| check.status)
            .filter(|&status| status != Status::Skipped)
            .unwrap_or_default();
        (self.reason, self.scope, self.summary) = match (worst, root) {
            (Some(check), _) if check.status == Status::Unknown => incomplete(&check.summary),
            _ if self.status == Status::Unknown => incomplete("every check was skipped"),
            (_, Some(root)) => (Some(root.reason), Some(root.scope), root.message.clone()),
            _ if let Some(pending) = self.pending_failure() => (
                None,
                None,
                format!("no fault is confirmed yet; pending: {}", pending.message),
            ),
            _ => (None, None, self.all_clear.clone()),
        };
    }

    /// A root, if there is one among them.
    pub fn pending_failure(&self) -> Option<&Finding> {
        let pending = self
            .findings
            .iter()
            .filter(|own| own.pending && !own.ignored && own.severity == Severity::Failing);
        pending.min_by_key(|finding| finding.caused_by.is_some())
    }
}
