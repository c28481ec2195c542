//! The rules of evidence, in states where a verdict is easily wrong.

use node53_tests::{
    Host, Node,
    cluster::{DROP_DNS, pair},
};

use crate::{
    daemon::{QUICK, VERDICT},
    firewall::wait_for_pods_to_resolve,
};

/// A Service that draws among its endpoints could hide a wrong verdict from fewer checks.
const DRAWS: usize = 6;

/// The bridge port of the DNS pod that has this address.
fn port_of(node: &Node, address: &str) -> String {
    node.sh(&format!(
        r#"resolves {address} >/dev/null
        bridge fdb show br cni0 | awk -v mac=$(ip -j neigh show {address} | jq -r '.[0].lladdr') '$1 == mac {{print $3; exit}}'"#
    ))
}

#[test]
fn each_replica_is_judged_by_itself_and_severity_by_what_pods_get() {
    let node = Node::own("verdicts-replicas", &[]).with_client();
    node.sh(r#"k patch deployment coredns -p '{"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 0}},
        "template": {"spec": {"containers": [{"name": "coredns", "securityContext": {"runAsUser": 65532}}]}}}}'"#);
    node.wait(
        "k get pods -l k8s-app=kube-dns -o json | jq -e '.items[].status.containerStatuses[0].lastState.terminated // empty'
        pod_resolves default/client",
    );
    node.expect("warning BindDenied node");

    // kubelet's probes would take a pod that is cut off out of the Service.
    node.replace_dns("del(.containers[0] | .readinessProbe, .livenessProbe)");
    node.sh("k scale deployment coredns --replicas=3; k rollout status deployment coredns");
    node.expect_healthy();
    let endpoints = node.sh("ready_endpoints");
    let [filtered, unplugged, alive] = endpoints.lines().collect::<Vec<_>>()[..] else {
        panic!("{endpoints}");
    };
    let port = port_of(&node, unplugged);
    let sound_ports = [filtered, alive].map(|address| port_of(&node, address));
    let expect_roots = |status: &str, wanted: &[&str]| {
        for _ in 0..DRAWS {
            let report = node.check("");
            let mut roots = report.roots();
            roots.sort_unstable();
            assert_eq!((report.status(), &roots[..]), (status, wanted), "{report}");
            assert_eq!(
                report.finding("LinkDown")["subject"],
                format!("link/{port}")
            );
            let findings = report["findings"].to_string();
            assert!(
                !sound_ports.iter().any(|own| findings.contains(own)),
                "{report}"
            );
        }
    };
    node.sh(&format!(
        "bridge link set dev {port} state 0; not pod_resolves default/client {unplugged}"
    ));
    expect_roots("warning", &["LinkDown"]);
    node.sh(&format!("for protocol in udp tcp; do iptables -I FORWARD -d {filtered} -p $protocol --dport 53 -j DROP; done"));
    expect_roots("failing", &["FirewallBlocks", "LinkDown"]);

    // As with a preference for near endpoints.
    node.sh(&format!(
        "bridge link set dev {port} state 3
        nft 'add table ip near; add chain ip near pre {{ type nat hook prerouting priority -110; }}
            add rule ip near pre ip daddr 10.96.0.10 th dport 53 dnat to {filtered}'
        pod_resolves default/client {alive}; not pod_resolves default/client"
    ));
    node.expect_times(DRAWS, "", "failing FirewallBlocks node");
    node.declare_faults(&["FirewallBlocks"]);
    node.start_daemon(QUICK);
    node.wait_for_output(VERDICT, "failing FirewallBlocks True");
}

/// The daemon stays `ok` for some rounds more, and counts nothing.
fn assert_daemon_stays_ok(node: &Node) {
    node.wait_for_output(VERDICT, "ok False");
    for _ in 0..2 {
        crate::package::wait_for_fresh_rounds(node, &[10530]);
        node.report_of("node53 status -o json").assert("ok");
    }
    node.sh("not grep ' counted: ' <(journalctl -aq -o cat -u daemon)");
}

