use node53_tests::{Host, Sandbox};

const ROOTLESS: &str = "--offline --only rootless";
const AS_USER: &str = "setpriv --reuid 1000 --regid 1000 --clear-groups";

/// Starts a program in a new user namespace with this UID map, as host UID `uid`.
fn in_user_namespace(host: &Sandbox, uid: u32, map: &str, name: &str) {
    host.impostor(&format!("setpriv --reuid {uid} unshare -U"), name, "");
    host.sh(&format!(
        "printf '{map}' >/map; cat /map >/proc/$(pgrep -nx {name})/uid_map"
    ));
}

#[test]
fn both_in_a_users_namespace_is_rootless_and_too_few_ids_is_a_warning() {
    let host = Sandbox::start();
    host.impostor(&format!("{AS_USER} unshare -Ur"), "kubelet", "");
    host.impostor(&format!("{AS_USER} unshare -Ur"), "containerd", "");
    let report = host
        .check(ROOTLESS)
        .assert("warning RootlessPrerequisiteMissing node")
        .mentions(&["1 of the 65536", "--add-subuids"]);
    assert_eq!(report["node"]["rootless"], "rootless");
    assert_eq!(report["node"]["components"][0]["hostUid"], 1000);
    assert!(report["node"]["runningInUserNamespace"].is_null());
}

#[test]
fn only_one_in_a_user_namespace_is_mixed() {
    for (inside, outside) in [
        ("kubelet", "containerd"),
        ("crio", "kubelet"),
        ("dockerd", "kubelet"),
    ] {
        let host = Sandbox::start();
        in_user_namespace(&host, 1000, "0 1000 1\\n1 100000 65536", inside);
        host.impostor("", outside, "");
        let report = host
            .check(ROOTLESS)
            .assert("warning RootlessMixed node")
            .mentions(&[&format!("{inside} runs without root")]);
        assert_eq!(report["node"]["rootless"], "mixed");
    }
}

#[test]
fn a_namespace_that_maps_root_is_rootful() {
    for (uid, map) in [
        (0, "0 0 1"),
        (0, "0 0 4294967295"),
        (1000, "0 1000 1\\n1 0 1"),
    ] {
        let host = Sandbox::start();
        in_user_namespace(&host, uid, map, "kubelet");
        host.impostor("", "containerd", "");
        let report = host
            .check(ROOTLESS)
            .assert("warning UserNamespaceMapsRoot node");
        assert_eq!(report["node"]["rootless"], "rootful", "{map}");
        assert_eq!(report["node"]["components"][0]["userNamespace"], true);
    }
}

#[test]
fn a_users_own_containerd_does_not_make_a_rootful_node_mixed() {
    let host = Sandbox::start();
    host.sh("mkdir /run/containerd");
    host.impostor("", "kubelet", "");
    host.impostor(&format!("{AS_USER} unshare -Ur"), "containerd", "");
    assert_eq!(
        host.check(ROOTLESS).assert("ok")["node"]["rootless"],
        "rootful"
    );
}

#[test]
fn with_neither_running_the_state_is_none() {
    assert_eq!(
        Sandbox::start().check(ROOTLESS).assert("ok")["node"]["rootless"],
        "none"
    );
}

#[test]
fn a_node_inside_a_pods_user_namespace_says_so() {
    let host = Sandbox::start();
    host.write("/nested", include_str!("../lab/node/nested"));
    let report = host
        .report_of(&format!(
            "bash /nested writable 'node53 check -o json {ROOTLESS}'"
        ))
        .assert("ok");
    assert_eq!(report["node"]["rootless"], "rootless");
    assert!(
        report.check("rootless")["summary"]
            .to_string()
            .contains("hostUsers: false, as uid 4259840"),
        "{report}"
    );
}

#[test]
fn ubuntus_restriction_is_blamed_only_once_it_has_refused_the_nodes_launcher() {
    let host = Sandbox::start();
    host.sh("useradd -u 1000 kube; install -D -o kube /dev/null /etc/kubernetes/kubelet.conf; impostor rootlesskit
        mount -t tmpfs tmpfs /proc/sys/kernel; echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns");
    let refuse = |program: &str| {
        host.sh(&format!(
            r#"mkdir -p /var/log/audit; echo "type=AVC msg=audit($(($(date +%s) + 1)).0:7):" \
            'apparmor="DENIED" operation="exec" profile="unprivileged_userns" name="/proc/self/exe" comm="{program}"' \
            >>/var/log/audit/audit.log"#
        ))
    };
    refuse("bwrap");
    host.expect_with("--offline", "failing KubeletDown node");
    refuse("rootlesskit");
    host.expect_with("--offline", "failing RootlessPrerequisiteMissing node")
        .mentions(&[
            "AppArmor does not let rootlesskit",
            "/usr/local/bin/rootlesskit flags=(unconfined) { userns, }",
        ]);
    // It has got its namespace since.
    host.impostor(&format!("{AS_USER} unshare -Ur"), "holder", "");
    host.check("--offline").assert("failing KubeletDown node");
}
