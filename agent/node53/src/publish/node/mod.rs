//! The verdict on the Node object: annotations, conditions, Events and an optional label.

mod condition;
pub mod details;
mod marks;
#[cfg(target_os = "linux")]
mod publisher;
mod removal;
pub mod unpublish;
#[cfg(target_os = "linux")]
mod watch;

pub use self::marks::details_on;
#[cfg(target_os = "linux")]
pub use self::publisher::{Publisher, Round, sign_off};
use crate::cluster::{ApiError, Node};

fn node_path(name: &str) -> Result<String, ApiError> {
    Node::path(name).ok_or_else(|| ApiError::new("that is not a valid node name"))
}
