use node53_tests::{Host, Sandbox};

use crate::{LOCAL, joined};

fn exit_code(host: &Sandbox, command: &str) -> i32 {
    host.output(command).status.code().unwrap()
}

#[test]
fn exit_codes_follow_the_status_and_bad_usage_is_64() {
    let host = joined();
    host.write("/etc/resolv.conf", "nameserver 127.0.0.1\n");
    assert_eq!(exit_code(&host, &format!("node53 check {LOCAL}")), 0);
    assert_eq!(
        exit_code(&host, &format!("node53 check {LOCAL} --fail-on warning")),
        1
    );
    assert_eq!(exit_code(&host, "node53 check --only cni --skip cni"), 2);
    assert_eq!(exit_code(&host, "node53 status"), 2);
    for usage in [
        "",
        "check --only nothing",
        "explain Nothing",
        "run --interval 0s",
        "check --config /none",
    ] {
        assert_eq!(exit_code(&host, &format!("node53 {usage}")), 64, "{usage}");
    }
}

#[test]
fn a_flag_beats_a_variable_and_a_variable_beats_the_file() {
    let host = Sandbox::start();
    host.write("/etc/node53/config.toml", "node-name = 'file'\n");
    assert_eq!(host.check("")["nodeName"], "file");
    assert_eq!(
        host.report_of("NODE53_NODE_NAME=variable node53 check -o json")["nodeName"],
        "variable"
    );
    assert_eq!(
        host.report_of("NODE53_NODE_NAME=variable node53 check -o json --node-name flag")["nodeName"],
        "flag"
    );
    host.write("/etc/node53/config.toml", "\nnodename = 'file'\n");
    let error = host.try_sh("node53 check").unwrap_err();
    assert!(
        error.contains("status: 64")
            && error.contains("/etc/node53/config.toml:2")
            && error.contains("\"node-name\""),
        "{error}"
    );
}

#[test]
fn an_ignored_finding_stays_in_the_report_and_out_of_the_verdict() {
    let host = joined();
    host.sh("rm /etc/cni/net.d/*");
    host.check(LOCAL).assert("failing CniConfigMissing node");
    host.write("/etc/node53/config.toml", "ignore = ['CniConfigMissing']\n");
    assert_eq!(
        host.check(LOCAL).assert("ok").finding("CniConfigMissing")["ignored"],
        true
    );
}

#[test]
fn colour_is_for_terminals_without_no_color() {
    let host = Sandbox::start();
    let coloured = |command: &str| host.sh(command).contains("\x1b[");
    assert!(coloured("script -qec 'node53 check' /dev/null"));
    assert!(!coloured("NO_COLOR=1 script -qec 'node53 check' /dev/null"));
    assert!(!coloured("node53 check"));
}

#[test]
fn one_line_fits_in_80_bytes_and_wait_returns_once_the_node_passes() {
    let host = joined();
    host.sh("mv /etc/cni/net.d /etc/cni/later");
    let line = host.output(&format!("node53 check {LOCAL} -o line --wait 1s"));
    assert!(
        line.stdout.starts_with(b"failing CniConfigMissing: ") && line.stdout.len() <= 80,
        "{line:?}"
    );
    assert_eq!(line.status.code(), Some(1));
    host.sh(&format!(
        "(sleep 1; mv /etc/cni/later /etc/cni/net.d) & node53 check {LOCAL} --wait 1m"
    ));
}

#[test]
fn explain_lists_every_reason_and_tells_of_one() {
    let host = Sandbox::start();
    assert!(host.sh("node53 explain").contains("CniAddressesExhausted"));
    assert!(
        host.sh("node53 explain binddenied")
            .contains("never means that the port is taken")
    );
    assert_eq!(
        host.sh("node53 explain PortInUse -o json | jq -r .check"),
        "port53"
    );
    let pasted = "node53 explain 'Listen: listen tcp :53: bind: address already in use'";
    assert!(host.sh(pasted).starts_with("PortInUse (check port53)"));
    assert_eq!(
        host.sh(&format!(
            "{pasted} -o json | jq -r '.[].errorTexts[0].source'"
        )),
        "CoreDNS"
    );
    assert!(
        host.sh("node53 explain 'cni plugin not initialized'")
            .contains("CniNotLoaded")
    );
}

#[test]
fn a_path_that_the_node_lacks_is_bad_usage() {
    let host = Sandbox::start();
    for key in [
        "kubelet-config",
        "corefile",
        "cni-conf-dir",
        "runtime-socket",
    ] {
        let output = host.output(&format!("node53 check --{key} /lost/file"));
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(64), "{key}");
        assert!(
            complaint.contains("/lost") && complaint.contains(key),
            "{complaint}"
        );
    }
    host.sh("(sleep 1; touch /Corefile) & node53 check --corefile /Corefile --wait 20s");
}

#[test]
fn preview_needs_no_root_and_no_cluster_and_names_each_broken_file() {
    let host = Sandbox::start();
    host.write(
        "/Corefile",
        ".:53 {\n  kubernetes cluster.local\n  cahce\n}\n",
    );
    host.report_of("as_user node53 preview -o json - </Corefile")
        .mentions(&["<stdin>:3"]);
    let output = host.output("iconv -t UTF-16 /Corefile >/wide; node53 preview /lost /wide /dev/null /dev/zero /Corefile");
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert_eq!(
        (output.status.code(), complaints.lines().count()),
        (Some(64), 4),
        "{complaints}"
    );
    for cause in [
        "/lost: No such file",
        "/wide: line 1 is not UTF-8",
        "is empty",
        "limit of 16 MiB",
    ] {
        assert!(complaints.contains(cause), "{complaints}");
    }
}
