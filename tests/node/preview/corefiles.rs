//! Edits of the stock Corefile, two at a time.

use node53_tests::Host;

use super::{Score, draws, resolves, with_workloads};

/// Scripts for sed, good and bad.
const EDITS: &[&str] = &[
    "s/cache 30/cahce 30/",
    "s/cache 30/cache 0/",
    "s/cache 30/cache 300/",
    r"s/cache 30/&\ncache 60/",
    r"s/cache 30/& {\nprefetch 10 1m\nserve_stale\n}/",
    r"s/cache 30/& {\ndisable success cluster.local\n}/",
    "s/cache 30/& { prefetch 10 }/",
    "/lameduck/{n;d}",
    "s/lameduck 5s/lameduck 5/",
    "s/lameduck 5s/lameduck 1s/",
    "/^ *ready$/d",
    "s/^ *ready$/ready :8182/",
    "/^ *health/,/}/d",
    "/^ *loadbalance$/d",
    "/prometheus/d",
    "s/cluster.local/cluster.locl/",
    "s/cluster.local/& corp.local/",
    "/^ *kubernetes/,/}/d",
    "s/pods insecure/pods verified/",
    "s/pods insecure/pods secure/",
    "s/pods insecure/upstream/",
    "s/pods insecure/namespaces default kube-system/",
    "s/pods insecure/namespaces default kube-system shop/",
    "s/ttl 30/ttl 7200/",
    "s/^.:53/.:5353/",
    "s/^.:53/cluster.local:53/",
    "s/^ *loop$/bind 127.0.0.1/",
    "/^ *forward/,/}/d",
    "s#/etc/resolv.conf#127.0.0.1#",
    "s#/etc/resolv.conf#10.96.0.10#",
    "s#/etc/resolv.conf#10.200.0.1#",
    "s#/etc/resolv.conf#10.200.0.9#",
    "s#/etc/resolv.conf#dns.corp.test#",
    "s#forward . #forward #",
    "s/max_concurrent 1000/policy sequential/",
    "s/max_concurrent 1000/policy first/",
    "s/^ *loop$/proxy . 10.200.0.1/",
    "s/^ *loop$/multisocket/",
    r"s/^ *loop$/hosts {\n10.0.0.7 pinned.test\n}/",
    r"s/^ *loop$/hosts {\n10.0.0.7 pinned.test\nfallthrough\n}/",
    r"s/^ *loop$/template ANY AAAA {\nrcode NOERROR\n}/",
    r"s/^ *loop$/template IN A {\nrcode NXDOMAIN\n}/",
    r"s/^ *loop$/template IN A ads.test {\nrcode NXDOMAIN\n}/",
    r"s/^ *loop$/acl {\nblock\n}/",
    "s/^ *loop$/rewrite name old.test web.shop.svc.cluster.local/",
    "s/^ *loop$/rewrite name suffix .cluster.local .corp.local/",
    r"1i corp.test:53 {\nforward . 10.200.0.1\n}",
    r"1i svc.cluster.local:53 {\nforward . 10.200.0.1\n}",
    r"1i .:53 {\nforward . 10.200.0.1\n}",
];

const HARMLESS: &[&str] = &[
    "",
    "s/^ *errors$/&\\nlog/",
    "s/^ *reload$/reload 10s/",
    "1i # for the whole cluster",
    r"s/$/\r/",
];

#[test]
fn what_it_says_of_an_edited_corefile_is_what_then_happens() {
    let (node, (mut rng, count)) = (with_workloads("corefiles"), draws());
    let mut edits = EDITS.to_vec();
    rng.shuffle(&mut edits);
    edits.truncate(count);
    let previews: Vec<_> = edits
        .into_iter()
        .map(|edit| {
            let script = format!("{edit}\n{}", rng.choice(HARMLESS).unwrap());
            let manifest = format!("sed '{script}' /opt/lab/Corefile | k create configmap coredns --from-file Corefile=/dev/stdin --dry-run=client -o yaml");
            (node.report_of(&format!("{manifest} | node53 preview -o json -")), script)
        })
        .collect();
    let works = [
        "dns_is_ready".to_owned(),
        "curl -sf -m 2 $(dns_pod .status.podIP):8080/health".to_owned(),
        resolves("bank/api", "kubernetes.default.svc.cluster.local"),
        resolves("bank/api", "web.shop.svc.cluster.local"),
        resolves("bank/api", "any.wild.test"),
    ];
    let mut score = Score::default();
    for (preview, script) in previews {
        node.sh(&format!("stop_dns; corefile '{script}'; start_dns"));
        node.wait("dns_is_ready || dns_has_exited || dns_is_unready");
        score.add(&script, &preview, node.try_sh(&works.join("\n")).is_err());
    }
    score.assert_agrees();
}
