use node53_tests::{Host, Node};

#[test]
fn a_healthy_node_is_ok_with_the_holders_that_ss_shows() {
    let node = Node::shared();
    let report = node.expect_healthy();
    assert!(report.is_quiet(), "{report}");
    let by_ss = node
        .sh(r#"ss -Hlntup sport = :53 | sed -E 's/^(...) +([^ ]+ +){3}([0-9.]+).*pid=([0-9]+).*/\1 \3 \4/' | sort"#);
    let by_agent = node
        .sh(r#"node53 check -o json | jq -r '.node.port53[] | "\(.protocol) \(.address) \(.holders[].pid)"' | sort"#);
    assert_eq!((by_agent.lines().count(), &by_agent), (4, &by_ss));
    let facts = &report["node"];
    assert_eq!(
        facts["port53"][0]["holders"][0]["process"],
        "systemd-resolved"
    );
    assert_eq!(
        facts["port53"][0]["holders"][0]["unit"],
        "systemd-resolved.service"
    );
    assert_eq!(facts["unprivilegedPortStart"], 1024);
    assert_eq!(
        (&facts["rootless"], &facts["runningInUserNamespace"]),
        (&"rootful".into(), &"absent".into())
    );
    assert_eq!(facts["components"].as_array().unwrap().len(), 3);
    assert_eq!(
        facts["cni"]["plugins"],
        serde_json::json!(["bridge", "portmap"])
    );
    assert_eq!(facts["cni"]["links"][0]["addresses"][0], "10.244.0.1/24");
    assert_eq!(report["nodeName"], *node.name);
}

#[test]
fn a_node_with_no_pod_finds_an_empty_service_from_its_own_network() {
    let node = Node::shared();
    node.stop_dns();
    node.wait("not pgrep -x pause; iptables-save | grep 'kube-dns:dns has no endpoints'");
    assert_eq!(
        node.expect_with("--offline", "failing DnsNoEndpoints cluster")["node"]["dnsPods"],
        serde_json::json!([])
    );
}

#[test]
fn the_feature_gate_and_a_pods_user_namespace_do_not_make_a_node_rootless() {
    let node = Node::shared();
    node.set_kubelet(
        "oomScoreAdj",
        "0\\nfeatureGates: {KubeletInUserNamespace: true}",
    );
    node.start_pod("default", "nested", ".");
    // containerd 1.6 has no hostUsers: false, so such a pod's process is made by hand, in a real
    // pod's cgroup.
    node.change(
        r#"printf '#!/bin/sh\nsleep 1000\n' >/tmp/kubelet; chmod +x /tmp/kubelet
        cgroup=$(cgroup_of $(pgrep -nf 'sleep 1000000$') systemd)
        (echo $BASHPID >$cgroup/cgroup.procs; exec setpriv --reuid 165536 unshare -Ur /tmp/kubelet) &>/dev/null &"#,
        "pkill -U 165536 || true",
    );
    node.wait("pgrep -U 165536 -x kubelet");
    assert_eq!(node.expect_healthy()["node"]["rootless"], "rootful");
}

#[test]
fn without_root_it_reports_what_it_can_read_and_never_ok() {
    let node = Node::shared();
    let report =
        node.report_of("setpriv --reuid 1234 --regid 1234 --clear-groups node53 check -o json");
    let report = report.assert("unknown InspectionIncomplete undetermined");
    assert_eq!(
        (&report["node"]["rootless"], &report.check("cni")["status"]),
        (&"rootful".into(), &"ok".into()),
        "{report}"
    );
    assert!(report["hint"].as_str().unwrap().contains("sudo"));
}
