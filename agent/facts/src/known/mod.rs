//! Data tables: what other software calls its files and processes.

pub mod boot;
pub mod cni;
pub mod components;
pub mod coredns;
pub mod corefile_syntax;
pub mod data_planes;
pub mod distributions;
pub mod dns;
pub mod drops;
pub mod enforcers;
pub mod footprints;
pub mod kubelet_errors;
pub mod layout;
pub mod managers;
pub mod policy_kinds;
pub mod signals;
pub mod versions;
pub mod words;
