//! Every decision that node53 makes: what to probe, what the facts mean, and when a finding counts.
//! Nothing here does I/O or reads a clock, so the same facts give the same report anywhere.
#![cfg_attr(test, allow(clippy::disallowed_methods, clippy::disallowed_types))]

mod checks;
pub mod debounce;
mod detectors;
mod diagnosis;
mod hypothesis;
pub mod model;
pub mod pacing;
pub mod plan;
pub mod report;
#[cfg(any(test, feature = "scenarios"))]
pub mod scenario;
pub mod snapshot;
mod verdict;

pub use self::{
    detectors::{preview::preview, rules_in_the_way, why},
    diagnosis::diagnose,
};
