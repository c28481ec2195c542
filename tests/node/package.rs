//! The packages of `scripts/package`, and the daemon under its unit.

use node53_tests::{Host, Node, Report};

use crate::daemon::VERDICT;

pub const LEFT_ON_NODE: &str =
    "kubectl get node $HOSTNAME -o yaml | grep -c -e node53/ -e NodeDNS -e /rootless || true";
/// How often the Node has been without the condition since the watch began.
pub const REMOVALS: &str = "systemctl is-active -q watch; grep -c '^marks: *$' /watched || true";
const LEFT_ON_DISK: &str = "find /etc /usr /var/lib /var/log /run/systemd -name '*node53*' -not -path '*/containerd/*' -not -name 'invocation:*'";
const MAIN_PID: &str = "systemctl show -P MainPID node53";
pub const QUICK: &str =
    "interval = '500ms'\nfail-after = '1s'\nclear-after = '1s'\nstartup-grace = '0s'\n";

/// A node that has only what the package brings.
pub fn with_packages(name: &str, arguments: &[&str]) -> Node {
    let node = Node::own(name, arguments);
    node.sh("rm /usr/local/bin/node53");
    node.copy_packages();
    node
}

pub fn configure(node: &Node, settings: &str) {
    node.write("/etc/node53/config.toml", settings);
    node.sh("systemctl restart node53");
}

