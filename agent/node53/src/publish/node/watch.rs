//! Follows the agent's own Node.

use serde::Deserialize;
use tokio::sync::watch::Sender;

use crate::cluster::{
    Api, ApiError, Node,
    watch::{Event, Watch},
};

#[derive(Deserialize)]
struct Change {
    #[serde(rename = "type")]
    kind: String,
    object: serde_json::Value,
}

/// `name` must be a valid node name.
pub fn follow(api: Api, name: &str, latest: Sender<Option<Node>>) -> Watch {
    let list = format!("/api/v1/nodes?fieldSelector=metadata.name%3D{name}");
    Watch::start(api, list, move |event| match event {
        Event::Line(line) => apply(line, &latest),
        Event::Opening | Event::Closed => Ok(()),
    })
}

fn apply(line: &[u8], latest: &Sender<Option<Node>>) -> Result<(), ApiError> {
    let event: Change = serde_json::from_slice(line).map_err(ApiError::new)?;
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
