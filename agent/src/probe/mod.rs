//! Packets sent from inside a pod's network. Which ones to send is a pure function of the facts.

mod message;
pub mod plan;
mod send;

pub use self::send::send;
