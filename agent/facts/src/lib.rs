//! What was seen on a node, and what it takes to read that: parsers, tables of other software's
//! names, and the behaviour of CoreDNS and of the resolver libraries. Nothing here does I/O.
#![cfg_attr(test, allow(clippy::disallowed_methods, clippy::disallowed_types))]

mod facts;
pub mod formats;
pub mod known;
pub mod plugin_chain;
pub mod secrets;
pub mod stub;
pub mod text;

pub use self::facts::*;
