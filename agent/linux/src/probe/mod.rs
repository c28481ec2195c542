//! Packets sent from inside a pod's network.

pub mod handshake;
mod http;
pub mod lookup;
mod message;
mod send;
mod sequence;

pub use self::send::{Order, send};
