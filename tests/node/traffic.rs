//! Queries that are lost, slow or refused in part, DNS pods that run short, and `top`.

use node53_tests::{Host, Node, Report};
use serde_json::Value;

use crate::daemon::{QUICK, VERDICT};

pub const NAME: &str = "kubernetes.default.svc.cluster.local";
/// What a resolver with ndots:5 sends for one outside name.
const WALK: &str = "upstream.test.default.svc.cluster.local upstream.test.svc.cluster.local upstream.test.cluster.local upstream.test";
const OBSERVE: &str = "--observe 4s";

pub fn load(node: &Node, arguments: &str) {
    node.change(&format!("/opt/lab/load {arguments}"), "/opt/lab/load off");
}

/// The first seconds of a pod, and those after a DNS pod has started, are not judged.
pub fn wait_until_settled(node: &Node) {
    node.wait("is_healthy; kubectl get pods -A -o json | jq -e '[.items[].status.conditions[].lastTransitionTime | now - fromdate] | min > 11'");
}

fn settled_with_client() -> Node {
    let node = Node::shared().with_client();
    wait_until_settled(&node);
    node
}

/// Asserts that the summary starts with a share that is within its own margin of this one.
#[track_caller]
fn assert_share(report: &Report, percent: f64) {
    let words: Vec<&str> = report["summary"].as_str().unwrap().split(' ').collect();
    let [share, margin] =
        [words[0], words[2]].map(|word| word.trim_end_matches('%').parse::<f64>().unwrap());
    assert!(
        (share - percent).abs() <= margin,
        "{percent}% are lost: {report}"
    );
}

#[test]
fn a_rule_drops_a_share_of_the_queries_or_of_the_replies() {
    let node = settled_with_client();
    load(&node, &format!("default/client 500 {NAME}"));
    node.change(
        "nft 'add table ip lossy; add chain ip lossy out { type filter hook forward priority 0; }'",
        "nft delete table ip lossy",
    );
    // Every nth, so that the true share is known, and the test takes no chance.
    for (port, every, place) in [
        ("dport", 50, "are lost between veth"),
        ("sport", 10, "are lost as replies, between veth"),
    ] {
        let rule = format!("udp {port} 53 numgen inc mod {every}");
        node.sh(&format!(
            "nft 'flush chain ip lossy out; add rule ip lossy out {rule} 0 counter drop'"
        ));
        let report = node.expect_times(1, OBSERVE, "warning QueriesLost node");
        assert_share(
            &report.mentions(&[place, &rule, "pod default/client"]),
            100.0 / f64::from(every),
        );
    }

    node.sh("nft flush chain ip lossy out; /opt/lab/load off");
    let rule = "FORWARD -p udp --dport 53 -m statistic --mode nth --every 3 --packet 0 -j DROP";
    node.change(
        &format!("iptables-save >/run/lab/rules; iptables -I {rule}"),
        "iptables-restore </run/lab/rules",
    );
    let report = node
        .expect_times(1, "", "warning QueriesLost node")
        .mentions(&["--every 3"]);
    assert_share(&report, 33.3);
    let blind = node.expect_times(1, "--no-capture", "warning QueriesLost node");
    assert!(
        blind.check("traffic")["unverified"]
            .to_string()
            .contains("switched off"),
        "{blind}"
    );
    node.apply_first_fix(&report);
    node.check("").assert("ok");
}

#[test]
fn an_outage_is_not_put_down_to_a_loss_that_the_daemon_measured_before_it() {
    let node = settled_with_client();
    node.change(
        "iptables-save >/run/lab/rules",
        "iptables-restore </run/lab/rules",
    );
    node.declare_faults(&["QueriesLost", "FirewallBlocks"]);
    node.start_daemon(QUICK);
    load(&node, &format!("default/client 200 {NAME}"));
    node.sh("iptables -I FORWARD -p udp --dport 53 -m statistic --mode nth --every 6 --packet 0 -j DROP");
    node.wait("node53 status | grep '^! QueriesLost'");
    node.sh("/opt/lab/load off; iptables -R FORWARD 1 -p udp --dport 53 -j DROP");
    let blamed = r#"curl -s localhost:10530/v1/report | jq -er '.findings[] | select(.reason == "FirewallBlocks"
        and (.message | contains("--dport 53 -j DROP"))) | .severity'"#;
    assert_eq!(node.wait(blamed), "failing");
}

