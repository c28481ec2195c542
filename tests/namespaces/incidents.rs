//! The daemon's own files, on good disks and bad ones.

use std::time::{Duration, Instant};

use node53_tests::{Host, Sandbox};
use serde_json::Value;

use crate::{LOCAL, joined};

const BREAK: &str = "echo broken >/etc/cni/net.d/00-bad.conf";
const MEND: &str = "rm /etc/cni/net.d/00-bad.conf";
const COMPLAINTS: &str = "grep -c 'cannot keep reports' /run/spawned.log || true";
const FILL: &str = "cat /dev/zero >/state/filler 2>/dev/null || true";
const FREE: &str = "rm /state/filler";
const AT_ONCE: &str = "--fail-after 0s --state-dir /state";
const HISTORY: &str = "node53 history --state-dir /state";

fn start(host: &Sandbox, flags: &str) {
    host.declare_faults(&["CniConfigInvalid"]);
    host.sh(&format!(
        "spawn node53 run --interval 200ms --clear-after 0s --startup-grace 0s {LOCAL} {flags}"
    ));
    host.wait("curl -sf localhost:10530/healthz");
}

/// Within the unit's `TimeoutStopSec`.
#[track_caller]
fn stop(host: &Sandbox, signal: &str) {
    let began = Instant::now();
    host.sh(&format!("kill -{signal} $(pgrep -x node53)"));
    host.wait("! pgrep -x node53");
    assert!(
        began.elapsed() < Duration::from_secs(5),
        "it took {:?}",
        began.elapsed()
    );
}

fn with_small_disk() -> Sandbox {
    let host = joined();
    host.sh("mkdir /state; mount -t tmpfs -o size=2m,mode=700 tmpfs /state");
    host
}

/// A FUSE mount whose server never answers.
fn hang(host: &Sandbox, folder: &str) {
    host.write("/hang.py", "import ctypes, os, sys, time\nfd = os.open('/dev/fuse', os.O_RDWR)\n\
        assert ctypes.CDLL(None).mount(b'hang', sys.argv[1].encode(), b'fuse', 0, b'fd=%d,rootmode=40000,user_id=0,group_id=0' % fd) == 0\ntime.sleep(1000)");
    host.sh(&format!(
        "mkdir -p {folder}; [ -e /dev/fuse ] || mknod /dev/fuse c 10 229; spawn python3 /hang.py {folder}"
    ));
    host.wait(&format!("grep '^hang {folder}' /proc/mounts"));
}

/// As text and as JSON.
#[track_caller]
fn history(host: &Sandbox, exit_code: i32) -> (String, Value) {
    let [text, json] =
        ["text", "json"].map(|format| host.output(&format!("{HISTORY} -o {format}")));
    assert_eq!(
        [text.status.code(), json.status.code()],
        [Some(exit_code); 2],
        "{text:?}"
    );
    (
        String::from_utf8(text.stdout).unwrap(),
        serde_json::from_slice(&json.stdout).unwrap(),
    )
}

#[track_caller]
fn assert_history_and_status_have_the_outage_and_the_error(host: &Sandbox, cause: &str) {
    host.wait(&format!(
        "node53 status -o json | jq -e '.agent.recordsError | .since and (.cause | contains(\"{cause}\"))'"
    ));
    host.wait(&format!(
        "{HISTORY} -o json | jq -e '.incidents[0].endedAt'"
    ));
    let (text, json) = history(host, 0);
    for text in [&text, &host.sh("node53 status")] {
        assert!(
            text.contains("could not write its records since") && text.contains(cause),
            "{text}"
        );
    }
    assert!(text.contains("failing CniConfigInvalid, until"), "{text}");
    assert!(
        json["recordsError"]["cause"]
            .as_str()
            .unwrap()
            .contains(cause),
        "{json}"
    );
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
    for part in [
        "1 incident, 1 blip",
        "failing CniConfigInvalid, until",
        "file: /etc/cni/net.d/00-bad.conf was changed",
    ] {
        assert!(timeline.contains(part), "{part} is not in {timeline}");
    }
    assert!(
        host.sh("node53 history --since 2999-01-01")
            .contains("0 incidents, 0 blips")
    );
    let refusal = host.try_sh("as_user node53 history").unwrap_err();
    assert!(
        refusal.contains("status: 2") && refusal.contains("sudo"),
        "{refusal}"
    );
}

#[test]
fn records_that_cannot_be_written_are_shown_from_memory_and_written_later() {
    for (spoil, repair, cause) in [
        (FILL, FREE, "No space left"),
        (
            "mount -o remount,nr_inodes=1 /state",
            "mount -o remount,nr_inodes=100 /state",
            "No space left",
        ),
        (
            "mount -o remount,ro /state",
            "mount -o remount,rw /state",
            "Read-only",
        ),
        ("chown 1000 /state", "chown 0 /state", "belongs to uid 1000"),
        (
            "umount /state; rmdir /state; touch /state",
            "rm /state",
            "File exists",
        ),
    ] {
        let host = with_small_disk();
        host.sh(spoil);
        start(&host, AT_ONCE);
        have_an_outage(&host);
        assert_history_and_status_have_the_outage_and_the_error(&host, cause);
        host.sh("as_user curl -s localhost:10530/v1/unwritten | jq -e '.incidents[0].causes[0].changes == []'");

        host.sh(repair);
        host.wait("node53 status -o json | jq -e '.agent.recordsError == null'");
        stop(&host, "TERM");
        let (text, json) = history(&host, 0);
        assert!(
            text.contains("00-bad.conf was changed") && !text.contains("could not write"),
            "{text}"
        );
        let onset = host.sh(&format!(
            "{HISTORY} --incident {}",
            json["incidents"][0]["id"]
        ));
        assert!(
            onset.contains("CniConfigInvalid") && !onset.contains("could not write"),
            "{onset}"
        );
        assert_eq!(host.sh(COMPLAINTS), "1");
    }
}

