//! Each distribution, rebuilt from processes and files: healthy, and broken.

use node53_tests::{Host, Report, Sandbox};

/// The users here have no subordinate IDs.
const FLAGS: &str =
    "--offline --only port53,bind,rootless,cni,resolver --ignore RootlessPrerequisiteMissing";
const UPSTREAMS: &str = "/run/systemd/resolve/resolv.conf";

/// A host with systemd-resolved's two files, and nothing in the usual CNI folders.
pub fn host_with(resolver: &str, layout: &str) -> Sandbox {
    let host = Sandbox::start();
    host.write("/layouts.sh", include_str!("layouts.sh"));
    host.write("/etc/resolv.conf", "nameserver 127.0.0.53\n");
    host.write(UPSTREAMS, "nameserver 192.0.2.53\n");
    host.sh(&format!("mv /opt/cni/bin /opt/plugins; rm -r /etc/containerd /etc/cni || true; RESOLV={resolver}; . /layouts.sh; {layout}"));
    host
}

fn fixes(report: &Report) -> String {
    report["findings"][0]["fixes"].to_string()
}

/// The fix for a loop must hold each of `fix`, and a missing CNI config must name `cni_folder`.
#[track_caller]
fn assert_known(layout: &str, distribution: &str, cni_folder: &str, fix: &[&str]) -> Sandbox {
    let looping = host_with("/etc/resolv.conf", layout);
    let report = looping.check(FLAGS).assert("warning ResolverLoop node");
    for part in fix.iter().chain([&UPSTREAMS]) {
        assert!(
            fixes(&report).contains(part),
            "{part} is not in {}",
            fixes(&report)
        );
    }

    let host = host_with(UPSTREAMS, layout);
    let report = host.check(FLAGS).assert("ok");
    assert_eq!(
        (&report["node"]["distribution"], &report["node"]["member"]),
        (&distribution.into(), &true.into())
    );
    assert!(
        report
            .findings()
            .iter()
            .all(|finding| finding["ignored"] == true),
        "{report}"
    );
    let file = host
        .sh(&format!("find /etc /var /srv /data /home -path '*{cni_folder}/10-bridge.conflist' 2>/dev/null || true"));
    host.sh(&format!("mv {file} /saved"));
    host.check(FLAGS)
        .assert("failing CniConfigMissing node")
        .mentions(&[cni_folder]);
    host.sh(&format!("mv /saved {file}"));
    host
}

#[test]
fn kubeadm_and_the_clouds() {
    let restart = "systemctl restart kubelet";
    assert_known(
        "kubeadm",
        "kubeadm",
        "/etc/cni/net.d",
        &["/var/lib/kubelet/config.yaml", restart],
    );
    assert_known(
        "eks",
        "eks",
        "/etc/cni/net.d",
        &["config.json.d/40-nodeadm.conf", "NodeConfig", restart],
    );
    assert_known(
        "aks",
        "aks",
        "/etc/cni/net.d",
        &["/etc/default/kubelet", restart],
    );
    assert_known(
        "gke",
        "gke",
        "/etc/cni/net.d",
        &["/home/kubernetes/kubelet-config.yaml", restart],
    );
    assert_known(
        "openshift",
        "openshift",
        "/etc/kubernetes/cni/net.d",
        &["KubeletConfig"],
    );
}

#[test]
fn k3s_has_no_kubelet_process_and_nothing_in_the_usual_folders() {
    let (config, cni) = ("/etc/rancher/k3s/config.yaml", "/k3s/agent/etc/cni/net.d");
    let host = assert_known(
        "k3s_server",
        "k3s",
        cni,
        &[config, "systemctl restart k3s\""],
    );
    host.sh("! pgrep -x kubelet && test ! -e /etc/cni/net.d -a ! -e /opt/cni/bin");
    assert_known(
        "k3s_agent",
        "k3s",
        &format!("/data{cni}"),
        &[config, "systemctl restart k3s-agent"],
    );
    assert_known(
        "k3s_old",
        "k3s",
        cni,
        &["/etc/systemd/system/k3s.service", "daemon-reload"],
    );
}

#[test]
fn a_file_that_k3s_copies_for_kubelet_beats_k3ss_own_setting() {
    let own_file = r#"RESOLV=/etc/resolv.conf yaml_config /etc/own.yaml
        put /etc/rancher/k3s/config.yaml.d/a.yaml 'kubelet-arg: [config=/etc/own.yaml]'
        install -D /etc/own.yaml /var/lib/rancher/k3s/agent/etc/kubelet.conf.d/10-cli-config.conf; k3s_server"#;
    let report = host_with(UPSTREAMS, own_file)
        .check(FLAGS)
        .assert("warning ResolverLoop node");
    assert!(
        report.first_fix()[0].ends_with(" /etc/own.yaml")
            && report.first_fix()[1] == "systemctl restart k3s",
        "{report}"
    );
}

