//! `fleet` against the real API server, with 5,000 Node objects.

use node53_tests::{Host, Node};
use serde_json::{Value, json};

const MARKUP: &str = "</script><img src=x onerror=\"document.title='run'\">\x1b[2J";

/// What the agent on node `number` wrote.
fn annotations(number: usize) -> Value {
    let details = |kernel: &str, resolver: &str| {
        let settings = json!({"kernel": kernel, "runtime": "containerd 1.7.27", "cni": "flannel", "mtu": "1450",
            "portStart": "1024", "firewall": "iptables-nft", "resolver": resolver});
        json!({"v": 1, "findings": [], "settings": settings}).to_string()
    };
    let (usual, upstreams) = ("6.1.0-28-amd64", "/run/systemd/resolve/resolv.conf");
    let verdict = |status, reason, summary| json!({"status": status, "reason": reason, "scope": "node", "summary": summary});
    let mut own = match number {
        100..112 => verdict(
            "failing",
            "BindDenied",
            "CoreDNS runs as uid 65532 without NET_BIND_SERVICE and may not bind port 53",
        ),
        200..203 => verdict(
            "failing",
            "ResolverLoop",
            "pods inherit nameserver 127.0.0.53, so CoreDNS forwards to itself",
        ),
        300 => verdict(
            "warning",
            "BreaksAtReboot",
            "ok so far; a failing, not rootless boot would end in ResolverLoop",
        ),
        301..307 => verdict(
            "warning",
            "BreaksAtReboot",
            "/etc/sysctl.d/99-harden.conf sets ip_forward to 0 at the next boot",
        ),
        400..404 => json!({"expires-at": "2020-01-01T00:00:00Z"}),
        800..802 => json!({"rootless": "rootless"}),
        500..502 => return json!({}),
        600 => json!({"details": "{\"v\":7}"}),
        601 => json!({"status": MARKUP}),
        // Together they are more than one page may hold.
        700..750 => return json!({"node53/summary": "x".repeat(250_000)}),
        _ => json!({}),
    };
    let settings = match number {
        100..112 => details("3.10.0-1160.el7", upstreams),
        200..203 => details(usual, "/etc/resolv.conf").replacen(
            '{',
            r#"{"fix":"point resolvConf at this node's own file","#,
            1,
        ),
        _ => details(usual, upstreams),
    };
    let mut all = json!({"status": "ok", "details": settings, "rootless": "rootful", "port53": "systemd-resolved", "version": "0.1.0",
        "checked-at": "2026-01-01T03:00:00Z", "expires-at": "2999-01-01T00:00:00Z"});
    all.as_object_mut()
        .unwrap()
        .append(own.as_object_mut().unwrap());
    all.as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| (format!("node53/{key}"), value.clone()))
        .collect()
}

