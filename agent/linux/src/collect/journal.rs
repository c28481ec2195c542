//! The end of a unit's log, or of the kernel's.

use std::time::Instant;

use node53_facts::{
    Fact, Unit,
    formats::{journal, journal::Entry},
};

use crate::view::{ANSWER_DEADLINE, Netns, View, programs::Program};

pub fn of_unit(view: &View, unit: &Unit, lines: usize) -> Fact<Vec<Entry>> {
    match unit.user {
        None => read(view, &[format!("--unit={}", unit.name)], lines),
        Some(uid) => {
            let by = |field: &str| [format!("_UID={uid}"), format!("{field}={}", unit.name)];
            read(
                view,
                &[
                    &by("_SYSTEMD_USER_UNIT")[..],
                    &["+".to_owned()],
                    &by("USER_UNIT"),
                ]
                .concat(),
                lines,
            )
        }
    }
}

pub fn of_kernel(view: &View, lines: usize) -> Fact<Vec<Entry>> {
    read(
        view,
        &["_TRANSPORT=kernel", "_TRANSPORT=audit"].map(str::to_owned),
        lines,
    )
}

fn read(view: &View, matches: &[String], lines: usize) -> Fact<Vec<Entry>> {
    let (count, folder) = (format!("--lines={lines}"), own_folder(view));
    let mut arguments = vec![
        "--quiet",
        "--no-pager",
        "--all",
        "--reverse",
        "--output=json",
        &count,
    ];
    arguments.extend(folder.iter().chain(matches).map(String::as_str));
    match Program::Journalctl.run(&Netns::own(), &arguments, Instant::now() + ANSWER_DEADLINE) {
        Fact::Absent => Fact::unreadable(
            "the journal",
            "journalctl is not installed where node53 runs",
        ),
        output => output.map(|output| journal::entries(&output)),
    }
}

/// A node in a container has a journal of its own. One that another user wrote is not opened.
fn own_folder(view: &View) -> Option<String> {
    let pid = view
        .placement
        .enter_through
        .filter(|_| view.placement.own_pid_namespace && view.owner_uid == 0)?;
    let mut folders = ["/run/log/journal", "/var/log/journal"].into_iter();
    let folder = folders.find(|folder| view.root.list(folder).has_items())?;
    Some(format!("--directory=/proc/{pid}/root{folder}"))
}
