use node53_tests::{Host, Node};

use super::{KUBELET_HAS_FAILED, SLOW_RESTARTS};

const TRUSTED: &str = "--kubelet-user kube";

/// The helper passes what is sent to 10.0.2.3 on to the host's first nameserver.
fn assert_a_dead_helper_address_is_found(node: &Node) {
    node.sh("in_node sh -c 'echo nameserver 10.0.2.3 >/var/lib/kubelet/resolv.conf'");
    node.sh("kubelet_set resolvConf /var/lib/kubelet/resolv.conf; stop_dns; start_dns");
    node.wait("is_healthy; in_node dig +short +tries=1 @$CLUSTER_DNS upstream.test | grep 10.200");
    let report = node.expect_with(TRUSTED, "ok");
    assert!(
        report.is_quiet() && report["node"]["rootless"] == "rootless",
        "{report}"
    );

    node.sh("systemctl stop systemd-resolved");
    node.wait("! in_node dig +tries=1 +time=1 @10.0.2.3 upstream.test");
    node.expect_with(TRUSTED, "failing UpstreamUnreachable node")
        .mentions(&["10.0.2.3", "the host's resolver"]);
    node.sh("systemctl start systemd-resolved");
    node.wait("in_node dig +tries=1 +time=1 @10.0.2.3 upstream.test");
    node.expect_with(TRUSTED, "ok");
}

#[test]
fn under_pasta() {
    assert_a_dead_helper_address_is_found(&Node::own("pasta", &["--pasta"]).with_client());
}

#[test]
fn under_slirp4netns_and_then_without_the_feature_gate() {
    let node = Node::own("slirp", &["--rootless"]).with_client();
    assert_a_dead_helper_address_is_found(&node);

    // The helper's sandbox has only /etc and /run.
    node.sh("units stop kubelet kube-proxy containerd rootlesskit; rm -f /run/rootlesskit/ready
        sed -i 's/--net=slirp4netns/& --slirp4netns-sandbox=true/' $(grep -rl net=slirp4netns /etc/systemd)
        units daemon-reload; units start rootlesskit; await 120 RootlessKit test -e /run/rootlesskit/ready
        units start containerd kubelet kube-proxy; stop_pods; stop_dns; start_dns");
    node.wait("is_healthy");
    node.expect_with(TRUSTED, "ok");
    node.sh("cp -P /etc/resolv.conf /opt/resolv.link; cp /etc/resolv.conf /opt/resolv.conf; ln -sf /opt/resolv.conf /etc/resolv.conf");
    node.wait("! in_node dig +tries=1 +time=1 @10.0.2.3 upstream.test");
    node.expect_with(TRUSTED, "failing UpstreamUnreachable node")
        .mentions(&["whose sandbox cannot read the host's /etc/resolv.conf"]);
    node.sh("mv /opt/resolv.link /etc/resolv.conf");

    // The lab's stand-in for the kernel's log is one that anyone may open.
    node.sh(&format!(
        "{SLOW_RESTARTS}; chmod 600 /dev/kmsg; units restart kubelet"
    ));
    node.expect_healthy();
    node.sh("sed -i '/KubeletInUserNamespace/s/true/false/' /var/lib/kubelet/config.yaml; units restart kubelet");
    node.wait(KUBELET_HAS_FAILED);
    node.expect("failing RootlessPrerequisiteMissing node")
        .mentions(&["KubeletInUserNamespace", "/dev/kmsg"]);
}
