//! The commands and the daemon. This is no public API: it serves `main.rs`, the tests and the
//! generator of the manual pages, and changes without notice.
#![doc(hidden)]

pub mod cli;
mod cluster;
mod commands;
mod daemon;
mod fleet;
mod incidents;
mod preview;
mod publish;
mod round;

pub use self::{
    commands::main,
    publish::terminal::{page::Look, render},
};