#[test]
fn the_nodes_own_queries_to_the_service_and_to_its_pod_are_no_loss() {
    let node = settled_with_client();
    node.change(
        &format!(
            "echo '{NAME} A' >/run/lab/names
            for server in 10.96.0.10 $(dns_pod .status.podIP); do
                systemd-run -q --collect -u own-$server dnsperf -s $server -d /run/lab/names -Q 100 -l 60
            done"
        ),
        "systemctl stop 'own-*'",
    );
    let report = node.expect_times(1, OBSERVE, "ok");
    assert!(
        report
            .findings()
            .iter()
            .all(|finding| finding["check"] != "traffic"),
        "{report}"
    );
}

#[test]
fn answers_over_tcp_do_not_make_a_partial_loss_of_an_outage_over_udp() {
    let node = settled_with_client();
    let rule = "FORWARD -p udp --dport 53 -j DROP";
    node.change(
        &format!("iptables -I {rule}"),
        &format!("iptables -D {rule}"),
    );
    load(&node, &format!("default/client 50 {NAME}"));
    node.change(
        "systemd-run -q --collect -u tcp nsenter -n -t $(pause_of default/client) dnsperf -m tcp -s 10.96.0.10 -d /run/lab/load-client.names -Q 200 -l 60",
        "systemctl stop tcp || true",
    );
    let report = node.expect_times(1, OBSERVE, "failing FirewallBlocks node");
    assert!(
        report
            .findings()
            .iter()
            .all(|finding| finding["check"] != "traffic"),
        "{report}"
    );
}

#[test]
fn the_daemon_publishes_a_loss_and_its_end_and_keeps_no_name() {
    let node = settled_with_client();
    load(
        &node,
        &format!("default/client 400 {NAME} confidential.wild.test"),
    );
    node.declare_faults(&["QueriesLost"]);
    node.start_daemon(&QUICK.replace("500ms", "2s"));
    node.wait("curl -s localhost:10530/metrics | grep '^node53_sampled_queries_total{hop=\"service\",result=\"answered\"} [1-9]'");
    node.wait_for_output(VERDICT, "ok False");
    let rule = "FORWARD -p udp --dport 53 -d 10.244.0.0/16 -m statistic --mode random --probability 0.1 -j DROP";
    node.change(
        &format!("iptables -I {rule}"),
        &format!("iptables -D {rule} || true"),
    );
    node.wait_for_output(VERDICT, "warning QueriesLost False");
    node.wait("node53 status | grep 'QueriesLost' && node53 status | head -1 | grep -e '--probability 0.1'");
    node.sh("curl -s localhost:10530/metrics | grep '^node53_sampled_queries_total{hop=\"service\",result=\"unanswered\"} [1-9]'");
    node.sh("! { curl -s localhost:10530/{metrics,v1/report,v1/history}; journalctl -u daemon; kubectl get nodes -o json; } | grep confidential");
    node.sh(&format!("iptables -D {rule}"));
    node.wait_for_output(VERDICT, "ok False");
}

#[test]
fn coredns_is_short_of_cpu_under_one_pods_flood() {
    let node = Node::shared().with_client();
    node.start_pod("shop", "flooder", ".");
    node.replace_dns(
        r#".containers[0] |= (.resources = {limits: {cpu: "50m"}} | del(.livenessProbe, .readinessProbe))"#,
    );
    wait_until_settled(&node);
    node.expect_times(1, OBSERVE, "ok");
    load(&node, &format!("shop/flooder 4000 {WALK}"));
    node.record("", "warning DnsServerOverloaded cluster");
    // Whether a probe still gets through is chance.
    let report = node.check("").mentions(&[
        "limit of 50m throttles it",
        "socket drops",
        "pod shop/flooder sends",
        "ndots",
    ]);
    assert_eq!(
        (report.roots(), &report["scope"]),
        (vec!["DnsServerOverloaded"], &Value::from("cluster")),
        "{report}"
    );
    assert!(
        report
            .findings()
            .iter()
            .skip(1)
            .all(|finding| finding["severity"] == "info" || finding["fixes"][0].is_null()),
        "{report}"
    );
    node.sh("/opt/lab/load off");
    node.apply_first_fix(&report);
    node.wait("dns_pod .spec.containers[0].resources.limits.cpu | grep -x 500m");
}

