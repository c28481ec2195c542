//! The fleet's counts, and its nodes grouped by root cause. Pure.

use std::{cmp::Reverse, collections::BTreeMap};

use node53_diagnose::report::{CATALOGUE, Rootless, Scope, Status};
use serde::Serialize;

use super::{
    Obstacle, SCHEMA_VERSION,
    contrast::{self, Oddity},
    group::Group,
    member::{Agent, Member},
    reach::{self, Unreached},
};

/// What `fleet -o json` gives.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview<'a> {
    schema_version: u32,
    pub context: &'a str,
    /// The worst of any node; `unknown` when there is no node.
    pub status: Status,
    pub counts: Counts,
    /// Worst first, then largest first.
    pub groups: Vec<Group<'a>>,
    pub odd_ones_out: Vec<Oddity<'a>>,
    pub unreached: Vec<Unreached<'a>>,
    /// What keeps DNS pods from getting to any node.
    pub dns_workload: Vec<Obstacle>,
    pub nodes: &'a [Member],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub total: usize,
    pub ok: usize,
    pub warning: usize,
    pub failing: usize,
    pub skipped: usize,
    /// Whatever their status.
    pub not_ready: usize,
    pub rootless: usize,
    /// Includes the three below.
    pub unknown: usize,
    pub stale: usize,
    pub unreadable: usize,
    pub missing: usize,
}

impl<'a> Overview<'a> {
    pub fn of(context: &'a str, nodes: &'a [Member]) -> Self {
        let mut by_cause: BTreeMap<_, Vec<&Member>> = BTreeMap::new();
        for (member, cause) in nodes
            .iter()
            .filter_map(|member| Some((member, member.cause()?)))
        {
            by_cause
                .entry((member.status, member.agent, cause, member.scope))
                .or_default()
                .push(member);
        }
        let group = |((status, agent, reason, scope), members): (_, Vec<&'a Member>)| Group {
            status,
            agent,
            reason,
            scope,
            summary: members[0].summary.as_deref().unwrap_or_default(),
            fix: match &members[0].fix {
                Some(own) if agent == Agent::Reporting => own,
                _ => fix_for(agent, reason),
            },
            evidence_command: None,
            not_ready: members.iter().filter(|member| !member.ready).count(),
            nodes: members.iter().map(|member| member.name.as_str()).collect(),
            members,
        };
        let mut groups: Vec<Group> = by_cause.into_iter().map(group).collect();
        groups.sort_by_key(|group| Reverse((group.status, group.nodes.len())));
        let with_status = |status| {
            nodes
                .iter()
                .filter(|member| member.status == status)
                .count()
        };
        let with_agent = |agent| nodes.iter().filter(|member| member.agent == agent).count();
        Self {
            schema_version: SCHEMA_VERSION,
            context,
            status: nodes
                .iter()
                .map(|member| member.status)
                .max()
                .unwrap_or_default(),
            counts: Counts {
                total: nodes.len(),
                ok: with_status(Status::Ok),
                warning: with_status(Status::Warning),
                failing: with_status(Status::Failing),
                skipped: with_status(Status::Skipped),
                not_ready: nodes.iter().filter(|member| !member.ready).count(),
                rootless: nodes
                    .iter()
                    .filter(|member| member.rootless == Rootless::Rootless)
                    .count(),
                unknown: with_status(Status::Unknown),
                stale: with_agent(Agent::Stale),
                unreadable: with_agent(Agent::Unreadable),
                missing: with_agent(Agent::Missing),
            },
            odd_ones_out: contrast::oddities(&groups, nodes),
            unreached: reach::unreached(nodes),
            dns_workload: Vec::new(),
            groups,
            nodes,
        }
    }

    /// `program` is how node53 is called, and `options` lead to this cluster.
    pub fn add_commands(&mut self, program: &str, options: &str) {
        for group in self
            .groups
            .iter_mut()
            .filter(|group| group.agent != Agent::Missing)
        {
            // Only a running kubelet serves the files.
            let node = group
                .members
                .iter()
                .min_by_key(|member| !member.ready)
                .map_or("", |member| &member.name);
            group.evidence_command = Some(format!(
                "{program} status {}{options}",
                node53_facts::text::quote(node)
            ));
        }
    }
}

impl Counts {
    pub fn by_status(&self) -> [(Status, usize); 5] {
        [
            (Status::Failing, self.failing),
            (Status::Unknown, self.unknown),
            (Status::Warning, self.warning),
            (Status::Ok, self.ok),
            (Status::Skipped, self.skipped),
        ]
    }
}

impl Group<'_> {
    /// Whether it is the node or the cluster, in words, and how many of its nodes are not Ready.
    pub fn remark(&self) -> Option<String> {
        let whose =
            self.scope
                .filter(|_| self.status != Status::Unknown)
                .map(|scope| match scope {
                    Scope::Node => "the node's fault".to_owned(),
                    Scope::Cluster => "the cluster's fault".to_owned(),
                    Scope::Undetermined => "node or cluster".to_owned(),
                });
        let not_ready = (self.not_ready > 0).then(|| format!("{} not Ready", self.not_ready));
        whose
            .into_iter()
            .chain(not_ready)
            .reduce(|one, other| format!("{one}, {other}"))
    }
}

fn fix_for(agent: Agent, reason: &str) -> &'static str {
    match agent {
        Agent::Reporting => CATALOGUE
            .iter()
            .find(|entry| entry.reason.to_string() == reason)
            .map_or(
                "A newer agent knows this reason: use a node53 as new as the agent.",
                |entry| entry.fix,
            ),
        Agent::Stale => {
            "If the node is up, `node53 status` there says why the agent does not publish."
        }
        Agent::Unreadable => {
            "Restart the agent, which writes them anew, or use a node53 as new as the agent."
        }
        Agent::Missing | Agent::Unsupported => {
            "Install the package or the chart. If it runs, `node53 status` says why it does not \
             publish."
        }
    }
}
