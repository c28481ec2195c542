//! The agent is root, and reads what other users control.

use node53_tests::{Host, Sandbox};

use crate::{LOCAL, joined};

const AS_USER: &str = "setpriv --reuid 1000 --regid 1000 --clear-groups";

/// The server is a closed port of the sandbox's own loopback.
fn kubeconfig_with_plugin(host: &Sandbox, folder: &str) {
    host.write(
        &format!("{folder}/plugin"),
        "#!/bin/sh\ntouch /run/plugin-ran\n",
    );
    let user = format!(
        "{{exec: {{apiVersion: client.authentication.k8s.io/v1, command: {folder}/plugin}}}}"
    );
    let config = format!(
        "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
         clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:1'}}}}]\nusers: [{{name: u, user: {user}}}]\n"
    );
    host.write(&format!("{folder}/kubeconfig"), &config);
    host.sh(&format!("chmod +x {folder}/plugin"));
}

#[test]
fn a_users_kubelet_gets_nothing_run_and_nothing_read_for_it() {
    let host = Sandbox::start();
    kubeconfig_with_plugin(&host, "/home/user");
    host.write("/root/secret", "nameserver 203.0.113.99\n");
    host.sh("chown -R 1000 /home/user; chmod 640 /root/secret; chmod 755 /root");
    for path in ["/root/secret", "/proc/1/root/root/secret"] {
        host.impostor(
            &format!("{AS_USER} unshare -Ur"),
            "kubelet",
            &format!("--kubeconfig=/home/user/kubeconfig --resolv-conf={path}"),
        );
        for flags in ["", "--kubelet-user 1000"] {
            let report = host.check(flags);
            assert_eq!(report.check("resolver")["status"], "unknown", "{report}");
            assert!(
                !serde_json::to_string(&*report)
                    .unwrap()
                    .contains("203.0.113.99")
            );
            let refusal = if flags.is_empty() {
                "only with --kubelet-user 1000"
            } else {
                "plugin was not run"
            };
            assert!(
                report.check("rootless")["unverified"][0]
                    .as_str()
                    .unwrap()
                    .contains(refusal),
                "{report}"
            );
        }
        host.sh("test ! -e /run/plugin-ran; pkill -x kubelet");
        host.wait("! pgrep -x kubelet");
    }
}

#[test]
fn a_credential_plugin_runs_only_if_root_alone_can_write_it() {
    let host = Sandbox::start();
    kubeconfig_with_plugin(&host, "/etc/cloud");
    host.impostor("", "kubelet", "--kubeconfig /etc/cloud/kubeconfig");
    for (loosen, tighten) in [("chmod o+w", "chmod o-w"), ("chown 1000", "chown 0")] {
        for path in ["/etc/cloud", "/etc/cloud/plugin", "/etc/cloud/kubeconfig"] {
            host.sh(&format!(
                "{loosen} {path}; node53 check >/dev/null || true; test ! -e /run/plugin-ran; {tighten} {path}"
            ));
        }
    }
    host.sh("node53 check >/dev/null || true; test -e /run/plugin-ran");
}

#[test]
fn a_users_kubelet_never_displaces_roots_even_while_that_is_down() {
    let host = joined();
    host.write("/tmp/bad.conf", "nameserver 127.0.0.1\n");
    host.impostor(
        &format!("{AS_USER} unshare -Ur"),
        "kubelet",
        "--resolv-conf=/tmp/bad.conf",
    );
    assert_eq!(
        host.check(LOCAL).assert("ok")["node"]["components"],
        serde_json::json!([])
    );
    host.impostor("", "kubelet", "");
    assert_eq!(
        host.check(LOCAL).assert("ok")["node"]["components"][0]["hostUid"],
        0
    );
}

#[test]
fn a_thousand_processes_named_kubelet_do_not_blind_it() {
    let host = joined();
    host.sh("cp /usr/bin/sleep /tmp/kubelet; spawn setpriv --reuid 1000 sh -c 'for n in $(seq 1100); do /tmp/kubelet 1000 & done; wait'");
    host.wait("[ $(pgrep -cx kubelet) = 1100 ]");
    host.impostor("", "kubelet", "");
    let report = host
        .report_of(&format!("ulimit -n 1024; node53 check -o json {LOCAL}"))
        .assert("ok");
    assert_eq!(report["node"]["components"][0]["hostUid"], 0);
}

#[test]
fn a_set_uid_program_named_kubelet_is_not_roots_kubelet() {
    let host = Sandbox::start();
    host.sh(
        "install -m 4755 /usr/bin/python3 /usr/bin/set-uid; ln -s /usr/bin/set-uid /tmp/kubelet",
    );
    host.sh(&format!(
        "spawn {AS_USER} /tmp/kubelet -c 'import os, time; os.setuid(0); time.sleep(1000000)'"
    ));
    host.wait("pgrep -U 0 -x kubelet");
    assert_eq!(host.check(LOCAL)["node"]["rootless"], "none");
}

#[test]
fn among_several_kubelets_the_node_name_chooses() {
    let host = Sandbox::start();
    for name in ["one", "two"] {
        host.impostor(
            "unshare --net --mount",
            "kubelet",
            &format!("--hostname-override={name} --resolv-conf=/{name}"),
        );
    }
    let report = host
        .check(LOCAL)
        .assert("unknown InspectionIncomplete undetermined");
    assert!(
        ["one (pid", "two (pid", "--node-name"]
            .iter()
            .all(|text| report["summary"].as_str().unwrap().contains(text)),
        "{report}"
    );
    assert_eq!(
        host.check(&format!("{LOCAL} --node-name two"))["node"]["resolver"]["path"],
        "/two"
    );
}

#[test]
fn hostile_names_stay_text_in_every_output_and_command() {
    let host = joined();
    let server = "import socket, time\ns = socket.socket()\ns.bind(('127.0.0.1', 53))\ns.listen()\n\
                  open('/proc/self/comm', 'wb').write(b'a\\x1b[2J\\n\"\\xff) b')\ntime.sleep(1000000)";
    host.write("/server.py", server);
    host.sh(r#"spawn python3 /server.py; echo broken >/etc/cni/net.d/$'00-\e[2J\n$(touch pwned)\'".conf'"#);
    host.wait("grep -aq 2J /proc/[0-9]*/comm");
    let report = host.check(LOCAL).assert("failing CniConfigInvalid node");
    assert_eq!(
        report.port53(),
        ["tcp 127.0.0.1 a\\u{1b}[2J\\n\"\u{fffd}) b"]
    );

    host.declare_faults(&["CniConfigInvalid"]);
    host.sh(&format!("spawn node53 run --fail-after 0s {LOCAL}"));
    host.wait("curl -s localhost:10530/healthz | grep CniConfigInvalid");
    let routes = "curl -s localhost:10530/{,healthz?verbose,metrics,v1/report,v1/history}";
    let everything = host
        .sh(&format!("node53 check {LOCAL} || true; node53 status -o line || true; {routes}; cat /run/spawned.log"));
    assert!(
        !everything.contains('\x1b') && !everything.contains("\n$(touch"),
        "{everything}"
    );
    assert!(
        everything.contains(r#"process="a\\u{1b}[2J\\n\""#),
        "{everything}"
    );

    host.apply_part_of_first_fix(&report, |command| !command.contains("systemctl"));
    host.sh("test ! -e pwned");
    host.check(LOCAL).assert("ok");
}
