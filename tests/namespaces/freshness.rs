//! The daemon notices a change without waiting for its interval, and its caches never change a
//! verdict.

use node53_tests::{Host, Sandbox, eventually};

use crate::{LOCAL, joined};

const ROUNDS: &str = "curl -s localhost:10530/metrics | awk '/^node53_rounds_total/ {print $2}'";
const REASONS: &str =
    "curl -s localhost:10530/v1/report | jq -r '[.findings[].reason] | join(\" \")'";

fn daemon(host: &Sandbox, wrapper: &str, interval: &str) {
    host.sh(&format!(
        "spawn {wrapper} node53 run {LOCAL} --interval {interval} --startup-grace 0s --fail-after 0s --clear-after 0s"
    ));
    host.wait("curl -sf localhost:10530/healthz");
}

#[test]
fn a_changed_file_address_or_route_starts_a_round() {
    let host = joined();
    host.sh("mkdir /run/a; mv /etc/resolv.conf /run/a; ln -s /run/a/resolv.conf /etc; ip link add cni0 type bridge");
    host.declare_faults(&[
        "ResolverLoop",
        "CniConfigMissing",
        "CniPluginMissing",
        "CniSubnetMismatch",
    ]);
    daemon(&host, "", "1h");
    for (change, reasons) in [
        (
            "echo nameserver 127.0.0.1 >/run/a/new; mv /run/a/new /run/a/resolv.conf",
            "ResolverLoop",
        ),
        ("echo nameserver 192.0.2.53 >/run/a/resolv.conf", ""),
        ("mv /etc/cni /etc/away", "CniConfigMissing"),
        ("mv /etc/away /etc/cni", ""),
        ("chmod -x /opt/cni/bin/bridge", "CniPluginMissing"),
        ("chmod +x /opt/cni/bin/bridge", ""),
        ("ip addr add 10.9.0.1/24 dev cni0", "CniSubnetMismatch"),
        ("ip link delete cni0", ""),
    ] {
        host.sh(change);
        host.wait_for_output(REASONS, reasons);
    }
    let before = host.sh(ROUNDS);
    host.sh("ip route add 198.51.100.0/24 dev lo");
    host.wait(&format!("[ $({ROUNDS}) -gt {before} ]"));
}

#[test]
fn pods_start_no_round_and_a_flapping_file_only_a_few() {
    let host = joined();
    host.sh("ip link add cni0 type bridge; ip link set cni0 mtu 1500 up; ip addr add 10.244.0.1/24 dev cni0");
    host.declare_faults(&["CniConfigMissing"]);
    daemon(&host, "", "1h");
    host.sh("for pod in $(seq 2 40); do ip link add veth$pod type veth peer name pod$pod; ip link set veth$pod master cni0 up
        ip link set pod$pod up; ip route add 10.244.0.$pod dev veth$pod; touch /etc/other; ip link delete veth$pod; done");
    host.sh("rm /etc/cni/net.d/*");
    host.wait_for_output(REASONS, "CniConfigMissing");
    assert_eq!(host.sh(ROUNDS), "2");

    host.sh("timeout 4 sh -c 'while :; do touch /etc/resolv.conf; done' || true");
    let rounds: u32 = host.sh(ROUNDS).parse().unwrap();
    assert!((3..=13).contains(&rounds), "{rounds} rounds");
}

#[test]
fn a_round_that_hangs_is_unknown_while_http_answers_and_the_next_round_works() {
    let host = joined();
    daemon(&host, "env WATCHDOG_USEC=6000000", "200ms");
    // The round itself reads the load, and no collector with a deadline of its own. Only the first
    // reader gets the pipe, which stays silent.
    host.sh(
        "mkfifo /run/pipe; mount --bind /run/pipe /proc/loadavg
        spawn sh -c 'exec 3>/run/pipe; umount -l /proc/loadavg; touch /run/hangs; exec sleep 1000'",
    );
    host.wait("[ -e /run/hangs ]");
    host.sh("curl -sf -m 4 localhost:10530/livez");
    host.wait_for_output(
        "curl -s localhost:10530/v1/history | jq -r '[.[].status] | join(\" \")'",
        "ok unknown ok",
    );
    host.sh("curl -s localhost:10530/v1/history | grep 'the round did not finish within 5s'");
}

#[test]
fn without_inotify_the_interval_remains() {
    let host = joined();
    host.install(env!("CARGO_BIN_EXE_without"));
    host.declare_faults(&["CniConfigMissing"]);
    daemon(&host, "without inotify,new-calls", "100ms");
    host.sh("rm /etc/cni/net.d/*");
    host.wait_for_output(REASONS, "CniConfigMissing");
}

#[test]
fn the_daemon_equals_a_fresh_check_after_a_holder_a_pid_and_a_file_are_replaced() {
    let host = joined();
    host.sh(
        "cp /usr/sbin/dnsmasq /usr/local/bin/first; cp /usr/sbin/dnsmasq /usr/local/bin/second",
    );
    // PID 5000 each time, so that what the daemon remembers of it is wrong.
    let replace = |program: &str| {
        host.sh(&format!(
            "pkill -STOP -x node53 || true; kill -KILL 5000 || true; while [ -e /proc/5000 ]; do sleep 0.01; done
            echo 4999 >/proc/sys/kernel/ns_last_pid; spawn {program}; [ $! = 5000 ]; pkill -CONT -x node53 || true"
        ))
    };
    let assert_same = |holders: &[&str], verdict: &str| {
        eventually(60, || {
            let (daemon, fresh) = (host.report_of("node53 status -o json"), host.check(LOCAL));
            fresh.says(verdict)?;
            let is_same = ["status", "reason", "summary", "checks", "node"]
                .iter()
                .all(|part| daemon[part] == fresh[part]);
            (is_same && fresh.port53() == holders)
                .then_some(())
                .ok_or(format!("{}\n{}", *daemon, *fresh))
        })
    };
    let options = "-k -C /dev/null --no-resolv -z -a 127.0.0.9";
    replace(&format!("first {options}"));
    host.declare_faults(&["ResolverLoop"]);
    daemon(&host, "", "200ms");
    assert_same(&["tcp 127.0.0.9 first", "udp 127.0.0.9 first"], "ok");
    replace(&format!("second {options}"));
    assert_same(&["tcp 127.0.0.9 second", "udp 127.0.0.9 second"], "ok");
    replace("sleep 1000");
    host.sh(&format!("spawn first {options}"));
    assert_same(&["tcp 127.0.0.9 first", "udp 127.0.0.9 first"], "ok");

    host.sh("pkill -x first; echo 'nameserver 127.0.0.53' >/etc/new; touch -r /etc/resolv.conf /etc/new; mv /etc/new /etc/resolv.conf");
    assert_same(&[], "warning ResolverLoop node");
}
