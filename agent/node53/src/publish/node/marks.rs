//! What the agent wants on its Node, and the one patch that puts it there. Pure.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use node53_diagnose::{
    debounce::readiness::Readiness,
    report::{AGENT_VERSION, CheckId, Reason, Report, Rootless, Scope},
};
use node53_facts::text::clip;
use serde_json::{Value, json};

use super::{condition::Condition, details::Details};
use crate::cluster::{ANNOTATION_PREFIX as PREFIX, Node};

/// Written with every patch; a change of their values alone causes none.
const CARRIED: [&str; 4] = ["summary", "details", "checked-at", "expires-at"];

pub struct Marks {
    /// Without the prefix. `None` removes the annotation.
    annotations: BTreeMap<&'static str, Option<String>>,
    pub details: Details,
    problem: Condition,
    pub ready: Condition,
    /// The key with its value; `None` there removes the label.
    label: Option<(String, Option<&'static str>)>,
    reason: Option<Reason>,
    scope: Option<Scope>,
    summary: String,
}

fn seconds(at: Timestamp) -> String {
    format!("{at:.0}")
}

pub fn details_on(node: &Node) -> Option<Details> {
    serde_json::from_str(node.annotation("details")?).ok()
}

/// The patch that changes only how long the verdict on the Node holds.
pub fn expiry(at: Timestamp) -> Value {
    json!({"metadata": {"annotations": {format!("{PREFIX}expires-at"): seconds(at)}}})
}

pub fn have_expired(node: &Node, now: Timestamp) -> bool {
    let expiry = node
        .annotation("expires-at")
        .and_then(|text| text.parse::<Timestamp>().ok());
    expiry.is_some_and(|at| at < now)
}

impl Marks {
    pub fn of(
        report: &Report,
        readiness: Readiness,
        before: &Node,
        label_key: Option<&str>,
        now: Timestamp,
        heartbeat: Duration,
    ) -> Self {
        let node = &report.node;
        let or_unknown =
            |value: Option<String>| Some(value.unwrap_or_else(|| "unknown".to_owned()));
        let holders = node.port53_holders().map(|names| {
            if names.is_empty() {
                "none".to_owned()
            } else {
                clip(&names.join(","), 256)
            }
        });
        let unsupported = (node.unprivileged_port_start_supported == Some(false))
            .then(|| "unsupported".to_owned());
        // A label that is no longer kept up is still the agent's to remove.
        let details = Details::of(
            report,
            label_key
                .map(str::to_owned)
                .or_else(|| details_on(before)?.label),
        );
        let summary = clip(&report.summary, 512);
        let annotations = BTreeMap::from([
            ("status", Some(report.status().to_string())),
            ("reason", report.reason().map(|reason| reason.to_string())),
            ("scope", report.scope().map(|scope| scope.to_string())),
            ("summary", report.reason().map(|_| summary.clone())),
            ("port53", or_unknown(holders)),
            (
                "unprivileged-port-start",
                or_unknown(
                    node.unprivileged_port_start
                        .map(|start| start.to_string())
                        .or(unsupported),
                ),
            ),
            ("rootless", Some(node.rootless.to_string())),
            (
                "cni",
                or_unknown(
                    node.cni
                        .as_ref()
                        .map(|cni| clip(cni.provider.as_deref().unwrap_or("none"), 64)),
                ),
            ),
            ("details", Some(details.json())),
            ("checked-at", Some(seconds(report.checked_at))),
            (
                "expires-at",
                now.checked_add(heartbeat * 3).ok().map(seconds),
            ),
            ("version", Some(AGENT_VERSION.to_owned())),
        ]);

        // Pods select on the label, so doubt leaves it as it is.
        let settled_mixed = report
            .findings
            .iter()
            .any(|finding| finding.reason == Reason::RootlessMixed && !finding.pending);
        let value = match node.rootless {
            Rootless::Rootless => Some(Some("true")),
            Rootless::Rootful => Some(Some("false")),
            Rootless::Mixed if settled_mixed => Some(None),
            _ => None,
        };
        Self {
            annotations,
            details,
            problem: Condition::problem(report),
            ready: Condition::ready(report, readiness, before),
            label: label_key.map(str::to_owned).zip(value),
            reason: report.reason(),
            scope: report.scope(),
            summary,
        }
    }

