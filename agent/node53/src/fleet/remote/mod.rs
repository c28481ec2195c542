//! One node, reached through the API server alone. The daemon takes no part in this: kubelet serves
//! its files, and runs the commands.

mod error;
mod exec;
mod job;
pub mod logs;
mod visit;

pub use self::{error::Error, job::DEFAULT_IMAGE, visit::Visit};
