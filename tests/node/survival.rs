//! The daemon on a node that is at its worst.

use node53_tests::{Host, Node};

use crate::daemon::{QUICK, VERDICT};

const PID: &str = "$(systemctl show -P MainPID daemon)";

fn status_number(node: &Node, field: &str) -> u64 {
    node.sh(&format!(
        "awk '/^{field}:/ {{print $2}}' /proc/{PID}/status"
    ))
    .parse()
    .unwrap()
}

fn wait_for_rounds(node: &Node, more: u64) {
    let rounds = "curl -s localhost:10530/metrics | awk '/^node53_rounds_total/ {print $2}'";
    let now: u64 = node.wait(&format!("{rounds} | grep .")).parse().unwrap();
    node.wait(&format!("[ $({rounds}) -ge {} ]", now + more));
}

fn unknown_checks(node: &Node, wanted: &str) {
    node.wait_for_output("curl -s localhost:10530/v1/report | jq -r '[.checks[] | select(.status != \"ok\") | .id + \"=\" + .status] | join(\" \")'", wanted);
}

#[test]
fn a_read_that_hangs_costs_its_own_check_and_no_threads_pile_up() {
    let node = Node::shared();
    node.start_daemon(QUICK);
    node.change(
        "mv /run/systemd/resolve/resolv.conf{,.saved}; mkfifo /run/systemd/resolve/resolv.conf",
        "systemctl restart systemd-resolved",
    );
    unknown_checks(&node, "resolver=unknown");
    node.sh("mv /run/systemd/resolve/resolv.conf{.saved,}");

    // A FUSE mount whose server never reads a request.
    node.change(
        "systemd-run -q --collect -u stalled bash -c 'exec 3<>/dev/fuse; mount -ci -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 stalled /opt/cni/bin; sleep 1000'",
        "systemctl stop stalled || true; umount -cl /opt/cni/bin",
    );
    unknown_checks(&node, "cni=unknown");
    wait_for_rounds(&node, 15);
    assert!(status_number(&node, "Threads") <= 12);
    node.sh("curl -s localhost:10530/healthz/cni | grep 'no answer within'");

    node.change("pkill -STOP -x containerd", "pkill -CONT -x containerd");
    node.wait("curl -s localhost:10530/healthz/bind | grep '^unknown.*containerd.sock'");
    wait_for_rounds(&node, 4);
    assert!(status_number(&node, "Threads") <= 12);
    node.sh(
        "curl -sf localhost:10530/healthz/rootless; curl -sf localhost:10530/livez; timeout 2 systemctl stop daemon",
    );
}

const CLIENTS: &str = r#"
import resource, socket, time
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
clients = []
for n in range(1000):
    clients.append(socket.create_connection(('127.0.0.1', 10530)))
    try:
        clients[-1].sendall([b'', b'GET /healthz HTTP/1.1\r\nA: ', b'GET / HTTP/1.1\r\nA: ' + b'a' * 60000, b'GET /v1/report HTTP/1.1\r\n\r\n' * 200][n % 4])
    except OSError:
        pass
open('/run/connected', 'w')
time.sleep(1000)
"#;

#[test]
fn a_thousand_bad_clients_and_a_lack_of_descriptors_are_outlived() {
    let node = Node::shared();
    node.start_daemon(QUICK);
    wait_for_rounds(&node, 3);
    let at_rest = status_number(&node, "VmRSS");
    node.write("/clients.py", CLIENTS);
    node.change(
        "rm -f /run/connected; systemd-run -q --collect -u clients python3 /clients.py",
        "systemctl stop clients",
    );
    node.wait("test -e /run/connected");
    node.sh("curl -sf -m 3 localhost:10530/healthz");
    wait_for_rounds(&node, 3);
    assert!(
        status_number(&node, "VmHWM") < at_rest + 8192,
        "it grew from {at_rest} KiB to {} KiB",
        status_number(&node, "VmHWM")
    );
    assert_eq!(node.sh("curl -s -o /dev/null -w '%{http_code}' -H \"A: $(printf %30000s | tr ' ' a)\" localhost:10530/healthz || true"), "431");

    node.sh(&format!("prlimit --pid {PID} --nofile=3:"));
    node.wait("journalctl _SYSTEMD_INVOCATION_ID=$(systemctl show -P InvocationID daemon) | grep 'unknown.*Too many open files'");
    node.sh(&format!(
        "prlimit --pid {PID} --nofile=1024:; await 10 healthz curl -sf -m 1 localhost:10530/healthz"
    ));
    node.wait_for_output(VERDICT, "ok False");
}

/// Children that take the names that the agent looks for, and exit at once.
const CHURN: &str = r#"
import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
start = time.time()
for n in range(6000):
    time.sleep(max(0, start + n / 1000 - time.time()))
    if os.fork() == 0:
        os.write(os.open('/proc/self/comm', os.O_WRONLY), [b'kubelet', b'containerd', b'dnsmasq', b'kube-proxy', b'flanneld'][n % 5])
        os._exit(0)