    /// Whether the Node says the same, wording and times aside.
    pub fn are_on(&self, node: &Node) -> bool {
        let annotations =
            self.annotations
                .iter()
                .all(|(key, wanted)| match CARRIED.contains(key) {
                    true => node.annotation(key).is_some() == wanted.is_some(),
                    false => node.annotation(key) == wanted.as_deref(),
                });
        // A setting that is out of sight for a moment, such as a restarting runtime's version, has
        // not changed.
        let details = details_on(node).is_some_and(|there| {
            let same_settings = self
                .details
                .settings
                .iter()
                .all(|(key, value)| there.settings.get(key) == Some(value));
            let same_records =
                there.records_error.is_some() == self.details.records_error.is_some();
            same_settings && same_records && there.own_causes().eq(self.details.own_causes())
        });
        let conditions = self.problem.is_on(node) && self.ready.is_on(node);
        let label = self
            .label
            .as_ref()
            .is_none_or(|(key, value)| node.metadata.labels.get(key).map(String::as_str) == *value);
        annotations && details && conditions && label
    }

    /// Whether the reason is the same, and the rule, file or process that the summary names is not.
    /// The summaries of faults that every node sees, and those with running figures, wait for the
    /// heartbeat.
    pub fn names_another_culprit_than(&self, node: &Node) -> bool {
        let names_a_culprit = match self.reason {
            Some(Reason::FirewallBlocks) => true,
            Some(Reason::ConntrackFull | Reason::CniAddressesExhausted) | None => false,
            Some(reason) if reason.entry().check == Some(CheckId::Traffic) => false,
            Some(_) => self.scope == Some(Scope::Node),
        };
        names_a_culprit && node.annotation("summary") != Some(&self.summary)
    }

    /// A strategic merge patch of `nodes/status`: conditions merge by type, so others' are left
    /// alone.
    pub fn patch(&self, node: &Node, now: Timestamp) -> Value {
        let annotations: BTreeMap<_, _> = self
            .annotations
            .iter()
            .map(|(key, value)| (format!("{PREFIX}{key}"), value))
            .collect();
        let conditions = [&self.problem, &self.ready].map(|own| own.json(node, now));
        let mut patch =
            json!({"metadata": {"annotations": annotations}, "status": {"conditions": conditions}});
        if let Some((key, value)) = &self.label {
            patch["metadata"]["labels"] = json!({key: value});
        }
        patch
    }
}

/// A core/v1 Event, the only kind that kubelet may create. kubelet too gives the Node's name as its
/// UID.
pub fn event(node_name: &str, warning: bool, reason: &str, message: &str, now: Timestamp) -> Value {
    json!({
        "metadata": {"generateName": format!("{}.node53-", &node_name[..node_name.floor_char_boundary(200)].trim_end_matches(['.', '-']))},
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node_name, "uid": node_name},
        "type": if warning { "Warning" } else { "Normal" },
        "reason": reason,
        "message": clip(message, 1000),
        "source": {"component": "node53", "host": node_name},
        "reportingComponent": "node53",
        "reportingInstance": clip(node_name, 128),
        "firstTimestamp": seconds(now),
        "lastTimestamp": seconds(now),
        "count": 1,
    })
}

#[cfg(test)]
mod tests {
    use node53_diagnose::{
        report::Status,
        scenario::{healthy, report_of, with_headline},
    };

    use super::*;
    use crate::publish::node::removal::Removal;

    fn marks(report: &Report, before: &Node, label_key: Option<&str>) -> Marks {
        Marks::of(
            report,
            Readiness::Lost,
            before,
            label_key,
            report.checked_at,
            Duration::from_secs(600),
        )
    }

    fn written(marks: &Marks) -> Node {
        let mut patch = marks.patch(&Node::default(), Timestamp::UNIX_EPOCH);
        patch["metadata"]["annotations"]
            .as_object_mut()
            .unwrap()
            .retain(|_, value| !value.is_null());
        serde_json::from_value(patch).unwrap()
    }

