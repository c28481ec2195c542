use node53_tests::{Host, Node};

use crate::bind::crashed;

const FILE: &str = "/etc/pod-resolv.conf";
/// The DNS Service has no endpoint while there is no pod, which is another finding.
const ALONE: &str = "--only resolver";

/// With no DNS pod running.
fn hand_out(node: &Node, content: &str) {
    node.stop_dns();
    node.write(FILE, content);
    node.set_kubelet("resolvConf", FILE);
}

#[test]
fn a_loopback_nameserver_loops_and_the_first_fix_works() {
    let node = Node::shared();
    node.stop_dns();
    node.set_kubelet("resolvConf", "/etc/resolv.conf");
    node.expect_with(ALONE, "warning ResolverLoop node");
    node.sh("start_dns");
    node.apply_first_fix(
        &crashed(&node, "failing ResolverLoop node")
            .mentions(&["nameserver 127.0.0.53", "plugin/loop: Loop"]),
    );
    node.expect_healthy();
}

#[test]
fn a_file_that_does_not_exist_or_that_kubelet_refuses_starts_no_pod() {
    let node = Node::shared();
    hand_out(&node, "");
    node.sh(&format!("rm {FILE}"));
    node.expect_with(ALONE, "failing ResolverFileMissing node");
    node.sh("start_dns");
    node.wait("k get events | grep 'pod-resolv.conf: no such file'");
    node.expect("failing ResolverFileMissing node")
        .mentions(&[FILE]);
    node.write(FILE, "nameserver 10.200.0.1\nnameserver\n");
    node.wait("k get events | grep 'nameserver list is empty'");
    node.apply_first_fix(
        &node
            .expect("failing ResolverFileInvalid node")
            .mentions(&["line 2"]),
    );
    node.wait("dns_answers");
}

#[test]
fn a_file_without_a_nameserver_matters_only_to_a_corefile_that_forwards_to_it() {
    let node = Node::shared();
    hand_out(
        &node,
        "\u{feff}nameserver 10.200.0.1\r\nsearch corp.test\r\n",
    );
    node.expect_with(ALONE, "warning ResolverEmpty node")
        .mentions(&["pod-resolv.conf:1", "byte order mark"]);
    node.sh("start_dns");
    crashed(&node, "failing ResolverEmpty node").mentions(&["no nameservers found"]);

    node.sh(&format!(
        "stop_dns; : >{FILE}; corefile '/forward/,/}}/d'; start_dns"
    ));
    node.expect_healthy();
}

#[test]
fn a_pod_keeps_its_bad_copy_after_the_file_is_corrected() {
    let node = Node::shared();
    hand_out(&node, "nameserver 127.0.0.1\n");
    node.sh("start_dns");
    crashed(&node, "failing ResolverLoop node");
    node.write(FILE, "nameserver 10.200.0.1\n");
    node.apply_first_fix(&node.expect("failing ResolverStale node"));
    node.expect_healthy();
}

#[test]
fn ipv6_nameservers_are_of_no_use_to_ipv4_pods() {
    let node = Node::shared();
    hand_out(
        &node,
        "nameserver fd00::53\nnameserver fd00::54\nnameserver fd00::55\nnameserver 10.200.0.1\n",
    );
    node.expect_with(ALONE, "warning ResolverWrongFamily node");
    node.sh("start_dns");
    node.wait("is_healthy");
    node.expect("failing ResolverWrongFamily node");
}

#[test]
fn a_corefile_with_its_own_upstreams_and_a_fourth_nameserver_are_healthy() {
    let node = Node::shared();
    hand_out(&node, "nameserver 127.0.0.53\n");
    node.sh("corefile 's#/etc/resolv.conf#10.200.0.1#'; start_dns");
    assert!(node.expect_healthy().is_quiet());

    node.write(
        FILE,
        &("nameserver 10.200.0.1\n".repeat(3) + "nameserver 127.0.0.1\n"),
    );
    node.sh("stop_dns; corefile ''; start_dns");
    assert_eq!(
        node.expect_healthy().finding("ResolverLimitsExceeded")["severity"],
        "info"
    );
}
