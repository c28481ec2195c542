use node53_tests::Host;

use super::CLOSED_LOW_PORTS;
use crate::{bind::crashed, package};

#[test]
fn docker_20_10_behind_the_dockershim() {
    let node = package::with_packages("docker", &["--dockershim"]).with_client();
    node.declare_faults(&["BindDenied", "DnsPodCrashing"]);
    node.sh("dpkg -i /dist/*.deb; kubelet --version | grep v1.23; ! ctr plugins ls | grep 'v1 *cri .* ok'");
    let report = node.expect("ok");
    assert!(report.is_quiet(), "{report}");
    assert_eq!(
        report.check("path")["summary"],
        "answers from the Service, its endpoints, the API server and the upstream"
    );
    package::configure(&node, package::QUICK);
    package::assert_same_under_the_unit(&node, "ok");

    node.sh("import_image coredns-filecap");
    let with_file_capability = r#".containers[0].image = "localhost/coredns-filecap:1.8.4""#;
    node.replace_dns(&format!("{with_file_capability} | sc.runAsUser = 65532"));
    node.expect_healthy();
    // As on a kernel that has no such sysctl.
    node.replace_dns(&format!("{with_file_capability} | {CLOSED_LOW_PORTS}"));
    let report =
        crashed(&node, "failing BindDenied node").mentions(&["uid 65532", "the runtime empties"]);
    package::assert_same_under_the_unit(&node, "failing BindDenied node");
    node.apply_first_fix(&report);
    node.expect_healthy();

    // An image may name its user, as CoreDNS's does.
    node.sh("mkdir /tmp/image; cd /tmp/image; echo nonroot:x:65531:65531::/: >passwd
        printf 'FROM localhost/coredns:1.8.4\\nCOPY passwd /etc/\\nUSER nonroot:65531\\n' >Dockerfile; docker build -qt localhost/coredns:named .");
    node.replace_dns(&format!(
        r#"{CLOSED_LOW_PORTS} | del(sc.runAsUser) | .containers[0].image = "localhost/coredns:named""#
    ));
    crashed(&node, "failing BindDenied node").mentions(&["uid 65531", "no file capability"]);
    node.replace_dns(".");
    node.wait("is_healthy");

    // Docker does this when it is the one to turn forwarding on.
    // The daemon lists the rules three times a minute, and between those knows only the kernel's word.
    node.declare_faults(&["FirewallBlocks", "PacketDropped"]);
    node.sh("iptables -P FORWARD DROP");
    node.apply_first_fix(
        &node
            .expect("failing FirewallBlocks node")
            .mentions(&["FORWARD"]),
    );
    node.expect_healthy();
}
