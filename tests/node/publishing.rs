//! Writing to the Node, whatever the API server and other people do.

use std::time::Instant;

use node53_tests::{Host, Node};

use crate::daemon::{QUICK, VERDICT};

const LAST_ERROR: &str = "curl -s localhost:10530/v1/report | jq -r .agent.publish.lastError";
const BREAK: &str = "mv /opt/cni/bin/portmap /";
const REPAIR: &str = "[ ! -e /portmap ] || mv /portmap /opt/cni/bin/";

/// Relays to `kubectl proxy`, or answers a write with the status in /run/refuse: a real server
/// cannot be told to.
const RELAY: &str = r#"
import os, select, socket, socketserver, time
class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        server = socket.create_connection(('127.0.0.1', 8001))
        while True:
            side = select.select([self.request, server], [], [])[0][0]
            data = side.recv(65536)
            if not data:
                return
            if data.startswith(b'PATCH') and os.path.exists('/run/refuse'):
                print(time.time(), file=open('/run/refused', 'a'))
                head = open('/run/refuse').read().strip().replace('|', '\r\n')
                return self.request.sendall(f'HTTP/1.1 {head}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n'.encode())
            (server if side is self.request else self.request).sendall(data)
socketserver.ThreadingTCPServer.allow_reuse_address = True
socketserver.ThreadingTCPServer(('127.0.0.1', 8002), Relay).serve_forever()
"#;

fn log_lines(node: &Node, text: &str) -> String {
    node.sh(&format!(
        "journalctl _SYSTEMD_INVOCATION_ID=$(systemctl show -P InvocationID daemon) | grep -c '{text}' || true"
    ))
}

fn writes(node: &Node) -> u64 {
    node.sh("agent_requests 'select(.verb == \"patch\")' | wc -l")
        .parse()
        .unwrap()
}

#[test]
fn a_frozen_api_server_at_the_start_or_later_holds_nothing_else_up() {
    let node = Node::shared();
    node.change(
        "pkill -STOP kube-apiserver",
        &format!("pkill -CONT kube-apiserver; {REPAIR}"),
    );
    node.declare_faults(&["CniPluginMissing"]);
    node.start_daemon(&format!("{QUICK} --only port53,bind,rootless,cni,resolver"));
    node.change("", "pkill -CONT kube-apiserver");
    node.wait(&format!(
        "curl -sf localhost:10530/healthz; {LAST_ERROR} | grep -v null"
    ));
    node.sh("pkill -CONT kube-apiserver");
    node.wait_for_output(VERDICT, "ok False");

    node.sh(&format!("pkill -STOP kube-apiserver; {BREAK}"));
    node.wait("curl -s localhost:10530/healthz | grep CniPluginMissing");
    node.wait(&format!("{LAST_ERROR} | grep 'no answer'"));
    node.sh("pkill -CONT kube-apiserver");
    node.wait_for_output(VERDICT, "failing CniPluginMissing True");
    node.wait_for_output(LAST_ERROR, "null");
    assert_eq!(
        log_lines(&node, "cannot publish"),
        "2",
        "one line for each outage"
    );
}

#[test]
fn refusals_are_retried_with_back_off_and_retry_after_is_honoured() {
    let node = Node::shared();
    node.write("/relay.py", RELAY);
    node.write("/relayed.conf", "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: 'http://127.0.0.1:8002'}}]\n");
    node.change(
        "echo '500 Internal Server Error' >/run/refuse; : >/run/refused
        systemd-run -q --collect -u relay python3 /relay.py; systemd-run -q --collect -u proxy kubectl proxy --kubeconfig /etc/kubernetes/kubelet.conf",
        "systemctl stop relay proxy",
    );
    node.wait("curl -sf 127.0.0.1:8002/readyz");
    node.start_daemon(&format!("{QUICK} --kubeconfig /relayed.conf"));
    let gaps_after = |attempts: usize| -> Vec<f64> {
        node.wait(&format!("[ $(wc -l </run/refused) -ge {attempts} ]"));
        let times: Vec<f64> = node
            .sh("cat /run/refused")
            .lines()
            .map(|time| time.parse().unwrap())
            .collect();
        times.windows(2).map(|pair| pair[1] - pair[0]).collect()
    };
    let gaps = gaps_after(4);
    assert!(
        gaps[0] >= 0.5 && gaps[1] >= 1.0 && gaps[2] >= 2.0,
        "{gaps:?}"
    );
    assert!(node.sh(LAST_ERROR).starts_with("500"));

    node.sh("systemctl stop daemon; echo '429 Too Many Requests|Retry-After: 5' >/run/refuse; : >/run/refused");
    node.start_daemon(&format!("{QUICK} --kubeconfig /relayed.conf"));
    assert!(gaps_after(2)[0] >= 5.0);
    assert!(node.sh(LAST_ERROR).starts_with("429"));
    node.sh("curl -sf localhost:10530/healthz; rm /run/refuse");
    node.wait_for_output(VERDICT, "ok False");
    assert_eq!(log_lines(&node, "cannot publish"), "1");
}

