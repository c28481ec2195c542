//! A user who has only a kubeconfig, on two nodes: first with the DEB, and then with the chart.

use node53_tests::{Host, Node, Report, cluster, tool};
use serde_json::Value;

use crate::package::{QUICK, configure};

pub const USER: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups env HOME=/nonexistent KUBECONFIG=/user.conf";
const RULE: &str = "FORWARD -p udp --dport 53 -m comment --comment night-shift -j REJECT";
const ACCOUNT: &str = r#"kubectl create serviceaccount on-call
    kubectl create clusterrole on-call --verb get,list --resource nodes,pods,services,endpoints,namespaces,networkpolicies
    kubectl create clusterrolebinding on-call --clusterrole on-call --serviceaccount default:on-call
    token=$(kubectl create token on-call); export KUBECONFIG=/user.conf
    kubectl config set-cluster lab --server https://$NODE_IP:6443 --certificate-authority /etc/kubernetes/pki/ca.crt --embed-certs
    kubectl config set-credentials on-call --token $token; kubectl config set-context lab --cluster lab --user on-call
    kubectl config use-context lab; chmod 644 /user.conf; ln -s node53 /usr/local/bin/kubectl-node53"#;

/// Returns both of its outputs.
#[track_caller]
pub fn as_user(node: &Node, command: &str, exit_code: i32) -> String {
    let output = node.output(&format!("{USER} {command}"));
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(exit_code), "{command}: {text}");
    text
}

#[track_caller]
pub fn assert_says(node: &Node, command: &str, exit_code: i32, parts: &[&str]) {
    let text = as_user(node, command, exit_code);
    parts
        .iter()
        .for_each(|part| assert!(text.contains(part), "{part:?} is not in {text}"));
}

fn grant(node: &Node, verb: &str, resource: &str) {
    let (kind, part) = resource.split_once('/').unwrap();
    node.sh(&format!(
        "kubectl create clusterrole {part} --verb {verb} --resource {resource}
        kubectl create clusterrolebinding {part} --clusterrole {part} --serviceaccount default:on-call"
    ));
    node.wait(&format!(
        "{USER} kubectl auth can-i get {kind} --subresource {part}"
    ));
}

fn history(node: &Node, command: &str) -> Value {
    serde_json::from_str(&node.sh(&format!("{command} -o json"))).unwrap()
}

#[test]
fn from_the_fleet_to_the_evidence_the_fix_and_the_morning_after() {
    let (first, second) = cluster::pair("desk", "far");
    second.start_pod("default", "client", ".");
    second.wait("pod_resolves default/client");
    first.sh(ACCOUNT);
    second.sh("rm /usr/local/bin/node53");
    second.copy_packages();
    assert_says(
        &first,
        "kubectl node53 status test-far",
        2,
        &[
            "no permission to get nodes/proxy",
            "no permission to create pods",
        ],
    );
    grant(&first, "get", "nodes/proxy");
    assert_says(
        &first,
        "kubectl node53 status test-far",
        2,
        &["sees no /var/log/node53"],
    );
    assert_says(
        &first,
        "kubectl node53 history test-nowhere",
        2,
        &["has no Node test-nowhere"],
    );

    second.declare_faults(&["FirewallBlocks", "KubeletDown", "RuntimeDown"]);
    second.sh("dpkg -i /dist/*.deb");
    configure(&second, QUICK);
    follow_a_fault(&first, &second, 1);
    without_a_pod_of_the_chart(&first);
    second.sh(
        "[ $(stat -c %a /var/log/node53) = 700 ] && ! find /var/log/node53 -perm /077 | grep .",
    );

    second.sh("dpkg -r node53; ctr -n k8s.io images import /dist/*.oci.tar");
    first.copy(&tool("helm"), "/usr/local/bin/helm");
    first.copy_in("packaging/chart/node53", "/chart");
    first.sh("helm install node53 /chart -n node53 --create-namespace --set 'nodeSelector.kubernetes\\.io/hostname=test-far' \
        --set settings.interval=500ms,settings.fail-after=1s,settings.clear-after=1s,settings.startup-grace=0s");
    follow_a_fault(&first, &second, 2);
    in_the_charts_pod(&first);

    second.sh("echo 'enableSystemLogHandler: false' >>/var/lib/kubelet/config.yaml; systemctl restart kubelet");
    first.wait("kubectl get --raw /api/v1/nodes/test-far/proxy/healthz");
    first.wait(&format!("{USER} kubectl node53 status test-far"));
    assert_says(
        &first,
        "kubectl node53 history test-far",
        0,
        &["night-shift"],
    );
    after_a_power_cut(&first, &second);
}

