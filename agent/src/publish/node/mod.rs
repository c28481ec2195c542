//! The verdict on the Node object: annotations, a condition, Events and an optional label.

pub mod details;
mod marks;
mod publisher;
mod watch;

pub use self::publisher::{Publisher, Round};
use crate::cluster::{Api, ApiError, Node};

fn node_path(name: &str) -> Result<String, ApiError> {
    Node::path(name).ok_or_else(|| ApiError::new("that is not a valid node name"))
}

/// Whether there was anything to remove.
pub async fn unpublish(api: &Api, name: &str) -> Result<bool, ApiError> {
    let path = node_path(name)?;
    let patch = match api.get::<Node>(&path).await {
        Err(error) if error.is_not_found() => None,
        node => marks::removal(&node?),
    };
    let Some(patch) = patch else { return Ok(false) };
    api.patch::<Node>(&format!("{path}/status"), &patch).await.map(|_| true)
}
