use node53_tests::{Host, Sandbox};

use crate::{LOCAL, joined};

fn code(host: &Sandbox, arguments: &str) -> String {
    host.sh(&format!(
        "curl -s -o /dev/null -w '%{{http_code}}' {arguments}"
    ))
}

fn daemon(flags: &str) -> Sandbox {
    let host = joined();
    host.sh(&format!(
        "spawn node53 run {LOCAL} --startup-grace 0s {flags}"
    ));
    host.wait("curl -sf localhost:10530/healthz");
    host
}

#[test]
fn every_route_follows_a_fault_and_its_repair() {
    let host = daemon("--interval 200ms --fail-after 2s --clear-after 500ms --log-format json");
    host.declare_faults(&["CniConfigMissing"]);
    host.sh("mv /etc/cni/net.d /etc/cni/away");
    host.wait(
        "curl -s localhost:10530/v1/report | jq -e '.status == \"ok\" and .findings[0].pending'",
    );
    host.wait("curl -s localhost:10530/healthz | grep '^failing CniConfigMissing: '");
    for (route, wanted) in [
        ("healthz", "503"),
        ("healthz/cni", "503"),
        ("healthz/port53", "200"),
        ("healthz/none", "404"),
        ("livez", "200"),
        ("v1/report", "200"),
        ("", "200"),
    ] {
        assert_eq!(
            code(&host, &format!("localhost:10530/{route}")),
            wanted,
            "/{route}"
        );
    }
    assert!(
        host.sh("curl -s localhost:10530/healthz?verbose")
            .contains("\nport53 ok: ")
    );
    assert_eq!(
        host.sh("curl -s localhost:10530/"),
        host.sh("as_user node53 status || [ $? = 1 ]")
    );
    host.report_of("as_user node53 status -o json")
        .assert("failing CniConfigMissing node");
    let metrics = host.sh("curl -s localhost:10530/metrics");
    for series in [
        r#"node53_status{status="failing"} 1"#,
        r#"node53_status{status="ok"} 0"#,
        r#"node53_check_status{check="cni",status="failing"} 1"#,
        r#"node53_finding{check="cni",reason="CniConfigMissing",severity="failing",scope="node",root="true"} 1"#,
        r#"node53_rootless{state="none"} 1"#,
        "node53_unprivileged_port_start 1024",
    ] {
        assert!(metrics.contains(series), "{series} is not in {metrics}");
    }

    host.sh("mv /etc/cni/away /etc/cni/net.d");
    host.wait("curl -sf localhost:10530/healthz");
    assert_eq!(
        host.sh("curl -s localhost:10530/v1/history | jq -r '.[].status' | uniq"),
        "ok\nfailing\nok"
    );
    let transitions =
        host.sh("jq -r 'select(.reason) | .message | split(\":\")[0]' /run/spawned.log");
    assert_eq!(transitions, "pending\ncounted\ncleared");
}

#[test]
fn the_report_has_an_etag_and_a_request_starts_no_round() {
    let host = daemon("--interval 1h");
    let tag = host.sh("curl -sI localhost:10530/v1/report | sed -n 's/^etag: //p'");
    assert_eq!(
        code(
            &host,
            &format!("-H 'If-None-Match: {tag}' localhost:10530/v1/report")
        ),
        "304"
    );
    assert!(
        host.sh("curl -s localhost:10530/metrics")
            .contains("node53_rounds_total 1\n")
    );
}

#[test]
fn on_loopback_a_foreign_host_header_is_refused() {
    let host = daemon("--metrics-listen 0.0.0.0:10531");
    for (name, wanted) in [
        ("localhost", "200"),
        ("[::1]:1", "200"),
        ("127.0.0.1.example", "403"),
        ("example:10530", "403"),
    ] {
        assert_eq!(
            code(&host, &format!("-H 'Host: {name}' localhost:10530/healthz")),
            wanted,
            "{name}"
        );
    }
    for (route, wanted) in [
        ("metrics", "200"),
        ("livez", "200"),
        ("v1/report", "404"),
        ("healthz", "404"),
        ("", "404"),
    ] {
        assert_eq!(
            code(
                &host,
                &format!("-H 'Host: example' localhost:10531/{route}")
            ),
            wanted,
            "/{route}"
        );
    }
}
