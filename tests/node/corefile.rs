//! A CoreDNS that runs and is ready, with a Corefile that spoils some names or its next start.

use node53_tests::{Host, Node};

const EXTRAS: &str = r"s/^ *reload$/reload 2s 1s/
s/^ *loop$/hosts {\n192.0.2.7 pinned.test\nfallthrough\n}\nrewrite name regex alias\\.test upstream.test\nacl closed.shop.svc.cluster.local {\nblock\n}/";

#[test]
fn a_line_is_named_only_for_the_names_that_it_spoils_and_a_refused_edit_is_a_warning() {
    let node = Node::shared().with_client();
    node.stop_dns();
    node.change(
        &format!("corefile '{EXTRAS}'; start_dns; kubectl create namespace shop || true; kubectl -n shop create service clusterip closed --tcp=80"),
        "kubectl -n shop delete service closed",
    );
    node.expect_healthy();
    node.why("default/client pinned.test.", "ok");
    node.why(
        "default/client closed.shop.svc.cluster.local.",
        "failing ClusterZoneNotServed cluster",
    )
    .mentions(&["acl on line"]);
    node.write(
        "/run/lab/pods.conf",
        "nameserver 10.96.0.10\noptions timeout:1 attempts:1\n",
    );
    let by_glibc = |name: &str| {
        node.try_sh(&format!("in_pod default/client unshare -m sh -c 'mount --bind /run/lab/pods.conf /etc/resolv.conf; getent -s dns ahosts {name}'")).is_ok()
    };
    assert_eq!(
        ["upstream.test.", "alias.test."].map(by_glibc),
        [true, false]
    );
    node.why(
        "default/client alias.test.",
        "failing ResolverLibraryFails cluster",
    )
    .mentions(&["under another name"]);

    // A change of the pod makes kubelet write the volume at once.
    let edit = |script: &str| {
        node.sh(&format!("corefile '{EXTRAS}\n{script}'"));
    };
    let logged = |text: &str| {
        node.wait(&format!(
            "k annotate --overwrite pods -l k8s-app=kube-dns at=$RANDOM; sleep 1; dns_logs '{text}'"
        ))
    };
    edit("s/cache 30/cache -30/");
    logged("reload failed");
    node.wait("is_healthy");
    node.expect("warning CorefileReloadFailed cluster")
        .mentions(&["plugin/cache"]);
    edit("s/max_concurrent 1000/except upstream.test/");
    logged("Reloading complete");
    node.expect_healthy();
    node.why(
        "default/client upstream.test.",
        "failing CorefileForwardMissing cluster",
    )
    .mentions(&["has except upstream.test"]);
    edit(r"s/cache 30/template ANY ANY upstream.test {\nrcode NXDOMAIN\n}/");
    node.wait("k annotate --overwrite pods -l k8s-app=kube-dns at=$RANDOM; in_pod default/client dig +time=1 +tries=1 @10.96.0.10 upstream.test | grep NXDOMAIN");
    node.why(
        "default/client upstream.test.",
        "failing NameResolvesOnNodeOnly cluster",
    )
    .mentions(&["template on line"]);
}
