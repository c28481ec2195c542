//! One node, as its annotations describe it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use node53_diagnose::report::{Rootless, Scope, Status};
use node53_facts::text::{clip, escaped};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    cluster::{ANNOTATION_PREFIX, Node},
    publish::node::{details, details::Details},
};

const SETTINGS_KEPT: usize = 24;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Agent {
    #[default]
    Reporting,
    Stale,
    Unreadable,
    Missing,
    /// The node does not run Linux.
    Unsupported,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: String,
    pub status: Status,
    pub agent: Agent,
    /// A string, since a newer agent may know more reasons.
    pub reason: Option<String>,
    pub scope: Option<Scope>,
    pub summary: Option<String>,
    /// The node's own, in words.
    pub fix: Option<String>,
    /// kubelet's own condition.
    pub ready: bool,
    pub checked_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    pub agent_version: Option<String>,
    pub rootless: Rootless,
    pub port53: Option<String>,
    pub settings: BTreeMap<String, String>,
    #[serde(skip)]
    pub booted_at: Option<Timestamp>,
    #[serde(skip)]
    pub dns_answers: Option<bool>,
    #[serde(skip)]
    pub serves_dns: bool,
    #[serde(skip)]
    pub unreached_nodes: Option<Vec<String>>,
}

fn shown(text: &str, bytes: usize) -> String {
    clip(&escaped(clip(text, bytes)), bytes)
}

fn parsed<T: DeserializeOwned>(node: &Node, key: &str) -> Result<Option<T>, BadAnnotation> {
    let parse = |text: &str| serde_json::from_value(text.into()).map_err(|_| invalid(key, text));
    node.annotation(key).map(parse).transpose()
}

#[derive(Debug, thiserror::Error)]
enum BadAnnotation {
    #[error("{ANNOTATION_PREFIX}{0} is absent")]
    Absent(&'static str),
    #[error("{ANNOTATION_PREFIX}{key} has the invalid value \"{value}\"")]
    Invalid { key: String, value: String },
    #[error("{key} is larger than the limit of 4 KiB")]
    TooLarge { key: String },
    #[error("a newer agent wrote {ANNOTATION_PREFIX}details in format {0}: use a newer node53")]
    Newer(u64),
}

fn invalid(key: &str, text: &str) -> BadAnnotation {
    BadAnnotation::Invalid {
        key: key.to_owned(),
        value: shown(text, 80),
    }
}

fn details_on(node: &Node) -> Result<Details, BadAnnotation> {
    let Some(text) = node.annotation("details") else {
        return Ok(Details::default());
    };
    let json: serde_json::Value =
        serde_json::from_str(text).map_err(|_| invalid("details", text))?;
    match json["v"].as_u64() {
        Some(newer) if newer > details::VERSION.into() => Err(BadAnnotation::Newer(newer)),
        _ => serde_json::from_value(json).map_err(|_| invalid("details", text)),
    }
}

impl Member {
    /// The causes that stand for a verdict which a node lacks.
    pub const SILENCES: [&str; 3] = ["AgentStale", "AnnotationsUnreadable", "AgentMissing"];

    pub fn of(node: &Node) -> Self {
        let silent = Self {
            name: escaped(&node.metadata.name),
            ready: node
                .condition("Ready")
                .is_some_and(|ready| ready.status == "True"),
            agent_version: node.annotation("version").map(|version| shown(version, 64)),
            ..Self::default()
        };
        if !node
            .metadata
            .annotations
            .keys()
            .any(|key| key.starts_with(ANNOTATION_PREFIX))
        {
            // A virtual node is not told apart, and counts as missing unless `-l` leaves it out.
            if !node.runs_linux() {
                let summary = Some("node53 runs only on Linux".to_owned());
                return Self {
                    agent: Agent::Unsupported,
                    status: Status::Skipped,
                    summary,
                    ..silent
                };
            }
            return Self {
                agent: Agent::Missing,
                summary: Some("no agent has written to it".to_owned()),
                ..silent
            };
        }
        silent
            .clone()
            .with_verdict(node)
            .unwrap_or_else(|cause| Self {
                agent: Agent::Unreadable,
                summary: Some(cause.to_string()),
                ..silent
            })
    }

