//! Files that are missing, malformed or not files at all, and hosts that have not joined.

use node53_tests::{Host, Sandbox};

use crate::{CNI, LOCAL, joined};

#[track_caller]
fn assert_unknown(host: &Sandbox, check: &str, texts: &[&str]) {
    let report = host
        .check(LOCAL)
        .assert("unknown InspectionIncomplete undetermined");
    let summary = report.check(check)["summary"].as_str().unwrap();
    assert!(
        report.check(check)["status"] == "unknown"
            && texts.iter().all(|text| summary.contains(text)),
        "{report}"
    );
    assert_eq!(report.check("port53")["status"], "ok");
}

#[test]
fn what_cannot_be_read_is_unknown_with_its_path_and_cause() {
    let host = joined();
    host.check(LOCAL).assert("ok");
    for (path, check) in [
        ("/etc/resolv.conf", "resolver"),
        ("/var/lib/kubelet/config.yaml", "resolver"),
        ("/etc/cni/net.d/10-bridge.conflist", "cni"),
        ("/etc/containerd/config.toml", "cni"),
    ] {
        for (spoil, cause) in [
            ("mkfifo $f", "not a regular file"),
            ("truncate -s 1G $f", "limit of 1 MiB"),
            ("ln -s $f $f", "symbolic links"),
        ] {
            host.sh(&format!("f={path}; mv $f /saved; {spoil}"));
            assert_unknown(&host, check, &[path, cause]);
            host.sh(&format!("mv /saved {path}"));
        }
    }
}

#[test]
fn malformed_configuration_names_the_line() {
    let host = joined();
    host.write("/etc/containerd/config.toml", "version = 2\n[plugins\n");
    assert_unknown(&host, "cni", &["/etc/containerd/config.toml", "line 2"]);
    host.write(
        "/var/lib/kubelet/config.yaml",
        "kind: a\nresolvConf: a: b\n",
    );
    assert_unknown(
        &host,
        "resolver",
        &["/var/lib/kubelet/config.yaml", "line 2"],
    );
}

#[test]
fn a_runtime_socket_that_never_answers_costs_only_its_own_checks() {
    let host = joined();
    host.write("/deaf.py", "import socket, time\ns = socket.socket(socket.AF_UNIX)\ns.bind('/run/containerd/containerd.sock')\ns.listen()\ntime.sleep(1000000)");
    host.sh("mkdir /run/containerd; spawn python3 /deaf.py");
    host.wait("ss -lx | grep containerd.sock");
    assert_unknown(
        &host,
        "bind",
        &["/run/containerd/containerd.sock", "no answer"],
    );
    assert_eq!(host.check(LOCAL).check("resolver")["status"], "ok");
}

#[test]
fn a_host_that_has_not_joined_is_never_failing() {
    let host = Sandbox::start();
    assert_eq!(
        host.check("").assert("ok").finding("CniConfigMissing")["severity"],
        "info"
    );
    host.write("/etc/resolv.conf", "nameserver 127.0.0.53\n");
    host.check("").assert("warning ResolverLoop node");
    host.write(
        "/run/systemd/resolve/resolv.conf",
        "nameserver 192.0.2.53\n",
    );
    host.check("").assert("ok");
    host.write("/etc/cni/net.d/10-broken.conflist", "{");
    host.check("").assert("warning CniConfigInvalid node");
}

#[test]
fn dev_null_is_an_empty_file() {
    let host = joined();
    host.sh("ln -sf /dev/null /etc/resolv.conf");
    host.check(LOCAL).assert("warning ResolverEmpty node");
}

#[test]
fn a_config_that_loads_and_gives_pods_no_network_is_failing() {
    let host = joined();
    host.write(
        "/etc/cni/net.d/10-bridge.conflist",
        &CNI.replace("10.244.0.0/24", "10.244.0.1/24"),
    );
    host.check(LOCAL)
        .assert("failing CniConfigInvalid node")
        .mentions(&["host bits", "10.244.0.0/24"]);
    host.write(
        "/etc/cni/net.d/10-bridge.conflist",
        r#"{"name": "lo", "plugins": [{"type": "loopback"}]}"#,
    );
    host.check(LOCAL)
        .assert("failing CniConfigMissing node")
        .mentions(&["only the loopback link"]);
}

