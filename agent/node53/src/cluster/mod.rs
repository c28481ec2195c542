//! The API server: whose credentials to use, and the few requests that the agent makes.

pub mod backoff;
#[cfg(target_os = "linux")]
mod cached;
mod client;
pub mod client_pod;
pub mod dns_service;
pub mod endpoints;
mod node;
#[cfg(target_os = "linux")]
mod node_credentials;
pub mod pods;
pub mod policies;
#[cfg(target_os = "linux")]
mod reader;
mod rights;
pub mod services;
pub mod watch;
pub mod workload;

#[cfg(target_os = "linux")]
pub use self::reader::Reader;
pub use self::{
    client::{Api, ApiError, Credentials},
    node::{ANNOTATION_PREFIX, Node, Taint, Toleration, time_if_valid},
};
