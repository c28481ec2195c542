//! Every decision that node53 makes: what to probe, what the facts mean, and when a finding counts.
//! Nothing here does I/O or reads a clock, so the same facts give the same report anywhere.
#![cfg_attr(test, allow(clippy::disallowed_methods, clippy::disallowed_types))]

pub mod debounce;
mod detectors;
pub mod model;
pub mod pacing;
pub mod plan;
pub mod report;
#[cfg(any(test, feature = "scenarios"))]
pub mod scenario;
pub mod snapshot;

pub use self::detectors::{diagnose, rules_in_the_way, why};