    #[test]
    fn only_a_failure_of_this_node_makes_the_condition_true() {
        for (status, scope, condition) in [
            (Status::Failing, Scope::Node, "True"),
            (Status::Failing, Scope::Cluster, "False"),
            (Status::Failing, Scope::Undetermined, "Unknown"),
            (Status::Unknown, Scope::Undetermined, "Unknown"),
            (Status::Warning, Scope::Node, "False"),
        ] {
            let report = with_headline(
                report_of(&healthy()),
                status,
                Some(Reason::BindDenied),
                Some(scope),
            );
            let node = written(&marks(&report, &Node::default(), None));
            assert_eq!(node.condition("NodeDNSProblem").unwrap().status, condition);
        }
    }

    #[test]
    fn an_open_gate_outlasts_the_daemon_and_not_a_boot() {
        let mut report = report_of(&healthy());
        let gate = |report: &Report, readiness, node: &Node| {
            let marks = Marks::of(
                report,
                readiness,
                node,
                None,
                report.checked_at,
                Duration::ZERO,
            );
            (written(&marks), marks.ready.is_urgent(report, node))
        };
        let status = |node: &Node| node.condition("NodeDNSReady").unwrap().status.clone();
        report.booted_at = Some(Timestamp::UNIX_EPOCH);
        assert_eq!(
            status(&gate(&report, Readiness::Unchanged, &Node::default()).0),
            "False"
        );
        let (open, _) = gate(&report, Readiness::Proven, &Node::default());
        assert_eq!(
            status(&gate(&report, Readiness::Unchanged, &open).0),
            "True"
        );
        report.booted_at = Timestamp::from_second(60).ok();
        let (after_boot, is_urgent) = gate(&report, Readiness::Unchanged, &open);
        assert_eq!((status(&after_boot), is_urgent), ("False".to_owned(), true));
    }

    #[test]
    fn new_wording_causes_no_write_and_a_new_fact_does() {
        let mut report = with_headline(
            report_of(&healthy()),
            Status::Failing,
            Some(Reason::BindDenied),
            None,
        );
        let node = written(&marks(&report, &Node::default(), None));
        report.summary = "in other words".into();
        assert!(marks(&report, &node, None).are_on(&node));
        report.node.unprivileged_port_start = None;
        assert!(!marks(&report, &node, None).are_on(&node));
        assert_eq!(
            written(&marks(&report, &node, None)).annotation("unprivileged-port-start"),
            Some("unknown")
        );
    }

    #[test]
    fn a_new_rule_is_news_and_a_new_figure_is_not() {
        for (reason, is_news) in [
            (Reason::FirewallBlocks, true),
            (Reason::ConntrackFull, false),
        ] {
            let mut report = with_headline(
                report_of(&healthy()),
                Status::Failing,
                Some(reason),
                Some(Scope::Node),
            );
            let node = written(&marks(&report, &Node::default(), None));
            assert!(!marks(&report, &node, None).names_another_culprit_than(&node));
            report.summary = "another".into();
            assert_eq!(
                marks(&report, &node, None).names_another_culprit_than(&node),
                is_news
            );
        }
    }

    #[test]
    fn doubt_leaves_the_label_and_unpublish_removes_only_one_that_the_agent_wrote() {
        let mut report = report_of(&healthy());
        let labelled = written(&marks(&report, &Node::default(), Some("key")));
        assert_eq!(labelled.metadata.labels["key"], "false");
        let removes_label = |before: &Node| {
            let mut node = written(&marks(&report, before, None));
            node.metadata.labels = labelled.metadata.labels.clone();
            Removal::of(&node, "").unwrap().label.is_some()
        };
        assert!(removes_label(&labelled) && !removes_label(&Node::default()));
        for state in [Rootless::Unknown, Rootless::None, Rootless::Mixed] {
            report.node.rootless = state;
            assert!(
                marks(&report, &labelled, Some("key")).label.is_none(),
                "{state}"
            );
        }
    }
}
