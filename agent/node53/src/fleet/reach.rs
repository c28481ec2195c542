//! Joins the two ends of the way to DNS: who cannot reach which node's DNS pods. Pure.

use std::{cmp::Reverse, collections::BTreeMap, fmt};

use node53_facts::text::{count, list};
use serde::Serialize;

use super::member::{Agent, Member};

const NAMES_KEPT: usize = 16;

/// A node whose DNS pods some nodes cannot reach.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unreached<'a> {
    pub node: &'a str,
    /// What that node says of itself, if it has a fault or no verdict.
    pub reason: Option<&'a str>,
    pub from: Vec<&'a str>,
    /// The nodes with a DNS pod that no node misses. That does not show that each has tried it.
    pub reached_by_all: Vec<&'a str>,
}

/// Most missed first.
pub fn unreached(nodes: &[Member]) -> Vec<Unreached<'_>> {
    let reporting = || {
        nodes
            .iter()
            .filter(|member| member.agent == Agent::Reporting)
    };
    let mut missed: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for member in reporting() {
        for node in member.unreached_nodes.iter().flatten() {
            missed.entry(node).or_default().push(&member.name);
        }
    }
    // An older agent does not say whom it misses.
    let all_tell =
        reporting().all(|member| member.unreached_nodes.is_some() || member.reason.is_none());
    let serving = reporting()
        .filter(|member| all_tell && member.serves_dns)
        .map(|member| member.name.as_str());
    let reached_by_all: Vec<&str> = serving.filter(|name| !missed.contains_key(name)).collect();
    let describe = |(node, from)| Unreached {
        node,
        reason: nodes
            .iter()
            .find(|member| member.name == node)
            .and_then(Member::cause),
        from,
        reached_by_all: reached_by_all.iter().copied().take(NAMES_KEPT).collect(),
    };
    let mut found: Vec<Unreached> = missed.into_iter().map(describe).collect();
    found.sort_by_key(|unreached| Reverse(unreached.from.len()));
    found
}

impl fmt::Display for Unreached<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} cannot reach the DNS pod on {}",
            count(self.from.len(), "node"),
            self.node
        )?;
        if !self.reached_by_all.is_empty() {
            write!(f, ", and all reach {}", list(&self.reached_by_all))?;
        }
        self.reason.map_or(Ok(()), |reason| {
            write!(f, "; {} itself shows {reason}", self.node)
        })
    }
}
