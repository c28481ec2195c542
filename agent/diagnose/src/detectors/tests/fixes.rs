//! A fix is printed only where its preconditions hold. Each test changes a golden's facts, and
//! reads the fixes.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{diagnose, scenario::verdict_of, snapshot::Snapshot};

struct Node(Value);

struct Outcome {
    verdict: String,
    /// Of every fix of the first finding.
    commands: String,
    words: String,
}

impl Node {
    fn of(golden: &str) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../../tests/goldens")
            .join(golden)
            .join("snapshot.json");
        Self(serde_json::from_slice(&fs::read(path).unwrap()).unwrap())
    }

    #[track_caller]
    fn fact(&mut self, path: &str) -> &mut Value {
        self.0["facts"]
            .pointer_mut(path)
            .unwrap_or_else(|| panic!("no fact {path}"))
    }

    #[track_caller]
    fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
        *self.fact(path) = value.into();
        self
    }

    #[track_caller]
    fn push(mut self, path: &str, value: Value) -> Self {
        self.fact(path).as_array_mut().unwrap().push(value);
        self
    }

    /// In the snapshot's JSON text.
    #[track_caller]
    fn replace(self, old: &str, new: &str) -> Self {
        let text = self.0.to_string();
        assert!(text.contains(old), "the snapshot has no {old}");
        Self(serde_json::from_str(&text.replace(old, new)).unwrap())
    }

    fn on(self, distribution: &str) -> Self {
        self.set("/installation/read/distribution", distribution)
    }

    fn with_agent_pod(mut self, daemon_set: &str) -> Self {
        let mut pod = self.fact("/pods/read/0").clone();
        for (key, value) in [
            ("namespace", json!("kube-system")),
            ("name", json!(format!("{daemon_set}-x2x7k"))),
            ("uid", json!("agent")),
            ("hostNetwork", json!(true)),
            ("addresses", json!([])),
            ("dnsRole", Value::Null),
        ] {
            pod[key] = value;
        }
        self.push("/pods/read", pod)
    }

    fn check(&self) -> Outcome {
        let snapshot = Snapshot::read(self.0.to_string().as_bytes()).unwrap();
        let report = diagnose(&snapshot.facts, &snapshot.selection);
        let fixes = report
            .findings
            .first()
            .map_or(&[][..], |finding| &finding.fixes);
        Outcome {
            verdict: verdict_of(&report),
            commands: fixes
                .iter()
                .map(|fix| format!("{}\n", json!(fix.commands)))
                .collect(),
            words: fixes
                .iter()
                .map(|fix| format!("{} {}\n", json!(fix.summary), json!(fix.risk)))
                .collect(),
        }
    }
}

impl Outcome {
    #[track_caller]
    fn is(self, verdict: &str) -> Self {
        assert_eq!(self.verdict, verdict);
        self
    }

    #[track_caller]
    fn runs(self, text: &str) -> Self {
        assert!(
            self.commands.contains(text),
            "no {text:?} in {}",
            self.commands
        );
        self
    }

    #[track_caller]
    fn never_runs(self, text: &str) -> Self {
        assert!(
            !self.commands.contains(text),
            "{text:?} is in {}",
            self.commands
        );
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.words.contains(text), "no {text:?} in {}", self.words);
        self
    }
}

const KUBELET_VERSION: &str = "/cluster/node/read/kubeletVersion";

#[test]
fn a_pod_gets_the_port_sysctl_only_from_a_kubelet_that_is_known_to_admit_it() {
    let with = |version: &str| {
        Node::of("real-k3s-bind-denied")
            .set(KUBELET_VERSION, version)
            .check()
    };
    for old in ["v1.21.3+k3s1", "v1.9.11", "v1.20.15-gke.100"] {
        with(old)
            .never_runs("sysctls")
            .runs("runAsUser")
            .says("upgrade to kubelet 1.22");
    }
    for new in ["v1.22.0", "v1.100.1+k3s1", "v2.0.0"] {
        with(new).runs("sysctls");
    }
    let offline = Node::of("real-k3s-bind-denied").set("/cluster/node", "notCollected");
    offline
        .check()
        .never_runs("sysctls")
        .runs("runAsUser")
        .says("takes kubelet 1.22 or later");
}

