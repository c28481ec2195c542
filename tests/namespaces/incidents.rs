//! The daemon's own files, on good disks and bad ones.

use node53_tests::{Host, Sandbox};

use crate::{LOCAL, joined};

const BREAK: &str = "echo broken >/etc/cni/net.d/00-bad.conf";
const MEND: &str = "rm /etc/cni/net.d/00-bad.conf";
const COMPLAINTS: &str = "grep -c 'cannot keep reports' /run/spawned.log || true";

fn start(host: &Sandbox, flags: &str) {
    host.sh(&format!("spawn node53 run --interval 200ms --clear-after 0s --startup-grace 0s {LOCAL} {flags}"));
    host.wait("curl -sf localhost:10530/healthz");
}

/// Returns once the daemon has seen it begin and end.
fn have_an_outage(host: &Sandbox) {
    host.sh(BREAK);
    host.wait("curl -s localhost:10530/healthz | grep ^failing");
    host.sh(MEND);
    host.wait("curl -sf localhost:10530/healthz");
}

#[test]
fn an_incident_names_the_file_that_changed_and_a_blip_is_kept_in_brief() {
    let host = joined();
    start(&host, "--fail-after 3s");
    host.sh(BREAK);
    host.wait("curl -s localhost:10530/v1/report | jq -e 'any(.findings[]; .pending)'");
    host.sh(MEND);
    host.wait("node53 history -o json | jq -e '.incidents == [] and .blips[0].reason == \"CniConfigInvalid\"'");
    have_an_outage(&host);
    host.wait("node53 history -o json | jq -e '.incidents[0].endedAt'");
    let timeline = host.sh("node53 history");
    for part in
        ["1 incident, 1 blip", "failing CniConfigInvalid, until", "file: /etc/cni/net.d/00-bad.conf was changed"]
    {
        assert!(timeline.contains(part), "{part} is not in {timeline}");
    }
    assert!(host.sh("node53 history --since 2999-01-01").contains("0 incidents, 0 blips"));
    let refusal = host.try_sh("as_user node53 history").unwrap_err();
    assert!(refusal.contains("status: 2") && refusal.contains("sudo"), "{refusal}");
}

#[test]
fn a_full_or_read_only_disk_is_said_once_and_loses_no_incident() {
    for (spoil, repair) in [
        ("cat /dev/zero >/state/filler 2>/dev/null || true", "rm /state/filler"),
        ("mount -o remount,ro /state", "mount -o remount,rw /state"),
    ] {
        let host = joined();
        host.sh(&format!("mkdir /state; mount -t tmpfs -o size=1m,mode=700 tmpfs /state; {spoil}"));
        start(&host, "--fail-after 0s --state-dir /state");
        have_an_outage(&host);
        host.sh(repair);
        host.wait("node53 history --state-dir /state -o json | jq -e '.incidents[0].endedAt'");
        assert_eq!(host.sh(COMPLAINTS), "1");
    }
}

#[test]
fn a_hanging_disk_holds_no_round_up() {
    let host = joined();
    // A FUSE mount whose server never answers.
    host.write("/hang.py", "import ctypes, os, time\nfd = os.open('/dev/fuse', os.O_RDWR)\n\
        assert ctypes.CDLL(None).mount(b'hang', b'/state', b'fuse', 0, b'fd=%d,rootmode=40000,user_id=0,group_id=0' % fd) == 0\ntime.sleep(1000)");
    host.sh("mkdir /state; [ -e /dev/fuse ] || mknod /dev/fuse c 10 229; spawn python3 /hang.py");
    host.wait("grep '^hang /state' /proc/mounts");
    start(&host, "--fail-after 0s --state-dir /state");
    have_an_outage(&host);
    host.wait("grep 'the disk does not answer' /run/spawned.log");
    have_an_outage(&host);
    assert_eq!(host.sh(COMPLAINTS), "1");
}
