use node53_tests::{Host, Sandbox, repository};

/// One of each format version: its verdict, and a part of its first fix.
const STORED: &[(&str, &str, &str)] = &[
    (
        "v1.json",
        "failing BindDenied node",
        "ip_unprivileged_port_start",
    ),
    ("v2.json", "failing FirewallBlocks node", "-I FORWARD"),
    ("v3.json", "failing FirewallBlocks node", "-I FORWARD"),
];

fn with_stored() -> Sandbox {
    let host = Sandbox::start();
    STORED.iter().for_each(|stored| {
        host.install(
            repository()
                .join("tests/snapshots")
                .join(stored.0)
                .to_str()
                .unwrap(),
        )
    });
    host.sh("mv /usr/local/bin/*.json /");
    host
}

#[test]
fn every_stored_version_opens_without_root_and_without_a_socket() {
    let host = with_stored();
    for (name, verdict, fix) in STORED {
        let traced = "as_user strace -f -e trace=socket,connect -o /tmp/trace";
        let report = host
            .report_of(&format!("{traced} node53 check -o json --from /{name}"))
            .assert(verdict);
        assert!(report.first_fix()[0].contains(fix), "{report}");
        assert_eq!(host.sh("grep -cE 'socket|connect' /tmp/trace || true"), "0");
        let resaved = format!(
            r"{{ printf '\xef\xbb\xbf'; sed 's/$/\r/' /{name}; }} | node53 check -o json --from -"
        );
        assert_eq!(*host.report_of(&resaved), *report);
    }
}

#[test]
fn a_damaged_or_newer_snapshot_is_refused_with_the_cause() {
    let host = with_stored();
    for (making, cause) in [
        ("head -c 3000 /v1.json", "it ends early"),
        ("jq '.facts.pods = 1' /v1.json", "it is damaged"),
        (
            "jq '.snapshotVersion = 99 | .facts = 1' /v1.json",
            "use a newer node53",
        ),
        ("gzip </v1.json", "unpack it first"),
        (
            "node53 check -o json --from /v1.json || true",
            "it is not a snapshot",
        ),
        ("true", "it is not a snapshot"),
        ("head -c 129M /dev/zero", "limit of 128 MiB"),
    ] {
        let output = host.output(&format!(
            "{{ {making}; }} >/tmp/bad; node53 check --from /tmp/bad"
        ));
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(64) && output.stdout.is_empty() && error.contains(cause),
            "{making}: {error}"
        );
    }
}
