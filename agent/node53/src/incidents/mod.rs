//! What the daemon keeps in `state-dir`: its current report and snapshot, and a record of each
//! incident.

pub mod archive;
pub mod changes;
pub mod coverage;
mod folder;
mod keeper;
mod ledger;
pub mod names;
pub mod record;
mod stored;
pub mod unwritten;
mod writer;

pub use self::{
    folder::Folder,
    keeper::Keeper,
    writer::{Observation, RESTING_REFRESH},
};

pub const DEFAULT_FOLDER: &str = "/var/log/node53";
