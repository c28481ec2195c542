//! The agent's two conditions on its Node. Pure.

use jiff::Timestamp;
use node53_diagnose::{
    debounce::readiness::Readiness,
    report::{Report, Scope, Status},
};
use node53_facts::text::clip;
use serde_json::{Value, json};

use crate::cluster::Node;

const PROBLEM: &str = "NodeDNSProblem";
const READY: &str = "NodeDNSReady";
pub const KINDS: [&str; 2] = [PROBLEM, READY];

pub struct Condition {
    kind: &'static str,
    status: &'static str,
    reason: String,
    message: String,
}

impl Condition {
    fn new(kind: &'static str, status: &'static str, reason: impl ToString, message: &str) -> Self {
        Self {
            kind,
            status,
            reason: reason.to_string(),
            message: clip(message, 512),
        }
    }

    /// Whether the node itself is why DNS fails.
    pub fn problem(report: &Report) -> Self {
        let status = match (report.status(), report.scope()) {
            (Status::Failing, Some(Scope::Node)) => "True",
            (Status::Unknown, _) | (_, Some(Scope::Undetermined)) => "Unknown",
            _ => "False",
        };
        let reason = report
            .reason()
            .map_or("NoProblem".to_owned(), |reason| reason.to_string());
        Self::new(PROBLEM, status, reason, &report.summary)
    }

    /// Whether pods here resolve. An earlier daemon's `True` stands, unless the node has booted since.
    pub fn ready(report: &Report, readiness: Readiness, node: &Node) -> Self {
        let is_open = match readiness {
            Readiness::Proven => true,
            Readiness::Unchanged => is_ready(node) && !is_from_earlier_boot(report, node),
            Readiness::Lost => false,
        };
        match (report.pending_failure(), report.reason()) {
            _ if is_open => Self::new(
                READY,
                "True",
                "PodAnswered",
                "a query from a pod on this node was answered",
            ),
            (Some(pending), _) if report.status() != Status::Failing => {
                Self::new(READY, "False", pending.reason, &pending.message)
            }
            (_, Some(reason)) if !report.status().is_healthy() => {
                Self::new(READY, "False", reason, &report.summary)
            }
            _ => Self::new(
                READY,
                "False",
                "NoPodAnswered",
                "no query from a pod on this node is answered; if it has no pod, install the canary",
            ),
        }
    }

    /// Whether it would open the gate, or close one that an earlier boot left open. Neither waits
    /// for the status to settle.
    pub fn is_urgent(&self, report: &Report, node: &Node) -> bool {
        !self.is_on(node) && (self.status == "True" || is_from_earlier_boot(report, node))
    }

    /// Its reason and its message aside.
    pub fn is_on(&self, node: &Node) -> bool {
        node.condition(self.kind)
            .is_some_and(|there| there.status == self.status)
    }

    pub fn json(&self, node: &Node, now: Timestamp) -> Value {
        let unchanged = node.condition(self.kind).filter(|_| self.is_on(node));
        let since = unchanged.and_then(|there| there.last_transition_time);
        json!({
            "type": self.kind,
            "status": self.status,
            "reason": self.reason,
            "message": self.message,
            "lastHeartbeatTime": format!("{now:.0}"),
            "lastTransitionTime": format!("{:.0}", since.unwrap_or(now)),
        })
    }
}

fn is_ready(node: &Node) -> bool {
    node.condition(READY)
        .is_some_and(|there| there.status == "True")
}

fn is_from_earlier_boot(report: &Report, node: &Node) -> bool {
    node.condition(READY)
        .is_some_and(|there| there.last_heartbeat_time < report.booted_at)
}
