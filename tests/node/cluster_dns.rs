use node53_tests::{Host, Node};

use crate::{bind::crashed, port53::start_node_cache};

#[test]
fn kubelet_disagrees_with_the_service_and_with_the_corefile() {
    let node = Node::shared();
    for (key, wrong, verdict, right) in [
        (
            "clusterDNS",
            "[10.100.0.10]",
            "failing ClusterDnsMismatch node",
            "set clusterDNS to 10.96.0.10",
        ),
        (
            "clusterDomain",
            "corp.example",
            "failing ClusterDomainMismatch node",
            "set clusterDomain to cluster.local",
        ),
        (
            "clusterDNS",
            "[]",
            "failing ClusterDnsUnset node",
            "set clusterDNS to 10.96.0.10",
        ),
    ] {
        node.set_kubelet(key, wrong);
        node.wait("is_healthy");
        node.apply_first_fix(&node.expect(verdict).mentions(&[right]));
        node.expect_healthy();
    }
    node.set_kubelet("clusterDNS", "[10.96.0.10, 10.200.0.1]");
    node.wait("is_healthy");
    node.expect_times(1, "", "warning ClusterDnsMismatch node")
        .mentions(&["remove 10.200.0.1"]);
}

#[test]
fn a_setting_that_kubelet_has_not_read_yet_is_only_a_warning() {
    let node = Node::shared();
    node.change(
        "",
        "cp /opt/lab/kubelet.yaml /var/lib/kubelet/config.yaml; systemctl restart kubelet",
    );
    for (edit, reason) in [
        ("s/10.96.0.10/10.100.0.10/", "ClusterDnsMismatch"),
        ("s/cluster.local/corp/", "ClusterDomainMismatch"),
        ("s#/run/systemd#/gone#", "ResolverFileMissing"),
    ] {
        node.sh(&format!(
            "sed '{edit}' /opt/lab/kubelet.yaml >/var/lib/kubelet/config.yaml"
        ));
        node.check("").assert(&format!("warning {reason} node"));
    }
}

