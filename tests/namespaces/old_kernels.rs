//! Old and odd kernels. Each feature is really taken away, by seccomp or by a mount.

use node53_tests::{Host, Sandbox};

use crate::{LOCAL, distributions::host_with, joined};

/// Leaves `/proc/sys/net/ipv4` with forwarding, and without the port sysctl.
const NO_PORT_SYSCTL: &str =
    "mount -t tmpfs tmpfs /proc/sys/net/ipv4; echo 1 >/proc/sys/net/ipv4/ip_forward";

fn with_dnsmasq() -> Sandbox {
    let host = joined();
    host.install(env!("CARGO_BIN_EXE_without"));
    host.impostor("", "containerd", "");
    host.impostor(
        "",
        "kubelet",
        "--kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml",
    );
    host.sh("spawn dnsmasq -k -C /dev/null --no-resolv");
    host.wait("[ $(ss -Hlntu sport = :53 | wc -l) = 4 ]");
    host
}

#[test]
fn without_newer_calls_sock_diag_or_ipv6_the_report_is_the_same() {
    let host = with_dnsmasq();
    host.sh("mv /etc/resolv.conf /etc/real.conf; ln -s /../../etc/./real.conf /etc/resolv.conf");
    let usual = host.check(LOCAL).assert("ok");
    assert_eq!(usual.port53().len(), 4);
    for (features, refusal) in [
        ("new-calls", "openat2.*ENOSYS"),
        ("sock-diag", "SOCK_DIAG.*EPROTONOSUPPORT"),
        ("new-calls,sock-diag,ipv6", "ENOSYS"),
    ] {
        let report = host.report_of(&format!(
            "strace -fo /trace without {features} node53 check -o json {LOCAL}"
        ));
        host.sh(&format!(
            "grep -E '{refusal}|resumed.*{}' /trace",
            refusal.rsplit('*').next().unwrap()
        ));
        assert_eq!(
            (&report["checks"], &report["node"]),
            (&usual["checks"], &usual["node"]),
            "without {features}"
        );
    }
}

#[test]
fn a_kernel_with_no_ipv6_has_no_tables_for_it() {
    let host = with_dnsmasq();
    let hidden =
        "mkdir -p /net; for table in tcp udp dev; do cat /proc/net/$table >/net/$table; done";
    // Only the main thread's folder can be covered in advance, so the whole of `task` is.
    let tasks = "mkdir -p /tasks; for tid in $(seq $$ $(($$ + 400))); do mkdir -p /tasks/$tid; ln -s /net /tasks/$tid/net; done";
    let run = format!(
        "{hidden}; {tasks}; echo $$ >/proc/sys/kernel/ns_last_pid; mount --bind /tasks /proc/$$/task"
    );
    let report = host
        .report_of(&format!(
            "{run}; exec without sock-diag,ipv6 node53 check -o json {LOCAL}"
        ))
        .assert("ok");
    assert_eq!(
        report.port53(),
        ["tcp 0.0.0.0 dnsmasq", "udp 0.0.0.0 dnsmasq"]
    );
}

#[test]
fn a_status_file_of_linux_3_10_is_enough() {
    let host = with_dnsmasq();
    host.sh("for pid in 1 $(pgrep -x 'kubelet|containerd|dnsmasq'); do
        grep -Ev '^(CapAmb|NS[a-z]*|NoNewPrivs|Umask|Ngid|Rss[A-Za-z]*|Spec|Seccomp_|THP|Core|Huge)' /proc/$pid/status >/status-$pid
        mount --bind /status-$pid /proc/$pid/status; done");
    let report = host.check(LOCAL).assert("ok");
    assert_eq!(
        (&report["node"]["rootless"], report.port53()[0].as_str()),
        (&"rootful".into(), "tcp 0.0.0.0 dnsmasq")
    );
}

#[test]
fn a_missing_port_sysctl_is_unsupported_and_hidden_sysctls_are_unknown() {
    let host = host_with(
        "/run/systemd/resolve/resolv.conf",
        &format!("k3s_server; {NO_PORT_SYSCTL}"),
    );
    let report = host.check(LOCAL).assert("ok");
    assert_eq!(report["node"]["unprivilegedPortStartSupported"], false);
    assert!(report["node"]["unprivilegedPortStart"].is_null());
    host.sh("mount -t tmpfs tmpfs /proc/sys");
    assert!(host.check(LOCAL)["node"]["unprivilegedPortStartSupported"].is_null());
}

#[test]
fn hidepid_blinds_only_an_unprivileged_agent_which_says_so() {
    let host = with_dnsmasq();
    host.sh("mount -t proc -o hidepid=2 proc /proc");
    assert_eq!(
        host.check(LOCAL).assert("ok")["node"]["rootless"],
        "rootful"
    );
    let report = host.report_of(&format!("as_user node53 check -o json {LOCAL}"));
    assert_eq!(
        (report.status(), &report["node"]["rootless"]),
        ("unknown", &"unknown".into())
    );
    assert!(
        report["summary"].as_str().unwrap().contains("hidden"),
        "{report}"
    );
}

#[test]
fn an_agent_inside_the_nodes_user_namespace_sees_that_it_is_rootless() {
    let host = host_with(
        "/run/systemd/resolve/resolv.conf",
        "container inner kind 1000",
    );
    let inside = "as_user nsenter -t $(pgrep -x kubelet) --preserve-credentials -U -m -n -p -u";
    let report = host
        .report_of(&format!(
            "{inside} node53 check -o json {LOCAL} --ignore RootlessPrerequisiteMissing"
        ))
        .assert("ok");
    assert_eq!(
        (
            &report["node"]["rootless"],
            &report["node"]["components"][0]["hostUid"]
        ),
        (&"rootless".into(), &1000.into())
    );
}