#[test]
fn it_publishes_again_without_a_restart_and_leaves_others_marks_alone() {
    let node = Node::own("rejoin", &[]);
    let register = "systemctl restart kubelet; await 60 'the Node' kubectl get node $HOSTNAME";
    node.sh(
        "systemctl stop kubelet; mv /etc/kubernetes/kubelet.conf /; kubectl delete node $HOSTNAME",
    );
    node.start_daemon(&format!(
        "{QUICK} --heartbeat 5s --only port53,rootless,cni --label-rootless"
    ));
    node.wait(&format!("{LAST_ERROR} | grep 'no credentials'"));
    node.sh(&format!("mv /kubelet.conf /etc/kubernetes/; {register}"));
    node.wait_for_output(VERDICT, "ok False");
    node.sh(&format!("kubectl delete node $HOSTNAME; {register}"));
    node.wait_for_output(VERDICT, "ok False");

    // kube-proxy's certificate may read Nodes and not write them: a real 403, until the next
    // rotation.
    let rotate = |kubeconfig: &str| {
        node.sh(&format!(
            "cd /var/lib/kubelet/pki; new=$(mktemp -p .); {kubeconfig} | awk '/client-(certificate|key)-data:/ {{print $2}}' | base64 -d >$new
            ln -sfn $new kubelet-client-current.pem"
        ))
    };
    rotate("cat /etc/kubernetes/kube-proxy.conf");
    node.wait(&format!("{LAST_ERROR} | grep ^403"));
    rotate(
        "kubeadm kubeconfig user --config /run/lab/kubeadm.yaml --client-name system:node:$HOSTNAME --org system:nodes",
    );
    node.wait_for_output(LAST_ERROR, "null");

    let others = r#"kubectl get node $HOSTNAME -o json | jq -c '[.metadata.annotations.team, .metadata.labels.team, ([.status.conditions[].type] - ["NodeDNSProblem", "NodeDNSReady"] | sort)]'"#;
    node.sh(r#"kubectl patch node $HOSTNAME --subresource status -p '{"metadata": {"annotations": {"team": "a"}, "labels": {"team": "b"}},
        "status": {"conditions": [{"type": "Theirs", "status": "True"}]}}'"#);
    let before = node.sh(others);
    assert!(before.contains("Theirs") && before.contains("Ready"));
    node.sh("kubectl annotate node $HOSTNAME node53/status- node53/details-; kubectl label node $HOSTNAME node.kubernetes.io/rootless-");
    node.wait_for_output(VERDICT, "ok False");
    node.wait("kubectl get nodes -l node.kubernetes.io/rootless=false | grep test-");
    node.sh("systemctl stop daemon; node53 unpublish");
    assert_eq!((node.sh(VERDICT), node.sh(others)), (String::new(), before));
}

