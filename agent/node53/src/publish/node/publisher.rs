//! Writes to the Node when the verdict changes or the heartbeat is due, and keeps trying when it
//! cannot.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use node53_diagnose::{
    debounce::{
        events::{Announced, News},
        readiness::Readiness,
    },
    pacing::rate_limit::{Allowance, Burst},
    report::{Publish, Report, Status},
};
use node53_facts::{Fact, text::escaped};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::watch::{Receiver, Sender};

use super::{
    marks::{self, Marks},
    node_path,
    watch::{follow, offer},
};
use crate::cluster::{
    Api, ApiError, Node,
    backoff::{Backoff, jittered},
    watch::Watch,
};

const WRITE_SPACING: Duration = Duration::from_secs(30);
const SIGN_OFF_DEADLINE: Duration = Duration::from_secs(1);

/// What each round hands over.
#[derive(Clone)]
pub struct Round {
    pub report: Arc<Report>,
    pub readiness: Readiness,
    pub api: Fact<Api>,
    /// The verdict may be about to change, so one that is on the Node already had better stay.
    pub settling: bool,
    /// It started less than `fail-after` ago.
    pub is_new_daemon: bool,
    /// The round itself found the node healthy, whatever the debounced report says.
    pub has_seen_health: bool,
    /// The round before had the same summary.
    pub repeats_summary: bool,
    pub heartbeat: Duration,
    pub label_key: Option<String>,
}

pub struct Publisher {
    node: Sender<Option<Node>>,
    state: Sender<Publish>,
    /// With the credentials and the node name that it was started for.
    watch: Option<(Watch, u64, String)>,
    heartbeat_at: Option<Instant>,
    retry_at: Option<Instant>,
    backoff: Backoff,
    writes: Burst<3>,
    /// Those of one field that cannot wait for the rest, such as `NodeDNSReady`.
    urgent_writes: Allowance,
    events: Allowance,
    announced: Option<Announced>,
}

impl Publisher {
    pub fn new(node: Sender<Option<Node>>, state: Sender<Publish>) -> Self {
        Self {
            node,
            state,
            watch: None,
            heartbeat_at: None,
            retry_at: None,
            backoff: Backoff::new(Duration::from_secs(1), Duration::from_secs(60)),
            writes: Burst::default(),
            urgent_writes: Allowance::per_minute(2),
            events: Allowance::per_hour(10),
            announced: None,
        }
    }

    /// `None` among the rounds means that publishing is switched off.
    pub async fn run(mut self, mut rounds: Receiver<Option<Round>>) {
        let mut node_changes = self.node.subscribe();
        loop {
            let round = rounds.borrow_and_update().clone();
            let wake_at = match round {
                Some(round) => self.step(&round).await,
                None => {
                    self.watch = None;
                    None
                }
            };
            let had_node = node_changes.borrow_and_update().is_some();
            tokio::select! {
                changed = rounds.changed() => if changed.is_err() { return },
                _ = node_changes.changed() => if !had_node { self.retry_at = None },
                () = tokio::time::sleep_until(wake_at.unwrap_or_else(Instant::now).into()), if wake_at.is_some() => {}
            }
        }
    }

    /// Writes if a write is due and allowed. Returns when to look again.
    async fn step(&mut self, round: &Round) -> Option<Instant> {
        let api = match &round.api {
            Fact::Read(api) => api,
            Fact::Absent | Fact::NotCollected => {
                return self.pause("this host has no credentials for an API server yet");
            }
            Fact::Unreadable(error) => return self.pause(&error.to_string()),
        };
        let name = &round.report.node_name;
        if self
            .watch
            .as_ref()
            .is_none_or(|(_, credentials, node)| *credentials != api.fingerprint || node != name)
        {
            self.node.send_replace(None);
            self.watch = Node::path(name).map(|_| {
                (
                    follow(api.clone(), name, self.node.clone()),
                    api.fingerprint,
                    name.clone(),
                )
            });
            self.retry_at = self.retry_at.filter(|_| self.watch.is_none());
            self.state
                .send_modify(|state| state.identity = Some(escaped(&api.identity)));
            tracing::info!(node = %name, identity = %escaped(&api.identity), "publishing on the Node");
        }
        let now = Instant::now();
        if let Some(retry_at) = self.retry_at.filter(|&at| at > now) {
            return Some(retry_at);
        }
        match self.publish(api, round, now).await {
            Ok(wake_at) => wake_at,
            Err(error) => {
                self.record_failure(&error.to_string());
                self.retry_at = Some(Instant::now() + self.backoff.next(error.retry_after));
                self.retry_at
            }
        }
    }