#[test]
fn coredns_dies_of_its_corefile_and_of_its_memory_limit() {
    let node = Node::shared();
    node.stop_dns();
    node.sh("corefile 's/loadbalance/nonsense/'; start_dns");
    crashed(&node, "failing DnsPodCrashing cluster")
        .mentions(&["Corefile:19", "Unknown directive '[redacted]'"]);
    // The lab's CoreDNS has too little to cache, so a program that fills its memory takes its
    // place.
    node.sh(r#"stop_dns; corefile ''; start_dns '.containers[0] += {image: "localhost/busybox:lab", command: ["tail", "/dev/zero"], args: [], resources: {limits: {memory: "40Mi"}}}'"#);
    // On a busy machine containerd can miss the OOM event, and then says only how the program
    // ended.
    node.wait(
        "dns_pod '.status.containerStatuses[0] | select(.restartCount > 1) | .state.terminated // .state.waiting'",
    );
    let was_seen = node
        .sh("dns_pod '.status.containerStatuses[0] | .state.terminated // .lastState.terminated | .reason'")
        == "OOMKilled";
    let (scope, words) = if was_seen {
        ("cluster", "from 40Mi to 170Mi")
    } else {
        ("undetermined", "SIGKILL")
    };
    node.expect(&format!("failing DnsPodCrashing {scope}"))
        .mentions(&["exit code 137", words]);
}

#[test]
fn coredns_is_scaled_to_zero() {
    let node = Node::shared();
    node.start_pod("default", "client", ".");
    node.change(
        "k scale deployment coredns --replicas=0",
        "k scale deployment coredns --replicas=1",
    );
    node.wait("has_no_endpoints; ! pgrep -x coredns");
    let report = node.expect("failing DnsNoEndpoints cluster");
    assert_eq!(
        report.finding("DnsServiceUnreachable")["causedBy"],
        report["findings"][0]["id"]
    );
}

#[test]
fn a_dns_pod_whose_upstream_is_itself_is_the_clusters_fault() {
    let node = Node::shared();
    node.replace_dns(r#".dnsPolicy = "ClusterFirst""#);
    node.wait("dns_has_exited || dns_is_ready");
    node.apply_first_fix(
        &node
            .expect("failing ResolverLoop cluster")
            .mentions(&["dnsPolicy"]),
    );
    node.expect_healthy();
    node.sh("stop_dns; corefile 's#/etc/resolv.conf#127.0.0.53#; /loop/d'; start_dns");
    node.wait("dns_is_ready");
    node.expect("failing ResolverLoop cluster")
        .mentions(&["forward to 127.0.0.53"]);
}

#[test]
fn a_host_network_pod_loses_its_health_port() {
    let node = Node::shared();
    node.write(
        "/web.py",
        "import socket, time\ns = socket.socket()\ns.bind(('0.0.0.0', 8080))\ns.listen()\ntime.sleep(1000)",
    );
    node.change(
        "stop_resolved; systemd-run -q --collect -u web python3 /web.py",
        "systemctl stop web; start_resolved",
    );
    node.replace_dns(".hostNetwork = true");
    crashed(&node, "failing HealthPortInUse node").mentions(&["0.0.0.0:8080", "web.service"]);
}

#[test]
fn kubelet_and_the_runtime_are_down() {
    let node = Node::shared();
    node.change(
        "systemctl stop kubelet",
        "systemctl start containerd kubelet",
    );
    node.check("").assert("failing KubeletDown node");
    // As a kind node's would, this kubelet has a network and a root of its own.
    node.change(
        "mkdir -p /srv/kind; cp /bin/sleep /usr/local/bin/kubelet
        systemd-run -q --collect -u kind unshare -mn sh -c 'mount --rbind / /srv/kind; exec chroot /srv/kind /usr/local/bin/kubelet 1000'",
        "rm /usr/local/bin/kubelet",
    );
    node.wait("pgrep -x kubelet");
    node.expect("failing KubeletDown node");
    node.sh("systemctl stop kind");
    node.sh("systemctl stop containerd");
    node.apply_first_fix(&node.check("").assert("failing RuntimeDown node"));
    node.wait("ctr version");
    node.apply_first_fix(&node.expect("failing KubeletDown node"));
    node.expect_healthy();
}

#[test]
fn a_disabled_runtime_and_a_masked_kubelet_run_again_after_their_fixes_and_a_reboot() {
    let node = Node::own("disabled", &[]);
    node.sh("systemctl enable -q etcd kube-{apiserver,controller-manager,scheduler,proxy}");
    // Only a unit that a package has installed can be masked.
    node.sh(
        "systemctl disable --now kubelet containerd; mv /etc/systemd/system/kubelet.service /usr/lib/systemd/system
        systemctl mask kubelet",
    );
    node.apply_first_fix(&node.check("").assert("failing RuntimeDown node"));
    node.wait("ctr version");
    assert_eq!(node.sh("systemctl is-enabled containerd"), "enabled");
    node.apply_first_fix(
        &node
            .check("")
            .assert("failing KubeletDown node")
            .mentions(&["is masked"]),
    );
    node.reboot();
    node.expect_healthy();
}

#[test]
fn a_kubelet_that_keeps_dying_is_down_even_while_it_has_a_process() {
    let node = Node::shared();
    // As the OOM killer would. Each kubelet lives for eight seconds.
    node.change(
        "systemd-run -q --collect -u killer sh -c 'while :; do pkill -9 -x kubelet; sleep 9; done'",
        "systemctl stop killer || true",
    );
    let has_just_started = |restarts: u32| {
        format!(
            "(($(systemctl show -P NRestarts kubelet) >= {restarts} && $(ps -o etimes= -C kubelet || echo 9) < 2))"
        )
    };
    let before: u32 = node
        .sh("systemctl show -P NRestarts kubelet")
        .parse()
        .unwrap();
    node.wait(&has_just_started(before + 2));
    node.expect_times(1, "", "failing KubeletDown node")
        .mentions(&["exit code 137"]);
    node.sh("systemctl stop killer");
    node.wait("(($(ps -o etimes= -C kubelet) > 14))");
    node.expect_healthy();
}

#[test]
fn a_node_cache_on_a_link_that_is_down_and_then_killed() {
    let node = Node::shared();
    node.change("", "iptables -t raw -F");
    start_node_cache(&node, "169.254.20.10 10.96.0.10");
    node.sh(
        "for protocol in udp tcp; do for address in 169.254.20.10 10.96.0.10; do
        iptables -t raw -A PREROUTING -d $address -p $protocol --dport 53 -j NOTRACK
        iptables -t raw -A OUTPUT -s $address -p $protocol --sport 53 -j NOTRACK; done; done",
    );
    node.set_kubelet("clusterDNS", "[169.254.20.10]");
    node.start_pod("default", "client", ".");
    node.wait(
        "ip link show nodelocaldns | grep 'state DOWN'; pod_resolves default/client 169.254.20.10",
    );
    assert!(
        node.expect_healthy()["path"]["hops"][0]
            .to_string()
            .contains("169.254.20.10")
    );
    node.expect_with("--no-probes", "ok");

    node.sh("k delete pod node-local-dns-x --grace-period=1");
    node.wait("! ss -lnu | grep 169.254.20.10:53");
    node.expect("failing NodeLocalDnsDown node")
        .mentions(&["169.254.20.10", "nodelocaldns"]);
    node.set_kubelet("clusterDNS", "[10.96.0.10]");
    node.wait("dns_is_ready; ! pod_resolves default/client");
    node.apply_first_fix(&node.expect("failing NodeLocalDnsDown node"));
    node.wait("pod_resolves default/client; is_healthy");
    node.expect("warning PodResolverStale node")
        .mentions(&["default/client", "169.254.20.10"]);
    node.sh("stop_pods");
    node.expect_healthy();
}

#[test]
fn old_errors_and_a_rolling_restart_are_no_fault() {
    let node = Node::shared();
    node.start_pod("default", "client", ".");
    node.change(
        r#"k patch deployment coredns -p '{"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 0}},
            "template": {"spec": {"terminationGracePeriodSeconds": 30}}}}'; k rollout status deployment coredns"#,
        "stop_dns; start_dns",
    );
    node.wait(
        "[ $(pgrep -cx coredns) = 1 ] && [ $(k get pods -l k8s-app=kube-dns -o name | wc -l) = 1 ]",
    );
    node.sh(r#"for text in 'listen tcp :53: bind: permission denied' '[FATAL] plugin/loop: Loop (a -> :53) detected' \
            'Failed to list *v1.Service: dial tcp 10.96.0.1:443: i/o timeout'; do
        echo "$(date -u +%FT%T.%NZ) stderr F $text" | tee -a /var/log/pods/kube-system_coredns-*/coredns/0.log; done"#);
    node.expect_healthy();
    node.check("--no-probes").assert("ok");
    // Twice as many busy loops as processors, for at most a minute.
    node.change(
        "systemd-run -q --collect -u busy -p RuntimeMaxSec=60 bash -c 'for _ in $(seq $((2 * $(nproc)))); do while :; do :; done & done; wait'",
        "systemctl stop busy || true",
    );
    let old = node.sh("pgrep -x coredns; k rollout restart deployment coredns >/dev/null");
    while node.try_sh(&format!("test -e /proc/{old}")).is_ok() {
        node.check("").assert("ok");
    }
    node.sh("systemctl stop busy || true");
    node.expect_healthy();
}

/// Real dnsmasq in front. The server behind it is CoreDNS on 10053, started by a shell with
/// kube-dns's flags.
const KUBE_DNS: &str = r#"
import_image dnsmasq
mkdir -p /etc/kubedns; cp /usr/local/bin/coredns /etc/kubedns/
printf 'corp.example:10053 {\n template IN SRV {\n answer "{{ .Name }} 5 IN SRV 0 0 443 kubernetes.default.svc.corp.example."\n }\n hosts {\n 10.96.0.1 kubernetes.default.svc.corp.example\n 172.17.114.114 kube-dns.kube-system.svc.corp.example\n }\n}\n' >/etc/kubedns/Corefile
k create -f - <<'YAML'
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-dns, labels: {k8s-app: kube-dns}}
spec:
  selector: {matchLabels: {k8s-app: kube-dns}}
  template:
    metadata: {labels: {k8s-app: kube-dns}}
    spec:
      dnsPolicy: Default
      terminationGracePeriodSeconds: 0
      volumes: [{name: server, hostPath: {path: /etc/kubedns}}]
      containers:
      - name: kubedns
        image: localhost/busybox:lab
        command: [sh, -c, 'exec /server/coredns -conf /server/Corefile', kube-dns]
        args: [--domain=corp.example., --dns-port=10053, '--kube-master-url=https://10.200.0.2:6443']
        volumeMounts: [{name: server, mountPath: /server}]
      - name: dnsmasq
        image: localhost/dnsmasq:lab
        args: [-k, --pid-file=, --user=root, --group=, --no-resolv, --cache-size=0, '--server=127.0.0.1#10053']
