//! The public document of `preview`.

use serde::Serialize;

use super::{Finding, Reason, Scope, Status};

/// What `preview -o json` gives: whether some files would break cluster DNS.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub schema_version: u32,
    pub agent_version: &'static str,
    pub status: Status,
    pub reason: Option<Reason>,
    pub scope: Option<Scope>,
    pub summary: String,
    /// Worst first. Each has `FILE:LINE` for its subject.
    pub findings: Vec<Finding>,
    /// What only applying the files would show, and what could not be read of the cluster.
    pub unverified: Vec<String>,
    /// The cluster that they were judged against; null for the files alone.
    pub context: Option<String>,
    /// How many documents were judged, and how many have no bearing on DNS.
    pub judged: usize,
    pub passed_over: usize,
}
