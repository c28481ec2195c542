//! The real kubelet, containerd and CoreDNS, in the layouts of minikube and k3s.

use std::process::Command;

use node53_tests::{Host, Node, Report, agent_binary};

use crate::bind::crashed;

const K3S_CNI: &str = "/var/lib/rancher/k3s/agent/etc/cni/net.d";

/// The node is a container of this machine's. The agent gets an empty network, and its probes enter
/// the node's.
fn from_the_host(node: &Node, verdict: &str) -> Report {
    let mut command = Command::new("unshare");
    command.arg("--net").arg(agent_binary()).args([
        "check",
        "-o",
        "json",
        "--config",
        "/dev/null",
        "--node-name",
        &node.name,
    ]);
    Report::parse(&command.output().unwrap().stdout)
        .unwrap()
        .assert(verdict)
}

fn assert_s1_is_fixed(node: &Node, hint: &str) {
    node.sh("stop_dns; start_dns 'sc.runAsUser = 65532'");
    node.apply_first_fix(&crashed(node, "failing BindDenied node").mentions(&[hint]));
    node.wait("is_healthy");
}

fn assert_s6_names(node: &Node, folder: &str, hint: &str) {
    node.sh(&format!("mv {folder}/10-bridge.conflist /"));
    node.wait("cni_is_not_loaded");
    node.expect("failing CniConfigMissing node")
        .mentions(&[folder, hint]);
    node.sh(&format!("cp /10-bridge.conflist {folder}"));
    node.wait("cni_is_loaded");
}

#[test]
fn a_denied_bind_a_missing_cni_and_a_loop_are_named_on_minikube_and_on_k3s() {
    let node = Node::own("layouts", &[]);
    node.sh("mkdir /var/lib/minikube");
    let report = from_the_host(&node, "ok");
    assert_eq!(
        (
            &report["node"]["distribution"],
            &report.check("path")["status"]
        ),
        (&"minikube".into(), &"ok".into())
    );
    assert_eq!(report.port53(), node.expect_healthy().port53());
    assert_s1_is_fixed(&node, "`minikube start` can put the stock CoreDNS back");
    assert_s6_names(&node, "/etc/cni/net.d", "--cni=");

    node.sh("stop_dns; kubelet_set resolvConf /etc/resolv.conf; start_dns");
    let report = crashed(&node, "failing ResolverLoop node").mentions(&["--extra-config=kubelet."]);
    from_the_host(&node, "failing ResolverLoop node").mentions(&["plugin/loop: Loop", "nsenter"]);
    node.apply_first_fix(&report);
    node.wait("is_healthy");

    node.sh("stop_dns; rmdir /var/lib/minikube; /opt/lab/as-k3s; start_dns");
    assert_eq!(node.expect_healthy()["node"]["distribution"], "k3s");
    node.sh(
        "! pgrep -x kubelet && [ \"$(cat /proc/$(pgrep -x k3s-server)/cmdline)\" = 'k3s server' ]",
    );
    node.write(
        "/etc/sysctl.d/60-gce-network-security.conf",
        "net.ipv4.ip_forward=0\n",
    );
    assert_eq!(
        node.expect("ok").finding("BreaksAtReboot")["severity"],
        "info"
    );
    node.sh("rm /etc/sysctl.d/60-gce*");
    assert_s6_names(&node, K3S_CNI, "systemctl restart k3s");
    assert_s1_is_fixed(&node, "/var/lib/rancher/k3s/server/manifests/coredns.yaml");

    node.sh("stop_dns; echo 'resolv-conf: /etc/resolv.conf' >>/etc/rancher/k3s/config.yaml; systemctl restart k3s; start_dns");
    node.apply_first_fix(
        &crashed(&node, "failing ResolverLoop node")
            .mentions(&["/etc/rancher/k3s/config.yaml", "systemctl restart k3s"]),
    );
    node.expect_healthy();

    // The mount hides the sysctl from the agent alone, as Linux 3.10 has none.
    node.sh("stop_dns; start_dns 'sc.runAsUser = 65532'");
    crashed(&node, "failing BindDenied node");
    let old_kernel = "cp -r /proc/sys/net/ipv4/ip_forward /tmp; mount -t tmpfs tmpfs /proc/sys/net/ipv4; cp /tmp/ip_forward /proc/sys/net/ipv4";
    let report = node.report_of(&format!(
        "unshare -m sh -ec '{old_kernel}; exec node53 check -o json --skip network'"
    ));
    let fixes = report.assert("failing BindDenied node")["findings"][0]["fixes"].to_string();
    assert!(
        fixes.contains("Linux 4.11")
            && fixes.contains("last resort")
            && !fixes.contains("ip_unprivileged_port_start"),
        "{fixes}"
    );
}
