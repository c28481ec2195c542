//! Why a DNS pod, kube-proxy or the CNI's agent is not working.

use node53_tests::{Host, Node};

/// Without the probe, each restart would make the pod ready for a moment.
const SIDECAR: &str = r#".containers += [{name: "sidecar", image: "localhost/busybox:lab",
    readinessProbe: {exec: {command: ["false"]}, initialDelaySeconds: 3600},
    command: ["sh", "-c", "echo probing payroll.corp.example; echo cannot reach payroll.corp.example with token hunter2; exit 3"]}]"#;

fn pod_lists(node: &Node) -> usize {
    let count = node.sh(r#"agent_requests 'select(.objectRef.resource == "pods")' | wc -l"#);
    count.parse().unwrap()
}

#[test]
fn coredns_may_not_list_endpoint_slices() {
    let node = Node::shared().with_client();
    let before = pod_lists(&node);
    node.expect_times(1, "", "ok");
    assert_eq!(pod_lists(&node), before + 1, "one list, for rejected pods");

    node.stop_dns();
    node.change(
        "edit_object clusterrole system:coredns 'del(.rules[] | select(.resources == [\"endpointslices\"]))'; start_dns",
        "restore_objects; kubectl delete clusterroles,clusterrolebindings coredns:read-endpointslices --ignore-not-found",
    );
    node.wait("dns_logs 'endpointslices.* is forbidden'; dns_is_unready");
    let refusal = r#"cannot list resource \"endpointslices\""#;
    node.expect_with("--offline", "failing ApiAccessDenied cluster")
        .mentions(&[refusal]);
    node.apply_first_fix(
        &node
            .expect("failing ApiAccessDenied cluster")
            .mentions(&[refusal]),
    );
    node.expect_healthy();
}

#[test]
fn an_image_that_cannot_be_pulled_is_named_also_without_the_api_server() {
    let node = Node::shared();
    node.replace_dns(r#".containers[0].image = "localhost/coredns:1.8.44""#);
    node.wait("dns_waits_for Image; has_no_endpoints");
    let seen = ["localhost/coredns:1.8.44", "connection refused"];
    let report = node
        .expect("failing DnsImagePullFailed undetermined")
        .mentions(&seen);
    assert!(!report.to_string().contains("scale"), "{report}");
    node.change(
        "pkill -STOP -x kube-apiserver",
        "pkill -CONT -x kube-apiserver",
    );
    node.check("")
        .assert("failing DnsImagePullFailed undetermined")
        .mentions(&seen);
}

#[test]
fn a_missing_volume_is_named_and_a_replica_that_is_stuck_beside_a_working_one_is_a_warning() {
    let node = Node::shared().with_client();
    node.change(
        r#"jq '.metadata.name = "coredns-next" | .spec.template.spec.volumes[0].configMap.name = "corednz"' /opt/lab/coredns.json | k create -f -"#,
        "k delete deployment coredns-next --cascade=foreground",
    );
    node.wait("[ $(kubelet_errors 'MountVolume.*corednz') -ge 5 ]");
    for flags in ["", "--offline"] {
        node.expect_with(flags, "warning DnsPodNotStarting cluster")
            .mentions(&["config-volume", r#"configmap \"corednz\" not found"#]);
    }
}

#[test]
fn output_drops_kubelets_probes() {
    let node = Node::shared().with_client();
    node.change(
        "iptables -A OUTPUT -o lo -j ACCEPT; iptables -A OUTPUT -o eth0 -j ACCEPT
        iptables -A OUTPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT; iptables -P OUTPUT DROP",
        "iptables -P OUTPUT ACCEPT; iptables -S OUTPUT | grep -e '-A.*-j ACCEPT' | sed 's/^-A/-D/' | xargs -rL 1 iptables",
    );
    node.replace_dns(".");
    node.wait("dns_is_unready");
    let report = node.expect("failing FirewallBlocks node").mentions(&[
        "kubelet's probes",
        "OUTPUT",
        "8181",
    ]);
    assert_eq!(
        report.finding("DnsPodNotReady")["causedBy"],
        report["findings"][0]["id"]
    );
    node.apply_first_fix(&report);
    node.wait("dns_is_ready; pod_resolves default/client");
    node.expect("ok");

    // A rule that rejects looks like a closed port, and the port is open.
    node.sh("iptables -I OUTPUT -p tcp --dport 8181 -j REJECT --reject-with tcp-reset; stop_dns; start_dns");
    node.change(
        "",
        "iptables -D OUTPUT -p tcp --dport 8181 -j REJECT --reject-with tcp-reset",
    );
    node.wait("dns_is_unready");
    node.expect("failing FirewallBlocks node")
        .mentions(&["REJECT"]);
    node.sh("iptables -D OUTPUT -p tcp --dport 8181 -j REJECT --reject-with tcp-reset
        corefile 's/^ *ready$/ready :8282/'; iptables -I OUTPUT -p tcp --dport 8181 -j REJECT --reject-with tcp-reset; stop_dns; start_dns");
    node.wait("dns_is_unready");
    node.expect("failing DnsPodNotReady cluster")
        .mentions(&["refused on port 8181", "8282"]);
}

#[test]
fn kube_proxy_is_refused_by_the_api_server_and_then_dies_of_a_flag() {
    let node = Node::shared().with_client();
    node.change(
        "edit_object clusterrolebinding system:node-proxier '.subjects = []'
        await 30 'the refusal' sh -c '! kubectl auth can-i list services --as system:kube-proxy'; systemctl restart kube-proxy",
        "restore_objects; kubectl delete clusterrolebinding kube-proxy:node-proxier; systemctl restart kube-proxy",
    );
    node.wait("journalctl -u kube-proxy -o short-unix --since -1min | awk '/is forbidden/ {first = first ? first : $1; last = $1} END {exit last - first < 11}'");
    node.expect("warning ApiAccessDenied cluster")
        .mentions(&["system:kube-proxy"]);
    node.replace_dns(".");
    node.wait("[ -n \"$(ready_endpoints)\" ]; ! pod_resolves default/client");
    let report = node
        .expect("failing ApiAccessDenied cluster")
        .mentions(&["is forbidden"]);
    assert_eq!(
        report.finding("ServiceRulesMissing")["causedBy"],
        report["findings"][0]["id"]
    );
    node.apply_first_fix(&report);
    node.expect_healthy();

    node.change(
        "pkill -STOP -x kube-proxy",
        "pkill -CONT -x kube-proxy || true",
    );
    node.apply_first_fix(
        &node
            .expect("warning KubeProxyFailing node")
            .mentions(&["stopped by a signal"]),
    );
    node.change(
        "sed -i 's/^ExecStart=.*/& --proxy-mood=good/; s/^RestartSec=.*/RestartSec=600/' /etc/systemd/system/kube-proxy.service
        systemctl daemon-reload; systemctl restart kube-proxy",
        "sed -i 's/ --proxy-mood=good//; s/^RestartSec=.*/RestartSec=1/' /etc/systemd/system/kube-proxy.service; systemctl daemon-reload",
    );
    node.wait(
        "journalctl -u kube-proxy --since -1min >/log; grep 'Failed with result' /log; grep 'Error: unknown flag' /log",
    );
    let misspelt = [
        "unknown flag: [redacted]",
        "/etc/systemd/system/kube-proxy.service:2",
        "did you mean `proxy-mode`",
    ];
    node.expect("warning KubeProxyFailing undetermined")
        .mentions(&misspelt);
    node.sh("stop_dns; start_dns");
    node.wait("[ -n \"$(ready_endpoints)\" ]; ! pod_resolves default/client");
    node.expect("failing ServiceRulesMissing node")
        .mentions(&misspelt);
}

#[test]
fn the_server_is_stopped_or_frozen_and_a_sidecar_crashes() {
    let node = Node::shared().with_client();
    node.replace_dns("del(.containers[0].livenessProbe)");
    node.wait("is_healthy");
    node.change("pkill -STOP -x coredns", "pkill -CONT -x coredns || true");
    node.apply_first_fix(
        &node
            .expect("failing DnsPodHung node")
            .mentions(&["CoreDNS is stopped by a signal"]),
    );
    node.expect_healthy();
    node.sh("freeze $(pgrep -x coredns)");
    node.apply_first_fix(
        &node
            .expect("failing DnsPodHung node")
            .mentions(&["CoreDNS is frozen"]),
    );
    node.expect_healthy();

    node.replace_dns(SIDECAR);
    node.wait("dns_waits_for CrashLoopBackOff; has_no_endpoints");
    node.expect("failing DnsPodCrashing undetermined")
        .mentions(&[
            "sidecar",
            "exit code 3",
            "cannot reach [name] with [redacted]",
        ]);
    let outputs = node.sh("node53 snapshot; node53 check || true");
    assert!(
        !outputs.contains("hunter2") && !outputs.contains("payroll"),
        "{outputs}"
    );
}

#[test]
fn a_seccomp_profile_that_kills_the_server_is_named() {
    let node = Node::shared();
    let profile = r#"{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["listen"], "action": "SCMP_ACT_KILL_PROCESS"}]}"#;
    node.write("/var/lib/kubelet/seccomp/tight.json", profile);
    node.replace_dns(r#"sc.seccompProfile = {type: "Localhost", localhostProfile: "tight.json"}"#);
    crate::bind::crashed(&node, "failing DnsPodCrashing undetermined").mentions(&[
        "seccomp profile",
        "tight.json",
        "SIGSYS",
    ]);
}

#[test]
fn runc_cannot_execute_and_a_tenants_own_broken_pods_are_no_fault() {
    let node = Node::shared();
    node.change(
        r#"start_pod shop volume '.spec.volumes = [{name: "v", configMap: {name: "none"}}] | .spec.containers[0].volumeMounts = [{name: "v", mountPath: "/v"}]'
        start_pod blog sysctl '.spec.securityContext.sysctls = [{name: "net.ipv4.ip_local_port_range", value: "fork/exec /usr/sbin/runc: permission denied"}]'"#,
        "stop_pods",
    );
    node.wait("[ $(kubelet_errors 'Error syncing pod.*CreatePodSandbox.*blog/sysctl') -ge 2 ]");
    node.expect("ok");

    node.change(
        "chmod -x /usr/sbin/runc; start_pod default client",
        "chmod +x /usr/sbin/runc",
    );
    node.wait("[ $(kubelet_errors 'Error syncing pod.*OCI runtime.*default/client') -ge 1 ]");
    node.apply_first_fix(
        &node
            .expect("failing PodSandboxFailed node")
            .mentions(&["executable file not found", "/usr/sbin/runc"]),
    );
    node.sh("pod_ready default client");
    node.expect("ok");
}

/// The agent is a pod that makes the tunnel when it starts, as flanneld does, and then only sleeps.
const FLANNEL: &str = r#"cp /bin/sleep /usr/local/bin/flanneld; kubectl create namespace kube-flannel
jq -n --arg node "$HOSTNAME" '{apiVersion: "apps/v1", kind: "DaemonSet", metadata: {name: "kube-flannel-ds"}, spec: {
  selector: {matchLabels: {app: "flannel"}}, template: {metadata: {labels: {app: "flannel"}}, spec: {
    nodeName: $node, hostNetwork: true, terminationGracePeriodSeconds: 0, volumes: [{name: "host", hostPath: {path: "/"}}],
    containers: [{name: "kube-flannel", image: "localhost/busybox:lab", securityContext: {capabilities: {add: ["NET_ADMIN"]}},
      volumeMounts: [{name: "host", mountPath: "/host"}], env: [{name: "PATH", value: "/usr/local/bin:/usr/sbin:/usr/bin:/bin"}],
      command: ["chroot", "/host", "bash", "-ec", "test ! -e /flannel-error || { cat /flannel-error; exit 1; }; /opt/lab/connect vxlan; exec flanneld 100000"]}]}}}}' |
  kubectl -n kube-flannel create -f -"#;

/// On a node with a client, whose DNS pod is across the tunnel.
pub fn the_tunnel_is_deleted_under_flannel(node: &Node) {
    node.sh(FLANNEL);
    node.wait("pgrep -x flanneld; pod_resolves default/client");
    node.sh("ip link delete flannel.1");
    let report = node.expect("failing PodRouteMissing node");
    assert!(
        report.first_fix()[0].starts_with("kubectl -n kube-flannel delete pod kube-flannel-ds-"),
        "{report}"
    );
    node.apply_first_fix(&report);
    node.wait("pgrep -x flanneld; pod_resolves default/client");
    node.expect("ok");

    node.sh("echo 'E0101 00:00:00.000000 1 main.go:1] Error registering network: failed to acquire lease' >/flannel-error; pkill -KILL -x flanneld");
    node.wait("kubectl -n kube-flannel get pods | grep CrashLoopBackOff");
    node.expect("warning CniAgentFailing undetermined")
        .mentions(&["failed to acquire lease"]);
    node.sh("kubectl -n kube-flannel delete daemonset kube-flannel-ds --cascade=foreground");
}
