//! Packets sent from inside a pod's network.

pub mod handshake;
mod http;
pub mod lookup;
mod message;
mod send;
mod sequence;

pub use self::send::{Order, send};

/// The EDNS buffer size of a probe. It is one below the usual, so that a capture or CoreDNS's log
/// can tell probes from the pods' own queries.
pub const OWN_BUFFER_SIZE: u16 = 1231;