#[test]
fn the_network_drops_queries_to_the_upstream_above_a_rate() {
    let node = Node::own("limited", &[]).with_client();
    wait_until_settled(&node);
    node.on_router(
        "nft 'add table ip cap; add chain ip cap in { type filter hook input priority 0; }
        add rule ip cap in udp dport 53 limit rate over 150/second burst 20 packets drop'",
    );
    load(&node, "default/client 40 a%.wild.test");
    node.expect_times(1, OBSERVE, "ok");
    node.sh("/opt/lab/load off");
    load(&node, "default/client 200 b%.wild.test");
    node.expect_times(1, OBSERVE, "warning QueriesLost undetermined")
        .mentions(&[
            "queries to the upstream 10.200.0.1 are lost after they leave this node by eth0",
            "a second are sent, and 1",
            "pod default/client sends",
        ]);
}

/// An upstream that passes each query on to the router. `/run/lab/mode` makes it late, or makes it
/// fail or lose the names under wild.test, but for those with a number that four does not divide.
/// It changes the DNS id, or a packet whose IP id happened to match too would pass for the same
/// query after NAT.
const RELAY: &str = "import re, socket, threading, time
own = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
own.bind(('10.200.0.2', 5353))
def relay(query, client):
  mode = open('/run/lab/mode').read().strip()
  wild = re.search(b'([0-9]*).wild', query[13:])
  is_fourth = wild and int(b'0' + wild[1]) % 4 == 0
  if mode == 'lossy' and is_fourth: return
  with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as router:
    router.sendto(bytes([query[0] ^ 1]) + query[1:], ('10.200.0.1', 53))
    reply = bytearray(query[:2] + router.recv(999)[2:])
  if mode == 'late': time.sleep(0.8)
  if mode == 'failing' and is_fourth: reply[3] = reply[3] & 0xf0 | 2
  own.sendto(reply, client)
while True: threading.Thread(target=relay, args=own.recvfrom(999)).start()";

/// Without a cache, so that a name fails each time that it is asked for.
fn forward_through_relay(node: &Node) {
    node.write("/relay.py", RELAY);
    node.change(
        "echo >/run/lab/mode; systemd-run -q --collect -u relay python3 /relay.py",
        "systemctl stop relay",
    );
    node.stop_dns();
    node.sh("corefile 's#/etc/resolv.conf#10.200.0.2:5353#; /cache 30/d'; start_dns");
    wait_until_settled(node);
}

#[test]
fn the_upstream_is_late_or_fails_at_times() {
    let node = Node::shared().with_client();
    forward_through_relay(&node);
    node.sh("echo late >/run/lab/mode");
    let report = node.expect_times(1, "", "warning QueriesSlow undetermined");
    report.mentions(&["the upstream 10.200.0.2:5353 are slow: they take 8"]);

    node.sh("echo failing >/run/lab/mode");
    load(&node, "default/client 60 %.wild.test");
    let report = node.expect_times(1, OBSERVE, "warning DnsServerErrors undetermined");
    assert_share(
        &report.mentions(&["the upstream 10.200.0.2:5353 get SERVFAIL"]),
        25.0,
    );
}

#[track_caller]
fn assert_info(node: &Node, reason: &str, text: &str) {
    let report = node.expect_times(1, OBSERVE, "ok");
    let message = report.finding(reason)["message"].to_string();
    assert!(message.contains(text), "{report}");
}