#[test]
fn a_flapping_fault_stays_within_the_limits_and_a_restart_replays_no_event() {
    let node = Node::shared();
    node.change(
        "kubectl delete events --field-selector source=node53",
        REPAIR,
    );
    let (before, started) = (writes(&node), Instant::now());
    node.declare_faults(&["CniPluginMissing"]);
    node.start_daemon("--interval 200ms --fail-after 0s --clear-after 0s --startup-grace 0s");
    for _ in 0..10 {
        node.sh(&format!("{BREAK}; sleep 0.5; {REPAIR}; sleep 0.5"));
    }
    assert!(
        log_lines(&node, "counted").parse::<u32>().unwrap() >= 5,
        "the fault did not flap"
    );
    assert!(writes(&node) - before <= 3 + started.elapsed().as_secs() / 30);

    node.sh(&format!("systemctl stop daemon; {BREAK}"));
    node.start_daemon(QUICK);
    node.wait_for_output(VERDICT, "failing CniPluginMissing True");
    let events = "kubectl get events --field-selector source=node53 -o name";
    node.wait(&format!(
        "{events} --sort-by .metadata.creationTimestamp -o jsonpath='{{.items[-1].reason}}' | grep -x CniPluginMissing"
    ));
    let (sent, before) = (node.sh(events), writes(&node));
    node.sh("systemctl stop daemon");
    node.start_daemon(QUICK);
    node.wait("curl -s localhost:10530/v1/report | jq -e .agent.publish.lastSuccess");
    assert_eq!(
        (node.sh(events), node.sh(VERDICT)),
        (sent, "failing CniPluginMissing True".to_owned())
    );
    // One lets the verdict expire, one may renew it, and one confirms it.
    assert!((2..=3).contains(&(writes(&node) - before)));
}

#[test]
fn a_failing_node_watches_the_dns_service_and_reads_it_again_only_when_it_changes() {
    let node = Node::shared().with_client();
    node.declare_faults(&["FirewallBlocks"]);
    let rule = "FORWARD -p udp --dport 53 -j REJECT";
    node.change(
        &format!("iptables -I {rule}"),
        &format!("iptables -D {rule}"),
    );
    node.start_daemon(QUICK);
    node.wait_for_output(VERDICT, "failing FirewallBlocks True");
    let reads = |resource: &str| {
        format!(
            r#"$(agent_requests 'select(.objectRef.resource == "{resource}" and .verb != "watch")' | wc -l)"#
        )
    };
    // kubelet may not watch Endpoints, so their reads mark each time that the cache is doubted.
    let doubt = format!(
        "seen={0}; until (({0} > seen)); do sleep 0.5; done; sleep 1",
        reads("endpoints")
    );
    let services = format!("echo {}", reads("services"));
    node.sh(&doubt);
    let before = node.sh(&services);
    node.sh(&doubt);
    assert_eq!(node.sh(&services), before);
    node.change(
        "k annotate service kube-dns touched=yes",
        "k annotate service kube-dns touched-",
    );
    node.sh(&doubt);
    assert_ne!(node.sh(&services), before);
}

#[test]
fn an_idle_node_writes_once_a_heartbeat_and_heals_its_annotations_by_watching() {
    let node = Node::shared();
    let (before, started) = (writes(&node), Instant::now());
    node.start_daemon("--interval 100ms --heartbeat 3s");
    node.wait(&format!(
        "[ $(agent_requests 'select(.verb == \"patch\")' | wc -l) -ge {} ]",
        before + 4
    ));
    assert!(writes(&node) - before <= 1 + started.elapsed().as_secs() / 3);
    let span = r#"kubectl get node $HOSTNAME -o json | jq '.metadata.annotations | (.["node53/expires-at"] | fromdate) - (.["node53/checked-at"] | fromdate)'"#;
    assert!((9..=11).contains(&node.sh(span).parse::<u32>().unwrap()));

    node.sh("systemctl stop daemon");
    node.start_daemon("--interval 100ms");
    node.wait("curl -s localhost:10530/metrics | grep -E '^node53_rounds_total [0-9]{2}'");
    let requests = node.sh("agent_requests | wc -l");
    node.wait(
        "curl -s localhost:10530/metrics | grep -E '^node53_rounds_total ([6-9][0-9]|[0-9]{3})'",
    );
    assert_eq!(
        node.sh("agent_requests | wc -l"),
        requests,
        "an idle round asked the API server"
    );
    node.sh("kubectl annotate node $HOSTNAME node53/status-");
    node.wait_for_output(VERDICT, "ok False");
}
