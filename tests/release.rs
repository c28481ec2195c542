//! What `scripts/release` wrote to `RELEASE`, installed as users would. Its image is `localhost/released/node53`.

use node53_tests::{Host, Node, tool};

/// What krew does with a manifest: choose the platform, fetch, verify, unpack, and link `bin`.
const KREW_INSTALL: &str = r#"cd /release; sha256sum --quiet -c SHA256SUMS
    platform=$(kubectl label --local -f node53.yaml a=b -o json | jq '.spec.platforms[] | select(.selector.matchLabels == {os: "linux", arch: "amd64"})')
    archive=$(jq -r '.uri | ltrimstr("https://downloads.test/")' <<<$platform)
    sha256sum --quiet -c <<<"$(jq -r .sha256 <<<$platform)  $archive"
    mkdir /store; tar -C /store -xf $archive; test -f /store/LICENSE
    rm /usr/local/bin/node53; ln -s /store/$(jq -r .bin <<<$platform) /usr/local/bin/kubectl-node53"#;

#[test]
fn the_client_installs_by_its_manifest_and_the_chart_from_its_archive_and_both_find_the_image() {
    let node = Node::own("release", &[]);
    node.copy_in(&std::env::var("RELEASE").unwrap(), "/release");
    node.copy(&tool("helm"), "/usr/local/bin/helm");
    node.sh(KREW_INSTALL);
    node.sh("ctr -n k8s.io images import /release/*.oci.tar");
    node.wait("is_healthy");
    let said = node.sh("kubectl node53 check $HOSTNAME 2>&1");
    assert!(
        said.contains("one pod of localhost/released/node53:") && said.contains(": ok: "),
        "{said}"
    );

    node.sh("helm install node53 /release/node53-*.tgz -n node53 --create-namespace");
    node.wait("kubectl node53 -o name --status ok | grep test-release");
    assert!(
        !node
            .sh("kubectl node53 check $HOSTNAME 2>&1")
            .contains("creating")
    );

    let materials = node.sh("jq -r '.components[].purl' /release/*.cdx.json");
    assert!(
        materials.contains("pkg:cargo/kube@") && materials.contains("pkg:deb/debian/nftables@"),
        "{materials}"
    );
    assert!(!materials.contains("proptest"));
}
