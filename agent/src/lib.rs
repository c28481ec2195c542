//! The internals of the `node53` binary. This is no public API: the few public modules serve the project's
//! own tests and generators, and change without notice.
#![doc(hidden)]

mod backoff;
mod bpf;
mod capture;
pub mod cli;
mod cluster;
mod collect;
mod commands;
mod config;
mod daemon;
mod diagnose;
pub mod facts;
pub mod firewall;
#[cfg(test)]
mod fixtures;
mod fleet;
pub mod formats;
pub mod fuzzing;
mod incidents;
mod known;
mod logic;
mod model;
mod own_process;
mod page;
mod probe;
mod publish;
mod rate_limit;
pub mod report;
mod reporting;
mod round;
mod secrets;
mod snapshot;
pub mod stub;
mod text;
mod view;

pub use self::{
    collect::rules::of_this_host as list_rules, commands::main, model::bind_rules, probe::lookup::read_reply,
};

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(53);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
