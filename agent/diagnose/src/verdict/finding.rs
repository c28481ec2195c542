//! A hypothesis that has been judged.

use std::time::Duration;

use jiff::Timestamp;
use node53_facts::text::escaped;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    hypothesis::{Domain, Hypothesis},
    report::{CheckId, Evidence, Fix, Impact, Reason, Scope, Severity},
};

/// One fault. All of its text is escaped, so that no output has to trust it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// `REASON:SUBJECT`
    pub id: String,
    pub check: CheckId,
    pub reason: Reason,
    pub(super) severity: Severity,
    /// What pods lose by it or by its symptoms; only in a node's finding that is `failing`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) impact: Option<Impact>,
    pub(super) scope: Scope,
    /// The daemon has seen it too briefly to count it.
    pub pending: bool,
    /// The configuration keeps it, or its cause, out of the verdict.
    pub ignored: bool,
    /// When the daemon first saw it.
    pub since: Option<Timestamp>,
    pub subject: String,
    pub message: String,
    pub evidence: Vec<Evidence>,
    /// For a person to run, safest first.
    pub fixes: Vec<Fix>,
    /// The `id` of the finding that explains this one.
    pub(super) caused_by: Option<String>,
    /// How long a measurement shows it to have lasted.
    #[serde(skip)]
    pub(crate) measured_for: Duration,
}

/// For `why`, which judges a finding of the node anew, by what it does to one lookup.
impl From<&Finding> for Hypothesis {
    fn from(finding: &Finding) -> Self {
        let domain = match finding.scope {
            Scope::Node => Domain::Node,
            Scope::Cluster => Domain::Cluster,
            Scope::Undetermined => Domain::Unknown,
        };
        Self::new(finding.reason, &finding.subject, &finding.message)
            .in_domain(domain)
            .with_evidence(finding.evidence.clone())
            .fixes(finding.fixes.clone())
    }
}

impl Finding {
    pub(super) fn new(severity: Severity, scope: Scope, hypothesis: Hypothesis) -> Self {
        let subject = escaped(hypothesis.subject);
        let mut evidence = hypothesis.evidence;
        for error in hypothesis.unread {
            evidence.push(Evidence::inferred(
                "whether this node is the cause",
                format_args!("not known: {error}"),
            ));
        }
        Self {
            id: format!("{}:{subject}", hypothesis.reason),
            check: hypothesis.check,
            reason: hypothesis.reason,
            severity,
            impact: None,
            scope,
            pending: false,
            ignored: false,
            since: None,
            subject,
            message: escaped(hypothesis.message),
            evidence,
            fixes: [hypothesis.fixes, hypothesis.leads].concat(),
            caused_by: None,
            measured_for: hypothesis.measured_for,
        }
    }

    /// What it does to pods.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// What pods lose, if it is a failure of a node.
    pub fn impact(&self) -> Option<Impact> {
        self.impact
    }

    /// Where its cause lies.
    pub fn scope(&self) -> Scope {
        self.scope
    }

    /// The `id` of the finding that explains it.
    pub fn caused_by(&self) -> Option<&str> {
        self.caused_by.as_deref()
    }

    /// Whether it has a part in the status.
    pub fn counts(&self) -> bool {
        !self.pending && !self.ignored && self.severity > Severity::Info
    }
}
