//! The report's ways out: the terminal, HTTP, metrics and the Node object.

#[cfg(target_os = "linux")]
pub mod http;
#[cfg(target_os = "linux")]
pub mod metrics;
pub mod node;
pub mod terminal;
