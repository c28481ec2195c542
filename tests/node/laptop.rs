//! A user with a kubeconfig, and nothing of ours in the cluster but the image.

use node53_tests::{Host, Node, Report, cluster};

use crate::{
    kubectl_alone::{USER, as_user, assert_says},
    package::{QUICK, configure},
};

const LEFT: &str = "kubectl get jobs,pods -A -l app.kubernetes.io/name=node53-visit -o name";
const RULE: &str = "FORWARD -p udp --dport 53 -m comment --comment night-shift -j REJECT";
const PLUGIN: &str = "ln -s node53 /usr/local/bin/kubectl-node53";

/// Its kubeconfig is the one that `USER` has.
fn account(node: &Node, namespace: &str, binding: &str) {
    node.sh(&format!(
        r#"kubectl -n {namespace} create serviceaccount person; kubectl -n {namespace} create {binding} --serviceaccount {namespace}:person
        token=$(kubectl -n {namespace} create token person); export KUBECONFIG=/user.conf
        kubectl config set-cluster lab --server https://$NODE_IP:6443 --certificate-authority /etc/kubernetes/pki/ca.crt --embed-certs
        kubectl config set-credentials person --token $token
        kubectl config set-context lab --cluster lab --user person --namespace {namespace}
        kubectl config use-context lab; chmod 644 /user.conf"#
    ));
    node.wait(&format!("{USER} kubectl auth can-i create pods"));
}

/// The second node has the image, and no other node53.
fn two_nodes(first: &str, second: &str) -> (Node, Node) {
    let (first, second) = cluster::pair(first, second);
    second.copy_packages();
    second.sh("rm /usr/local/bin/node53; ctr -n k8s.io images import /dist/*.oci.tar");
    second.start_pod("default", "client", ".");
    second.wait("pod_resolves default/client");
    first.sh(&format!(
        "{PLUGIN}; install -m 644 ~/.kube/config /user.conf"
    ));
    (first, second)
}

#[test]
fn one_command_gives_the_cause_and_the_fix_and_leaves_nothing_behind() {
    let (first, second) = two_nodes("laptop", "managed");
    second.sh(&format!("iptables -I {RULE}"));

    let text = as_user(&first, "kubectl node53 check test-managed", 1);

    for part in [
        "creating the Job kube-system/node53-",
        "night-shift",
        "  fix: ",
        "  undo:",
    ] {
        assert!(text.contains(part), "{text}");
    }
    first.wait(&format!("[ -z \"$({LEFT})\" ]"));
    first
        .report_of(&format!(
            "{USER} kubectl node53 check test-managed -o json --ignore FirewallBlocks"
        ))
        .assert("ok");
    first
        .report_of(&format!(
            "{USER} kubectl node53 why -o json -n default client kubernetes:443"
        ))
        .assert("failing FirewallBlocks node");

    second.sh(&format!(
        "iptables -D {RULE}; mv /etc/cni/net.d/10-bridge.conflist /"
    ));
    first.wait("kubectl get node test-managed | grep NotReady");
    first
        .report_of(&format!("{USER} kubectl node53 check test-managed -o json"))
        .assert("failing CniConfigMissing node");
    second.sh("mv /10-bridge.conflist /etc/cni/net.d");
    assert_says(
        &first,
        "kubectl node53 top test-managed --for 1s",
        0,
        &["test-managed: "],
    );

    for signal in ["INT", "KILL"] {
        first.wait(&format!("[ -z \"$({LEFT})\" ]"));
        first.sh(&format!("systemd-run -u watcher --collect {USER} /usr/local/bin/node53 top test-managed --for 10m"));
        second.wait("pgrep -f '^node53 top'");
        first.sh(&format!("systemctl kill -s {signal} watcher"));
        first.wait(&format!(
            "[ -z \"$({LEFT})\" ]; not systemctl is-active watcher"
        ));
        second.wait("not pgrep -x node53");
    }
    assert_eq!(second.sh("ls -d /var/log/node53 || true"), "");
}

