//! What `history NODE` and `status NODE` know of a daemon that cannot write.

use node53_tests::{Host, Node};

use crate::daemon::{QUICK, VERDICT};

const DETAILS: &str =
    r#"kubectl get node $HOSTNAME -o json | jq -r '.metadata.annotations["node53/details"]'"#;

#[track_caller]
fn assert_says_so(node: &Node, command: &str, exit_code: i32, cause: &str) {
    for (format, words) in [
        ("text", "could not write its records"),
        ("json", "\"recordsError\": {"),
    ] {
        let output = node.output(&format!("node53 {command} $HOSTNAME -o {format}"));
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(
            text.contains(words) && text.contains(cause) && !text.contains("0 incidents"),
            "{output:?}"
        );
        assert_eq!(output.status.code(), Some(exit_code), "{output:?}");
    }
}

#[test]
fn another_machine_is_told_that_records_could_not_be_written() {
    let node = Node::own("records", &[]);
    node.sh("mkdir /var/log/node53; mount -t tmpfs -o ro,size=2m,mode=700 tmpfs /var/log/node53");
    node.declare_faults(&["CniConfigInvalid"]);
    node.sh(&format!(
        "systemd-run -q --collect -u daemon node53 run {QUICK} --heartbeat 2s"
    ));
    node.wait(&format!("{DETAILS} | grep recordsError"));
    assert_says_so(&node, "history", 2, "Read-only");
    assert_says_so(&node, "status", 2, "Read-only");

    node.sh("mount -o remount,rw /var/log/node53");
    node.wait(
        "test -s /var/log/node53/reserve.json; node53 status $HOSTNAME; node53 history $HOSTNAME | grep '0 incidents'",
    );

    node.sh(
        "cat /dev/zero >/var/log/node53/filler || true; echo broken >/etc/cni/net.d/00-bad.conf",
    );
    node.wait_for_output(VERDICT, "failing CniConfigInvalid True");
    node.wait("node53 history $HOSTNAME | grep 'failing CniConfigInvalid'");
    assert_says_so(&node, "history", 0, "No space left");
    assert_says_so(&node, "status", 2, "No space left");
}