    fn pause(&mut self, cause: &str) -> Option<Instant> {
        self.watch = None;
        self.state
            .send_if_modified(|state| state.identity.take().is_some());
        self.record_failure(cause);
        None
    }

    /// One log line for an outage, however long it lasts and however its errors vary.
    fn record_failure(&self, cause: &str) {
        let cause = escaped(cause);
        self.state.send_if_modified(|state| {
            if state.last_error.is_none() {
                tracing::warn!(error = %cause, "cannot publish on the Node");
            }
            state.last_error.replace(cause.clone()) != Some(cause)
        });
    }

    async fn publish(
        &mut self,
        api: &Api,
        round: &Round,
        now: Instant,
    ) -> Result<Option<Instant>, ApiError> {
        let path = node_path(&round.report.node_name)?;
        let known = self.node.borrow().clone();
        let node = match known {
            Some(node) => node,
            None => {
                let node: Node = api.get(&path).await?;
                offer(&self.node, node.clone());
                node
            }
        };
        let marks = Marks::of(
            &round.report,
            round.readiness,
            &node,
            round.label_key.as_deref(),
            Timestamp::now(),
            round.heartbeat,
        );
        let heartbeat_due = self.heartbeat_at.is_some_and(|at| at <= now);
        let holds_back = round.settling
            && can_wait(
                round.report.status(),
                node.annotation("status"),
                round.is_new_daemon,
            );
        // Another daemon for this node may have signed off.
        let has_expired = marks::have_expired(&node, Timestamp::now());
        let says_the_same = marks.are_on(&node)
            && !has_expired
            && !(round.repeats_summary && marks.names_another_culprit_than(&node));
        let is_current = self.heartbeat_at.is_some()
            && says_the_same
            && self.state.borrow().last_error.is_none();
        if !heartbeat_due && (holds_back || is_current) {
            if is_current {
                self.announce(api, round, &node).await;
            } else if has_expired && self.urgent_writes.take(1, now) == 1 {
                // The verdict that the last daemon signed off stands while this one settles.
                let renewal = marks::expiry(Timestamp::now() + round.heartbeat);
                offer(
                    &self.node,
                    api.patch(&format!("{path}/status"), &renewal).await?,
                );
            }
            self.hurry_gate(api, round, &marks, &node).await?;
            return Ok(self.heartbeat_at);
        }
        // A heartbeat that is shorter than the spacing asks for more writes, and gets them.
        let spacing = WRITE_SPACING.min(round.heartbeat);
        let allowed_at = self.writes.next_allowed(now, spacing);
        if allowed_at > now {
            self.hurry_gate(api, round, &marks, &node).await?;
            return Ok(Some(allowed_at));
        }
        offer(
            &self.node,
            api.patch(
                &format!("{path}/status"),
                &marks.patch(&node, Timestamp::now()),
            )
            .await?,
        );

        self.writes.record(now, spacing);
        self.heartbeat_at = Some(now + jittered(round.heartbeat));
        self.backoff.reset();
        if self.state.borrow().last_error.is_some() {
            tracing::info!("publishing on the Node works again");
            // The outage may have left the watch on a dead connection, or in a long back-off.
            let name = round.report.node_name.clone();
            self.watch = Some((
                follow(api.clone(), &name, self.node.clone()),
                api.fingerprint,
                name,
            ));
        }
        self.state.send_modify(|state| {
            (state.last_success, state.last_error) = (Some(Timestamp::now()), None)
        });
        self.announce(api, round, &node).await;
        Ok(self.heartbeat_at)
    }

