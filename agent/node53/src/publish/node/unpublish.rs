//! Takes the agent's marks off Nodes, and keeps account of how it went on each.

use std::{cell::OnceCell, time::Duration};

use futures_util::{StreamExt, stream};
use http::StatusCode;
use node53_diagnose::report::SCHEMA_VERSION;
use serde::Serialize;

use super::{node_path, removal::Removal};
use crate::cluster::{Api, ApiError, Node, backoff::Backoff};

/// 5,000 nodes take under a minute at a tenth of a second for each, and the server's other clients
/// keep their seats.
const AT_ONCE: usize = 16;
const ATTEMPTS: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// What `unpublish -o json` gives. Each list is in the order of the names.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    schema_version: u32,
    pub cleared: Vec<String>,
    /// They had nothing of the agent's.
    pub unchanged: Vec<String>,
    /// They were deleted before their turn.
    pub vanished: Vec<String>,
    pub failed: Vec<Failure>,
    /// They lost the label, and still have a taint with its key.
    pub still_tainted: Vec<Label>,
    pub labels_left: Vec<Label>,
}

#[derive(Serialize)]
pub struct Failure {
    pub node: String,
    pub error: String,
}

#[derive(Serialize)]
pub struct Label {
    pub node: String,
    pub key: String,
}

pub struct Unpublisher<'a> {
    api: &'a Api,
    trusted_label: &'a str,
    removals: Vec<(String, Removal)>,
    unchanged: Vec<String>,
    /// Once it is set, the remaining Nodes do not each wait for their own deadline.
    server_is_gone: OnceCell<ApiError>,
}

impl<'a> Unpublisher<'a> {
    pub fn new(api: &'a Api, trusted_label: &'a str) -> Self {
        Self {
            api,
            trusted_label,
            removals: Vec::new(),
            unchanged: Vec::new(),
            server_is_gone: OnceCell::new(),
        }
    }

    pub fn add(&mut self, node: Node) {
        match Removal::of(&node, self.trusted_label) {
            Some(removal) => self.removals.push((node.metadata.name, removal)),
            None => self.unchanged.push(node.metadata.name),
        }
    }

    pub async fn add_by_name(&mut self, name: &str) -> Result<(), ApiError> {
        match self.api.get(&node_path(name)?).await {
            Err(error) if error.is_not_found() => self.unchanged.push(name.to_owned()),
            node => self.add(node?),
        }
        Ok(())
    }

    pub async fn run(mut self) -> Outcome {
        let unchanged = std::mem::take(&mut self.unchanged);
        let mut outcome = Outcome {
            schema_version: SCHEMA_VERSION,
            unchanged,
            ..Outcome::default()
        };
        let mut replies = stream::iter(&self.removals)
            .map(async |(name, removal)| (name.clone(), removal, self.clear(name, removal).await))
            .buffer_unordered(AT_ONCE);
        while let Some((node, removal, reply)) = replies.next().await {
            match reply {
                Ok(after) => outcome.add_cleared(node, removal, &after),
                Err(error) if error.is_not_found() && error.is_from_api_server => {
                    outcome.vanished.push(node)
                }
                Err(error) => outcome.failed.push(Failure {
                    node,
                    error: error.to_string(),
                }),
            }
        }
        outcome.sort();
        outcome
    }

    /// Returns the Node as it is afterwards.
    async fn clear(&self, name: &str, removal: &Removal) -> Result<Node, ApiError> {
        let mut after = self.patch(name, removal).await?;
        // A daemon's last write may have come after the Node was read.
        if let Some(rest) = Removal::of(&after, self.trusted_label) {
            after = self.patch(name, &rest).await?;
        }
        match Removal::of(&after, self.trusted_label) {
            None => Ok(after),
            Some(_) => Err(ApiError::new(
                "the server accepted the change, and the marks are still there",
            )),
        }
    }

    async fn patch(&self, name: &str, removal: &Removal) -> Result<Node, ApiError> {
        let (path, patch) = (format!("{}/status", node_path(name)?), removal.patch());
        let mut backoff = Backoff::new(Duration::from_millis(500), LONGEST_PAUSE);
        let mut attempts = 0;
        loop {
            if let Some(error) = self.server_is_gone.get() {
                return Err(ApiError::new(format_args!(
                    "the API server no longer answers: {error}"
                )));
            }
            let error = match self.api.patch(&path, &patch).await {
                Ok(node) => return Ok(node),
                Err(error) => error,
            };
            attempts += 1;
            if !may_pass(&error) {
                return Err(error);
            }
            // Silence has had its whole deadline each time.
            if attempts == ATTEMPTS || (error.status.is_none() && attempts > 1) {
                self.check_on_server().await;
                return Err(error);
            }
            tokio::time::sleep(backoff.next(error.retry_after).min(LONGEST_PAUSE)).await;
        }
    }

    async fn check_on_server(&self) {
        if let Err(error) = self
            .api
            .get::<serde::de::IgnoredAny>("/api/v1/nodes?limit=1")
            .await
            && error.status.is_none_or(|status| status.is_server_error())
        {
            let _ = self.server_is_gone.set(error);
        }
    }
}

fn may_pass(error: &ApiError) -> bool {
    match error.status {
        None | Some(StatusCode::TOO_MANY_REQUESTS | StatusCode::CONFLICT) => true,
        Some(status) => status.is_server_error(),
    }
}

impl Outcome {
    fn add_cleared(&mut self, node: String, removal: &Removal, after: &Node) {
        if let Some(key) = &removal.label
            && after.spec.taints.iter().any(|taint| taint.key == *key)
        {
            self.still_tainted.push(Label {
                node: node.clone(),
                key: key.clone(),
            });
        }
        if let Some(key) = &removal.doubtful_label {
            self.labels_left.push(Label {
                node: node.clone(),
                key: key.clone(),
            });
        }
        self.cleared.push(node);
    }

    fn sort(&mut self) {
        for names in [&mut self.cleared, &mut self.unchanged, &mut self.vanished] {
            names.sort();
        }
        for labels in [&mut self.still_tainted, &mut self.labels_left] {
            labels.sort_by(|one, other| one.node.cmp(&other.node));
        }
        self.failed.sort_by(|one, other| one.node.cmp(&other.node));
    }
}
