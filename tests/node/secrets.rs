//! Real programs quote a planted word in their errors, and node53 passes it on to nobody.

use node53_tests::{Host, Node};

use crate::{bind::crashed, daemon::VERDICT, package};

const SECRET: &str = "Winter-Garden-2026";
const COMMANDS: &str = "node53 snapshot; node53 check || node53 check -o json || true";
const PUBLISHED: &str = "curl -s localhost:10530/{,healthz?verbose,metrics,v1/report,v1/history}
    kubectl get nodes -o yaml; kubectl get events --field-selector source=node53 -o yaml
    journalctl -u node53; node53 history; find /var/log/node53 -type f -exec cat {} +";

#[track_caller]
fn assert_withheld(node: &Node, script: &str) {
    let outputs = node.sh(script).to_lowercase();
    assert!(
        outputs.contains("[redacted]"),
        "no message was quoted: {outputs}"
    );
    let at = outputs.find("winter").or(outputs.find("garden"));
    assert_eq!(
        at.and_then(|at| outputs.get(at.saturating_sub(200)..at + 6)),
        None
    );
}

#[test]
fn a_word_that_coredns_quotes_from_its_corefile_is_published_nowhere() {
    let node = Node::shared();
    node.declare_faults(&["DnsPodCrashing", "KubeletDown"]);
    node.start_packaged_daemon(package::QUICK);
    node.stop_dns();
    node.sh(&format!("corefile '2i {SECRET}'; start_dns"));
    node.wait(&format!("dns_logs {SECRET}"));
    crashed(&node, "failing DnsPodCrashing cluster").mentions(&["/etc/coredns/Corefile:2"]);
    node.wait_for_output(VERDICT, "failing DnsPodCrashing False");
    node.wait("grep -r DnsPodCrashing /var/log/node53");
    assert_withheld(&node, &format!("{COMMANDS}\n{PUBLISHED}"));

    // The file is corrected while the container waits for its next start, and the log still has the
    // word.
    node.change("systemctl stop kubelet", "systemctl start kubelet");
    node.wait("dns_has_exited");
    node.sh("cd /var/lib/kubelet/pods/$(dns_pod .metadata.uid)/volumes/kubernetes.io~configmap/config-volume
        sed -i 2d ..data/Corefile; touch ..data/");
    package::wait_for_fresh_rounds(&node, &[10530]);
    assert_withheld(&node, &format!("{COMMANDS}\n{PUBLISHED}"));
}

#[test]
fn a_word_from_an_argument_a_variable_or_the_cni_config_is_withheld_and_placed() {
    let node = Node::shared();
    node.replace_dns(&format!(r#".containers[0].args += ["-{SECRET}"]"#));
    node.wait(&format!("dns_logs {SECRET}"));
    crashed(&node, "failing DnsPodCrashing cluster")
        .mentions(&["not defined: [redacted]", "its arguments"]);
    assert_withheld(&node, COMMANDS);

    node.sh(&format!(
        r#"stop_dns; corefile 's/max_concurrent 1000/policy {{$CHOICE}}/'
        start_dns '.containers[0].env = [{{name: "CHOICE", value: "{SECRET}"}}]'"#
    ));
    node.wait(&format!("dns_logs {SECRET}"));
    crashed(&node, "failing DnsPodCrashing cluster");
    assert_withheld(&node, COMMANDS);

    for spec in [
        format!(r#"args = ["-conf", "/etc/{SECRET}"]"#),
        format!(r#"command = ["/coredns -a {SECRET}"]"#),
    ] {
        node.sh(&format!(
            "stop_dns; corefile ''; start_dns '.containers[0].{spec}'"
        ));
        node.wait("dns_has_exited");
        assert_withheld(&node, COMMANDS);
    }

    node.sh("stop_dns");
    node.change(
        &format!(
            r#"jq '.plugins[0].ipam.routes += [{{dst: "{SECRET}"}}]' /opt/lab/10-bridge.conflist >/etc/cni/net.d/10-bridge.conflist
            systemctl restart containerd; start_dns"#
        ),
        "cp /opt/lab/10-bridge.conflist /etc/cni/net.d; systemctl restart containerd",
    );
    node.wait(&format!(
        "[ $(kubelet_errors 'Error syncing pod.*CIDR address: {SECRET}') -ge 2 ]"
    ));
    node.check("")
        .mentions(&["invalid CIDR address", "/etc/cni/net.d/10-bridge.conflist:"]);
    assert_withheld(&node, COMMANDS);
}
