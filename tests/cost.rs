//! What a round costs on the real node. It runs alone, on a release build, so that nothing else is measured.

use node53_tests::{Host, Node};

#[test]
fn a_round_takes_under_100_ms_and_16_mib() {
    let node = Node::shared();
    node.start_pod("default", "client", ".");
    node.expect("ok");
    let runs = node.sh("for run in {1..15}; do /usr/bin/time -f '%e %M' node53 check 2>&1 >/dev/null; done");
    let column = |index| {
        let mut values: Vec<f64> =
            runs.lines().map(|line| line.split(' ').nth(index).unwrap().parse().unwrap()).collect();
        values.sort_by(f64::total_cmp);
        values
    };
    let (median_seconds, peak_kib) = (column(0)[7], column(1)[14]);
    println!("median {median_seconds} s, peak {peak_kib} KiB");
    assert!(median_seconds < 0.1 && peak_kib < 16.0 * 1024.0, "{runs}");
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
    let measured = node.sh("/usr/bin/time -qf '%U %S %M' node53 check -o json 2>&1 >/report.json || true");
    node.report_of("cat /report.json; exit 1").assert("failing FirewallBlocks node").mentions(&["rule 100001"]);
    let [user, system, kib] = measured.split(' ').map(|number| number.parse::<f64>().unwrap()).collect::<Vec<_>>()[..]
    else {
        panic!("{measured}")
    };
    println!("{user} s in the program, {system} s in the kernel, {kib} KiB");
    assert!(user + system < 2.0 && kib < 64.0 * 1024.0, "{measured}");
}