#[test]
fn a_bridges_first_address_decides_and_calico_needs_its_agents_file() {
    let host = joined();
    host.sh("ip link add cni0 type bridge; ip addr add 10.244.1.1/24 dev cni0; ip addr add 10.244.0.1/24 dev cni0");
    host.check(LOCAL).assert("failing CniSubnetMismatch node");
    host.write(
        "/etc/cni/net.d/05-calico.conflist",
        r#"{"name": "k8s", "plugins": [{"type": "calico"}]}"#,
    );
    host.sh("cp /opt/cni/bin/loopback /opt/cni/bin/calico");
    host.impostor("", "calico-node", "");
    host.check(LOCAL)
        .assert("failing CniAgentMissing node")
        .mentions(&["has not written /var/lib/calico/nodename"]);
    host.write("/var/lib/calico/nodename", "sandbox");
    assert_eq!(
        host.check(LOCAL).assert("ok")["node"]["cni"]["provider"],
        "calico"
    );
}

#[test]
fn a_stopped_kubelets_settings_come_from_its_unit() {
    let host = joined();
    host.write(
        "/lib/systemd/system/kubelet.service",
        "[Service]\nExecStart=/usr/bin/kubelet\n",
    );
    let drop_in = "[Service]\nEnvironmentFile=-/etc/default/kubelet\nExecStart=\nExecStart=/usr/bin/kubelet $EXTRA\n";
    host.write(
        "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf",
        drop_in,
    );
    host.write(
        "/etc/default/kubelet",
        "EXTRA=\"--resolv_conf /etc/gone.conf\"\n",
    );
    let report = host
        .check(LOCAL)
        .assert("failing ResolverFileMissing node")
        .mentions(&["--resolv-conf in /etc/default/kubelet"]);
    host.apply_part_of_first_fix(&report, |command| !command.contains("systemctl"));
    host.check(LOCAL).assert("ok");
}

#[test]
fn each_runtime_has_its_own_folders_and_its_own_rule_for_a_bad_first_file() {
    let host = joined();
    host.write("/srv/net.d/05-broken.conflist", "{");
    host.write("/srv/net.d/10-bridge.conflist", CNI);
    host.write(
        "/etc/containerd/config.toml",
        "version = 2\nimports = ['conf.d/*.toml']\n",
    );
    host.write(
        "/etc/containerd/conf.d/cni.toml",
        "[plugins.'io.containerd.grpc.v1.cri'.cni]\nconf_dir = '/srv/net.d'\n",
    );
    host.check(LOCAL)
        .assert("failing CniConfigInvalid node")
        .mentions(&["/srv/net.d/05-broken.conflist", "10-bridge.conflist"]);

    host.write(
        "/etc/crio/crio.conf.d/10-cni.conf",
        "[crio.network]\nnetwork_dir = '/srv/net.d/'\n",
    );
    host.impostor("", "crio", "");
    assert_eq!(
        host.check(LOCAL).assert("ok")["node"]["cni"]["configFile"],
        "/srv/net.d/10-bridge.conflist"
    );
}

#[test]
fn processes_that_exit_while_they_are_read_cause_no_finding() {
    let host = joined();
    host.impostor("", "kubelet", "");
    host.sh("dnsmasq -C /dev/null --pid-file= --no-resolv; mkdir /brief
        for name in kubelet containerd dnsmasq flanneld kube-proxy; do cp /usr/bin/true /brief/$name; done
        spawn timeout 60 sh -c 'while :; do for program in /brief/*; do $program; done; done'");
    for _ in 0..40 {
        host.check(LOCAL).assert("ok");
    }
}