#[test]
fn containerds_option_for_low_ports_is_proposed_only_where_it_exists() {
    for (version, exists) in [
        ("v1.4.8-k3s1", false),
        ("1.5.18", false),
        ("1.6.20~ds1", true),
        ("v2.0.1", true),
    ] {
        let words = Node::of("real-k3s-bind-denied")
            .set("/runtime/read/version", version)
            .check()
            .words;
        assert_eq!(
            words.contains("enable_unprivileged_ports = true"),
            exists,
            "{version}: {words}"
        );
    }
}

#[test]
fn on_minikube_kubelet_is_restarted_and_its_other_options_are_kept() {
    Node::of("real-minikube-loop")
        .check()
        .never_runs("minikube")
        .runs("systemctl restart kubelet")
        .says("--extra-config");
}

#[test]
fn a_distribution_that_starts_its_own_units_is_asked_to() {
    Node::of("kubelet-down")
        .check()
        .runs("systemctl restart kubelet");
    for (distribution, advice) in [
        ("minikube", "minikube start"),
        ("microk8s", "microk8s start"),
    ] {
        Node::of("kubelet-down")
            .on(distribution)
            .check()
            .never_runs("systemctl")
            .says(advice);
    }
}

#[test]
fn a_managed_corefile_is_changed_where_the_change_lasts() {
    let on = |distribution| Node::of("edited-aks-no-forward").on(distribution).check();
    on("kubeadm").runs("edit configmap coredns\"");
    for (distribution, advice) in [
        ("aks", "coredns-custom"),
        ("k3s", "coredns.yaml.skip"),
        ("rke2", "HelmChartConfig"),
        ("k0s", "--disable-components"),
        ("eks", "configuration values"),
        ("gke", "stubDomains"),
        ("openshift", "DNS operator"),
    ] {
        on(distribution)
            .never_runs("edit configmap coredns\"")
            .says(advice);
    }
    on("openshift").runs("oc edit dns.operator");
}

#[test]
fn a_dns_workload_that_is_reconciled_is_not_patched() {
    for distribution in ["aks", "gke", "k0s", "openshift"] {
        Node::of("bind-denied")
            .on(distribution)
            .check()
            .never_runs("patch")
            .says("reverts");
    }
}

#[test]
fn a_rendered_file_is_not_edited() {
    let node = || Node::of("cluster-dns-mismatch");
    node().check().runs("sed ");
    node()
        .set("/kernel", "6.6.58-talos")
        .check()
        .never_runs("sed ")
        .says("talosctl edit machineconfig");
    node()
        .set("/runtime/read/version", "1.7.22+bottlerocket")
        .check()
        .never_runs("sed ")
        .says("apiclient set");
    node()
        .on("openshift")
        .check()
        .never_runs("sed ")
        .says("KubeletConfig");
    let forwarding = Node::of("forwarding-disabled").set("/kernel", "6.6.58-talos");
    forwarding.check().never_runs("/etc/").says("talosctl");
}

#[test]
fn a_silent_dns_pod_beyond_an_encrypting_link_is_not_this_nodes_fault() {
    let calico = || Node::of("edited-calico-wireguard-silent-peer");
    let unknown_cni = calico()
        .replace("wireguard.cali", "kilo0")
        .replace("\"priority\":99", "\"priority\":1000");
    for node in [calico(), unknown_cni] {
        node.check()
            .is("failing DnsEndpointUnreachable undetermined")
            .never_runs("ip rule");
    }
}

#[test]
fn no_fix_sends_in_clear_text_what_a_tunnel_encrypts() {
    Node::of("vpn-rule-to-a-dead-tunnel")
        .check()
        .is("failing RouteDrops node")
        .never_runs("ip rule")
        .says("tun0");
    let route = || Node::of("vpn-route-to-the-dns-pod");
    route().check().runs("ip route flush");
    route()
        .set("/network/read/links/6/kind", "wireguard")
        .check()
        .never_runs("ip route")
        .says("wg0");
}

