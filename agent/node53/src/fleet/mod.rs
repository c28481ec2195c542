//! The cluster, with kubectl's access. Only `remote` writes to it, and none trusts anything that a node
//! wrote.

pub mod afar;
mod connection;
mod contrast;
mod dns_workload;
mod group;
pub mod html;
mod kubeconfig;
mod member;
mod overview;

mod reach;
pub mod remote;
pub mod rollout;
mod roster;
pub mod screen;
#[cfg(test)]
mod tests;

pub use self::{
    connection::{Connection, RequestError, encode},
    dns_workload::{Obstacle, obstacles},
    kubeconfig::{AccessError, ClusterAccess},
    member::Member,
    overview::Overview,
    roster::Roster,
    screen::Screen,
};

const SCHEMA_VERSION: u32 = 1;
