//! Packets sent from inside a pod's network. Which ones to send is a pure function of the facts.

mod http;
pub mod lookup;
mod message;
pub mod plan;
mod send;
mod sequence;

pub use self::send::{Order, send};
