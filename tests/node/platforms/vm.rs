//! A node in a virtual machine, with cgroup v2 alone, AppArmor and IPVS. `scripts/test vm` runs
//! these.

use node53_tests::{Host, Node};

use super::{CLOSED_LOW_PORTS, KUBELET_HAS_FAILED, SLOW_RESTARTS};
use crate::package;

const NAME: &str = "kubernetes.default.svc.cluster.local";
const PROFILE: &str =
    "profile tight flags=(attach_disconnected) { file, capability, signal, network unix, }";

/// The control plane stays outside, where it is ten times faster. Every pod runs in the virtual
/// machine. That comes second, so that it is dropped before the node that it has joined.
fn boot(name: &str, arguments: &[&str]) -> (Node, Node) {
    let first = Node::own(&format!("{name}-api"), &[]);
    first.sh("kubectl cordon $HOSTNAME; stop_dns");
    let node = package::with_packages(
        name,
        &[&["--vm", "--join", &first.name], arguments].concat(),
    );
    node.sh("has_cgroup2; not grep -v ^0: /proc/self/cgroup; grep -x Y /sys/module/apparmor/parameters/enabled");
    node.sh("dpkg-deb -x /dist/*.deb /; start_dns");
    node.wait("is_healthy");
    (first, node.with_client())
}

