//! The public document. Its names are a promise: add freely, rename and remove nothing.

mod answer;
mod catalogue;
mod edit;
mod finding;
mod fix;
mod node;
mod path;
mod preview;
mod selection;
mod traffic;

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    answer::*, catalogue::*, edit::Edit, finding::*, fix::*, node::*, path::*, preview::Preview,
    selection::Selection, traffic::*,
};
pub use crate::verdict::Report;

pub const SCHEMA_VERSION: u32 = 1;
pub const AGENT_VERSION: &str = env!("CARGO_PKG_VERSION");

/// The result of a check, or of the node as a whole.
/// The node's is the highest of any check, in the order skipped, ok, warning, unknown, failing.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Skipped,
    Ok,
    Warning,
    #[default]
    Unknown,
    Failing,
}

impl Status {
    pub const ALL: [Self; 5] = [
        Self::Ok,
        Self::Warning,
        Self::Failing,
        Self::Unknown,
        Self::Skipped,
    ];

    pub fn is_healthy(self) -> bool {
        self <= Self::Warning
    }
}

/// The result of one check, with any evidence that it could not read.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub id: CheckId,
    pub status: Status,
    pub summary: String,
    /// Optional evidence that was out of reach.
    pub unverified: Vec<String>,
    /// The status and the summary before any finding counts.
    #[serde(skip)]
    pub apart_from_findings: (Status, String),
}

/// The state of the node53 daemon itself: whether it can publish and store its results.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    pub publish: Publish,
    /// Null while the daemon can write its reports and incidents to `state-dir`.
    #[serde(default)]
    pub records_error: Option<WriteError>,
}

/// Why the daemon cannot write to its `state-dir`, and since when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WriteError {
    /// The first write that failed; null where that is not known.
    pub since: Option<Timestamp>,
    pub cause: String,
}

impl fmt::Display for WriteError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let since = self
            .since
            .map_or(String::new(), |at| format!(" since {at:.0}"));
        write!(f, "could not write its records{since}: {}", self.cause)
    }
}

/// How writing to the Node object goes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Publish {
    /// Whose credentials are in use.
    pub identity: Option<String>,
    pub last_success: Option<Timestamp>,
    /// Null again once publishing works.
    pub last_error: Option<String>,
}

node53_facts::display_as_serialized!(
    Status, Severity, Scope, Affects, CheckId, Reason, Rootless, PacketKind, Direction, TrafficHop
);
