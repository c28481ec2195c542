//! The verdict on the Node object: annotations, a condition, Events and an optional label.

pub mod details;
pub mod events;
mod marks;
mod publisher;
mod watch;

pub use self::{
    marks::details_on,
    publisher::{Publisher, Round},
};
use crate::cluster::{Api, ApiError, Node};

fn node_path(name: &str) -> Result<String, ApiError> {
    Node::path(name).ok_or_else(|| ApiError::new("that is not a valid node name"))
}

pub struct Removed {
    /// The key of the label that went, if the Node still has a taint with it.
    pub tainted_by: Option<String>,
}

/// `None` if there was nothing to remove.
pub async fn unpublish(api: &Api, name: &str) -> Result<Option<Removed>, ApiError> {
    let path = node_path(name)?;
    let before = match api.get::<Node>(&path).await {
        Err(error) if error.is_not_found() => return Ok(None),
        node => node?,
    };
    let Some(patch) = marks::removal(&before) else { return Ok(None) };
    let after = api.patch::<Node>(&format!("{path}/status"), &patch).await?;
    let is_lost = |key: &String| before.metadata.labels.contains_key(key) && !after.metadata.labels.contains_key(key);
    Ok(Some(Removed { tainted_by: after.spec.taints.iter().map(|taint| taint.key.clone()).find(is_lost) }))
}