#[test]
fn the_package_apparmor_throttling_swap_and_ipvs() {
    let (first, node) = boot("vm", &[]);
    node.sh(
        "ipvsadm -Sn | grep -- '-u 10.96.0.10:53 -r'; aa-status | grep 'coredns.*cri-containerd'",
    );
    assert!(node.expect("ok").is_quiet());

    first.sh("start_pod default remote; pod_ready default remote");
    node.declare_faults(&["FirewallBlocks"]);
    node.sh("dpkg -i /dist/*.deb");
    package::configure(
        &node,
        "interval = '3s'\nfail-after = '1s'\nclear-after = '1s'\nstartup-grace = '0s'\n",
    );
    package::assert_same_under_the_unit(&node, "ok");
    node.sh("iptables -I INPUT -d 10.96.0.10 -p udp --dport 53 -j DROP");
    package::assert_same_under_the_unit(&node, "failing FirewallBlocks node");
    node.sh("systemctl stop node53");
    node.apply_first_fix(
        &node
            .expect("failing FirewallBlocks node")
            .mentions(&["chain INPUT"]),
    );
    node.wait("pod_resolves default/client");
    node.sh("iptables -D INPUT -d 10.96.0.10 -p udp --dport 53 -j DROP");

    node.sh("systemctl stop kube-proxy");
    let mut report = None;
    for (fault, words) in [
        (
            "ipvsadm -e -u 10.96.0.10:53 -r $(dns_pod .status.podIP) -m -w 0",
            "has no server",
        ),
        (
            "ipvsadm -a -u 10.96.0.10:53 -r 10.244.1.200 -m",
            "leads to 10.244.1.200",
        ),
        (
            "ip address delete 10.96.0.10/32 dev kube-ipvs0",
            "bypass IPVS",
        ),
        (
            "ip address add 10.96.0.10/32 dev kube-ipvs0; ipvsadm -D -u 10.96.0.10:53",
            "no service for udp",
        ),
    ] {
        node.sh(fault);
        report = Some(
            node.expect_times(1, "", "failing ServiceRulesMissing node")
                .mentions(&[words]),
        );
    }
    node.apply_first_fix(&report.unwrap());
    node.expect_healthy();
    node.sh("k scale deployment coredns --replicas=0");
    node.wait("not pgrep -x coredns; ! ipvsadm -Sn | grep -- '-u 10.96.0.10:53 -r'");
    node.expect("failing DnsNoEndpoints cluster");
    node.sh("node53 check --verbose | grep 'IPVS refuses it'");

    node.replace_dns(CLOSED_LOW_PORTS);
    crate::bind::crashed(&node, "failing BindDenied node");

    let nested = |cgroup: &str, command: &str| {
        format!("/opt/lab/nested {cgroup} 'node53 {command} --offline --only rootless'")
    };
    for (cgroup, verdict) in [
        ("writable", "ok"),
        ("read-only", "warning RootlessPrerequisiteMissing node"),
    ] {
        node.keep(&nested(cgroup, "snapshot"), verdict);
        let report = node
            .report_of(&nested(cgroup, "check -o json"))
            .assert(verdict);
        assert_eq!(
            report.to_string().contains("cgroup_writable = true"),
            cgroup == "read-only",
            "{report}"
        );
    }

    node.sh(&format!("echo '{PROFILE}' | apparmor_parser -r"));
    node.replace_dns(r#"sc.appArmorProfile = {type: "Localhost", localhostProfile: "tight"}"#);
    crate::bind::crashed(&node, "failing DnsPodCrashing undetermined")
        .mentions(&["the AppArmor profile tight refuse", "operation=create"]);

    node.replace_dns(
        r#".containers[0] |= (.resources = {limits: {cpu: "250m"}} | del(.livenessProbe, .readinessProbe))"#,
    );
    node.wait(
        "is_healthy; dns_pod '.status.containerStatuses[0].state.running.startedAt | select(now - fromdate > 15)'",
    );
    node.sh(&format!("/opt/lab/load default/client 600 {NAME}"));
    node.record("--observe 4s", "warning DnsServerOverloaded cluster");
    let report = node
        .check("--observe 4s")
        .mentions(&["limit of 250m throttles it"]);
    assert_eq!(report.roots(), ["DnsServerOverloaded"], "{report}");
    node.sh("/opt/lab/load off");
    node.replace_dns(".");

    node.sh(&format!(
        "{SLOW_RESTARTS}; echo 'failCgroupV1: true' >>/var/lib/kubelet/config.yaml; systemctl restart kubelet"
    ));
    node.expect_healthy();
    node.sh("fallocate -l 16M /swap; mkswap -q /swap; swapon /swap; sed -i /failSwapOn/d /var/lib/kubelet/config.yaml
        systemctl restart kubelet");
    node.wait(KUBELET_HAS_FAILED);
    node.apply_first_fix(
        &node
            .expect("failing KubeletDown node")
            .mentions(&["failSwapOn: false", "swapoff -a"]),
    );
    node.expect_healthy();
}

#[test]
fn a_rootless_node_with_and_without_what_it_needs_from_the_host() {
    let (_first, node) = boot("vm-rootless", &["--rootless"]);
    let report = node.expect_with("--kubelet-user kube", "ok");
    assert!(
        report.is_quiet() && report["node"]["rootless"] == "rootless",
        "{report}"
    );
    node.sh(SLOW_RESTARTS);
    let start_anew =
        "systemctl stop user@1000; rm -rf /run/rootlesskit/*; systemctl daemon-reload; systemctl start user@1000
        units start pods rootlesskit";
    let start_node = "await 60 RootlessKit test -e /run/rootlesskit/ready; units start containerd
        await 120 containerd in_node ctr version; units start kubelet kube-proxy";

    // As systemd leaves it.
    node.sh(&format!(
        "rm /etc/systemd/system/user@.service.d/delegate.conf; {start_anew}; {start_node}"
    ));
    node.wait(KUBELET_HAS_FAILED);
    let report = node
        .expect("failing RootlessPrerequisiteMissing node")
        .mentions(&["controllers cpuset", "Delegate="]);
    assert!(
        report.finding("KubeletDown")["fixes"]
            .to_string()
            .contains("systemctl --user -M 1000@"),
        "{report}"
    );
    node.apply_first_fix(&report);

    for key in [
        "user.max_user_namespaces",
        "kernel.unprivileged_userns_clone",
    ] {
        node.sh(&format!("sysctl -qw {key}=0; {start_anew}"));
        node.wait("journalctl --since -10s _UID=1000 | grep 'failed to start the child'");
        node.sh("units stop rootlesskit");
        node.apply_first_fix(
            &node
                .expect("failing RootlessPrerequisiteMissing node")
                .mentions(&[key]),
        );
    }
    node.sh(&format!("{start_anew}; {start_node}"));
    node.wait("is_healthy");
    node.expect_with("--kubelet-user kube", "ok");
}
