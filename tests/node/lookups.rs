//! Names outside the cluster, as the check `lookup` and as `why` see them.

use node53_tests::{Host, Node, build_resolver, tool};

const FILE: &str = "/etc/pod-resolv.conf";
const SITE: &str = "nameserver 10.200.0.53\nsearch corp.test\n";
const BOTH: &str = "nameserver 10.200.0.53\nnameserver 10.200.0.54\nsearch corp.test\n";

/// With the servers of `tests/lab/node/upstreams`, and no DNS pod yet.
fn at_a_site(resolv_conf: &str) -> Node {
    let node = Node::shared();
    node.stop_dns();
    node.change("/opt/lab/upstreams", "/opt/lab/upstreams off");
    node.write(FILE, resolv_conf);
    node.set_kubelet("resolvConf", FILE);
    node
}

fn restart_dns(node: &Node, edit: &str) {
    node.sh(&format!("stop_dns; corefile '{edit}'; start_dns"));
    node.wait("is_healthy");
}

#[test]
fn no_forward_a_failing_upstream_and_one_that_lacks_the_sites_zone() {
    let node = at_a_site(SITE).with_client();
    restart_dns(&node, "");
    let report = node.expect_with("--probe-names db.corp.test,db,kubernetes.default", "ok");
    assert!(report.findings().is_empty(), "{report}");
    assert_eq!(
        report.check("lookup")["summary"],
        "cluster DNS answers for public names, db.corp.test, db, kubernetes.default and corp.test"
    );
    node.expect_with(
        "--probe-names typo.corp.test",
        "failing ProbeNameFails undetermined",
    )
    .mentions(&["typo.corp.test", "NXDOMAIN"]);
    node.why(
        "default/client api.public.test",
        "warning LookupWastesQueries cluster",
    )
    .mentions(&["8 queries"]);
    node.why(
        "default/client typo.corp.test",
        "failing NameNotFound cluster",
    )
    .mentions(&["upstream 10.200.0.53 from the DNS pod"]);

    restart_dns(&node, "/forward/,/}/d");
    node.expect("warning CorefileForwardMissing cluster")
        .mentions(&["Corefile", "10.200.0.53"]);
    node.why(
        "default/client api.public.test",
        "failing CorefileForwardMissing cluster",
    );

    restart_dns(&node, "s#/etc/resolv.conf#10.200.0.55#");
    node.expect("warning OutsideNamesFail cluster")
        .mentions(&["10.200.0.55", "SERVFAIL"]);
    node.expect_with(
        "--probe-names api.public.test",
        "failing OutsideNamesFail cluster",
    );
    node.why(
        "default/client api.public.test",
        "failing OutsideNamesFail cluster",
    )
    .mentions(&["Corefile:", "10.200.0.55"]);

    restart_dns(&node, "s#/etc/resolv.conf#10.200.0.54#");
    node.expect("warning NameResolvesOnNodeOnly cluster")
        .mentions(&["corp.test:53 { forward . 10.200.0.53 }"]);
    node.why(
        "default/client db",
        "failing NameResolvesOnNodeOnly cluster",
    )
    .mentions(&["db.corp.test"]);
}

#[test]
fn a_dead_forwarder_and_upstreams_that_disagree() {
    let node = at_a_site(BOTH).with_client();
    restart_dns(&node, "");
    let both = [
        "10.200.0.53",
        "10.200.0.54",
        "policy sequential",
        "corp.test:53",
    ];
    node.expect_times(6, "", "warning UpstreamsDisagree cluster")
        .mentions(&both);
    restart_dns(&node, "s/max_concurrent.*/policy sequential/");
    node.expect("ok");

    let stubs = r"s/max_concurrent.*/policy sequential/; $a lab.test:53 {\n forward . 10.200.0.53 10.200.0.54 10.200.0.1 192.0.2.53\n}\ndead.test:53 {\n forward . 192.0.2.53\n}";
    restart_dns(&node, stubs);
    for _ in 0..5 {
        let report = node.check("");
        assert_eq!(report.verdict(), "warning ForwardedZoneFails undetermined");
        assert_eq!(report.roots().len(), 2, "{report}");
        assert_eq!(report["findings"][1]["subject"], "zone/lab.test");
        report.mentions(&["zone dead.test", "upstream 192.0.2.53 of"]);
    }
    node.record("", "warning ForwardedZoneFails undetermined");
    node.declare_faults(&["ForwardedZoneFails"]);
    node.start_daemon(crate::daemon::QUICK);
    node.wait(
        "node53 status -o json | jq -e '.findings[] | select(.subject == \"zone/lab.test\")'",
    );
    let since = || {
        node.sh("node53 status -o json | jq -r '.findings[] | select(.subject == \"zone/lab.test\") | .since'")
    };
    let first = since();
    // Through more rounds than an answer is kept for.
    for _ in 0..8 {
        let round = node.sh("node53 status -o json | jq .checkedAt");
        node.wait(&format!(
            "node53 status -o json | jq -e '.checkedAt != {round}'"
        ));
        assert_eq!(since(), first);
    }
    node.why(
        "default/client db.dead.test",
        "failing ForwardedZoneFails undetermined",
    )
    .mentions(&["zone dead.test", "192.0.2.53"]);
    let rule = "PREROUTING -d 192.0.2.53 -j DNAT --to-destination 10.200.0.53";
    node.change(
        &format!("iptables -t nat -A {rule}"),
        &format!("iptables -t nat -D {rule}"),
    );
    node.wait("node53 status -o json | jq -e '.status == \"ok\"'");
}

