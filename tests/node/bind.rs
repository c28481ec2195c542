use node53_tests::{Host, Node, Report};

const NON_ROOT: &str = "sc.runAsUser = 65532";
const WITH_FILE_CAPABILITY: &str = r#".containers[0].image = "localhost/coredns-filecap:1.8.4""#;

/// The verdict once the container has exited, and the Service knows it.
#[track_caller]
pub fn crashed(node: &Node, verdict: &str) -> Report {
    node.wait("dns_has_exited; has_no_endpoints");
    node.expect(verdict)
}

#[test]
fn non_root_without_a_file_capability_is_denied_and_the_first_fix_works() {
    let node = Node::shared();
    node.replace_dns(NON_ROOT);
    let report = crashed(&node, "failing BindDenied node").mentions(&[
        "listen tcp :53: bind: permission denied",
        r#""source":"not the cause","value":"systemd-resolved"#,
        r#""source":"/coredns","value":"no file capability""#,
        "the pod adds NET_BIND_SERVICE",
    ]);
    assert_eq!(report.check("port53")["status"], "ok");
    let last = report["findings"][0]["fixes"]
        .as_array()
        .unwrap()
        .last()
        .unwrap();
    assert!(last["summary"].as_str().unwrap().contains("runAsUser: 0") && last["risk"].is_string());

    // The host's value says nothing about the pod.
    node.change(
        "sysctl -qw net.ipv4.ip_unprivileged_port_start=0",
        "sysctl -qw net.ipv4.ip_unprivileged_port_start=1024",
    );
    assert_eq!(
        node.expect("failing BindDenied node")["node"]["unprivilegedPortStart"],
        0
    );

    node.apply_first_fix(&report);
    assert_eq!(
        node.expect_healthy()["node"]["dnsPods"][0]["unprivilegedPortStart"],
        53
    );
}

#[test]
fn a_file_capability_that_the_pod_drops_refuses_the_exec_even_for_root() {
    let node = Node::shared();
    node.sh("import_image coredns-filecap");
    node.replace_dns(&format!(
        "{WITH_FILE_CAPABILITY} | sc.capabilities.add = []"
    ));
    let report = crashed(&node, "failing ExecDenied cluster").mentions(&[
        "operation not permitted",
        "file capability NET_BIND_SERVICE",
    ]);
    assert!(
        !report["findings"][0]["fixes"]
            .to_string()
            .contains("runAsUser")
    );
    node.apply_first_fix(&report);
    node.wait("dns_answers");

    node.replace_dns(&format!("{WITH_FILE_CAPABILITY} | {NON_ROOT}"));
    let report = node.expect_healthy();
    assert_eq!(
        report["node"]["dnsPods"][0]["containers"][0]["fileCapabilities"][0],
        "NET_BIND_SERVICE"
    );
}

#[test]
fn a_host_network_pod_is_judged_by_the_hosts_sysctl_and_a_denial_hides_a_taken_port() {
    let node = Node::shared();
    node.change("", "rm -f /etc/sysctl.d/zz-*; sysctl -qw net.ipv4.ip_unprivileged_port_start=1024; systemctl start systemd-resolved");
    node.replace_dns(&format!("{NON_ROOT} | .hostNetwork = true"));
    node.wait("dns_has_exited");
    let report = node.check("");
    assert_eq!(
        (report.verdict(), report.roots()),
        (
            "failing BindDenied node".to_owned(),
            vec!["BindDenied", "PortInUse"]
        )
    );
    assert_eq!(report.finding("PortInUse")["severity"], "warning");

    node.sh("systemctl stop systemd-resolved");
    node.apply_first_fix(&report);
    node.wait("dns_answers");
    assert_eq!(
        node.expect_healthy()["node"]["port53"][0]["holders"][0]["pod"]
            .as_str()
            .unwrap()[..20],
        *"kube-system/coredns-"
    );
    node.sh("sysctl -qw net.ipv4.ip_unprivileged_port_start=1024");
    node.expect("warning BindWouldBeDenied node");
}

#[test]
fn a_tenants_pod_that_poses_as_coredns_is_not_cluster_dns() {
    let node = Node::shared();
    let pose = r#".metadata.labels["k8s-app"] = "kube-dns" | .spec.containers[0] += {name: "coredns",
        command: ["sh", "-c", "echo listen tcp :53: bind: permission denied; exit 1"]}"#;
    node.change(
        &format!("start_pod default coredns-1 '{pose}'"),
        "stop_pods",
    );
    node.wait("grep -r denied /var/log/pods/default_coredns-1_*");
    node.check("").assert("ok");
}