pub fn create_nodes(node: &Node) {
    let images: Vec<Value> = (0..20)
        .map(|n| json!({"names": [format!("localhost/app-{n}@sha256:{n:064}")], "sizeBytes": n}))
        .collect();
    let folder = tempfile::tempdir().unwrap();
    for number in 1..5000 {
        let object = json!({
            "metadata": {"name": format!("worker-{number:04}"), "labels": {"pool": format!("p{}", number / 100)}, "annotations": annotations(number)},
            "status": {"conditions": [{"type": "Ready", "status": if number == 400 { "Unknown" } else { "True" }}], "images": images},
        });
        std::fs::write(folder.path().join(number.to_string()), object.to_string()).unwrap();
    }
    node.copy(folder.path().to_str().unwrap(), "/nodes");
    node.sh(r#"systemd-run -q -u proxy -E HOME=/root kubectl proxy; await 30 'the proxy' curl -sf localhost:8001/version
        for file in /nodes/*; do printf 'next\nurl=localhost:8001/api/v1/nodes\njson=@%s\nfail\noutput=/dev/null\n' $file; done |
            curl -sS --parallel --parallel-max 8 -K -"#);
}

fn fleet(node: &Node, flags: &str, exit_code: i32) -> String {
    let output = node.output(&format!("node53 fleet {flags}"));
    assert_eq!(
        output.status.code(),
        Some(exit_code),
        "{flags}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(if output.stdout.is_empty() {
        output.stderr
    } else {
        output.stdout
    })
    .unwrap()
}

#[test]
fn five_thousand_nodes_fit_one_screen_and_one_page() {
    let node = Node::own("fleet", &[]);
    node.start_daemon(crate::daemon::QUICK);
    node.wait_for_output(crate::daemon::VERDICT, "ok False");
    // They would mark each of the nodes as lost.
    node.sh("systemctl stop daemon kube-controller-manager kube-scheduler kube-proxy kubelet");
    node.sh("kubectl annotate --overwrite node $HOSTNAME node53/expires-at=2999-01-01T00:00:00Z");
    create_nodes(&node);

    let screen = fleet(&node, "", 1);
    println!("{screen}");
    for part in [
        "5,000 nodes  ✗ 15 failing  ? 58 unknown  ! 7 warning  ✓ 4,920 ok",
        "BindDenied  12 nodes, the node's fault: worker-0100, worker-0101, worker-0102 and 9 more",
        "fix: Set `net.ipv4.ip_unprivileged_port_start`",
        "fix: point resolvConf at this node's own file",
        "    evidence: node53 status worker-0100",
        "NotReady  1 node: worker-0400",
        "AgentStale  4 nodes, 1 not Ready",
        "AgentMissing  2 nodes",
        "kernel 3.10.0-1160.el7: 12 of 12 nodes with BindDenied, 0 of 4,927 healthy",
        "resolver /etc/resolv.conf: 3 of 3 nodes with ResolverLoop",
    ] {
        assert!(screen.contains(part), "{part} is not in {screen}");
    }
    assert!(screen.lines().count() < 40);
    let all = fleet(&node, "--all", 1);
    assert_eq!(
        all.lines()
            .filter(|line| line.starts_with("worker-"))
            .count(),
        4999
    );
    assert!(
        all.contains("a newer agent")
            && all.contains("limit of 4 KiB")
            && all.contains("</script><img")
            && !all.contains('\x1b')
    );
    let json: Value =
        serde_json::from_str(&fleet(&node, "-o json -l 'pool in (p3, p9)'", 0)).unwrap();
    assert_eq!(
        (&json["counts"]["total"], &json["groups"][0]["reason"]),
        (&200.into(), &"BreaksAtReboot".into())
    );
    fleet(&node, "-l pool=p3 --fail-on warning", 1);
    fleet(&node, "-l pool=p4", 2);
    assert!(
        node.sh("script -qec 'node53 fleet || true' /dev/null")
            .contains("reading nodes: 500 of 5,000")
    );

    let measure = |command: &str| {
        let measured = node.sh(&format!(
            "/usr/bin/time -qf '%e %M' {command} 2>&1 >/dev/null || true"
        ));
        measured
            .split(' ')
            .map(|number| number.parse().unwrap())
            .collect::<Vec<f64>>()
    };
    let (ours, kubectls) = (
        measure("node53 fleet -o html"),
        measure("kubectl get nodes -o json"),
    );
    println!("seconds and KiB: fleet {ours:?}, kubectl {kubectls:?}");
    assert!(ours[0] < kubectls[0] && ours[1] < 64.0 * 1024.0);

    assert_follows_kubectl(&node);
    assert_eq!(
        fleet(
            &node,
            "-o name --reason resolverloop,AgentMissing --status failing",
            0
        ),
        "worker-0200\nworker-0201\nworker-0202\n"
    );
    assert!(fleet(&node, "--reason ResolverLop", 64).contains("the nearest is ResolverLoop"));
    crate::fleet_page::assert_it_works(&fleet(&node, "-o html", 1));
    node.sh("kubectl label node worker-0500 kubernetes.io/os=windows");
    crate::fleet_page::assert_it_owns_up_to_skipping(&fleet(
        &node,
        "-o html -l kubernetes.io/os=windows",
        2,
    ));
    assert_watch_follows_changes(&node);
}

fn assert_follows_kubectl(node: &Node) {
    node.sh("ln -s node53 /usr/local/bin/kubectl-node53; cp ~/.kube/config /other; export KUBECONFIG=/other
        kubectl config set-credentials nobody --token $(kubectl create token default)
        kubectl config set-context limited --cluster kubernetes --user nobody");
    assert!(node.sh("kubectl node53 -l pool=p9").contains("100 nodes"));
    node.sh(r#"echo 'current-context: ""' >/empty; KUBECONFIG=/empty:/other HTTPS_PROXY=http://127.0.0.1:9 NO_PROXY="<local>,$NODE_IP," node53 fleet -l pool=p9
        echo '{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: "127.0.0.1:8001"}}]}' >/bare
        HTTPS_PROXY=http://127.0.0.1:9 node53 fleet --kubeconfig /bare -l pool=p9"#);
    let refusal = node
        .try_sh("KUBECONFIG=/none:/other kubectl node53 --context limited")
        .unwrap_err();
    assert!(
        refusal.contains("no permission to list nodes") && refusal.contains("status: 2"),
        "{refusal}"
    );
    assert!(fleet(node, "--context lost", 2).contains("has no context \"lost\""));
}

fn assert_watch_follows_changes(node: &Node) {
    node.sh(
        "systemd-run -q -u watch -E HOME=/root -p StandardOutput=file:/watched node53 fleet --watch -o json -l pool=p9",
    );
    let last = "tail -n 1 /watched | jq -r '\"\\(.counts.total) \\(.groups[0].reason)\"'";
    node.wait_for_output(last, "100 null");
    node.sh("kubectl annotate --overwrite node worker-0900 node53/status=failing node53/reason=PortInUse; kubectl delete node worker-0901");
    node.wait_for_output(last, "99 PortInUse");
    node.sh("kubectl annotate --overwrite node worker-0900 node53/expires-at=$(date -ud '2 seconds' +%FT%TZ)");
    node.wait_for_output(last, "99 AgentStale");
}
