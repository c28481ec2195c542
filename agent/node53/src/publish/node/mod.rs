//! The verdict on the Node object: annotations, conditions, Events and an optional label.

mod condition;
pub mod details;
mod marks;
mod publisher;
mod removal;
pub mod unpublish;
mod watch;

pub use self::{
    marks::details_on,
    publisher::{Publisher, Round},
};
use crate::cluster::{ApiError, Node};

fn node_path(name: &str) -> Result<String, ApiError> {
    Node::path(name).ok_or_else(|| ApiError::new("that is not a valid node name"))
}
