//! The internals of the `node53` binary. This is no public API: the few public modules serve the project's
//! own tests and generators, and change without notice.
#![doc(hidden)]

mod backoff;
pub mod cli;
mod cluster;
mod collect;
mod commands;
mod config;
mod daemon;
mod diagnose;
pub mod facts;
pub mod firewall;
mod fleet;
pub mod formats;
pub mod fuzzing;
mod known;
mod logic;
mod own_process;
mod page;
mod probe;
mod publish;
pub mod report;
mod round;
mod secrets;
mod snapshot;
mod text;
mod view;

pub use self::{commands::main, diagnose::bind_rules};

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(53);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
