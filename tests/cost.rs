//! What a round costs on the real node. It runs alone, on a release build, so that nothing else is measured.

use node53_tests::{Host, Node};

#[test]
fn a_round_takes_under_100_ms_and_16_mib() {
    let node = Node::shared();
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
