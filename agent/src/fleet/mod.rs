//! The whole cluster, from what the agents published. It only reads, and trusts nothing that a node wrote.

mod connection;
mod contrast;
pub mod html;
mod member;
mod overview;
pub mod rollout;
mod roster;
pub mod screen;
#[cfg(test)]
mod tests;

pub use self::{connection::Connection, overview::Overview, roster::Roster, screen::Screen};

const SCHEMA_VERSION: u32 = 1;
