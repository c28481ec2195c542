//! A finding. Its builders make all text escaped, so that no output has to trust it.

use std::fmt::Display;

use jiff::Timestamp;
use node53_facts::text::escaped;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CheckId, Fix, Reason, Status};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// `REASON:SUBJECT`
    pub id: String,
    pub check: CheckId,
    pub reason: Reason,
    pub severity: Severity,
    pub scope: Scope,
    /// The daemon has seen it too briefly to count it.
    pub pending: bool,
    /// The configuration keeps it out of the verdict.
    pub ignored: bool,
    /// When the daemon first saw it.
    pub since: Option<Timestamp>,
    pub subject: String,
    pub message: String,
    pub evidence: Vec<Evidence>,
    /// For a person to run as root, safest first.
    pub fixes: Vec<Fix>,
    /// The `id` of the finding that explains this one.
    pub caused_by: Option<String>,
    /// Its own evidence shows its cause, so no other finding is taken to explain it.
    #[serde(skip)]
    pub stands_alone: bool,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Failing,
}

impl Severity {
    pub fn failing_if(now: bool) -> Self {
        if now { Self::Failing } else { Self::Warning }
    }

    pub fn status(self) -> Status {
        match self {
            Self::Info => Status::Ok,
            Self::Warning => Status::Warning,
            Self::Failing => Status::Failing,
        }
    }
}

/// Where the cause lies.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Node,
    Cluster,
    Undetermined,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub source: String,
    pub value: String,
    pub basis: Basis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    Observed,
    Inferred,
}

impl Evidence {
    pub fn observed(source: impl Display, value: impl Display) -> Self {
        Self {
            source: escaped(source.to_string()),
            value: escaped(value.to_string()),
            basis: Basis::Observed,
        }
    }

    pub fn inferred(source: impl Display, value: impl Display) -> Self {
        Self {
            basis: Basis::Inferred,
            ..Self::observed(source, value)
        }
    }
}

/// A finding that has yet to say where its cause lies. Scope `node` gets nodes drained, so it takes
/// evidence.
#[must_use]
pub struct Claim(Finding);

impl Claim {
    pub fn new(
        reason: Reason,
        severity: Severity,
        subject: impl Display,
        message: impl Display,
    ) -> Self {
        let subject = escaped(subject.to_string());
        Self(Finding {
            id: format!("{reason}:{subject}"),
            check: reason.entry().check.unwrap_or(CheckId::Port53),
            reason,
            severity,
            scope: Scope::Undetermined,
            pending: false,
            ignored: false,
            since: None,
            subject,
            message: escaped(message.to_string()),
            evidence: Vec::new(),
            fixes: Vec::new(),
            caused_by: None,
            stands_alone: false,
        })
    }

    /// With what was seen on this node, and would not be on a healthy one.
    pub fn on_node(self, source: impl Display, value: impl Display) -> Finding {
        self.on_node_given([Evidence::observed(source, value)])
    }

    /// With no evidence at all, the scope is `undetermined`.
    pub fn on_node_given(self, evidence: impl IntoIterator<Item = Evidence>) -> Finding {
        let finding = self.0.with_evidence(evidence);
        Finding {
            scope: if finding.evidence.is_empty() {
                Scope::Undetermined
            } else {
                Scope::Node
            },
            ..finding
        }
    }

    pub fn in_cluster(self) -> Finding {
        Finding {
            scope: Scope::Cluster,
            ..self.0
        }
    }

    pub fn undetermined(self) -> Finding {
        self.0
    }
}

impl Finding {
    pub fn observed(self, source: impl Display, value: impl Display) -> Self {
        self.with_evidence([Evidence::observed(source, value)])
    }

    pub fn observed_if(self, source: impl Display, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.observed(source, value),
            None => self,
        }
    }

    pub fn inferred(self, source: impl Display, value: impl Display) -> Self {
        self.with_evidence([Evidence::inferred(source, value)])
    }

    pub fn with_evidence(mut self, evidence: impl IntoIterator<Item = Evidence>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    pub fn fix(self, fix: Fix) -> Self {
        self.fixes([fix])
    }

    pub fn fixes(mut self, fixes: impl IntoIterator<Item = Fix>) -> Self {
        self.fixes.extend(fixes);
        self
    }

    pub fn counts(&self) -> bool {
        !self.pending && !self.ignored && self.severity > Severity::Info
    }
}
