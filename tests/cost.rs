//! What a round costs on the real node. It runs alone, on the binary that ships, so that nothing
//! else is measured.

use node53_tests::{Host, Node, REMARKS};

/// One figure from each line of numbers.
fn sorted(runs: &str, figure: impl Fn(Vec<f64>) -> f64) -> Vec<f64> {
    let mut values: Vec<f64> = runs
        .lines()
        .map(|line| {
            figure(
                line.split(' ')
                    .map(|number| number.parse().unwrap())
                    .collect(),
            )
        })
        .collect();
    values.sort_by(f64::total_cmp);
    values
}

#[test]
fn a_round_takes_under_100_ms_and_16_mib() {
    let node = Node::shared();
    node.start_pod("default", "client", ".");
    node.expect_healthy();
    let runs = node
        .sh("for run in {1..15}; do /usr/bin/time -f '%e %M' node53 check 2>&1 >/dev/null; done");
    let (median_seconds, peak_kib) = (
        sorted(&runs, |run| run[0])[7],
        sorted(&runs, |run| run[1])[14],
    );
    println!("median {median_seconds} s, peak {peak_kib} KiB");
    assert!(median_seconds < 0.1 && peak_kib < 16.0 * 1024.0, "{runs}");
}

#[test]
fn why_answers_a_working_lookup_in_under_200_ms() {
    let node = Node::shared().with_client();
    for arguments in [
        "kubernetes.default",
        "upstream.test",
        "upstream.test --kubeconfig /root/.kube/config",
    ] {
        let command =
            format!("/usr/bin/time -f %e node53 why default/client {arguments} 2>&1 >/dev/null");
        let median: f64 = node
            .sh(&format!(
                "for run in {{1..9}}; do {command}; done | sort -n | sed -n 5p"
            ))
            .parse()
            .unwrap();
        println!("why {arguments}: median {median} s");
        assert!(median < 0.2);
    }
}

#[test]
fn a_hundred_thousand_rules_are_walked_in_under_2_s_and_64_mib() {
    let node = Node::shared();
    node.change(
        r#"{ echo '*filter'; seq 0 99999 | awk '{printf "-A FORWARD -s 172.%d.%d.%d -p udp --dport 53 -j ACCEPT\n", 16 + $1 / 65536, $1 / 256 % 256, $1 % 256}'
            printf -- '-A FORWARD -j REJECT\nCOMMIT\n'; } | iptables-legacy-restore"#,
        "iptables-legacy -F FORWARD",
    );
    // The helper's time and memory are counted too.
    let runs = node
        .sh("for run in {1..5}; do /usr/bin/time -qf '%U %S %M' node53 check -o json 2>&1 >/report.json || true; done");
    node.report_of("cat /report.json; exit 1")
        .assert("failing FirewallBlocks node")
        .mentions(&["rule 100001"]);
    let (median_seconds, peak_kib) = (
        sorted(&runs, |run| run[0] + run[1])[2],
        sorted(&runs, |run| run[2])[4],
    );
    println!("median {median_seconds:.2} s of CPU, peak {peak_kib} KiB");
    assert!(median_seconds < 2.0 && peak_kib < 64.0 * 1024.0, "{runs}");
}

/// kube-proxy's chains for 10,000 Services with two endpoints each.
const SERVICES: &str = r#"{ echo '*nat'; seq 10000 | awk '{
    svc = "KUBE-SVC-S" $1; print ":" svc " - [0:0]"
    printf "-A KUBE-SERVICES -d 10.100.%d.%d/32 -p tcp -m comment --comment \"apps/service-%d:http cluster IP\" -m tcp --dport 80 -j %s\n", $1 / 256, $1 % 256, $1, svc
    for (n = 1; n <= 2; n++) {
      sep = "KUBE-SEP-E" $1 "N" n; print ":" sep " - [0:0]"
      printf "-A %s %s -j %s\n", svc, n == 1 ? "-m statistic --mode random --probability 0.5" : "", sep
      printf "-A %s -s 10.245.%d.%d/32 -j KUBE-MARK-MASQ\n", sep, $1 / 256, $1 % 256
      printf "-A %s -p tcp -j DNAT --to-destination 10.245.%d.%d:808%d\n", sep, $1 / 256, $1 % 256, n
    } }' | LC_ALL=C sort -s -k1.1,1.1 -r; echo COMMIT; } | iptables-restore --noflush"#;

#[test]
fn one_drop_among_ten_thousand_services_is_found_within_the_units_memory() {
    let node = Node::own("services", &[]);
    node.start_pod("default", "client", ".");
    node.sh("systemctl stop kube-proxy; iptables -I FORWARD -p udp --dport 53 -j DROP");
    node.sh(SERVICES);
    node.copy_in(
        "systemd/node53.service",
        "/etc/systemd/system/node53.service",
    );
    node.expect("failing FirewallBlocks node");
    node.declare_faults(&["FirewallBlocks"]);
    node.sh("cp /usr/local/bin/node53 /usr/bin; systemctl daemon-reload; systemctl start node53");
    node.wait(&format!("{REMARKS} | jq -e '.[0]'"));
    node.report_of("node53 status -o json")
        .mentions(&["FirewallBlocks", "--dport 53 -j DROP"]);
    let peak = "cd $(cgroup_of $(systemctl show -P MainPID node53) memory); cat memory.peak || cat memory.max_usage_in_bytes";
    let peak: u64 = node.sh(peak).parse().unwrap();
    println!("the unit's peak: {} MiB", peak >> 20);
    assert!(peak < 128 << 20);
}

#[test]
fn a_healthy_node_at_a_load_of_80_stays_ok() {
    let node = Node::shared().with_client();
    // With no debouncing, every missed deadline shows.
    node.start_packaged_daemon("interval = '1s'\nfail-after = '0s'\nstartup-grace = '0s'\n");
    // They outweigh the runtime and the daemon, which get a hundredth of a processor each.
    node.sh(
        "for n in {1..80}; do systemd-run -q --collect -p CPUWeight=250 timeout 50 sh -c 'while :; do :; done'; done
        while pgrep -x timeout >/dev/null; do sleep 1; done",
    );
    let history = node.sh(
        "curl -s localhost:10530/v1/history | jq -c 'map(select(.status != \"ok\") | .summary)'",
    );
    assert_eq!(history, "[]");
}

#[test]
fn a_node_that_has_only_the_image_is_diagnosed_from_afar_in_under_15_s() {
    let (first, second) = node53_tests::cluster::pair("quick", "bare");
    second.copy_packages();
    second.sh("rm /usr/local/bin/node53; ctr -n k8s.io images import /dist/*.oci.tar");
    second.start_pod("default", "client", ".");
    second.wait("pod_resolves default/client");
    second.sh("iptables -I FORWARD -p udp --dport 53 -j DROP");
    first.sh("install -m 644 ~/.kube/config /user.conf");
    let started = std::time::Instant::now();
    let report = first.report_of("setpriv --reuid 65534 --regid 65534 --clear-groups node53 check test-bare --kubeconfig /user.conf -o json");
    let seconds = started.elapsed().as_secs_f64();
    println!("{seconds:.1} s");
    assert!(
        seconds < 15.0
            && !report
                .assert("failing FirewallBlocks node")
                .first_fix()
                .is_empty()
    );
    assert_eq!(
        first.sh("kubectl get jobs,pods -A -l app.kubernetes.io/name=node53-visit -o name"),
        ""
    );
}