/// For `REMOVALS`. A daemon that runs would hide a removal from any later look.
pub fn watch_the_condition(node: &Node) {
    node.sh(r#"systemctl stop watch || true; rm -f /watched; systemd-run -q --collect -u watch -E HOME=/root -p StandardOutput=file:/watched \
        kubectl get node $HOSTNAME --watch -o jsonpath='marks: {.status.conditions[?(@.type=="NodeDNSProblem")].status}{"\n"}'"#);
    node.wait("grep marks /watched");
}

fn assert_running_and_published(node: &Node) {
    node.wait("curl -sf localhost:10530/healthz");
    node.wait_for_output(VERDICT, "ok False");
}

/// Waits until every daemon at these ports has begun and finished a round that no earlier state
/// could have reached.
pub fn wait_for_fresh_rounds(node: &Node, ports: &[u16]) {
    for port in ports {
        let rounds =
            format!("curl -s localhost:{port}/metrics | awk '/^node53_rounds_total/ {{print $2}}'");
        let now: u64 = node.wait(&format!("{rounds} | grep .")).parse().unwrap();
        // One may be under way, and the tests' `fail-after` and `clear-after` take three more.
        node.wait(&format!("[ $({rounds}) -ge {} ]", now + 5));
    }
}

/// The checks and the facts; the probes differ in their timing.
#[track_caller]
pub fn assert_same_under_the_unit(node: &Node, verdict: &str) {
    wait_for_fresh_rounds(node, &[10530]);
    let (inside, outside) = (
        node.report_of("node53 status -o json").assert(verdict),
        node.check("").assert(verdict),
    );
    let statuses = |report: &Report| {
        report["checks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|check| check["status"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (statuses(&inside), &inside["summary"]),
        (statuses(&outside), &outside["summary"]),
        "{inside}\n{outside}"
    );
    assert_eq!(steady_facts(&inside), steady_facts(&outside));
}

/// Without the state of a crash-looping container, which can change between two looks.
pub fn steady_facts(report: &Report) -> serde_json::Value {
    let mut facts = report["node"].clone();
    for container in facts["dnsPods"]
        .as_array_mut()
        .into_iter()
        .flatten()
        .flat_map(|pod| pod["containers"].as_array_mut().unwrap())
    {
        container
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !["running", "restarts"].contains(&key.as_str()));
    }
    facts
}

#[test]
fn the_deb_and_the_rpm_install_upgrade_and_leave_nothing_behind() {
    let node = with_packages("packages", &[]);
    let upgrade = |command: &str| {
        let before = node.sh(&format!(
            "echo 'label-rootless = true' >>/etc/node53/config.toml; {MAIN_PID}"
        ));
        watch_the_condition(&node);
        node.sh(command);
        assert_ne!(node.sh(MAIN_PID), before, "the upgrade did not restart it");
        assert_running_and_published(&node);
        node.wait("grep -x 'label-rootless = true' /etc/node53/config.toml; kubectl get nodes -l node.kubernetes.io/rootless=false | grep test-");
        assert_eq!(node.sh(REMOVALS), "0", "the upgrade cleared the Node");
    };

    node.sh("dpkg -i /dist/*.deb");
    assert_running_and_published(&node);
    node.sh("systemctl is-enabled node53; kubectl-node53 --version; systemd-analyze verify --man=no node53.service");
    let rating = node
        .sh("systemd-analyze security --threshold=40 node53 | tail -n 1; exit ${PIPESTATUS[0]}");
    println!("{rating}");
    node.sh("systemctl daemon-reload; journalctl --sync");
    assert_eq!(
        node.sh("journalctl -q -t systemd -p warning | grep node53 || true"),
        "",
        "systemd warns about the unit"
    );
    upgrade("dpkg -i /dist/*.deb");
    node.sh("systemctl stop node53");
    assert_eq!(
        node.sh(VERDICT),
        "ok False",
        "a stop must leave the Node as it is"
    );
    node.sh("systemctl start node53; kubectl taint node $HOSTNAME node.kubernetes.io/rootless=true:PreferNoSchedule");
    node.sh("echo 'not valid' >>/etc/node53/config.toml");
    assert!(
        node.sh("dpkg -P node53 2>&1")
            .contains("still has that taint")
    );
    node.sh("kubectl taint node $HOSTNAME node.kubernetes.io/rootless-");
    assert_eq!(
        (node.sh(LEFT_ON_NODE), node.sh(LEFT_ON_DISK)),
        ("0".to_owned(), String::new())
    );

    // The lab's RPM database is empty, so it knows neither /bin/sh nor libc.
    node.write("/etc/systemd/system-preset/00-none.preset", "disable *\n");
    node.sh(
        "rpm -i --nodeps /dist/*.rpm; not systemctl is-enabled node53; rpm -e node53; rm /etc/systemd/system-preset/*",
    );
    node.sh("rpm -i --nodeps /dist/*.rpm; systemctl is-enabled node53; systemctl start node53");
    assert_running_and_published(&node);
    upgrade("rpm --reinstall --nodeps /dist/*.rpm");
    node.sh("echo 'not valid' >>/etc/node53/config.toml; rpm -e node53; rm -r /etc/node53");
    assert_eq!(
        (node.sh(LEFT_ON_NODE), node.sh(LEFT_ON_DISK)),
        ("0".to_owned(), String::new())
    );
}

#[test]
fn the_unit_sees_what_a_shell_sees_and_obeys_its_signals_and_its_watchdog() {
    let node = with_packages("unit", &[]);
    node.declare_faults(&["FirewallBlocks", "BindDenied", "DnsPodCrashing"]);
    node.sh("dpkg -i /dist/*.deb");
    configure(&node, QUICK);
    assert_same_under_the_unit(&node, "ok");
    node.sh("iptables-legacy -A FORWARD -d 10.200.0.1 -j REJECT; nft 'add table inet wall; add chain inet wall out { type filter hook forward priority 5; }
        add rule inet wall out ip daddr 10.200.0.1 reject'");
    assert_same_under_the_unit(&node, "failing FirewallBlocks node");
    node.report_of("node53 status -o json").mentions(&[
        "iptables-legacy, table filter",
        "table inet wall",
        "NETFILTER_DROP",
    ]);
    node.sh("iptables-legacy -F; nft delete table inet wall; stop_dns; start_dns 'sc.runAsUser = 65532'");
    node.wait("dns_has_exited; has_no_endpoints");
    assert_same_under_the_unit(&node, "failing BindDenied node");

    let pid = node.sh(MAIN_PID);
    node.sh("echo 'skip = [\"cni\"]' >>/etc/node53/config.toml; systemctl reload node53");
    node.wait("curl -s localhost:10530/healthz/cni | grep ^skipped");
    node.sh("echo 'intervall = 1' >/etc/node53/config.toml");
    assert!(node.try_sh("systemctl reload node53").is_err());
    node.wait("journalctl -u node53 | grep 'keeping the old configuration.*config.toml:1'");
    node.sh("curl -s localhost:10530/healthz/cni | grep ^skipped");
    assert_eq!(node.sh(MAIN_PID), pid);

    node.write(
        "/etc/systemd/system/node53.service.d/quick.conf",
        "[Service]\nWatchdogSec=4\n",
    );
    node.sh("systemctl daemon-reload");
    configure(&node, "only = ['port53']\n");
    let pid = node.sh(MAIN_PID);
    node.wait("curl -s localhost:10530/metrics | grep -x 'node53_rounds_total [4-9]'");
    assert_eq!(
        node.sh(MAIN_PID),
        pid,
        "the rounds did not feed the watchdog"
    );
    node.sh(&format!("kill -STOP {pid}"));
    node.wait("journalctl -u node53 | grep 'Watchdog timeout'");
    node.wait(&format!(
        "[ $({MAIN_PID}) != {pid} ]; curl -sf localhost:10530/livez"
    ));
    node.sh("timeout 2 systemctl stop node53; [ $(systemctl show -P Result node53) = success ]");
}

#[test]
fn restarts_and_a_rolling_update_change_no_verdict_and_a_reboot_raises_no_finding() {
    let node = with_packages("reboot", &[]);
    node.start_pod("default", "client", ".");
    node.sh("dpkg -i /dist/*.deb; systemctl enable -q etcd containerd kubelet kube-{apiserver,controller-manager,scheduler,proxy}");
    // Frequent rounds see every gap, and the other timers keep their defaults.
    configure(&node, "interval = '1s'\nstartup-grace = '0s'\n");
    assert_running_and_published(&node);
    let condition = r#"kubectl get node $HOSTNAME -o json | jq -c '.status.conditions[] | select(.type == "NodeDNSProblem") | [.status, .lastTransitionTime]'"#;
    let before = node.sh(condition);
    let assert_never_blamed = || {
        node.wait("dns_answers; curl -s localhost:10530/v1/report | jq -e '.status == \"ok\" and all(.findings[]; .reason == \"AirGapped\") and .agent.publish.lastSuccess'");
        assert_eq!(node.sh("kubectl get events --field-selector source=node53 -o name; journalctl -b -u node53 | grep counted || true"), "");
    };

    for unit in ["kubelet", "containerd"] {
        node.sh(&format!("systemctl stop {unit}"));
        node.wait(
            "curl -s localhost:10530/v1/report | jq -e 'any(.findings[]; .pending and (.reason | endswith(\"Down\")))'",
        );
        node.sh(&format!("systemctl start {unit}"));
    }
    node.sh("k rollout restart deployment coredns; k rollout status deployment coredns");
    assert_never_blamed();
    assert_eq!(node.sh(condition), before);

    node.write("/etc/node53/config.toml", "interval = '1s'\n");
    node.reboot();
    // The Node says `unknown` in between if DNS takes longer than `fail-after` to come back.
    assert_never_blamed();
    node.wait_for_output(VERDICT, "ok False");
}

#[test]
fn a_local_user_with_the_port_and_all_of_tmp_neither_stops_the_unit_nor_speaks_for_it() {
    let node = with_packages("squatter", &[]);
    node.sh("mount -t tmpfs -o nr_inodes=50,mode=1777 tmpfs /tmp; mount --bind /tmp /var/tmp
        mkdir -p /srv/v1; dpkg-deb -x /dist/*.deb /srv/unpacked; /srv/unpacked/usr/bin/node53 check -o json >/srv/v1/report
        systemd-run -q --collect -u squatter --uid 65534 python3 -m http.server -d /srv -b 127.0.0.1 10530");
    node.wait("curl -sf localhost:10530/v1/report");
    node.sh("setpriv --reuid 65534 sh -c 'for n in $(seq 60); do touch /tmp/$n; done' 2>/dev/null || true; ! touch /tmp/one-more");
    node.sh("dpkg -i /dist/*.deb");
    node.wait_for_output(VERDICT, "ok False");
    let refused = node.output("node53 status");
    assert!(
        refused.status.code() == Some(2) && refused.stdout.is_empty(),
        "{refused:?}"
    );
    assert!(String::from_utf8_lossy(&refused.stderr).contains("uid 65534 holds that port"));

    node.sh("systemctl stop squatter");
    node.wait("curl -sf localhost:10530/healthz");
    node.report_of("node53 status -o json").assert("ok");
    assert_eq!(node.sh("systemctl show -P NRestarts node53"), "0");
}
