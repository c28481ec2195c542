//! Follows the agent's own Node, at a few requests an hour.

use std::time::{Duration, Instant};

use serde::Deserialize;
use tokio::{sync::watch::Sender, task::JoinHandle};

use crate::cluster::{
    Api, ApiError, Node,
    backoff::{Backoff, jittered},
};

const LIFETIME: Duration = Duration::from_secs(900);

/// Stops when dropped.
pub struct Watch(JoinHandle<()>);

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: String,
    object: serde_json::Value,
}

impl Watch {
    /// `name` must be a valid node name.
    pub fn start(api: Api, name: String, latest: Sender<Option<Node>>) -> Self {
        Self(tokio::spawn(async move {
            let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(300));
            loop {
                let (started, lifetime) = (Instant::now(), jittered(LIFETIME));
                // Version 0 starts from the server's cache. Without it, each watch waits for etcd,
                // and can time out.
                let path = format!(
                    "/api/v1/nodes?watch=true&resourceVersion=0&fieldSelector=metadata.name%\
                     3D{name}&timeoutSeconds={}",
                    lifetime.as_secs()
                );
                let watch = api.watch(&path, |line| apply(line, &latest));
                let ended = tokio::time::timeout(lifetime + Duration::from_secs(30), watch).await;
                if started.elapsed() > Duration::from_secs(60) {
                    backoff.reset();
                }
                tokio::time::sleep(
                    backoff.next(
                        ended
                            .ok()
                            .and_then(Result::err)
                            .and_then(|error| error.retry_after),
                    ),
                )
                .await;
            }
        }))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.abort();
    }
}

fn apply(line: &[u8], latest: &Sender<Option<Node>>) -> Result<(), ApiError> {
    let event: Event = serde_json::from_slice(line).map_err(ApiError::new)?;
    match event.kind.as_str() {
        "ADDED" | "MODIFIED" => offer(
            latest,
            serde_json::from_value(event.object).map_err(ApiError::new)?,
        ),
        "DELETED" => drop(latest.send_replace(None)),
        _ => return Err(ApiError::new("the server ended the watch")),
    }
    Ok(())
}

/// Keeps the newer of the two: a watch can lag behind the reply to a patch.
pub fn offer(latest: &Sender<Option<Node>>, node: Node) {
    let version = |node: &Node| node.metadata.resource_version.parse::<u128>().ok();
    latest.send_if_modified(|known| {
        let is_older = known.as_ref().is_some_and(|known| {
            known.metadata.uid == node.metadata.uid && version(&node) < version(known)
        });
        if !is_older {
            *known = Some(node);
        }
        !is_older
    });
}
