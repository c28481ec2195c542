use node53_tests::{Host, Node};

use super::{KUBELET_HAS_FAILED, SLOW_RESTARTS};

#[test]
fn fail_cgroup_v1_stops_kubelet_on_cgroup_v1_alone() {
    let node = Node::own("cgroup-v1", &[]);
    node.sh(&format!("{SLOW_RESTARTS}; sed -i '/^rotateCertificates/i failCgroupV1: true' /var/lib/kubelet/config.yaml; units restart kubelet"));
    if node.try_sh("has_cgroup2").is_err() {
        node.wait(KUBELET_HAS_FAILED);
        let report = node.expect("failing KubeletDown node");
        node.apply_first_fix(&report.mentions(&[
            "failCgroupV1 in /var/lib/kubelet/config.yaml",
            "unified_cgroup_hierarchy=1",
        ]));
        node.sh("grep -x 'rotateCertificates: true' /var/lib/kubelet/config.yaml");
    }
    node.expect_healthy();
}
