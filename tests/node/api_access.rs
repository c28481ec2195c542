//! A CoreDNS that waits for the API server, and logs no reason.

use node53_tests::{Host, Node};

const SIGN: &str = "cd /etc/kubernetes/pki; sign() { openssl req -new -key apiserver.key -subj /CN=api |
    openssl x509 -req -CA $1.crt -CAkey $1.key -days 9 -out apiserver.crt -extfile <(echo subjectAltName=$2); }";

#[test]
fn a_certificate_that_lacks_the_services_address_and_an_advertised_address_that_is_dead() {
    let node = Node::own("api-way", &[]).with_client();
    node.sh(&format!(
        "stop_dns; {SIGN}; cp apiserver.crt /good.crt; sign ca IP:$NODE_IP"
    ));
    node.wait("curl -sS --cacert /etc/kubernetes/pki/ca.crt https://10.96.0.1 2>&1 | grep 'no alternative'");
    node.sh("start_dns");
    node.wait("dns_is_unready");
    let report = node
        .expect("failing ApiAccessDenied cluster")
        .mentions(&["certificate lacks 10.96.0.1"]);
    assert_eq!(report.roots(), ["ApiAccessDenied"]);
    let opened = node.sh("strace -f -e trace=open,openat,openat2 node53 check 2>&1 || true");
    assert!(opened.contains("\"ca.crt\"") && !opened.contains("token\""));

    node.sh("stop_dns; cp /good.crt /etc/kubernetes/pki/apiserver.crt
        sed -i 's/--advertise-address=[^ ]*/--advertise-address=192.0.2.80/' /etc/systemd/system/kube-apiserver.service
        systemctl daemon-reload; systemctl kill -s KILL kube-apiserver");
    node.wait("service_rules | grep 192.0.2.80:6443 && ! service_rules | grep $NODE_IP:6443");
    node.sh("start_dns");
    node.wait("dns_is_unready");
    let report = node
        .expect("failing ApiServiceUnreachable undetermined")
        .mentions(&[
            "leads to 192.0.2.80",
            "answers this node at 10.200.0.2:6443",
            "--advertise-address",
        ]);
    assert_eq!(report.roots(), ["ApiServiceUnreachable"]);
}

/// Some versions log only "Failed to watch". Here the log is taken away.
#[test]
fn a_missing_right_is_named_without_the_log_and_the_first_fix_works() {
    let node = Node::shared().with_client();
    node.stop_dns();
    node.change(
        r#"edit_object clusterrole system:coredns 'del(.rules[] | select(.resources == ["endpointslices"]))'; start_dns"#,
        "restore_objects; kubectl delete --ignore-not-found clusterrole,clusterrolebinding coredns:read-endpointslices",
    );
    node.wait("dns_is_unready");
    node.sh("for log in /var/log/pods/kube-system_coredns-*/*/*.log; do rm $log; touch $log; done");
    let report = node
        .expect("failing ApiAccessDenied cluster")
        .mentions(&["may not read endpointslices", "SubjectAccessReview"]);
    node.apply_first_fix(&report);
    node.expect_healthy();
}
