use node53_tests::{Host, Node};

use super::CLOSED_LOW_PORTS;
use crate::bind::crashed;

#[test]
fn containerd_2_with_its_default_config() {
    let node = Node::own("containerd2", &["--containerd2"]).with_client();
    node.sh("containerd --version | grep ' 2\\.'");
    assert!(node.expect("ok").is_quiet());
    node.replace_dns("sc.runAsUser = 65532");
    assert_eq!(
        node.expect_healthy()["node"]["dnsPods"][0]["unprivilegedPortStart"],
        0
    );

    node.replace_dns(CLOSED_LOW_PORTS);
    let report = crashed(&node, "failing BindDenied node").mentions(&["no file capability"]);
    assert!(
        !report["findings"][0]["fixes"]
            .to_string()
            .contains("enable_unprivileged_ports"),
        "{report}"
    );
    node.apply_first_fix(&report);
    node.expect_healthy();

    node.sh("stop_dns; sed -i '/enable_unprivileged_ports/s/true/false/' /etc/containerd/config.toml; systemctl restart containerd");
    node.replace_dns("sc.runAsUser = 65532");
    crashed(&node, "failing BindDenied node").mentions(&["enable_unprivileged_ports = true"]);
    node.sh("import_image coredns-filecap");
    node.replace_dns(
        r#".containers[0].image = "localhost/coredns-filecap:1.8.4" | sc.capabilities.add = []"#,
    );
    node.apply_first_fix(
        &crashed(&node, "failing ExecDenied cluster")
            .mentions(&["file capability NET_BIND_SERVICE"]),
    );
    node.expect_healthy();
    node.replace_dns(".hostNetwork = true");
    crashed(&node, "failing PortInUse node").mentions(&["systemd-resolved"]);

    node.sh("stop_dns; mv /opt/cni/bin /usr/libexec/cni; start_dns");
    node.wait("k get events | grep 'failed to find plugin'");
    node.apply_first_fix(
        &node
            .expect("failing CniPluginMissing node")
            .mentions(&["but in /usr/libexec/cni"]),
    );
    node.expect_healthy();

    node.sh("rm /etc/cni/net.d/*");
    node.wait("cni_is_not_loaded");
    node.expect("failing CniConfigMissing node");
    node.sh(
        "echo '{' >/etc/cni/net.d/05-cut.conflist; cp /opt/lab/10-bridge.conflist /etc/cni/net.d",
    );
    node.expect("failing CniConfigInvalid node")
        .mentions(&["05-cut.conflist"]);
    node.sh("rm /etc/cni/net.d/05-cut.conflist");
    node.wait("cni_is_loaded");
    node.expect_healthy();
}