/// A pod whose one program is linked against Debian's musl, as in an Alpine image.
fn start_musl_pod(node: &Node, name: &str) {
    let (folder, loader) = (
        tempfile::tempdir().unwrap(),
        format!("/lib/ld-musl-{}.so.1", std::env::consts::ARCH),
    );
    build_resolver(&[&tool("musl-gcc")], &folder.path().join("resolve"));
    node.copy(
        folder.path().join("resolve").to_str().unwrap(),
        "/opt/resolve",
    );
    node.copy(
        std::fs::canonicalize(&loader).unwrap().to_str().unwrap(),
        "/opt/musl",
    );
    let filter = format!(
        r#".spec.volumes = [{{name: "program", hostPath: {{path: "/opt/resolve"}}}}, {{name: "musl", hostPath: {{path: "/opt/musl"}}}}]
        | .spec.containers[0] += {{command: ["/resolve"], volumeMounts: [{{name: "program", mountPath: "/resolve"}}, {{name: "musl", mountPath: "{loader}"}}]}}"#
    );
    node.start_pod("default", name, &filter);
}

#[test]
fn search_domains_that_break_musl_and_pods_with_an_old_nameserver() {
    let node = at_a_site("nameserver 10.200.0.53\nsearch nodata.test\n").with_client();
    restart_dns(&node, "");
    start_musl_pod(&node, "alpine");
    let really = |name: &str| {
        node.sh(&format!(
            "nsenter -m -n -t $(pgrep -x resolve) /resolve {name}"
        ))
    };
    assert_eq!(
        [really("api.public.test"), really("api.public.test.")],
        ["not found", "10.200.0.99"]
    );
    node.expect("warning SearchListBreaksMusl node")
        .mentions(&["nodata.test", "musl"]);
    let answer = node
        .why(
            "default/alpine api.public.test",
            "failing SearchListBreaksMusl cluster",
        )
        .mentions(&["nodata.test"]);
    assert_eq!(
        answer["resolver"]["libraries"],
        serde_json::json!(["musl-before-1.2.4"])
    );
    node.why("default/alpine api.public.test.", "ok");
    node.why(
        "default/client api.public.test",
        "warning LookupWastesQueries cluster",
    );

    let long = ["a", "b", "c", "d"]
        .map(|letter| letter.repeat(50) + ".test")
        .join(" ");
    node.write(FILE, &format!("nameserver 10.200.0.53\nsearch {long}\n"));
    node.sh("stop_pods");
    start_musl_pod(&node, "alpine");
    assert_eq!(really("kubernetes"), "not found");
    node.expect("warning SearchListBreaksMusl node")
        .mentions(&["too long for musl", "default/alpine"]);
    node.why(
        "default/alpine kubernetes",
        "failing SearchListBreaksMusl cluster",
    )
    .mentions(&["255 bytes"]);

    node.write(FILE, "nameserver 10.200.0.53\n");
    node.sh("stop_pods");
    node.set_kubelet("clusterDNS", "[10.96.0.99]");
    node.start_pod("shop", "old", ".");
    let same_by_choice = r#".spec += {dnsPolicy: "None", dnsConfig: {nameservers: ["10.96.0.99"], searches: ["blog.svc.cluster.local", "svc.cluster.local", "cluster.local"]}}"#;
    node.start_pod("blog", "own", same_by_choice);
    node.set_kubelet("clusterDNS", "[10.96.0.10]");
    node.wait("is_healthy");
    let report = node
        .expect("warning PodResolverStale node")
        .mentions(&["10.96.0.99", "shop/old"]);
    assert_eq!(
        report.first_fix(),
        ["kubectl -n shop delete pod old --ignore-not-found"]
    );
    node.why(
        "shop/old kubernetes.default",
        "failing PodResolverStale cluster",
    );
    node.apply_first_fix(&report);
    node.expect("ok");
}

/// `far` has a client, and its DNS pod is on `near`.
pub fn a_failing_upstream_is_seen_from_a_node_without_a_dns_pod(near: &Node, far: &Node) {
    let restart = |edit: &str| {
        near.sh(&format!(
            "stop_dns; corefile '{edit}'; start_dns '.nodeName = \"{}\"'",
            near.name
        ));
        near.wait("is_healthy");
        far.wait("is_healthy; pod_resolves default/client");
    };
    near.sh("/opt/lab/upstreams");
    restart("s#/etc/resolv.conf#10.200.0.55#");
    far.expect("warning OutsideNamesFail cluster")
        .mentions(&["SERVFAIL"]);
    far.why(
        "default/client upstream.test",
        "failing OutsideNamesFail cluster",
    );
    far.why(
        "default/client upstream.test --kubeconfig /root/.kube/config",
        "failing OutsideNamesFail cluster",
    )
    .mentions(&["10.200.0.55"]);
    let elsewhere = near.why(
        "default/client upstream.test --kubeconfig /root/.kube/config",
        "unknown InspectionIncomplete undetermined",
    );
    assert!(
        elsewhere["summary"]
            .as_str()
            .unwrap()
            .contains(&format!("on its node {}", far.name)),
        "{elsewhere}"
    );
    near.sh("/opt/lab/upstreams off");
    restart("");
}
