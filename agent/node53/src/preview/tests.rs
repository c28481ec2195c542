//! `tests/goldens/preview.txt.snap` holds the text of some of these.

use node53_diagnose::{preview, report::Preview};
use node53_facts::{
    Fact,
    change::{Change, LiveCluster},
};

use super::files;
use crate::publish::terminal::{page::Look, preview::render};

const COREFILE: &str = ".:53 {
    errors
    health {
        lameduck 5s
    }
    ready
    kubernetes cluster.local in-addr.arpa ip6.arpa {
        pods insecure
    }
    forward . /etc/resolv.conf
    cache 30
}
";

const DENY_ALL: &str = "apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed, namespace: shop}
spec:
  podSelector: {}
  policyTypes: [Egress]
";

fn change(name: &str, text: &str) -> Result<Change, String> {
    let mut change = Change::default();
    files::add(&mut change, name, text, "default").map_err(|error| error.to_string())?;
    Ok(change)
}

fn alone(name: &str, text: &str) -> Preview {
    preview(&change(name, text).unwrap(), &LiveCluster::default())
}

fn in_place_of(present: &str, text: &str) -> Preview {
    let live = LiveCluster {
        context: Some("prod".into()),
        corefile: Fact::Read(present.to_owned()),
        ..Default::default()
    };
    preview(&change("Corefile", text).unwrap(), &live)
}

/// The status, the reason and the place.
fn verdict(preview: &Preview) -> String {
    let root = preview
        .findings
        .first()
        .filter(|own| Some(own.reason) == preview.reason);
    root.map_or(preview.status.to_string(), |own| {
        format!("{} {} {}", preview.status, own.reason, own.subject)
    })
}

fn config_map(name: &str, key: &str, text: &str) -> String {
    let lines: String = text.lines().map(|line| format!("    {line}\n")).collect();
    format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}, namespace: kube-system}}\ndata:\n  {key}: |\n{lines}"
    )
}

#[test]
fn a_corefile_alone_has_each_fault_named_at_its_line() {
    let edits = [
        ("errors", "errors", "ok"),
        (
            "cache 30",
            "cahce 30",
            "failing CorefileInvalid Corefile:11",
        ),
        ("5s\n    }", "5s", "failing CorefileInvalid Corefile:3"),
        (
            "cluster.local",
            "cluster.locl",
            "failing ClusterDomainMismatch Corefile:7",
        ),
        (
            "cluster.local",
            "k8s.corp",
            "warning ClusterDomainMismatch Corefile:7",
        ),
        ("    ready\n", "", "warning DnsPodNotReady Corefile:1"),
        (
            "/etc/resolv.conf",
            "127.0.0.53",
            "failing ResolverLoop Corefile:10",
        ),
        ("/etc/resolv.conf", "192.0.2.53", "ok"),
        (
            "cache 30",
            "hosts {\n}",
            "failing ClusterZoneNotServed Corefile:11",
        ),
    ];
    let mut text = String::new();
    for (old, new, wanted) in edits {
        let judged = alone("Corefile", &COREFILE.replace(old, new));
        assert_eq!(verdict(&judged), wanted, "{new}");
        text += &(render(&judged, Look::PLAIN) + "\n");
    }
    text += &render(&alone("closed.yaml", DENY_ALL), Look::PLAIN);
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/goldens");
    insta::with_settings!({snapshot_path => folder, prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("preview.txt", text);
    });
}

#[test]
fn what_depends_on_the_cluster_is_no_outage_without_one() {
    let with = |old: &str, new: &str| verdict(&alone("f", &COREFILE.replace(old, new)));
    assert_eq!(with(".:53", ".:5353"), "ok");
    assert_eq!(
        with("/etc/resolv.conf", "10.96.0.10"),
        "warning ResolverLoop f:10"
    );
    assert_eq!(
        with("/etc/resolv.conf", "192.0.2.1:853"),
        "warning UpstreamUnreachable f:10"
    );
    assert_eq!(with("/etc/resolv.conf", "tls://192.0.2.1:853"), "ok");
    assert_eq!(
        with(". /etc/resolv.conf", "192.0.2.1 192.0.2.2"),
        "warning CorefileForwardMissing f:10"
    );
}

#[test]
fn only_what_is_new_to_the_cluster_is_an_outage_or_a_doubt() {
    let with = |old: &str, new: &str| COREFILE.replace(old, new);
    let (custom, elsewhere) = (
        with("errors", "kubenodes"),
        with("/etc/resolv.conf", "192.0.2.53"),
    );
    assert_eq!(
        verdict(&in_place_of(&custom, &custom)),
        "warning CorefileInvalid Corefile:2"
    );
    assert_eq!(verdict(&in_place_of(COREFILE, &elsewhere)), "unknown");
    assert_eq!(
        verdict(&in_place_of(&elsewhere, &elsewhere.replace("30", "60"))),
        "ok"
    );
    let stub = format!("{COREFILE}corp.test {{\nforward . 192.0.2.1\n}}");
    assert_eq!(verdict(&in_place_of(COREFILE, &stub)), "ok");
    assert!(
        in_place_of(&stub, COREFILE)
            .summary
            .contains("knows corp.test")
    );
    assert_eq!(
        in_place_of(&with("cluster.local", "cluster.locl"), COREFILE)
            .status
            .to_string(),
        "warning"
    );
}

