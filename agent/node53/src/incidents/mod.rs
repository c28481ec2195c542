//! What the daemon keeps in `state-dir`: its current report and snapshot, and a record of each
//! incident.

pub mod archive;
pub mod changes;
pub mod coverage;
#[cfg(target_os = "linux")]
mod disk;
#[cfg(target_os = "linux")]
mod folder;
#[cfg(target_os = "linux")]
mod keeper;
mod ledger;
pub mod names;
pub mod record;
#[cfg(target_os = "linux")]
mod stored;
pub mod unwritten;
#[cfg(target_os = "linux")]
mod writer;

#[cfg(target_os = "linux")]
pub use self::{disk::Disk, folder::Folder, keeper::Keeper, writer::Observation};

pub const DEFAULT_FOLDER: &str = "/var/log/node53";
/// How often the daemon writes a report that has not changed, unless it fails.
pub const RESTING_REFRESH: std::time::Duration = std::time::Duration::from_secs(15 * 60);
