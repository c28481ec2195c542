//! systemd's units, and processes outside them.

use node53_facts::{Facts, Mask, Socket, Unit, known::managers::Asset, text::quote};

use super::{Backup, only_if, unless_gone};
use crate::{
    detectors::commands::{kubelet_unit, runtime_unit, systemctl},
    report::{Need, Step},
};

pub fn restart(facts: &Facts, unit: &Unit) -> Step {
    Step::reload(systemctl(facts, "restart", unit)).needs(Need::Unmanaged(Asset::UnitRestart))
}

pub fn restart_kubelet(facts: &Facts) -> Step {
    restart(facts, &kubelet_unit(facts))
}

pub fn restart_runtime(facts: &Facts) -> Step {
    restart(facts, &runtime_unit(facts))
}

/// For a unit whose program does not run. A restart also cuts short the wait between two failures.
pub fn start(facts: &Facts, unit: &Unit) -> Vec<Step> {
    let start = switch(facts, unit, "restart", "stop").needs(Need::Unmanaged(Asset::UnitStart));
    enable(facts, unit).into_iter().chain([start]).collect()
}

/// What a unit that is down lacks to start, now and at the next boot.
pub fn enable(facts: &Facts, unit: &Unit) -> Vec<Step> {
    let Some(file) = facts.unit_file(unit) else {
        return Vec::new();
    };
    let unmask = file.mask.map(|mask| match mask {
        Mask::Persistent => switch(facts, unit, "unmask", "mask"),
        Mask::Runtime => switch(facts, unit, "unmask --runtime", "mask --runtime"),
    });
    let enable = (!file.is_enabled).then(|| enable_at_boot(facts, unit));
    unmask.into_iter().chain(enable).collect()
}

pub fn enable_at_boot(facts: &Facts, unit: &Unit) -> Step {
    switch(facts, unit, "enable", "disable")
}

fn switch(facts: &Facts, unit: &Unit, verb: &str, opposite: &str) -> Step {
    Step::change(
        systemctl(facts, verb, unit),
        systemctl(facts, opposite, unit),
    )
}

pub fn disable(facts: &Facts, unit: &Unit) -> Step {
    switch(facts, unit, "disable --now", "enable --now")
}

/// systemd forgets such a unit when it stops.
pub fn stop_transient(facts: &Facts, unit: &Unit) -> Step {
    let advice = format!("make {} anew, with whatever made it", unit.name);
    Step::irreversible(unless_gone(&systemctl(facts, "stop", unit), 5), advice)
}

pub fn disable_socket_units(port: u16) -> Step {
    let find = format!(
        "systemctl list-sockets --no-legend --full | awk '$1 ~ /:{port}$/ {{print $2}}' | sort -u"
    );
    let backup = Backup::on_node(&format!("sockets-{port}"));
    let disable = format!("xargs systemctl disable --now < {}", backup.path());
    backup.around(
        &format!("{find} | grep -q ."),
        &find,
        &disable,
        "xargs systemctl enable --now",
    )
}

/// Only while it holds the socket, since its number may go to another process.
pub fn kill_holder(pid: i32, socket: &Socket) -> Step {
    let holds = format!(
        "ls -l /proc/{pid}/fd 2>/dev/null | grep -qF {}",
        quote(format!("socket:[{}]", socket.inode))
    );
    Step::irreversible(
        only_if(&holds, &unless_gone(&format!("kill {pid}"), 1)),
        "start the program again",
    )
}

pub fn turn_ntp_on() -> Step {
    let state = "timedatectl show -p NTP --value";
    let is_off = format!("! {state} | grep -qx yes");
    Backup::on_node("ntp").around(
        &is_off,
        "echo false",
        "timedatectl set-ntp true",
        "xargs timedatectl set-ntp",
    )
}
