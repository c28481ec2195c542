use node53_tests::{Host, Node};

const FLANNEL: &str = r#"{"name": "cbr0", "cniVersion": "0.3.1", "plugins": [
    {"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}},
    {"type": "portmap", "capabilities": {"portMappings": true}}]}"#;
const CALICO: &str = r#"{"name": "k8s-pod-network", "cniVersion": "0.3.1", "plugins": [
    {"type": "calico", "ipam": {"type": "calico-ipam"}}]}"#;
const RESTORE: &str =
    "rm -rf /etc/cni/net.d/* /run/flannel; cp /opt/lab/10-bridge.conflist /etc/cni/net.d/";

fn add_config(node: &Node, name: &str, content: &str) {
    node.change("", RESTORE);
    node.write(&format!("/etc/cni/net.d/{name}"), content);
}

/// flannel's real files. Its plugin is a stand-in that is never run, and its agent only sleeps.
fn install_flannel(node: &Node) {
    node.change(
        "cp /opt/cni/bin/loopback /opt/cni/bin/flannel; cp /bin/sleep /usr/local/bin/flanneld",
        "rm /opt/cni/bin/flannel",
    );
    add_config(node, "10-flannel.conflist", FLANNEL);
    node.sh("rm /etc/cni/net.d/10-bridge.conflist");
}

fn start_flanneld(node: &Node, subnet: &str) {
    node.write(
        "/run/flannel/subnet.env",
        &format!("FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET={subnet}\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n"),
    );
    node.change(
        "systemd-run -q --collect -u flanneld flanneld 1000",
        "systemctl stop flanneld",
    );
    node.wait("pgrep -x flanneld");
}

#[test]
fn a_flanneld_that_has_failed_is_the_cause_of_the_missing_masquerade() {
    let node = Node::shared();
    node.replace_dns(".");
    node.expect_healthy();
    install_flannel(&node);
    node.write("/run/flannel/subnet.env", "FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET=10.244.0.1/24\nFLANNEL_MTU=1500\nFLANNEL_IPMASQ=true\n");
    node.change(
        "unit flanneld \"sh -c 'echo Error: no route to etcd >&2; exit 1'\" Restart=no; systemctl daemon-reload; systemctl start flanneld
        iptables-save -t nat | grep -v '^-A POSTROUTING.*CNI-' | iptables-restore; conntrack -F",
        "rm /etc/systemd/system/flanneld.service; systemctl daemon-reload; systemctl reset-failed",
    );
    node.wait("systemctl is-failed flanneld");
    let report = node
        .expect("failing CniAgentMissing node")
        .mentions(&["flanneld keeps exiting", "no route to etcd"]);
    assert!(
        report.finding("MasqueradeMissing")["causedBy"].is_string(),
        "{report}"
    );
    node.sh(RESTORE);
}

/// Recreates the DNS pod on a bridge of its own, as another CNI would have.
fn attach_dns_to(node: &Node, file: &str, network: &str, subnet: &str) {
    node.stop_dns();
    node.change(
        "",
        &format!("stop_dns; ip link delete {network} || true; {RESTORE}"),
    );
    let config = node.sh(&format!(
        "sed 's/cni0/{network}/; s/\"lab\"/\"{network}\"/; s#10.244.0.0/24#{subnet}#' /opt/lab/10-bridge.conflist"
    ));
    node.write(&format!("/etc/cni/net.d/{file}"), &config);
    node.sh("start_dns");
    node.wait("is_healthy");
}

#[test]
fn a_node_that_joined_before_any_cni() {
    let node = Node::shared();
    node.stop_dns();
    node.change(
        "mv /etc/cni/net.d/10-bridge.conflist{,.bak}; start_dns",
        RESTORE,
    );
    node.wait("cni_is_not_loaded");
    let report = node
        .expect("failing CniConfigMissing node")
        .mentions(&["/etc/cni/net.d", "10-bridge.conflist.bak"]);
    assert_eq!(report["node"]["cni"]["loaded"], false);
}

#[test]
fn plugins_in_another_folder_are_found_and_the_first_fix_works() {
    let node = Node::shared();
    node.stop_dns();
    node.change(
        "mv /opt/cni/bin /usr/libexec/cni; start_dns",
        "rm -rf /opt/cni/bin; mv /usr/libexec/cni /opt/cni/bin",
    );
    node.wait("k get events | grep 'failed to find plugin'");
    node.apply_first_fix(
        &node
            .expect("failing CniPluginMissing node")
            .mentions(&["not in /opt/cni/bin, but in /usr/libexec/cni", "loopback"]),
    );
    node.expect_healthy();
}