#[test]
fn an_outage_on_a_disk_that_fills_up_outlasts_the_daemon() {
    let host = with_small_disk();
    start(&host, AT_ONCE);
    host.wait(&format!("test -s /state/reserve.json; {FILL}"));
    have_an_outage(&host);
    stop(&host, "TERM");
    let (text, json) = history(&host, 0);
    assert!(
        text.contains("failing CniConfigInvalid, until") && text.contains("No space left"),
        "{text}"
    );

    start(&host, AT_ONCE);
    host.wait(&format!(
        "{HISTORY} -o json | jq -e '.recordsError and .gaps[0].to'"
    ));
    stop(&host, "TERM");

    host.sh(FREE);
    start(&host, AT_ONCE);
    host.wait(&format!(
        "{HISTORY} -o json | jq -e '.recordsError == null'"
    ));
    let (_, later) = history(&host, 0);
    assert_eq!(
        (&later["incidents"], &later["gaps"][0]["cause"]),
        (&json["incidents"], &"writeFailed".into())
    );
    assert_eq!(
        later["gaps"].as_array().unwrap().len(),
        2,
        "one for each restart: {later}"
    );
}

#[test]
fn an_outage_that_no_file_could_take_leaves_a_stated_gap() {
    for (has_run, spoil, repair) in [
        (false, FILL, FREE),
        (
            true,
            "mount -o remount,ro /state",
            "mount -o remount,rw /state",
        ),
    ] {
        let host = with_small_disk();
        if !has_run {
            host.sh(spoil);
        }
        start(&host, AT_ONCE);
        if has_run {
            host.wait(&format!("test -s /state/report.json; {spoil}"));
        }
        have_an_outage(&host);
        stop(&host, "TERM");
        host.sh("grep 'this incident was not written.*CniConfigInvalid' /run/spawned.log");
        let (text, json) = history(&host, 2);
        assert!(
            text.contains("could not write its records") && !text.contains("0 incidents"),
            "{text}"
        );
        assert!(
            json["recordsError"].is_object() && json["incomplete"] == true,
            "{json}"
        );

        host.sh(repair);
        start(&host, AT_ONCE);
        host.wait(&format!(
            "{HISTORY} -o json | jq -e '.gaps[0].to and .recordsError == null'"
        ));
        let (text, _) = history(&host, 0);
        assert!(
            text.contains("records may be missing") && text.contains("could not write"),
            "{text}"
        );
        assert!(!text.contains("0 incidents"), "{text}");
    }
}

#[test]
fn a_signal_writes_what_the_limit_on_writes_held_back_also_during_a_slow_round() {
    for (signal, is_slow) in [("TERM", true), ("INT", false)] {
        let host = with_small_disk();
        start(&host, AT_ONCE);
        // Two writes each, which is more than the burst.
        (0..20).for_each(|_| have_an_outage(&host));
        if is_slow {
            hang(&host, "/etc/cni/net.d");
            host.sh("sleep 0.5");
        }
        stop(&host, signal);
        let (_, json) = history(&host, 0);
        let incidents = json["incidents"].as_array().unwrap();
        let outages: u64 = incidents
            .iter()
            .map(|own| own["recurrences"].as_u64().unwrap() + 1)
            .sum();
        assert!(
            outages == 20 && incidents.iter().all(|own| own["endedAt"].is_string()),
            "{outages}: {json}"
        );
    }
}

#[test]
fn a_fault_that_is_pending_at_the_stop_is_kept_as_a_blip() {
    let host = with_small_disk();
    start(&host, "--fail-after 1h --state-dir /state");
    host.sh(BREAK);
    host.wait("curl -s localhost:10530/v1/report | jq -e 'any(.findings[]; .pending)'; sleep 0.5");
    stop(&host, "TERM");
    assert_eq!(
        history(&host, 0).1["blips"][0]["reason"],
        "CniConfigInvalid"
    );
}

#[test]
fn a_hanging_disk_holds_up_no_round_and_no_stop_and_hides_no_incident() {
    let host = joined();
    hang(&host, "/state");
    start(&host, AT_ONCE);
    have_an_outage(&host);
    assert_history_and_status_have_the_outage_and_the_error(&host, "the disk does not answer");
    have_an_outage(&host);
    assert_eq!(host.sh(COMPLAINTS), "1");
    stop(&host, "TERM");
    assert_eq!(
        host.sh("grep -c 'this incident was not written' /run/spawned.log"),
        "2"
    );
}
