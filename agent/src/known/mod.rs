//! Data tables: what other software calls its files and processes.

pub mod cni;
pub mod distributions;
pub mod dns;
pub mod layout;
