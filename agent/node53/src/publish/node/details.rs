//! `node53/details`: the findings' reasons, and the settings by which nodes are compared.

use std::collections::BTreeMap;

use jiff::Timestamp;
use node53_diagnose::report::{HopState, Reason, Report, Scope, Severity, WriteError};
use node53_facts::{Hop, text::clip};
use serde::{Deserialize, Serialize};

pub const SIZE_LIMIT: usize = 4096;
pub const VERSION: u32 = 1;
pub const FIX_LIMIT: usize = 400;
pub const UNREACHED_KEPT: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Details {
    pub v: u32,
    #[serde(default)]
    pub findings: Vec<Found>,
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
    /// The first fix of the root cause, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// The key of the label that the agent keeps, so that `unpublish` removes no one else's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub booted_at: Option<Timestamp>,
    /// Whether cluster DNS answered a query from inside a pod; absent when no pod asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dns_answers: Option<bool>,
    /// Whether a pod of the DNS Service runs here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub serves_dns: bool,
    /// The other nodes whose DNS pods this node's pods do not reach; absent from an agent that does
    /// not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreached_nodes: Option<Vec<String>>,
    /// For `history NODE` and `status NODE`, which cannot learn it from files that are not written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub records_error: Option<WriteError>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Found {
    /// A string, since a newer agent may know more reasons.
    pub reason: String,
    pub severity: Severity,
    pub scope: Scope,
    pub root: bool,
}

impl Details {
    pub fn of(report: &Report, label: Option<String>) -> Self {
        let service = report
            .path
            .iter()
            .flat_map(|path| &path.hops)
            .find(|hop| hop.hop == Hop::Service);
        let mut details = Self {
            v: VERSION,
            findings: Vec::new(),
            settings: settings(report),
            fix: first_fix(report),
            label,
            booted_at: report.booted_at,
            dns_answers: service
                .filter(|hop| hop.state != HopState::Unprobed)
                .map(|hop| hop.state == HopState::Ok),
            serves_dns: report.node.serves_dns == Some(true),
            unreached_nodes: Some(unreached_nodes(report)),
            records_error: report
                .agent
                .as_ref()
                .and_then(|agent| agent.records_error.clone()),
        };
        for finding in report.findings.iter().filter(|finding| finding.counts()) {
            let found = Found {
                reason: finding.reason.to_string(),
                severity: finding.severity(),
                scope: finding.scope(),
                root: report.is_root(finding),
            };
            if !details.findings.contains(&found) {
                details.findings.push(found);
            }
        }
        while details.json().len() > SIZE_LIMIT
            && (details.findings.pop().is_some() || details.settings.pop_last().is_some())
        {}
        details
    }

    pub fn json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// The root causes that lie on this node.
    pub fn own_causes(&self) -> impl Iterator<Item = &str> {
        self.findings
            .iter()
            .filter(|found| found.root && found.scope == Scope::Node)
            .map(|found| found.reason.as_str())
    }
}

fn first_fix(report: &Report) -> Option<String> {
    let mut counted = report.findings.iter().filter(|finding| finding.counts());
    let root = counted.find(|finding| finding.message == report.summary)?;
    Some(clip(&root.fixes.first()?.summary, FIX_LIMIT))
}

/// Only once the finding counts, so that a passing loss causes no write.
fn unreached_nodes(report: &Report) -> Vec<String> {
    let counts = report
        .findings
        .iter()
        .any(|finding| finding.reason == Reason::DnsEndpointUnreachable && finding.counts());
    let nodes = report
        .path
        .iter()
        .filter(|_| counts)
        .flat_map(|path| &path.unreached_nodes);
    nodes
        .take(UNREACHED_KEPT)
        .map(|node| clip(node, 253))
        .collect()
}

fn settings(report: &Report) -> BTreeMap<String, String> {
    let node = &report.node;
    let cni = node.cni.as_ref();
    let nameservers = node
        .resolver
        .as_ref()
        .and_then(|resolver| resolver.nameservers.as_ref());
    let settings = [
        (
            "distribution",
            node.distribution
                .map(|distribution| distribution.to_string()),
        ),
        ("kernel", node.kernel.clone()),
        ("runtime", node.runtime.clone()),
        (
            "portStart",
            node.unprivileged_port_start.map(|start| start.to_string()),
        ),
        (
            "resolver",
            node.resolver.as_ref().map(|resolver| resolver.path.clone()),
        ),
        (
            "nameservers",
            nameservers.map(|servers| {
                servers
                    .iter()
                    .map(ToString::to_string)
                    .collect::<Vec<_>>()
                    .join(",")
            }),
        ),
        (
            "firewall",
            node.firewall_backends.as_ref().map(|names| {
                if names.is_empty() {
                    "none".to_owned()
                } else {
                    names.join(",")
                }
            }),
        ),
        ("cni", cni.and_then(|cni| cni.provider.clone())),
        (
            "mtu",
            cni.and_then(|cni| cni.links.as_ref()?.iter().map(|link| link.mtu).min())
                .map(|mtu| mtu.to_string()),
        ),
    ];
    settings
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), clip(&value?, 128))))
        .collect()
}
