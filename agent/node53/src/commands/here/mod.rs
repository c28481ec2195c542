//! The half of each command that works on this machine, which takes Linux.

mod inspect;
mod local_daemon;
mod records;
mod run;
mod settings;

use std::ffi::OsString;

use node53_linux::capture::drops::{HELPER_ARGUMENT, KernelLayout};

pub use self::{
    inspect::{check, connect_as_agent, snapshot, top, why},
    records::{history, status, stored_snapshot},
    run::run,
};

/// Must run before any thread is started. Returns an exit code if this process is the daemon's helper.
pub fn prepare(arguments: &[OsString]) -> Option<u8> {
    node53_linux::own_process::prepare();
    if arguments.last().is_some_and(|last| last == HELPER_ARGUMENT) {
        return Some(super::print_json(&KernelLayout::read()));
    }
    node53_linux::view::join_host_cgroups();
    None
}