#[test]
fn a_left_over_calico_config_shadows_the_good_one() {
    let node = Node::shared();
    add_config(&node, "05-calico.conflist", CALICO);
    let report = node
        .expect("failing CniAgentMissing node")
        .mentions(&["05-calico.conflist", "shadows 10-bridge.conflist"]);
    assert_eq!(
        report.finding("CniPluginMissing")["causedBy"],
        report["findings"][0]["id"]
    );
    node.apply_first_fix(&report);
    node.expect_healthy();
}

#[test]
fn flannel_without_its_agent_and_then_with_another_subnet_than_the_bridge() {
    let node = Node::shared();
    install_flannel(&node);
    node.expect("failing CniAgentMissing node")
        .mentions(&["/run/flannel/subnet.env", "flanneld"]);
    start_flanneld(&node, "10.244.0.1/24");
    assert_eq!(node.expect_healthy()["node"]["cni"]["provider"], "flannel");
    node.sh("sed -i 's#SUBNET=10.244.0#SUBNET=10.244.1#' /run/flannel/subnet.env");
    node.expect("failing CniSubnetMismatch node").mentions(&[
        "10.244.0.1/24",
        "10.244.1.1/24",
        "ip link delete cni0",
    ]);
}

#[test]
fn a_pod_keeps_its_address_from_an_earlier_cni() {
    let node = Node::shared();
    attach_dns_to(&node, "05-earlier.conflist", "weave", "10.32.1.0/24");
    node.sh("rm /etc/cni/net.d/05-earlier.conflist");
    install_flannel(&node);
    start_flanneld(&node, "10.244.0.1/24");
    node.expect("warning PodOutsideClusterNetwork node")
        .mentions(&["10.32.1.", "kubectl -n kube-system delete pod coredns-"]);
}

#[test]
fn the_runtimes_default_bridge_wins() {
    let node = Node::shared();
    attach_dns_to(
        &node,
        "05-containerd-net.conflist",
        "podman0",
        "10.88.0.0/16",
    );
    node.expect_with("--offline", "failing PodOutsideClusterNetwork node");
    node.apply_first_fix(
        &node
            .expect("failing PodOutsideClusterNetwork node")
            .mentions(&["10.88.0.", "default bridge"]),
    );
    node.expect_healthy();
}

#[test]
fn containerd_misses_a_folder_that_was_made_anew() {
    let node = Node::shared();
    node.change("rm -r /etc/cni/net.d", "systemctl restart containerd");
    node.wait("cni_is_not_loaded");
    node.expect("failing CniConfigMissing node");
    node.sh(&format!("mkdir /etc/cni/net.d; {RESTORE}"));
    node.apply_first_fix(&node.expect("failing CniNotLoaded node"));
    node.wait("cni_is_loaded");
    node.expect_healthy();
}

#[test]
fn leaked_leases_use_up_the_range() {
    let node = Node::shared();
    node.start_pod("default", "second", ".");
    node.change(
        r"cd /var/lib/cni/networks/lab; for host in {2..254}; do [ -e 10.244.0.$host ] || printf 'gone%d\r\neth0' $host >10.244.0.$host; done",
        "grep -rl ^gone /var/lib/cni/networks | xargs -r rm",
    );
    node.apply_first_fix(
        &node
            .expect("failing CniAddressesExhausted node")
            .mentions(&["253 of host-local's 253 addresses are leased, 251 of them leaked"]),
    );
    assert_eq!(node.expect_healthy()["node"]["cni"]["addressesInUse"], 2);
}

#[test]
fn only_the_first_config_counts_and_a_bad_first_one_has_no_fallback() {
    let node = Node::shared();
    for (name, content) in [
        ("00-multus.conf.cilium_bak", "{"),
        ("05-calico.conflist~", CALICO),
        (".10-bridge.conflist.swp", "\0"),
        ("calico-kubeconfig", "kind: Config"),
        ("00-multus.d/multus.conf", "{"),
        ("20-calico.conflist", CALICO),
        ("99-broken.conf", "{"),
    ] {
        add_config(&node, name, content);
    }
    assert!(
        node.expect_healthy()
            .remarks()
            .all(|finding| finding["reason"] == "ConfigIgnored")
    );
    node.sh(r"rm /etc/cni/net.d/.10*; printf '\xef\xbb\xbf' | cat - /opt/lab/10-bridge.conflist >/etc/cni/net.d/05-saved.conflist");
    node.wait("cni_is_not_loaded");
    assert_eq!(
        node.expect("failing CniConfigInvalid node")
            .mentions(&["byte order mark"])["node"]["cni"]["loaded"],
        false
    );
}

