//! The nodes that share a cause.

use node53_diagnose::report::{Scope, Status};
use serde::Serialize;

use super::member::{Agent, Member};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group<'a> {
    pub status: Status,
    pub agent: Agent,
    pub reason: &'a str,
    pub scope: Option<Scope>,
    /// That of the first node.
    pub summary: &'a str,
    /// That node's own, or else the usual one for the reason.
    pub fix: &'a str,
    /// The command that fetches the evidence of one of its nodes; null where no agent has any.
    pub evidence_command: Option<String>,
    pub not_ready: usize,
    pub nodes: Vec<&'a str>,
    #[serde(skip)]
    pub members: Vec<&'a Member>,
}