YAML
k create -f - <<'YAML'
apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
metadata: {name: legacy}
spec: {cidrs: [172.17.114.0/24]}
YAML
k delete service kube-dns
await 60 'the Service' k create -f /service.json
sed -i 's/^ExecStart=.*/& --cluster_dns=172.17.114.114 --cluster-domain=corp.example/' /etc/systemd/system/kubelet.service
systemctl daemon-reload; systemctl restart kubelet
"#;

#[test]
fn legacy_kube_dns_with_and_without_its_backend() {
    let node = Node::own("legacy", &[]);
    node.sh(r#"stop_dns; k get service kube-dns -o json |
        jq 'del(.metadata.resourceVersion, .spec.clusterIPs) | .spec.clusterIP = "172.17.114.114"' >/service.json"#);
    node.sh(KUBE_DNS);
    node.start_pod("default", "client", ".");
    node.wait("dig +short +time=1 @172.17.114.114 kubernetes.default.svc.corp.example | grep 10.96.0.1; dns_is_ready");
    let report = node.expect("ok");
    assert!(report.is_quiet(), "{report}");
    assert!(
        report
            .port53()
            .iter()
            .all(|socket| socket.ends_with("systemd-resolved"))
    );
    let probes = report["path"]["probes"].to_string();
    assert!(
        probes.contains("172.17.114.114:53")
            && probes.contains("10.200.0.2:6443")
            && !probes.contains("10.96.0."),
        "{probes}"
    );

    node.sh("rm /etc/kubedns/coredns; pkill -x coredns");
    node.wait("! dig +short +time=1 +tries=1 @172.17.114.114 kubernetes.default.svc.corp.example | grep 10.96.0.1");
    node.expect("failing DnsBackendDown node")
        .mentions(&["port 10053"]);
}