    fn with_verdict(self, node: &Node) -> Result<Self, BadAnnotation> {
        let mut ours = node
            .metadata
            .annotations
            .iter()
            .filter(|(key, _)| key.starts_with(ANNOTATION_PREFIX));
        if let Some((key, _)) = ours.find(|(_, value)| value.len() > details::SIZE_LIMIT) {
            return Err(BadAnnotation::TooLarge {
                key: shown(key, 80),
            });
        }
        let details = details_on(node)?;
        let status: Status = parsed(node, "status")?.ok_or(BadAnnotation::Absent("status"))?;
        let is_word = |text: &str| {
            (1..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric())
        };
        let reason = match (status, node.annotation("reason")) {
            (Status::Skipped, _) => return Err(invalid("status", "skipped")),
            (_, Some(reason)) if !is_word(reason) => return Err(invalid("reason", reason)),
            (Status::Ok, _) => None,
            (_, reason) => Some(reason.ok_or(BadAnnotation::Absent("reason"))?.to_owned()),
        };
        let settings = details
            .settings
            .iter()
            .take(SETTINGS_KEPT)
            .map(|(key, value)| (shown(key, 32), shown(value, 128)));
        Ok(Self {
            status,
            scope: parsed(node, "scope")?.filter(|_| reason.is_some()),
            summary: node
                .annotation("summary")
                .filter(|_| reason.is_some())
                .map(|summary| shown(summary, 512)),
            fix: details
                .fix
                .filter(|_| reason.is_some())
                .map(|fix| shown(&fix, details::FIX_LIMIT)),
            reason,
            checked_at: parsed(node, "checked-at")?,
            expires_at: Some(
                parsed(node, "expires-at")?.ok_or(BadAnnotation::Absent("expires-at"))?,
            ),
            rootless: parsed(node, "rootless")?.unwrap_or_default(),
            port53: node.annotation("port53").map(|holders| shown(holders, 256)),
            settings: settings.collect(),
            booted_at: details.booted_at,
            dns_answers: details.dns_answers,
            serves_dns: details.serves_dns,
            unreached_nodes: details.unreached_nodes.map(|nodes| {
                nodes
                    .iter()
                    .take(details::UNREACHED_KEPT)
                    .map(|node| shown(node, 253))
                    .collect()
            }),
            ..self
        })
    }

    /// Past its expiry, a verdict no longer stands for the node.
    pub fn expire(&mut self, now: Timestamp) {
        let Some(expiry) = self
            .expires_at
            .filter(|&expiry| self.agent == Agent::Reporting && expiry < now)
        else {
            return;
        };
        let reason = self
            .reason
            .take()
            .map_or(String::new(), |reason| format!(" {reason}"));
        self.summary = Some(format!(
            "the agent has stopped or is silent: its last verdict, {}{reason}, expired at {expiry:.0}",
            self.status
        ));
        (self.agent, self.status, self.scope) = (Agent::Stale, Status::Unknown, None);
        (self.rootless, self.booted_at, self.dns_answers) = (Rootless::Unknown, None, None);
    }

    /// How long ago the round behind its verdict ran.
    pub fn age(&self, now: Timestamp) -> Option<SignedDuration> {
        self.checked_at.map(|at| now.duration_since(at))
    }

    /// "failing BindDenied: ..."
    pub fn verdict(&self) -> String {
        let cause = self
            .cause()
            .map_or(String::new(), |cause| format!(" {cause}"));
        let summary = self
            .summary
            .as_ref()
            .map_or(String::new(), |summary| format!(": {summary}"));
        format!("{}{cause}{summary}", self.status)
    }

    /// The reason of its verdict, or why it has none.
    pub fn cause(&self) -> Option<&str> {
        match self.agent {
            Agent::Reporting => self.reason.as_deref(),
            Agent::Unsupported => None,
            Agent::Stale => Some(Self::SILENCES[0]),
            Agent::Unreadable => Some(Self::SILENCES[1]),
            Agent::Missing => Some(Self::SILENCES[2]),
        }
    }
}