#[test]
fn one_tenants_flaky_domain_or_dead_external_name_is_only_information() {
    let node = Node::shared().with_client();
    node.start_pod("shop", "web", ".");
    forward_through_relay(&node);
    node.sh("echo failing >/run/lab/mode");
    load(&node, "default/client 20 a%.elsewhere.test");
    load(&node, "shop/web 40 a%.wild.test");
    assert_info(
        &node,
        "DnsServerErrors",
        "the queries of namespace shop for outside names get",
    );

    node.sh("systemctl stop load-client");
    load(&node, "default/client 40 b%.wild.test");
    node.expect_times(1, OBSERVE, "warning DnsServerErrors undetermined");

    node.sh("/opt/lab/load off; echo lossy >/run/lab/mode");
    node.change(
        "kubectl -n shop create service externalname partner --external-name partner.wild.test",
        "kubectl -n shop delete service partner",
    );
    node.wait("dig +time=1 +tries=1 @10.96.0.10 partner.shop.svc.cluster.local | grep 'timed out'");
    load(&node, "shop/web 5 partner.shop.svc.cluster.local");
    assert_info(
        &node,
        "QueriesLost",
        "the queries of namespace shop are lost",
    );
}

#[test]
fn the_probes_of_the_upstream_show_that_a_lone_tenants_domain_loses_its_queries() {
    let node = Node::shared().with_client();
    forward_through_relay(&node);
    node.sh("echo lossy >/run/lab/mode");
    load(&node, "default/client 20 a%.wild.test");
    node.wait("dns_logs 'i/o timeout'");
    let report = node.expect_times(1, OBSERVE, "ok");
    assert_eq!(
        report.finding("QueriesLost")["severity"],
        "info",
        "{report}"
    );

    node.start_daemon(&QUICK.replace("500ms", "2s"));
    node.wait(r#"curl -s localhost:10530/v1/report | jq -e '.findings[] | select(.reason == "QueriesLost" and .severity == "info")'"#);
    node.wait_for_output(VERDICT, "ok False");
}

#[test]
fn every_aaaa_query_goes_unanswered() {
    let node = settled_with_client();
    node.change(
        "printf 'upstream.test %s\n' A AAAA >/run/lab/names
        systemd-run -q --collect -u both nsenter -n -t $(pause_of default/client) dnsperf -s 10.96.0.10 -d /run/lab/names -Q 20 -l 120 -t 2",
        "systemctl stop both",
    );
    node.expect_times(1, OBSERVE, "ok");
    // The type follows the UDP header, the DNS header and 15 bytes of name.
    let in_dns_pod = "nsenter -n -t $(pgrep -x coredns) nft";
    node.change(
        &format!(
            "{in_dns_pod} 'add table ip lossy; add chain ip lossy in {{ type filter hook input priority 0; }}
            add rule ip lossy in udp dport 53 @th,280,16 28 drop'"
        ),
        &format!("{in_dns_pod} delete table ip lossy"),
    );
    let report = node.expect_times(1, OBSERVE, "warning QueriesLost undetermined");
    assert_share(
        &report.mentions(&["for outside names", "inside the server"]),
        50.0,
    );
}

/// Asks a server once from each of 51,000 ports, and fails if a query is lost.
const FROM_EVERY_PORT: &str = r"import socket, sys
query = b'\0\1\1\0\0\1\0\0\0\0\0\0\x0akubernetes\7default\3svc\7cluster\5local\0\0\1\0\1'
for port in range(10000, 61000):
  with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as own:
    own.settimeout(5)
    own.bind(('', port))
    own.sendto(query, (sys.argv[1], 53))
    own.recv(999)";

#[test]
fn probes_do_not_collide_with_a_pods_conntrack_entries_on_every_ephemeral_port() {
    let node = settled_with_client();
    node.write("/ports.py", FROM_EVERY_PORT);
    node.change(
        "sysctl -w net.netfilter.nf_conntrack_udp_timeout=300",
        "sysctl -w net.netfilter.nf_conntrack_udp_timeout=30; conntrack -D -p udp &>/dev/null",
    );
    for server in ["$(dns_pod .status.podIP)", "10.96.0.10"] {
        node.sh(&format!(
            "conntrack -D -p udp &>/dev/null || true
            in_pod default/client timeout 100 python3 /ports.py {server}"
        ));
        node.expect_times(12, "", "ok");
        node.expect_times(1, OBSERVE, "ok");
    }

    let rule = "FORWARD -p udp --dport 53 -m statistic --mode nth --every 3 --packet 0 -j DROP";
    node.change(
        &format!("iptables -I {rule}"),
        &format!("iptables -D {rule}"),
    );
    node.expect_times(1, OBSERVE, "warning QueriesLost node")
        .mentions(&["--every 3"]);
}

#[test]
fn a_client_keeps_its_socket_to_a_dns_pod_that_is_gone() {
    let node = Node::shared().with_client();
    node.start_pod("shop", "stubborn", ".");
    node.sh("dns_pod .status.podIP >/run/lab/old");
    node.replace_dns(".");
    wait_until_settled(&node);
    // kube-proxy would clear the entry at its next sync.
    node.change("systemctl stop kube-proxy", "systemctl start kube-proxy");
    node.sh(&format!(
        "pod=$(kubectl -n shop get pod stubborn -o jsonpath={{.status.podIP}}); echo '{NAME} A' >/run/lab/names
        conntrack -I -p udp -s $pod -d 10.96.0.10 --sport 5000 --dport 53 --dst-nat $(</run/lab/old):53 -t 600"
    ));
    node.change(
        "systemd-run -q --collect -u stubborn nsenter -n -t $(pause_of shop/stubborn) dnsperf -s 10.96.0.10 -x 5000 -d /run/lab/names -Q 5 -l 120 -t 1",
        "systemctl stop stubborn; conntrack -D -p udp --sport 5000 || true",
    );
    node.record(OBSERVE, "warning StaleDnsSocket undetermined");
    // Once the entry is older than a finished query's could be, ConntrackStale is the root.
    let report = node
        .check(OBSERVE)
        .mentions(&["shop/stubborn", "conntrack -D"]);
    assert_eq!(
        (report.status(), report.roots().len()),
        ("warning", 1),
        "{report}"
    );
    assert_eq!(
        report.finding("StaleDnsSocket")["subject"],
        "pod/shop/stubborn"
    );
    node.apply_first_fix(&report);
    node.check(OBSERVE).assert("ok");
}

#[test]
fn a_dns_pod_is_near_its_memory_limit() {
    let node = Node::shared();
    node.replace_dns(".");
    node.expect_healthy();
    let cgroup = "cgroup=$(cgroup_of $(pgrep -x coredns) memory)";
    // The pages are another process's, so that CoreDNS's own collector cannot give them back.
    node.change(
        &format!("{cgroup}; spare=$((163 * 1048576 - $(awk '$1 ~ /^(total_rss|anon)$/ {{print $2}}' $cgroup/memory.stat) - 4000000))
            systemd-run -q --collect -u ballast sh -c \"echo \\$\\$\\$\\$ >$cgroup/cgroup.procs; exec python3 -c 'import time; own = b\\\"x\\\" * $spare; time.sleep(200)'\""),
        "systemctl stop ballast || true",
    );
    node.wait(&format!("{cgroup}; awk '$1 ~ /^(total_rss|anon)$/ && $2 > 155 * 1048576' $cgroup/memory.stat | grep ."));
    node.expect("warning DnsPodMemoryLow cluster")
        .mentions(&["limit of 170Mi", "340Mi"]);
}

#[test]
fn misses_on_the_search_list_and_one_pods_own_policy_are_no_fault() {
    let node = Node::shared().with_client();
    node.start_pod("locked", "denied", ".");
    wait_until_settled(&node);
    node.change(
        "/opt/lab/policy kube-router deny locked",
        "/opt/lab/policy off",
    );
    load(&node, &format!("default/client 400 {WALK}"));
    load(&node, &format!("locked/denied 50 {NAME}"));
    let report = node.expect_times(1, OBSERVE, "ok");
    assert!(
        report
            .findings()
            .iter()
            .all(|finding| finding["check"] != "traffic"),
        "{report}"
    );
    let summary = report.check("traffic")["summary"].to_string();
    assert!(
        summary.contains("pod default/client sends")
            && summary.contains("4 for each lookup because ndots"),
        "{summary}"
    );
}

#[test]
fn top_counts_each_query_once_over_udp_and_tcp() {
    let node = Node::shared().with_client();
    node.start_pod("shop", "web", ".");
    let script = format!(
        r#"client=$(pause_of default/client) web=$(pause_of shop/web)
        printf '%s A\n' {NAME} nowhere.cluster.local >/run/lab/names
        ask() {{ nsenter -n -t $1 dnsperf -s 10.96.0.10 -d /run/lab/names -Q 1000 "${{@:2}}" >/dev/null; }}
        node53 top --for 8s -o json & json=$!
        node53 top --for 8s >/run/lab/top & text=$!
        await 30 top sh -c '[ $(grep -c " 0003 " /proc/net/packet) -ge 2 ]' >/dev/null
        ask $client -n 300; ask $web -n 50 -m tcp; nsenter -n -t $web dig +short @10.96.0.10 'evil\027[2J.wild.test' >/dev/null
        dig +time=1 +tries=1 @::1 . NS >/dev/null || true
        node53 check --only path >/dev/null # Its probes are not the pods' queries.
        wait $json $text"#
    );
    let top: Value = serde_json::from_str(&node.sh(&script)).unwrap();
    let pods = top["pods"].as_array().unwrap().iter();
    let pods: Vec<String> = pods
        .map(|pod| {
            format!(
                "{} {} {} {}",
                pod["pod"], pod["queries"], pod["unanswered"], pod["nxdomain"]
            )
        })
        .collect();
    assert_eq!(
        pods[..2],
        [r#""default/client" 600 0 300"#, r#""shop/web" 101 0 50"#],
        "{top}"
    );
    assert_eq!(
        (&top["servers"][0]["queries"], &top["servers"][1]["hop"]),
        (&701.into(), &"upstream".into()),
        "{top}"
    );
    let over_ipv6 = top["otherClients"]
        .as_array()
        .unwrap()
        .iter()
        .find(|client| client["address"] == "::1")
        .unwrap();
    assert_eq!(
        (&over_ipv6["queries"], &over_ipv6["unanswered"]),
        (&1.into(), &1.into()),
        "{top}"
    );
    let text = node.sh("cat /run/lab/top");
    assert!(
        text.contains(r"evil\027[2j.wild.test.") && !text.contains('\x1b'),
        "{text}"
    );

    let as_nobody = node.output("setpriv --reuid 65534 node53 top --for 1s");
    assert!(
        as_nobody.status.code() == Some(2)
            && String::from_utf8_lossy(&as_nobody.stderr).contains("sudo")
    );
    assert_eq!(
        node.sh("strace -fqq -e socket node53 check --observe 1s --no-capture 2>&1 | grep -c AF_PACKET || true"),
        "0"
    );
}

#[test]
fn past_its_budget_the_daemon_samples_and_scales_and_then_counts_every_query_again() {
    let node = settled_with_client();
    node.start_daemon("--interval 3s --capture-budget 0.2%");
    let figure = |name: &str| {
        format!(
            "curl -s localhost:10530/metrics | awk '/^node53_{name}/ {{sum += $2}} END {{print sum}}'"
        )
    };
    let (coverage, counted) = (
        figure("capture_coverage_ratio"),
        figure("queries_total.namespace=.default"),
    );
    node.wait_for_output(&coverage, "1");
    node.sh(&format!(
        "LOAD_SECONDS=15 /opt/lab/load default/client 3000 {NAME}"
    ));
    node.wait(&format!("{coverage} | awk '$1 <= 0.5' | grep ."));
    let sent = node.wait("awk '/Queries sent/ {print $3}' /run/lab/load-client | grep .");
    node.wait_for_output(&coverage, "1");
    let [sent, counted] = [sent, node.sh(&counted)].map(|own| own.parse::<f64>().unwrap());
    // A rest at the load's end is filled in from what follows it.
    assert!((counted / sent - 1.0).abs() < 0.25, "{counted} of {sent}");
    assert_eq!(
        node.sh("curl -s localhost:10530/v1/history | jq -c 'map(.reason | values)'"),
        "[]"
    );
}
