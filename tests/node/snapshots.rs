use node53_tests::{Host, Node};

use crate::{bind::crashed, daemon::QUICK, package::steady_facts};

const SECRET: &str = "hunter2";
const PLANT: &str = r#"
cp /etc/kubernetes/kubelet.conf /saved.conf
kubectl --kubeconfig /etc/kubernetes/kubelet.conf config set-credentials spare --token hunter2-kubeconfig >/dev/null
jq '.plugins[0] += {etcd_password: "hunter2-cni", policy: {k8s_auth_token: "hunter2-cni"}}' /opt/lab/10-bridge.conflist >/etc/cni/net.d/10-bridge.conflist
mkdir /etc/systemd/system/kubelet.service.d
printf '%s\n' '[Service]' Environment=TOKEN=hunter2-environment ExecStart= \
  "$(grep ^ExecStart /etc/systemd/system/kubelet.service) --manifest-url-header=Authorization:hunter2-flag" >/etc/systemd/system/kubelet.service.d/secret.conf
systemctl daemon-reload; systemctl restart kubelet
systemd-run -q --collect -u holder -E TOKEN=hunter2-environment dnsmasq -k -C /dev/null --no-resolv -z -a 127.0.0.9 --txt-record=a.test,hunter2-flag
"#;
const UNDO: &str =
    "systemctl stop holder; rm -r /etc/systemd/system/kubelet.service.d; mv /saved.conf /etc/kubernetes/kubelet.conf
    cp /opt/lab/10-bridge.conflist /etc/cni/net.d; systemctl daemon-reload; systemctl restart kubelet";

#[test]
fn a_snapshot_gives_the_same_report_and_no_output_holds_a_secret() {
    let node = Node::shared();
    node.change(PLANT, UNDO);
    node.stop_dns();
    node.sh(r#"corefile '1i # hunter2-corefile'
        start_dns 'sc.runAsUser = 65532 | .containers[0].env = [{name: "TOKEN", value: "hunter2-environment"}]'"#);
    crashed(&node, "failing BindDenied node");
    node.sh("node53 snapshot >/tmp/snapshot.json");
    let live = node.check("").assert("failing BindDenied node");
    let replayed = node.report_of(
        "unshare --net setpriv --reuid 1000 node53 check -o json --from /tmp/snapshot.json",
    );
    // The kernel rations ICMP errors, so a symptom can say "refused" in one round and "timeout" in
    // the next.
    assert_eq!(
        (&live["summary"], &live["findings"][0]),
        (&replayed["summary"], &replayed["findings"][0])
    );
    assert_eq!(
        (live.roots(), steady_facts(&live)),
        (replayed.roots(), steady_facts(&replayed))
    );

    node.sh(r#"for text in '[FATAL] login with password hunter2-log failed' 'hunter2-log listen tcp :53: bind: permission denied token=hunter2-log'; do
        echo "$(date -u +%FT%T.%NZ) stderr F $text" | tee -a /var/log/pods/kube-system_coredns-*/coredns/*.log; done"#);
    node.declare_faults(&["BindDenied", "DnsPodCrashing"]);
    node.start_daemon(QUICK);
    node.wait_for_output(crate::daemon::VERDICT, "failing BindDenied True");

    let outputs = node.sh("node53 snapshot; node53 check || node53 check -o json || journalctl -u daemon
        for route in '' metrics v1/report v1/history; do curl -s localhost:10530/$route; done; kubectl get node,events -o yaml");
    assert!(outputs.contains("dnsmasq") && outputs.contains("bind: permission denied"));
    assert_eq!(outputs.lines().find(|line| line.contains(SECRET)), None);
}
