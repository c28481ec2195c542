//! The last changes of verdict and facts, for `/v1/history`.

use std::collections::{BTreeMap, VecDeque};

use hyper::body::Bytes;
use jiff::Timestamp;
use node53_diagnose::report::{Reason, Report, Scope, Status};
use node53_facts::text::{clip, list};
use serde::Serialize;

const ENTRIES: usize = 100;

#[derive(Serialize)]
struct Entry {
    at: Timestamp,
    status: Status,
    reason: Option<Reason>,
    scope: Option<Scope>,
    summary: String,
    changes: Vec<Difference>,
}

#[derive(Serialize)]
struct Difference {
    field: &'static str,
    from: Option<String>,
    to: Option<String>,
}

#[derive(Default)]
pub struct History {
    entries: VecDeque<Entry>,
    last: BTreeMap<&'static str, Option<String>>,
}

impl History {
    /// Whether anything changed.
    pub fn record(&mut self, report: &Report) -> bool {
        let mut changes = Vec::new();
        for (field, value) in followed(report) {
            let to = value.map(|value| clip(&value, 200));
            let from = self.last.insert(field, to.clone()).flatten();
            changes.extend((from != to).then_some(Difference { field, from, to }));
        }
        if changes.is_empty() {
            return false;
        }
        if self.entries.len() == ENTRIES {
            self.entries.pop_front();
        }
        self.entries.push_back(Entry {
            at: report.checked_at,
            status: report.status(),
            reason: report.reason(),
            scope: report.scope(),
            summary: clip(&report.summary, 300),
            changes,
        });
        true
    }

    /// Oldest first.
    pub fn json(&self) -> Bytes {
        serde_json::to_vec(&self.entries).unwrap_or_default().into()
    }
}

fn followed(report: &Report) -> [(&'static str, Option<String>); 9] {
    let node = &report.node;
    [
        ("status", Some(report.status().to_string())),
        ("reason", report.reason().map(|reason| reason.to_string())),
        ("scope", report.scope().map(|scope| scope.to_string())),
        (
            "findings",
            Some(list(
                report
                    .findings
                    .iter()
                    .filter(|finding| finding.counts())
                    .map(|finding| finding.reason),
            )),
        ),
        ("port53", node.port53_holders().map(list)),
        (
            "unprivilegedPortStart",
            node.unprivileged_port_start.map(|start| start.to_string()),
        ),
        ("rootless", Some(node.rootless.to_string())),
        (
            "cni",
            node.cni.as_ref().and_then(|cni| cni.config_file.clone()),
        ),
        (
            "nameservers",
            node.resolver
                .as_ref()
                .and_then(|resolver| resolver.nameservers.as_ref())
                .map(list),
        ),
    ]
}
