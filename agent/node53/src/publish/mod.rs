//! The report's ways out: the terminal, HTTP, metrics and the Node object.

pub mod http;
pub mod metrics;
pub mod node;
pub mod terminal;
