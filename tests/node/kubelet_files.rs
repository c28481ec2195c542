//! node53 must conclude from kubelet's flags and files what the real kubelet does.

use node53_tests::{Host, Node};

const REAL: &str = "kubectl get --raw /api/v1/nodes/$HOSTNAME/proxy/configz | jq -ec '.kubeletconfig | [.resolvConf, .clusterDNS, .clusterDomain // \"\"]'";
const OURS: &str = "node53 snapshot --no-probes --offline | jq -c '.facts.kubelet.read | [.resolvConf, .clusterDns, .clusterDomain] | map(.value)'";
const SET_UP: &str = r#"
C=/var/lib/kubelet/config.yaml D=/etc/kubelet.d flags=
rm -rf $D $C; mkdir -p $D/sub; cp /opt/lab/kubelet.yaml $C
drop_in() { { head -n 2 /opt/lab/kubelet.yaml; echo "$2"; } >$D/$1; }
"#;
const RESTART: &str = r#"
unit kubelet "/usr/bin/kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --config=$C $flags"
systemctl daemon-reload; systemctl restart kubelet
"#;

#[test]
fn kubelet_and_node53_agree_on_its_settings() {
    let node = Node::shared();
    node.change("", &format!("{SET_UP}{RESTART}"));
    for (edit, ignored) in [
        (
            r"{ printf '\xef\xbb\xbf# saved elsewhere\n'; sed 's/^clusterDomain.*/clusterDomain:\t\x22a.test\x22 # note/; s/^clusterDNS.*/clusterDNS:\n- 10.96.0.11\n- fd00::a/' $C
            printf 'resolvconf: /misspelt\nunknown: 1'; } | sed 's/$/\r/' >$D/real; ln -sf $D/real $C",
            "config.yaml:29",
        ),
        (
            r"sed -i 's#^resolvConf.*#resolvConf: ../relative.conf#' $C; printf 'clusterDomain: twice.test\n---\nclusterDNS: [10.0.0.1]\n' >>$C",
            "config.yaml:28",
        ),
        (
            r#"flags="--config-dir $D"; drop_in 10.conf 'clusterDNS: [10.0.0.1]'; drop_in 9.conf 'clusterDNS: [10.0.0.9]'
            drop_in sub/1.conf 'resolvConf: /deep'; drop_in z.conf.bak 'clusterDomain: backup'
            echo '{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "clusterDomain": "json.test"}' >$D/20.conf"#,
            "z.conf.bak",
        ),
        (
            "flags='--cluster_dns 10.0.0.1,10.0.0.2 --cluster-dns=10.0.0.3 --resolv_conf=/a --resolv-conf /b --cluster-domain='",
            "",
        ),
    ] {
        node.sh(&format!("{SET_UP}{edit}{RESTART}"));
        let real = node.wait(REAL);
        assert_eq!(node.sh(OURS), real, "{edit}");
        let report = node.check("--no-probes --offline --only resolver");
        let mut remarks = report
            .findings()
            .iter()
            .filter(|finding| finding["reason"] == "ConfigIgnored");
        assert_eq!(
            remarks.any(|remark| remark["subject"].as_str().unwrap().ends_with(ignored)),
            !ignored.is_empty(),
            "{report}"
        );
    }
}