#[test]
fn an_outage_is_ok_only_if_it_is_ignored_or_one_tenants_own() {
    let node = Node::own("verdicts-tenants", &[]);
    node.start_pod("a", "client", ".");
    node.start_pod("b", "client", ".");

    node.sh(&format!(
        "iptables -I {DROP_DNS}; not pod_resolves a/client"
    ));
    let report = node.expect_with("--ignore FirewallBlocks", "ok");
    for reason in [
        "FirewallBlocks",
        "DnsEndpointUnreachable",
        "DnsServiceUnreachable",
    ] {
        assert_eq!(report.finding(reason)["ignored"], true, "{report}");
    }

    node.sh("mv /usr/sbin/{nft,xtables-nft-multi} /root");
    let report = node.expect("failing PacketDropped undetermined");
    let unverified = report.check("network")["unverified"].to_string();
    assert!(unverified.contains("nft is not installed"), "{report}");
    node.sh(&format!(
        "mv /root/{{nft,xtables-nft-multi}} /usr/sbin; iptables -D {DROP_DNS}"
    ));

    let queue = |namespace: &str, kind: &str| {
        node.sh(&format!(
            "in_pod {namespace}/client tc qdisc replace dev eth0 root {kind}"
        ))
    };
    node.start_daemon(QUICK);
    for kind in ["tbf rate 8kbit burst 200 limit 200", "pfifo limit 0"] {
        queue("a", kind);
        node.sh("pod_resolves b/client");
        node.expect("ok");
        assert_daemon_stays_ok(&node);
    }

    node.declare_faults(&["PodDnsBlocked"]);
    queue("b", "pfifo limit 0");
    node.sh("not pod_resolves a/client; not pod_resolves b/client; dns_answers");
    node.expect("failing DnsEndpointUnreachable undetermined");
    // The daemon remembers that the first tenant was cut off while the second was answered.
    node.wait(&format!(
        "{VERDICT} | grep -E '^(warning|failing) .* False'"
    ));

    node.sh("for pod in {a,b}/client; do in_pod $pod iptables -A OUTPUT -j DROP; in_pod $pod tc qdisc delete dev eth0 root; done");
    let report = node.check("");
    assert_eq!(
        report.verdict(),
        "warning PodDnsBlocked cluster",
        "{report}"
    );
    node.wait_for_output(VERDICT, "warning PodDnsBlocked False");
}

#[test]
fn a_node_without_dns_pods_is_blamed_only_for_a_route_that_it_alone_lost() {
    let (first, second) = pair("v-server", "v-client");
    const CONNECT: &str = "/opt/lab/connect vxlan";
    const DELETE_ROUTE: &str = "ip route delete 10.244.0.0/24";
    first.sh(CONNECT);
    second.sh(CONNECT);
    second.wait("dns_answers");

    let report = second.expect("ok");
    let summary = report["summary"].to_string();
    assert!(
        summary.contains("the node's own query was answered"),
        "{report}"
    );
    second.declare_faults(&["PodRouteMissing"]);
    second.start_daemon(QUICK);
    assert_daemon_stays_ok(&second);
    second.sh(&format!("{DELETE_ROUTE}; not dns_answers"));
    second.expect("warning PodRouteMissing node");
    second.wait_for_output(VERDICT, "warning PodRouteMissing False");
    second.sh(&format!("systemctl stop daemon; {CONNECT}"));

    second.start_pod("default", "client", ".");
    wait_for_pods_to_resolve(&second);
    second.sh(
        "in_pod default/client tc qdisc add dev eth0 root tbf rate 10mbit burst 1000 latency 50ms",
    );
    second.expect("ok");
    second.sh("in_pod default/client tc qdisc delete dev eth0 root");

    second.sh(&format!("{DELETE_ROUTE}; not pod_resolves default/client"));
    second.expect("failing PodRouteMissing node");

    // With no controller to collect it, the DNS pod stays an endpoint.
    first.sh("systemctl stop kubelet kube-controller-manager; kubectl delete node $HOSTNAME");
    second.sh("ip neigh delete 10.244.0.0 dev flannel.1; bridge fdb delete 02:00:00:00:00:00 dev flannel.1
        ready_endpoints | grep 10.244.0.");
    second.expect("failing PodRouteMissing undetermined");
}
