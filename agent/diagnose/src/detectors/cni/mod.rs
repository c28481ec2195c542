//! Will the runtime's CNI set-up work?

pub mod addresses;
pub mod config;
pub mod duplicates;
pub mod ignored;
pub mod leases;
pub mod not_loaded;
pub mod programs;
pub mod routes;
pub mod shadowed;
pub mod unleased;

use crate::model::{Model, Setup};

/// The configuration that wins, if it is valid and sets up more than the loopback link.
pub fn setup<'m, 'a>(model: &'m Model<'a>) -> Option<&'m Setup<'a>> {
    model
        .cni
        .as_ref()
        .filter(|setup| !config::is_missing(setup.cni, Some(setup.file)))
}
