use node53_tests::Host;

use crate::package;

const TRUSTED: &str = "--kubelet-user kube";

#[test]
fn a_real_rootless_node_is_recognised_and_its_faults_are_named() {
    let node = package::with_packages("rootless", &["--rootless"]);
    node.declare_faults(&[
        "ForwardingDisabled",
        "RootlessPrerequisiteMissing",
        "KubeletDown",
        "BindDenied",
        "ResolverLoop",
        // Halfway through the loop's fix, kubelet has a good file and the pod has the old copy.
        "ResolverStale",
        "DnsPodCrashing",
    ]);
    node.sh("dpkg -i /dist/*.deb");
    node.sh("in_node sh -c 'echo nameserver 10.0.2.3 >/var/lib/kubelet/resolv.conf'");
    node.sh("kubelet_set resolvConf /var/lib/kubelet/resolv.conf; stop_dns; start_dns");
    let report = node.expect_healthy();
    assert_eq!(report["node"]["rootless"], "rootless");
    assert_eq!(report["node"]["resolver"]["nameservers"][0], "10.0.2.3");
    assert_eq!(
        report.port53(),
        [""; 0],
        "systemd-resolved is outside the node"
    );
    for component in report["node"]["components"].as_array().unwrap() {
        assert_eq!(
            (&component["userNamespace"], &component["hostUid"]),
            (&true.into(), &1000.into()),
            "{component}"
        );
    }
    assert!(
        report["node"]["runningInUserNamespace"].is_null(),
        "root used a user's credentials unasked"
    );
    assert_eq!(report.check("path")["status"], "ok");
    let trusted = node.expect_with(TRUSTED, "ok");
    assert_eq!(
        (
            &trusted["node"]["runningInUserNamespace"],
            &trusted.check("path")["status"]
        ),
        (&"absent".into(), &"ok".into())
    );

    node.sh("k scale deployment coredns --replicas=0");
    node.wait("in_node iptables-save | grep 'kube-dns:dns has no endpoints'; ! pgrep -x pause");
    node.expect("failing DnsNoEndpoints cluster");
    node.start_pod("default", "client", ".");
    node.apply_first_fix(
        &node
            .expect("failing DnsNoEndpoints cluster")
            .mentions(&["has no endpoints"]),
    );
    node.sh("k scale deployment coredns --replicas=1");
    node.expect_healthy();

    node.sh("in_node sysctl -qw net.ipv4.ip_forward=0");
    node.apply_first_fix(&node.expect("failing ForwardingDisabled node"));
    node.expect_healthy();

    package::configure(&node, package::QUICK);
    package::assert_same_under_the_unit(&node, "ok");
    node.sh("curl -s localhost:10530/v1/report | jq .agent.publish.lastError | grep 'only with --kubelet-user 1000'");
    package::configure(
        &node,
        &format!(
            "kubelet-user = 'kube'\nlabel-rootless = true\n{}",
            package::QUICK
        ),
    );
    package::assert_same_under_the_unit(&node, "ok");
    node.wait_for_output(
        r"kubectl get nodes -o jsonpath='{..annotations.node53/rootless} {..labels.node\.kubernetes\.io/rootless}'",
        "rootless true",
    );
    assert!(
        node.sh("curl -s localhost:10530/v1/report | jq .agent.publish.identity")
            .contains("uid 1000")
    );

    let delegated = "if has_cgroup2; then find /sys/fs/cgroup/user.slice -type d -user kube
        else echo /sys/fs/cgroup/pids/pod-cgroup.service; fi";
    let delegated = node.sh(delegated).replace('\n', " ");
    node.sh(&format!("chown root {delegated}"));
    node.expect("warning RootlessPrerequisiteMissing node")
        .mentions(&["cgroup delegation to kube lacks pids"]);
    node.sh(&format!("chown kube {delegated}"));

    node.sh("units stop kubelet");
    node.apply_first_fix(&node.check("").assert("failing KubeletDown node"));

    node.sh("stop_dns; start_dns 'sc.runAsUser = 65532'");
    node.wait("dns_has_exited; has_no_endpoints");
    package::assert_same_under_the_unit(&node, "failing BindDenied node");
    // Only the Node tells kubelet's version, on which the first fix depends.
    node.expect_with("--offline", "failing BindDenied node")
        .mentions(&["its version could not be read"]);
    node.apply_first_fix(
        &node
            .expect_with(TRUSTED, "failing BindDenied node")
            .mentions(&["no file capability"]),
    );
    node.wait("dns_answers");
    node.sh("stop_dns; in_node sh -c 'echo nameserver 127.0.0.1 >/var/lib/kubelet/resolv.conf'; start_dns");
    node.apply_first_fix(
        &crate::bind::crashed(&node, "failing ResolverLoop node").mentions(&["nsenter -t"]),
    );
    node.wait("dns_answers");
}
