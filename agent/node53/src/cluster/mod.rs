//! The API server: whose credentials to use, and the few requests that the agent makes.

pub mod backoff;
mod client;
pub mod client_pod;
mod credentials;
pub mod dns_service;
pub mod endpoints;
mod node;
pub mod pods;
pub mod policies;
mod reader;
mod rights;
pub mod services;
pub mod workload;

pub use self::{
    client::{Api, ApiError},
    credentials::Credentials,
    node::{ANNOTATION_PREFIX, Node, Taint, Toleration, time_if_valid},
    reader::Reader,
};
