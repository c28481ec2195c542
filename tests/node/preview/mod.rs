//! `preview`, against what happens when the same file is then applied.

mod corefiles;
mod policies;

use fastrand::Rng;
use node53_tests::{Host, Node, Report, setting};

/// Of each kind. `PREVIEWS=100` takes more, and `SEED` others.
const DRAWN: usize = 22;
const SEED: usize = 53;
const PODS: [(&str, &str); 3] = [("shop", "web"), ("shop", "db"), ("bank", "api")];

fn draws() -> (Rng, usize) {
    (
        Rng::with_seed(setting("SEED", SEED) as u64),
        setting("PREVIEWS", DRAWN),
    )
}

fn with_workloads(name: &str) -> Node {
    let node = Node::own(name, &[]);
    for (namespace, name) in PODS {
        node.start_pod(
            namespace,
            name,
            &format!(".metadata.labels.app = \"{name}\""),
        );
    }
    node.sh("kubectl -n shop create service clusterip web --tcp=80; kubectl label namespace shop team=shop");
    node.wait("pod_resolves bank/api");
    node
}

/// A script that succeeds if the pod gets an address for the name.
fn resolves(pod: &str, name: &str) -> String {
    format!("in_pod {pod} dig +short +time=1 +tries=2 @10.96.0.10 {name} | grep '^10[.]'")
}

/// How previews compared with what then happened.
#[derive(Default)]
struct Score {
    harmful: usize,
    harmless: usize,
    undecided: usize,
    wrong: Vec<String>,
}

impl Score {
    fn add(&mut self, file: &str, preview: &Report, has_broken: bool) {
        // It is about pods that the lab does not have.
        let is_about_later = preview["summary"]
            .as_str()
            .unwrap()
            .ends_with("no such pod runs now");
        match (preview.status(), has_broken) {
            ("unknown", _) => self.undecided += 1,
            ("failing", true) => self.harmful += 1,
            ("ok", false) => self.harmless += 1,
            ("warning", false) if is_about_later => self.harmless += 1,
            _ => self
                .wrong
                .push(format!("{file}\nbroke DNS: {has_broken}; {preview}")),
        }
    }

    fn assert_agrees(self) {
        let Self {
            harmful,
            harmless,
            undecided,
            wrong,
        } = self;
        println!(
            "{harmful} harmful and {harmless} harmless as foretold, {undecided} undecided, {} wrong",
            wrong.len()
        );
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
        assert!(harmful > 0 && harmless > 0 && undecided * 4 <= harmful + harmless);
    }
}

#[test]
fn a_kubelet_config_is_judged_against_the_cluster_and_nothing_is_written() {
    let node = Node::shared();
    let writes = node.sh("agent_writes");
    let preview = |edit: &str, verdict: &str| {
        node.report_of(&format!(
            "sed '{edit}' /var/lib/kubelet/config.yaml | node53 preview -o json -"
        ))
        .assert(verdict)
    };
    preview("", "ok");
    preview(
        "s/10.96.0.10/10.43.0.10/",
        "failing ClusterDnsMismatch node",
    )
    .mentions(&["<stdin>:13", "is at 10.96.0.10"]);
    preview(
        "s/cluster.local/corp.local/",
        "failing ClusterDomainMismatch node",
    )
    .mentions(&["<stdin>:14"]);
    preview("s/resolv.conf/stub-&/", "failing ResolverLoop node").mentions(&["<stdin>:16"]);
    preview("/resolvConf/d", "unknown InspectionIncomplete undetermined");
    preview(
        "s/10.96.0.10/169.254.20.10/",
        "unknown InspectionIncomplete undetermined",
    );
    node.report_of("k get configmaps,deployments,services -o yaml | node53 preview -o json -")
        .assert("ok");
    let as_nobody = node
        .report_of(
            "node53 preview -o json --kubeconfig /etc/kubernetes/kube-proxy.conf /opt/lab/Corefile",
        )
        .assert("ok");
    assert!(
        as_nobody["unverified"].to_string().contains("403"),
        "{}",
        *as_nobody
    );
    assert_eq!(node.sh("agent_writes"), writes);
}