/// `outages` is how many the node has had by the end, under either kind of agent.
fn follow_a_fault(first: &Node, second: &Node, outages: usize) {
    first.wait(&format!(
        "{USER} kubectl node53 -o name --status ok | grep -x test-far"
    ));
    first.wait(&format!("{USER} kubectl node53 status test-far"));
    second.sh(&format!("iptables -I {RULE}"));
    first
        .wait(&format!("[ \"$({USER} kubectl node53 -o name --reason FirewallBlocks --status failing)\" = test-far ]"));
    let screen = as_user(first, "kubectl node53", 1);
    let command = screen
        .lines()
        .find_map(|line| line.strip_prefix("    evidence: "))
        .unwrap_or_else(|| panic!("{screen}"));
    assert_eq!(command, "kubectl node53 status test-far");
    // The Node and the disk are written side by side.
    first.wait(&format!("{USER} {command} | grep FirewallBlocks"));
    assert_says(
        first,
        command,
        1,
        &["night-shift", "  fix: ", "  undo:", "s old, from"],
    );
    let report = first
        .report_of(&format!("{USER} {command} -o json"))
        .assert("failing FirewallBlocks node");
    let replay = format!("{USER} kubectl node53 snapshot test-far | node53 check -o json --from -");
    first
        .report_of(&replay)
        .assert("failing FirewallBlocks node")
        .mentions(&["night-shift"]);

    let commands = report.first_fix().join("\n");
    assert!(
        commands.contains("-d 10.244.0.0/16")
            && commands.contains("-p udp")
            && !commands.contains("tcp"),
        "{commands}"
    );
    assert!(
        report["findings"][0]["fixes"][0]["risk"]
            .as_str()
            .unwrap()
            .contains("overrides"),
        "{report}"
    );
    second.apply_first_fix(&report);
    second.wait("pod_resolves default/client");
    second.sh(&format!(
        "iptables -D {RULE}\n{}",
        report.first_undo().join("\n")
    ));
    let ended = ".incidents | map(select(.reason == \"FirewallBlocks\"))";
    first.wait(&format!(
        "{USER} kubectl node53 history test-far -o json | jq -e '{ended} | all(.endedAt) and length >= {outages}'"
    ));
}

fn without_a_pod_of_the_chart(first: &Node) {
    assert_says(
        first,
        "kubectl node53 top test-far --for 1s",
        2,
        &["no permission to create pods in the namespace kube-system"],
    );
    let why = format!("{USER} kubectl node53 why -o json default/client");
    first
        .report_of(&format!("{why} kubernets"))
        .mentions(&["ServiceNotFound", "the nearest is kubernetes.default"]);
    let answer = first.report_of(&format!("{why} kubernetes"));
    assert!(
        answer.status() == "unknown" && answer.findings().is_empty(),
        "{answer}"
    );

    first.sh(r#"kubectl create -f - <<<'{"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "closed"},
        "spec": {"podSelector": {}, "policyTypes": ["Egress"]}}'"#);
    first
        .report_of(&format!("{why} kubernetes"))
        .mentions(&["NetworkPolicyDenies", "default/closed"]);
    first.sh("kubectl delete networkpolicy closed");
}

fn in_the_charts_pod(first: &Node) {
    assert_says(
        first,
        "kubectl node53 why default/client kubernetes",
        2,
        &["get and create pods/exec"],
    );
    grant(first, "create,get", "pods/exec");
    assert_says(
        first,
        "kubectl node53 why default/client kubernetes",
        0,
        &["resolves to 10.96.0.1"],
    );
    // As on Talos, where kubelet does not see the agent's folder.
    assert_says(
        first,
        "kubectl node53 status test-far --state-dir /var/log/unseen",
        0,
        &["nothing here breaks cluster DNS"],
    );
    let nearest = ["ServiceNotFound", "the nearest is kubernetes.default"];
    assert_says(
        first,
        "kubectl node53 why default/client kubernets",
        1,
        &[&nearest[..], &["NXDOMAIN"]].concat(),
    );
    let answer = first.report_of(&format!(
        "{USER} kubectl node53 why -o json default/client kubernets"
    ));
    assert!(
        answer.status() == "failing" && answer["findings"][1]["reason"] == nearest[0],
        "{answer}"
    );
    assert_says(
        first,
        "kubectl node53 top test-far --for 1s -o json",
        0,
        &["\"servers\""],
    );
}

/// The worker's kubelet stays down, and so does the node for the API server.
fn after_a_power_cut(first: &Node, second: &Node) {
    second.sh("systemctl -q disable kubelet containerd kube-proxy");
    second.reboot();
    assert_says(
        first,
        "kubectl node53 history test-far",
        2,
        &["kubelet", "run this there: node53 history"],
    );
    second.sh("dpkg -i /dist/*.deb");
    let incidents = history(second, "node53 history --since 1h")["incidents"].take();
    let outage = incidents
        .as_array()
        .unwrap()
        .iter()
        .rfind(|own| own["reason"] == "FirewallBlocks")
        .unwrap();
    assert!(
        outage["status"] == "failing" && outage["endedAt"].as_str() > outage["startedAt"].as_str(),
        "{outage}"
    );
    let changes = outage["causes"][0]["changes"].as_array().unwrap();
    assert!(
        changes
            .iter()
            .any(|own| own["kind"] == "rule" && own.to_string().contains("night-shift")),
        "{outage}"
    );
    let id = outage["id"].as_str().unwrap();
    let timeline = second.sh("node53 history");
    assert!(
        timeline.contains("night-shift")
            && timeline.contains(&format!("node53 history --incident {id}")),
        "{timeline}"
    );
    let onset = Report::parse(
        second
            .sh(&format!("node53 history --incident {id} -o json"))
            .as_bytes(),
    )
    .unwrap();
    onset
        .assert("failing FirewallBlocks node")
        .mentions(&["night-shift"]);
    second
        .report_of(&format!(
            "node53 snapshot --incident {id} | node53 check -o json --from -"
        ))
        .mentions(&["night-shift"]);
    second.wait("node53 history -o json | jq -e '.incidents[-1] | .endedAt == null and any(.causes[0].changes[]; .kind == \"reboot\")'");
    println!("{}", second.sh("node53 history"));
    second.sh("dpkg -P node53; test ! -e /var/log/node53");
}
