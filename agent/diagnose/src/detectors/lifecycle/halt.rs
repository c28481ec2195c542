//! A process that is stopped, frozen or stuck in the kernel.

use node53_facts::{Halt, Halted, Lifecycle, Program, text::quote};

use super::{Account, name, restart};
use crate::{
    detectors::steps::only_if,
    hypothesis::Domain,
    model::Model,
    report::{Affects, Fix, Step},
};

/// The process's number and its cgroup's path are the host's, so the commands enter no namespace.
pub fn word(model: &Model, lifecycle: &Lifecycle, program: &Program, halted: &Halted) -> Account {
    let (process, pid) = (&halted.process, halted.pid);
    let (what, seen, fix) = match &halted.state {
        Halt::Stopped => {
            // Its number may go to another process. The kernel keeps 15 bytes of a name.
            let is_the_same = format!(
                "grep -qsF -e {} /proc/{pid}/comm",
                quote(&process[..process.floor_char_boundary(15)])
            );
            let fix = Fix::new(Affects::Pod, "let it go on").run(Step::change(
                format!("kill -CONT {pid}"),
                only_if(&is_the_same, &format!("kill -STOP {pid}")),
            ));
            (
                "is stopped by a signal",
                "state T (stopped)".to_owned(),
                fix,
            )
        }
        Halt::Traced => {
            let fix = Fix::new(Affects::Pod, "end the debugger that holds it")
                .read(format!("grep TracerPid /proc/{pid}/status"));
            (
                "is stopped by a debugger",
                "state t (tracing stop)".to_owned(),
                fix,
            )
        }
        Halt::Frozen(file) => {
            let states = if file.ends_with("freezer.state") {
                ["THAWED", "FROZEN"]
            } else {
                ["0", "1"]
            };
            let [thaw, freeze] = states.map(|state| format!("echo {state} > {}", quote(file)));
            let fix = Fix::new(Affects::Pod, "thaw its cgroup").run(Step::change(thaw, freeze));
            ("is frozen", format!("frozen by {file}"), fix)
        }
        Halt::Blocked(function) => {
            let fix = Fix::new(
                Affects::Node,
                "repair the disk or the mount that it waits for",
            )
            .read(format!("cat /proc/{pid}/stack"));
            (
                "is stuck on I/O",
                format!("state D (uninterruptible sleep), in {function}"),
                fix,
            )
        }
    };
    Account::new(
        Domain::Node,
        format!("{} {what}", name(model, lifecycle, &program.name)),
    )
    .observed(
        format_args!("{process} (pid {pid}), of {}", program.name),
        seen,
    )
    .fixes([fix, restart(model, lifecycle)])
}
