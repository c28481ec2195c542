//! The API server: whose credentials to use, and the few requests that the agent makes.

mod client;
mod credentials;
mod dns_service;
mod node;
mod reader;

pub use self::{
    client::{Api, ApiError},
    credentials::Credentials,
    node::{ANNOTATION_PREFIX, Node, Taint, time_if_valid},
    reader::Reader,
};
