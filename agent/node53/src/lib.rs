//! The commands and the daemon. This is no public API: it serves `main.rs`, the tests and the
//! generator of the manual pages, and changes without notice.
#![doc(hidden)]
// Elsewhere only the commands that go through the API server are built, and they share their types with the agent.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

pub mod cli;
mod cluster;
mod commands;
#[cfg(target_os = "linux")]
mod daemon;
mod fleet;
mod incidents;
mod preview;
mod progress;
mod publish;
#[cfg(target_os = "linux")]
mod round;

pub use self::{
    commands::main,
    publish::terminal::{Detail, page::Look, render},
};