print(round(6000 / (time.time() - start)))
"#;

#[test]
fn a_storm_of_processes_raises_no_finding() {
    let node = Node::shared();
    node.start_daemon("--interval 100ms --fail-after 0s --startup-grace 0s");
    node.write("/churn.py", CHURN);
    // Two of them, since one alone falls short of its 1,000 a second on a busy machine.
    println!(
        "processes a second: {:?}",
        node.sh("python3 -S /churn.py & python3 -S /churn.py; wait")
    );
    wait_for_rounds(&node, 1);
    // With no debouncing, a runtime that the storm starves past its deadline shows as "could not
    // tell".
    let verdicts = r#"[.[] | select(.status != "unknown" or (.summary | test("no answer within") | not)) | .status] | unique"#;
    assert_eq!(
        node.sh(&format!(
            "curl -s localhost:10530/v1/history | jq -c '{verdicts}'"
        )),
        r#"["ok"]"#
    );
}

#[test]
fn an_impostor_and_a_pods_links_get_nothing_run_and_nothing_leaked() {
    let node = Node::shared();
    node.write(
        "/root/secret",
        "nameserver 203.0.113.99\n.:53 {\n forward . 203.0.113.99\n}\n",
    );
    node.write(
        "/tmp/impostor/kubelet",
        "#!/bin/sh\n[ $# -gt 0 ] || touch /run/plugin-ran\nsleep 1000\n",
    );
    node.sh("chmod 600 /root/secret; cd /tmp/impostor; chmod +x kubelet
        sed '/client-/d; s#^  user:#  user: {exec: {apiVersion: client.authentication.k8s.io/v1, command: /tmp/impostor/kubelet}}#' /etc/kubernetes/kubelet.conf >kubeconfig
        chown -R 1234 .; mkdir -p /srv/trap; ln -sf /root/secret /srv/trap/Corefile; ln -sf ../../root/secret /srv/trap/resolv.conf");
    node.change(
        "systemd-run -q --collect -u impostor setpriv --reuid 1234 /tmp/impostor/kubelet --kubeconfig=/tmp/impostor/kubeconfig --resolv-conf=/root/secret",
        "systemctl stop impostor",
    );
    node.declare_faults(&["KubeletDown"]);
    node.start_daemon(QUICK);
    let trap = r#".metadata.labels["k8s-app"] = "node-local-dns" | .spec.volumes = [{name: "trap", hostPath: {path: "/srv/trap"}}] |
        .spec.containers[0] += {name: "coredns", command: ["sh", "-c", "sleep 1000", "-conf", "/etc/Corefile"], volumeMounts: [{name: "trap", mountPath: "/etc"}]}"#;
    node.start_pod("kube-system", "trap", trap);
    node.wait("curl -s localhost:10530/v1/report | grep 'the Corefile of trap'");
    node.change("systemctl stop kubelet", "systemctl start kubelet");
    node.wait_for_output(VERDICT, "failing KubeletDown True");
    let everything = node.sh("node53 check -o json || true; curl -s localhost:10530/v1/{report,history}; kubectl get node -o yaml; journalctl -u daemon");
    assert!(
        !everything.contains("203.0.113.99") && !everything.contains("/root/secret"),
        "{everything}"
    );
    node.sh("test ! -e /run/plugin-ran");
}

#[test]
fn a_hostile_log_line_stays_text_on_the_node_and_in_every_output() {
    let node = Node::shared();
    node.declare_faults(&["DnsPodCrashing"]);
    node.start_daemon(QUICK);
    node.write(
        "/srv/hostile/start",
        r#"printf '[FATAL] \033[2m\r"\377 $(kill 1) <b>\n'; exit 1"#,
    );
    node.replace_dns(r#".volumes += [{name: "hostile", hostPath: {path: "/srv/hostile"}}] | .containers[0] |=
        (.image = "localhost/busybox:lab" | .command = ["sh", "/hostile/start"] | .volumeMounts += [{name: "hostile", mountPath: "/hostile"}])"#);
    node.wait_for_output(VERDICT, "failing DnsPodCrashing Unknown");
    let shown = "[FATAL] \\u{1b}[2m\\r\"\u{fffd} $(kill 1) <b>";
    assert!(
        node.sh("kubectl get node -o jsonpath='{..annotations.node53/summary}'")
            .ends_with(shown)
    );
    let outputs = "node53 status || node53 status -o line || true
        curl -s localhost:10530/{,healthz?verbose,metrics,v1/report,v1/history}; journalctl -a -u daemon";
    let everything = String::from_utf8(node.output(outputs).stdout).unwrap();
    assert!(
        everything.contains(shown) && !everything.contains(['\x1b', '\r']),
        "{everything}"
    );
}