#[test]
fn a_line_is_the_files_own_however_the_objects_are_kept() {
    let broken = COREFILE.replace("cache", "cahce");
    let yaml = format!(
        "# from a chart\n---\nkind: Service\n---\n{}",
        config_map("coredns", "Corefile", &broken)
    );
    let object = serde_json::json!({"kind": "ConfigMap", "metadata": {"name": "coredns"}, "data": {"Corefile": broken}});
    let list = serde_json::json!({"kind": "List", "items": [{"kind": "Secret"}, object]});
    let kept = [
        (yaml.clone(), 20),
        (format!("\u{feff}{}", yaml.replace('\n', "\r\n")), 20),
        (format!("{{\"kind\": \"Secret\"}}\n\n{object}"), 3),
        (format!("\n{list}"), 2),
    ];
    for (text, line) in kept {
        let judged = alone("all", &text);
        assert_eq!(
            (verdict(&judged), judged.passed_over),
            (format!("failing CorefileInvalid all:{line}"), 1),
            "{text}"
        );
    }
}

#[test]
fn imports_and_other_servers_are_judged_as_what_they_are() {
    let custom =
        |key: &str, text: &str| verdict(&alone("f", &config_map("coredns-custom", key, text)));
    assert_eq!(
        custom("corp.server", "corp.test:53 {\nforward . 192.0.2.1\n}"),
        "ok"
    );
    assert_eq!(
        custom("corp.override", "log\ncache 5"),
        "failing CorefileInvalid f:7"
    );
    let cache = "cluster.local:53 {\nbind 169.254.20.10\nforward . __PILLAR__CLUSTER__DNS__\n}";
    assert_eq!(
        verdict(&alone(
            "f",
            &config_map("node-local-dns", "Corefile", cache)
        )),
        "ok"
    );
}

#[test]
fn a_policy_alone_is_a_warning_or_a_doubt() {
    let allowing = |peer: &str| {
        verdict(&alone(
            "f",
            &format!("{DENY_ALL}  egress:\n  - to: [{peer}]\n"),
        ))
    };
    assert_eq!(
        verdict(&alone("f", DENY_ALL)),
        "warning NetworkPolicyDenies f:6"
    );
    assert_eq!(
        verdict(&alone("f", &DENY_ALL.replace("Egress", "Ingress"))),
        "ok"
    );
    assert_eq!(allowing("{namespaceSelector: {}}"), "ok");
    assert_eq!(
        allowing("{podSelector: {matchLabels: {k8s-app: kube-dns}}}"),
        "warning NetworkPolicyDenies f:7"
    );
    assert_eq!(
        allowing("{ipBlock: {cidr: 10.96.0.10/32}}"),
        "warning NetworkPolicyDenies f:7"
    );
    assert_eq!(
        allowing("{namespaceSelector: {matchLabels: {name: kube-system}}}"),
        "unknown"
    );
    let two_names = "{namespaceSelector: {matchLabels: {name: dns}}}, {namespaceSelector: {matchLabels: {name: db}}}";
    assert_eq!(allowing(two_names), "unknown");
    assert_eq!(
        allowing("{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: db}}}"),
        "warning NetworkPolicyDenies f:7"
    );
    let calico = "apiVersion: projectcalico.org/v3\nkind: GlobalNetworkPolicy\nmetadata: {name: all}\nspec: {selector: all(), types: [Egress]}";
    assert_eq!(
        verdict(&alone("f", calico)),
        "warning NetworkPolicyDenies f:4"
    );
}

#[test]
fn what_a_kubelet_config_leaves_out_counts_only_if_it_is_the_whole_one() {
    let config = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nclusterDomain: cluster.local\n";
    assert_eq!(verdict(&alone("f", config)), "warning ClusterDnsUnset f:1");
    assert_eq!(verdict(&alone("10-domain.conf", config)), "ok");
    assert_eq!(
        verdict(&alone("f", &format!("{config}clusterDNS: 10.96.0.10"))),
        "failing KubeletDown f:4"
    );
}

#[test]
fn a_broken_file_gets_its_line_and_its_cause() {
    let cause = |text: &str| change("f", text).err().unwrap();
    assert_eq!(cause("# nothing\n---\n"), "it is empty");
    assert!(
        cause(&DENY_ALL.replace("Egress", "egress")).ends_with("other than Ingress and Egress")
    );
    assert_eq!(
        cause("Dear all,\nhello"),
        "line 1 starts neither a Corefile nor a Kubernetes object"
    );
    assert!(
        cause("kind: A\n---\nkind: B\n  name: [").starts_with("it is not valid YAML at line 4")
    );
    assert_eq!(
        cause(&DENY_ALL.replace("[Egress]", "Egress")),
        "the NetworkPolicy on line 1 has a spec that the API server would refuse"
    );
}