#[test]
fn the_fix_of_a_relative_resolver_path_changes_the_file() {
    let host = host_with("../../../etc/resolv.conf", "kubeadm");
    host.apply_part_of_first_fix(
        &host.check(FLAGS).assert("warning ResolverLoop node"),
        |command| !command.contains("systemctl"),
    );
    host.sh(&format!(
        "grep -x 'resolvConf: {UPSTREAMS}' /var/lib/kubelet/config.yaml"
    ));
}

#[test]
fn an_old_file_moved_into_place_is_not_yet_in_force() {
    let host = host_with(
        UPSTREAMS,
        "RESOLV=/etc/resolv.conf yaml_config /etc/old.yaml; touch -d 2020-01-01 /etc/old.yaml; kubeadm",
    );
    let changed = format!("node53 snapshot {FLAGS} | jq -r .facts.kubelet.read.changedSinceStart");
    assert_eq!(host.sh(&changed), "null");
    host.wait_for_output(
        &format!("cp -p /etc/old.yaml /new; mv /new /var/lib/kubelet/config.yaml; {changed}"),
        "/var/lib/kubelet/config.yaml",
    );
}

#[test]
fn rke2_k0s_and_microk8s_are_found_in_their_own_folders() {
    assert_known(
        "rke2",
        "rke2",
        "/etc/cni/net.d",
        &[
            "/etc/rancher/rke2/config.yaml",
            "systemctl restart rke2-agent",
        ],
    );
    assert_known(
        "k0s",
        "k0s",
        "/etc/cni/net.d",
        &["--kubelet-extra-args", "k0sworker"],
    );
    assert_known(
        "microk8s",
        "microk8s",
        "/args/cni-network",
        &["/args/kubelet", "microk8s"],
    );
}

#[test]
fn kind_and_minikube_from_inside_and_from_the_host() {
    for (name, lasting) in [
        ("kind", "kubeadmConfigPatches"),
        ("minikube", "--extra-config=kubelet."),
    ] {
        assert_known(name, name, "/etc/cni/net.d", &[lasting]);
        let host = assert_known(
            &format!("container one {name}"),
            name,
            "/etc/cni/net.d",
            &[lasting, "nsenter"],
        );
        assert_eq!(host.check(FLAGS)["nodeName"], "one");

        host.sh(&format!(
            "RESOLV=/etc/resolv.conf; . /layouts.sh; container two {name}"
        ));
        assert!(
            host.check(FLAGS)["summary"]
                .as_str()
                .unwrap()
                .contains("--node-name")
        );
        host.check(&format!("{FLAGS} --node-name one")).assert("ok");
        host.check(&format!("{FLAGS} --node-name two"))
            .assert("warning ResolverLoop node");
    }
}

#[test]
fn usernetes_and_rootless_k3s() {
    let usernetes = "mkdir /usernetes; container u7s usernetes 1000";
    let host = assert_known(
        usernetes,
        "usernetes",
        "/etc/cni/net.d",
        &["kubeadm-config.yaml"],
    );
    assert_eq!(host.check(FLAGS)["node"]["rootless"], "rootless");

    let parent =
        "install /bin/sleep /opt/k3s-server; spawn setpriv --reuid 1000 /opt/k3s-server 1000000";
    let k3s = format!("{parent}; container k3s k3s_rootless 1000");
    let host = assert_known(
        &k3s,
        "k3s",
        "/.rancher/k3s/agent/etc/cni/net.d",
        &["--user", "k3s-rootless"],
    );
    assert_eq!(host.check(FLAGS)["node"]["rootless"], "rootless");
}

#[test]
fn the_old_dockershim_needs_a_cni_only_when_kubelet_asks_for_one() {
    host_with(UPSTREAMS, "dockershim").check(FLAGS).assert("ok");
    let host = host_with(
        UPSTREAMS,
        "dockershim --network_plugin=cni --cni-conf-dir /etc/net --cni-bin-dir=/opt/plugins",
    );
    host.check(FLAGS)
        .assert("failing CniConfigMissing node")
        .mentions(&["/etc/net"]);
    host.sh(". /layouts.sh; put /etc/net/00-broken.conf '{'; cni /etc/net /tmp/unused");
    host.check(FLAGS).assert("ok");
}

#[test]
fn a_discovered_path_gives_way_to_the_config_file() {
    let host = host_with(
        "/etc/resolv.conf",
        "k3s_server; mv /var/lib/rancher/k3s/agent/etc/cni/net.d /opt; rm -r /var/lib/rancher/k3s/data/cni",
    );
    assert_eq!(
        host.check(FLAGS).roots(),
        ["CniConfigMissing", "ResolverLoop"]
    );
    let paths = format!(
        "cni-conf-dir = '/opt/net.d'\r\ncni-bin-dir = ['/none', '/opt/plugins']\r\nresolv-conf = '{UPSTREAMS}'"
    );
    host.write("/etc/node53/config.toml", &format!("\u{feff}{paths}"));
    host.check(FLAGS).assert("ok");
}
