//! A process that is stopped, frozen or stuck in the kernel.

use std::time::Duration;

use node53_facts::{Halt, Halted};

use crate::view::{Proc, View};

/// A process passes through these states in the ordinary way, so it has to stay there for all of
/// the looks.
const LOOKS: usize = 4;
const BETWEEN_LOOKS: Duration = Duration::from_millis(40);

pub fn among(view: &View, processes: &[Proc]) -> Option<Halted> {
    processes.iter().find_map(|process| {
        let state = frozen(view, process).or_else(|| lasting_state(process))?;
        Some(Halted {
            process: process.full_name(),
            pid: process.pid,
            state,
        })
    })
}

fn lasting_state(process: &Proc) -> Option<Halt> {
    let halt = match process.state {
        'T' => Halt::Stopped,
        't' => Halt::Traced,
        'D' => Halt::Blocked(node53_facts::text::clip(
            &process.text("wchan").unwrap_or_default(),
            64,
        )),
        _ => return None,
    };
    // Its counts of context switches are in there, so a process that has run meanwhile reads
    // differently.
    let status = || {
        process.text("status").ok().map(|text| {
            text.lines()
                .filter(|line| line.contains("ctxt"))
                .collect::<String>()
        })
    };
    let before = status()?;
    let stays = |_| {
        std::thread::sleep(BETWEEN_LOOKS);
        status().as_ref() == Some(&before)
    };
    (0..LOOKS).all(stays).then_some(halt)
}

/// The outermost cgroup that is set to be frozen: thawing one below it changes nothing.
fn frozen(view: &View, process: &Proc) -> Option<Halt> {
    let hierarchies = [
        (
            "/sys/fs/cgroup/freezer",
            "freezer",
            "freezer.self_freezing",
            "freezer.state",
        ),
        (
            "/sys/fs/cgroup/unified",
            "",
            "cgroup.freeze",
            "cgroup.freeze",
        ),
        ("/sys/fs/cgroup", "", "cgroup.freeze", "cgroup.freeze"),
    ];
    hierarchies
        .into_iter()
        .find_map(|(mount, controller, flag, switch)| {
            let path = process.cgroups.path(controller)?;
            let ends = path
                .match_indices('/')
                .map(|(at, _)| at)
                .skip(1)
                .chain([path.len()]);
            let mut folders = ends.map(|end| format!("{mount}{}", &path[..end]));
            let is_set = |folder: &String| {
                view.host
                    .text(&format!("{folder}/{flag}"))
                    .get()
                    .is_some_and(|text| text.trim() == "1")
            };
            // A runtime freezes a container for a moment while it changes its limits.
            let stays = |folder: &String| {
                std::thread::sleep(BETWEEN_LOOKS * 2);
                is_set(folder)
            };
            folders
                .find(is_set)
                .filter(stays)
                .map(|folder| Halt::Frozen(format!("{folder}/{switch}")))
        })
}
