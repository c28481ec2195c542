//! The commands that read what this node's daemon has found.

use std::path::Path;

use super::local_daemon;
use crate::{
    cli::{History, Snapshot, Status},
    commands::{Failure, give_up, history, print_report, snapshot},
    incidents::{Disk, archive, unwritten::Unwritten},
    publish::http::{Holder, holder_of},
};

pub async fn status(options: &Status) -> u8 {
    let address = local_daemon::reached_at(options.address);
    match local_daemon::get(address, "/v1/report").await {
        Ok(report) => print_report(&report, &options.verdict),
        Err(error) => give_up(format_args!(
            "no report from a daemon at {address}: {error}; `node53 check` needs none"
        )),
    }
}

pub async fn history(options: &History) -> Result<u8, Failure> {
    let disk = Disk(options.files.state_dir.clone());
    Ok(history::show(
        history::read(&disk, options, in_memory(options).await).await?,
        options,
        "",
    ))
}

pub async fn stored_snapshot(options: &Snapshot) -> Result<u8, Failure> {
    let disk = Disk(options.files.state_dir.clone());
    Ok(snapshot::show(
        &archive::snapshot(&disk, options.incident.as_ref()).await?,
    ))
}

/// What this machine's daemon cannot write to that folder.
async fn in_memory(options: &History) -> Option<Unwritten> {
    let address = local_daemon::reached_at(options.address);
    if holder_of(address) == Holder::Nobody {
        return None;
    }
    let held: Unwritten = local_daemon::get(address, "/v1/unwritten").await.ok()?;
    (held.error.is_some() && Path::new(&held.state_dir) == options.files.state_dir).then_some(held)
}
