//! The parts of a finding.

use std::fmt::Display;

use node53_facts::text::escaped;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Status;
pub use crate::verdict::Finding;

/// What a fault does to pods.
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
    pub fn status(self) -> Status {
        match self {
            Self::Info => Status::Ok,
            Self::Warning => Status::Warning,
            Self::Failing => Status::Failing,
        }
    }
}

/// What pods lose in a failure. The gravest is first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Impact {
    /// They get no cluster name resolved.
    Lookups,
    /// So many queries are lost that asking again does not help.
    MostQueries,
    /// They get no name outside the cluster resolved.
    OutsideNames,
    /// A name in `probe-names` does not resolve.
    RequiredName,
    /// No new pod starts, or gets a network.
    NewPods,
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

/// One fact that supports a finding, and where it comes from.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub source: String,
    pub value: String,
    pub basis: Basis,
}

/// Whether a piece of evidence was seen directly, or worked out from other facts.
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