#[test]
fn a_cnis_routing_rule_is_left_to_its_agent() {
    let with_table = |table| Node::of("vpn-rule").replace("51820", table);
    with_table("77").check().runs("ip rule add");
    for (agent, table) in [("kube-router", "77"), ("cilium", "2005")] {
        with_table(table)
            .with_agent_pod(agent)
            .check()
            .never_runs("ip rule")
            .says("which owns the routes");
    }
}

#[test]
fn a_cnis_tc_program_is_neither_blamed_nor_removed() {
    for program in ["cali_tc_preambl", "cil_from_netdev", "handle_egress"] {
        let node =
            Node::of("lost-to-tc").replace("\"name\":null", &format!("\"name\":\"{program}\""));
        let outcome = node.check().never_runs("tc filter delete");
        assert!(!outcome.verdict.ends_with(" node"), "{}", outcome.verdict);
    }
}

#[test]
fn calicos_guard_stops_nothing_that_its_tc_program_has_marked() {
    Node::of("edited-calico-ebpf-healthy").check().is("ok");
    // A rule that is not Calico's is still found, past the guard.
    let guard = r#"-A FORWARD -m comment --comment \"cali:b3\""#;
    let blocked = Node::of("edited-calico-ebpf-healthy").replace(
        guard,
        &format!(r"-A FORWARD -p udp --sport 53 -j DROP\n{guard}"),
    );
    blocked.check().is("warning FirewallBlocks node");
}

#[test]
fn no_accept_goes_ahead_of_a_cnis_rule_or_of_encryption() {
    const REJECT: &str = "-A FORWARD -j REJECT --reject-with icmp-host-prohibited";
    let with = |rules: &str| Node::of("catch-all-reject").replace(REJECT, rules).check();
    with(REJECT).runs("-j ACCEPT");
    with(&format!(r"{REJECT}\n-A FORWARD -j KUBE-ROUTER-FORWARD"))
        .never_runs("-j ACCEPT")
        .says("skip NetworkPolicy");
    with(r#"-A FORWARD -m comment --comment \"cali:x\" -j REJECT"#)
        .never_runs("-j ACCEPT")
        .says("NetworkPolicy");
    let tunnel = json!({"index": 99, "name": "wg0", "kind": "wireguard", "up": true, "mtu": 1420, "addresses": []});
    let kill_switch = Node::of("catch-all-reject").replace(REJECT, "-A FORWARD ! -o wg0 -j REJECT");
    kill_switch
        .push("/network/read/links", tunnel)
        .check()
        .never_runs("-j ACCEPT")
        .says("wg0");
}

#[test]
fn the_work_of_a_cnis_agent_is_not_done_by_hand() {
    Node::of("no-masquerade")
        .with_agent_pod("kube-flannel-ds")
        .check()
        .never_runs("MASQUERADE")
        .says("ipMasq");
    Node::of("no-route-to-the-dns-pod")
        .with_agent_pod("kube-router")
        .check()
        .never_runs("ip route")
        .says("owns the routes");
    let broken_file = || Node::of("cni-config-invalid").replace("05-saved", "05-cilium");
    broken_file().check().runs("mv -b");
    broken_file()
        .with_agent_pod("cilium")
        .check()
        .never_runs("mv -b")
        .says("writes its configuration file");
}

#[test]
fn on_k3s_the_agent_that_owns_the_routes_is_k3s_itself() {
    let node = Node::of("real-flannel-stopped-link-deleted-b").on("k3s");
    let node = node.replace("/etc/cni/net.d", "/var/lib/rancher/k3s/agent/etc/cni/net.d");
    let node = node
        .set("/installation/read/unit/name", "k3s.service")
        .set("/cni/read/agents/read", json!(["k3s-server"]));
    node.check()
        .is("failing PodRouteMissing node")
        .runs("systemctl restart k3s");
}
