//! One pod that lacks its route, its lease or its resolv.conf, among pods that resolve.

use node53_tests::{Host, Node, cluster::ROUTED_PODS};

#[test]
fn a_route_a_lease_and_a_resolv_conf() {
    let node = Node::own("plumbing", &[]);
    node.sh(&format!("stop_dns; {ROUTED_PODS}; start_dns"));
    let node = node.with_client();
    let start = |name: &str, filter: &str| {
        node.sh(&format!("start_pod default {name} '{filter}'; pod_ready default {name}; kubectl get pod {name} -o jsonpath={{.status.podIP}}"))
    };
    let address = start("web", ".");
    node.expect_healthy();
    node.sh(&format!("ip route delete {address}"));
    node.why(
        "default/web kubernetes.default",
        "failing PodRouteMissing node",
    );
    node.apply_first_fix(
        &node
            .expect("warning PodRouteMissing node")
            .mentions(&["default/web", &address]),
    );
    node.wait("! pause_of default/web");
    node.expect_healthy();

    let address = start("web", ".");
    node.sh("in_pod default/web ip link delete eth0");
    node.expect("ok");
    node.sh(&format!("rm /var/lib/cni/networks/*/{address}"));
    node.apply_first_fix(
        &node
            .expect("warning PodLeaseMissing node")
            .mentions(&["default/web", &address]),
    );
    node.expect_healthy();

    const AS_USER: &str = ".spec.securityContext.runAsUser = 1000";
    start("own", AS_USER);
    node.sh("chmod 600 /proc/$(pgrep -u 1000 -x sleep)/root/etc/resolv.conf");
    node.expect("ok");
    node.why(
        "default/own kubernetes.default",
        "failing PodResolverUnreadable cluster",
    );

    // A default ACL of user::rwx, group::--- and other::---.
    node.sh(r#"python3 -c 'import os, sys; os.setxattr(sys.argv[1], "system.posix_acl_default", bytes.fromhex("02000000 01000700ffffffff 04000000ffffffff 20000000ffffffff"))' \
        /var/lib/containerd/io.containerd.grpc.v1.cri/sandboxes"#);
    start("as-root", ".");
    node.expect("ok");
    start("as-user", AS_USER);
    node.sh("not kubectl exec as-user -- cat /etc/resolv.conf");
    let texts = ["uid 1000", "default/as-user", "mode 600"];
    node.expect("warning PodResolverUnreadable node")
        .mentions(&texts);
    node.why(
        "default/as-user kubernetes.default",
        "failing PodResolverUnreadable node",
    )
    .mentions(&texts);
}