#[test]
fn each_obstacle_says_what_to_do_and_a_daemons_records_need_no_proxy_right() {
    let (first, second) = two_nodes("desk2", "guarded");
    let check = "kubectl node53 check test-guarded";
    assert_says(
        &first,
        &format!("{check} --image localhost/absent:1"),
        2,
        &["cannot pull the image localhost/absent:1", "--image"],
    );
    let why = format!(
        "{USER} kubectl node53 why -o json --image localhost/absent:1 default/client kubernetes"
    );
    assert_eq!(
        first.report_of(&why)["command"],
        "kubectl debug node/test-guarded -it --profile=sysadmin --image=busybox -- chroot /host node53 why default/client kubernetes"
    );
    first.sh("kubectl create namespace strict; kubectl label namespace strict pod-security.kubernetes.io/enforce=baseline");
    first.wait("kubectl -n strict get serviceaccount default");
    assert_says(
        &first,
        &format!("{check} -n strict"),
        2,
        &["Pod Security forbids", "-n"],
    );
    assert_says(
        &first,
        "kubectl node53 check test-nowhere",
        2,
        &["has no Node test-nowhere"],
    );

    first.sh("kubectl create namespace tools; rm /user.conf");
    account(&first, "tools", "rolebinding person --clusterrole edit");
    assert_says(
        &first,
        check,
        2,
        &["no permission to create pods in the namespace kube-system"],
    );
    second.declare_faults(&["FirewallBlocks"]);
    second.sh("dpkg -i /dist/*.deb");
    configure(&second, QUICK);
    second.sh(&format!("iptables -I {RULE}"));
    second.wait(
        "node53 history -o json | jq -e '.incidents[] | select(.reason == \"FirewallBlocks\")'",
    );
    assert_says(
        &first,
        "kubectl node53 status test-guarded -n tools",
        1,
        &["night-shift"],
    );
    assert_says(
        &first,
        "kubectl node53 history test-guarded -n tools",
        0,
        &["night-shift"],
    );
    let id = second.sh("node53 history -o json | jq -r '.incidents[-1].id'");
    first
        .report_of(&format!("{USER} kubectl node53 snapshot test-guarded -n tools --incident {id} | node53 check -o json --from -"))
        .assert("failing FirewallBlocks node");

    first.wait("node53 rootless test-guarded | grep 'its DNS is failing FirewallBlocks'");
    second.sh("systemctl stop node53");
    assert_eq!(
        first.sh("node53 fleet -o name --reason AgentStale"),
        "test-guarded"
    );
    second.sh("systemctl start node53");
    first.wait("node53 fleet -o name --reason FirewallBlocks | grep test-guarded");

    second.sh("systemctl stop node53 kubelet");
    first.sh(r#"kubectl patch node test-guarded --subresource status -p '{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}'
        install -m 644 ~/.kube/config /user.conf"#);
    assert_says(
        &first,
        check,
        2,
        &["is NotReady", "run `node53 check` on it"],
    );
    first.wait(&format!("[ -z \"$({LEFT})\" ]"));
}

#[test]
fn with_the_edit_role_in_one_namespace_why_says_what_the_api_shows() {
    let node = Node::own("developer", &[]);
    node.sh(&format!(
        "{PLUGIN}; start_pod shop web; start_pod shop lost '.spec.dnsPolicy = \"Default\"'; pod_ready shop web; pod_ready shop lost
        kubectl -n shop create service clusterip ledger --tcp 80
        kubectl -n shop create deployment idle --image localhost/busybox:lab --replicas 0
        kubectl -n shop create job migrate --image localhost/busybox:lab -- true
        kubectl -n shop wait --for condition=Complete job/migrate --timeout 90s"
    ));
    account(&node, "shop", "rolebinding person --clusterrole edit");
    let why =
        |arguments: &str| node.report_of(&format!("{USER} kubectl node53 why -o json {arguments}"));
    for pod in [
        "web",
        "shop/web",
        "-n shop job/migrate",
        "-n shop deploy/idle",
    ] {
        why(&format!("{pod} http://legder:8080/pay"))
            .mentions(&["ServiceNotFound", "the nearest is ledger.shop"]);
    }
    node.sh(r#"kubectl -n shop create service clusterip db --clusterip None; kubectl -n shop set selector service db app=db
        start_pod shop db-0 '.metadata.labels.app = "db" | .spec += {hostname: "db-0", subdomain: "db"}'"#);
    node.wait("kubectl -n shop get endpoints db -o json | jq -e '.subsets[0].addresses'");
    assert!(why("web db-0.db").findings().is_empty());
    why("web db-1.db").mentions(&["HeadlessServiceEmpty"]);
    why("lost ledger").mentions(&["PodDnsSettings", "dnsPolicy: ClusterFirst"]);
    let is_left_open = |answer: Report, what: &str| {
        assert!(
            answer.findings().is_empty() && answer.status() == "unknown",
            "{answer}"
        );
        assert!(
            answer["summary"]
                .to_string()
                .contains("could not be verified")
                && answer["unverified"].to_string().contains(what),
            "{answer}"
        );
    };
    is_left_open(why("web db.payments"), "the Services of payments");

    let policy = |egress: &str| {
        node.sh(&format!(
            "kubectl -n shop apply -f - <<<'---\n{{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {{name: closed}},
            spec: {{podSelector: {{}}, policyTypes: [Egress], egress: [{egress}]}}}}'"
        ))
    };
    policy("{to: [{podSelector: {matchLabels: {k8s-app: kube-dns}}}]}");
    why("web ledger").mentions(&["NetworkPolicyDenies", "shop/closed"]);
    for may_allow in [
        "{to: [{namespaceSelector: {matchLabels: {role: system}}}]}",
        "{to: [{ipBlock: {cidr: 169.254.20.10/32}}]}",
        "{to: [{namespaceSelector: {matchLabels: {name: dns}}}]}, {to: [{namespaceSelector: {matchLabels: {name: db}}}]}",
        "{to: [{namespaceSelector: {}, podSelector: {matchLabels: {k8s-app: coredns}}}]}",
    ] {
        policy(may_allow);
        is_left_open(why("web ledger"), "the DNS pods, their own policies");
    }
    assert_eq!(node.sh(LEFT), "");
}