    /// While the other marks have to wait.
    async fn hurry_gate(
        &mut self,
        api: &Api,
        round: &Round,
        marks: &Marks,
        node: &Node,
    ) -> Result<(), ApiError> {
        if marks.ready.is_urgent(&round.report, node)
            && self.urgent_writes.take(1, Instant::now()) == 1
        {
            let patch =
                json!({"status": {"conditions": [marks.ready.json(node, Timestamp::now())]}});
            let path = format!("{}/status", node_path(&round.report.node_name)?);
            offer(&self.node, api.patch(&path, &patch).await?);
        }
        Ok(())
    }

    /// Once the Node says the same as the round.
    async fn announce(&mut self, api: &Api, round: &Round, before: &Node) {
        let left_on_node = || {
            marks::details_on(before)
                .map(|details| Announced::before(details.own_causes()))
                .unwrap_or_default()
        };
        let (announced, name) = (
            self.announced.get_or_insert_with(left_on_node),
            &round.report.node_name,
        );
        for news in announced.update(&round.report, round.has_seen_health) {
            let (is_warning, reason, message) = match news {
                News::Appeared(finding) => {
                    (true, finding.reason.to_string(), finding.message.clone())
                }
                News::Cleared(reason) => (
                    false,
                    format!("{reason}Cleared"),
                    format!("{reason} is no longer seen"),
                ),
            };
            let event = marks::event(name, is_warning, &reason, &message, Timestamp::now());
            if self.events.take(1, Instant::now()) == 1
                && let Err(error) = api
                    .create("/api/v1/namespaces/default/events", &event)
                    .await
            {
                tracing::warn!(error = %escaped(error.to_string()), "cannot create an Event");
            }
        }
    }
}

/// Lets the verdict expire as the daemon stops, so that nobody takes it for a current one.
pub async fn sign_off(last_round: Option<Round>, node: Option<Node>) {
    let api = last_round.and_then(|round| round.api.ok());
    let Some((api, node)) = api.zip(node.filter(|own| own.annotation("expires-at").is_some()))
    else {
        return;
    };
    let write = async {
        let path = format!("{}/status", node_path(&node.metadata.name)?);
        api.patch::<IgnoredAny>(&path, &marks::expiry(Timestamp::now()))
            .await
    };
    if !matches!(
        tokio::time::timeout(SIGN_OFF_DEADLINE, write).await,
        Ok(Ok(_))
    ) {
        tracing::info!("the Node keeps the last verdict until it expires");
    }
}

/// Whether the Node may keep its status while findings are pending. A confirmed outage does not
/// wait for them, and an `ok` from before a restart lasts no longer than any other that no round
/// bears out.
fn can_wait(status: Status, on_node: Option<&str>, is_new_daemon: bool) -> bool {
    match on_node {
        None => false,
        Some("failing") => true,
        Some("ok" | "warning") if status == Status::Unknown => is_new_daemon,
        Some(_) => status != Status::Failing,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_first_verdict_and_a_new_outage_are_written_while_findings_are_pending() {
        assert!(!can_wait(Status::Unknown, None, true));
        assert!(
            ["ok", "warning", "unknown"]
                .into_iter()
                .all(|old| !can_wait(Status::Failing, Some(old), true))
        );
        assert!(
            Status::ALL
                .into_iter()
                .all(|status| can_wait(status, Some("failing"), false))
        );
        assert!(can_wait(Status::Unknown, Some("ok"), true));
    }

    #[test]
    fn an_ok_from_before_a_reboot_does_not_outlast_the_daemons_first_rounds() {
        assert!(["ok", "warning"].into_iter().all(|old| !can_wait(
            Status::Unknown,
            Some(old),
            false
        )));
    }
}