#[test]
fn a_stock_bridge_lands_on_a_working_node_and_the_fix_spares_its_pods() {
    let node = Node::shared();
    node.start_pod("default", "client", ".");
    let stock = node
        .sh("sed 's/\"lab\"/\"crio\"/; s#10.244.0.0/24#10.85.0.0/16#' /opt/lab/10-bridge.conflist");
    add_config(&node, "20-crio-bridge.conflist", &stock);
    node.expect("ok");
    add_config(&node, "05-crio-bridge.conflist", &stock);
    node.sh("start_pod default new");
    node.wait("kubectl get events | grep 'already has an IP address different'");
    let report = node
        .expect("failing CniConfigShadowed node")
        .mentions(&["05-crio-bridge.conflist", "10-bridge.conflist"]);
    assert!(
        !report["findings"][0]["fixes"]
            .to_string()
            .contains("delete"),
        "{report}"
    );
    node.apply_first_fix(&report);
    node.wait("pod_resolves default/new; pod_resolves default/client");
    node.expect_healthy();
}

#[test]
fn a_config_with_bad_routes_is_told_from_a_pod_that_deletes_its_own() {
    let node = Node::shared().with_client();
    node.sh("in_pod default/client ip route delete default");
    node.expect_times(1, "", "ok");
    node.sh("in_pod default/client ip route add default via 10.244.0.1");
    node.change("", RESTORE);
    for (edit, shows, verdict, words) in [
        (
            "del(.routes)",
            "! in_pod default/new ip route get $CLUSTER_DNS",
            "failing CniConfigInvalid node",
            "no route to cluster DNS",
        ),
        (
            r#".routes[0].gw = "10.244.0.254""#,
            "in_pod default/new ip route | grep 0.254",
            "warning CniConfigInvalid undetermined",
            "the gateway 10.244.0.254",
        ),
    ] {
        node.sh(&format!(
            "jq '.plugins[0].ipam |= ({edit})' /opt/lab/10-bridge.conflist >/etc/cni/net.d/10-bridge.conflist"
        ));
        // The runtime loads the file a moment after it has changed.
        node.wait(&format!(
            "kubectl delete pod new --ignore-not-found; start_pod default new; pod_ready default new; {shows}"
        ));
        node.expect_times(1, "", verdict)
            .mentions(&[words, "default/new"]);
    }
    // Two namespaces are no longer one tenant's doing.
    node.start_pod("shop", "first", ".");
    node.start_pod("blog", "second", ".");
    node.expect_times(1, "", "failing CniConfigInvalid node")
        .mentions(&["the gateway 10.244.0.254"]);
}

#[test]
fn the_config_names_a_new_bridge_while_the_old_one_has_the_subnet() {
    let node = Node::shared();
    node.change(
        "sed -i s/cni0/cni1/ /etc/cni/net.d/10-bridge.conflist",
        RESTORE,
    );
    node.expect_times(1, "", "failing CniSubnetMismatch node")
        .mentions(&["cni0", "cni1"]);
}

#[test]
fn a_pod_gets_the_dns_pods_address_after_the_leases_are_deleted() {
    let node = Node::shared();
    node.replace_dns(".");
    node.wait("is_healthy");
    node.sh(
        "cd /var/lib/cni/networks/lab; address=$(dns_pod .status.podIP)
        rm $address; printf 10.244.0.$((${address##*.} - 1)) >last_reserved_ip.0",
    );
    node.expect_times(1, "", "warning PodLeaseMissing node");
    node.start_pod("default", "client", ".");
    node.wait("[[ $(kubectl get pod client -o jsonpath={.status.podIP}) == $(dns_pod .status.podIP) ]]; ! pod_resolves default/client");
    node.apply_first_fix(
        &node
            .expect_times(1, "", "failing PodAddressDuplicate node")
            .mentions(&["default/client"]),
    );
    node.wait("is_healthy; pod_resolves default/client");
}

#[test]
fn lost_leases_are_restored_before_a_pod_is_recreated() {
    let node = Node::shared();
    node.replace_dns(".");
    node.wait("is_healthy");
    node.start_pod("default", "web", ".");
    // The next two addresses to be given out are the DNS pod's and web's.
    node.sh(
        "cd /var/lib/cni/networks/lab; address=$(dns_pod .status.podIP)
        rm 10.244.*; printf 10.244.0.$((${address##*.} - 1)) >last_reserved_ip.0",
    );
    node.start_pod("default", "twin", ".");
    let shared = "kubectl get pods -A -o json | jq -r '.items[].status.podIP' | sort | uniq -d";
    node.wait_for_output(shared, &node.sh("dns_pod .status.podIP"));
    node.wait("! pod_resolves default/twin");
    node.apply_first_fix(&node.expect_times(1, "", "failing PodAddressDuplicate node"));
    node.wait("dns_is_ready");
    assert_eq!(node.sh(shared), "");
    node.wait("pod_resolves default/web; pod_resolves default/twin");

    let lease = format!(
        "/var/lib/cni/networks/lab/{}",
        node.sh("kubectl get pod web -o jsonpath={.status.podIP}")
    );
    node.sh(&format!(
        "test -e {lease}; kubectl delete pod web --timeout=60s"
    ));
    node.wait(&format!("test ! -e {lease}"));
}
