//! The CNIs that enforce policy where no rule shows it, and how each is made to give its verdict.

/// Whose reading of network policies holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Engine {
    /// As Kubernetes describes them.
    Standard,
    /// It judges egress before a Service's address is translated.
    Aws,
    Calico,
    /// No address range matches a pod.
    Cilium,
}

/// The part of a CNI that drops packets in eBPF or Open vSwitch.
#[derive(Debug)]
pub struct Enforcer {
    /// Its provider's.
    pub name: &'static str,
    pub title: &'static str,
    pub engine: Engine,
    /// The API group that shows it in a cluster.
    pub api_group: &'static str,
    /// What `kubectl get` lists its policies by, beside NetworkPolicies.
    pub policy_resources: &'static [&'static str],
    pub verdict_command: VerdictCommand,
    /// Its agent passes on the queries of pods whose policy has DNS rules.
    pub proxies_dns: bool,
}

/// A command that shows what an enforcer drops, or why.
#[derive(Debug)]
pub enum VerdictCommand {
    OnNode(&'static str),
    InAgentPod(&'static str),
}

pub const CILIUM: Enforcer = Enforcer {
    name: "cilium",
    title: "Cilium",
    engine: Engine::Cilium,
    api_group: "cilium.io",
    policy_resources: &["ciliumnetworkpolicies", "ciliumclusterwidenetworkpolicies"],
    verdict_command: VerdictCommand::InAgentPod("timeout 20 cilium monitor --type drop"),
    proxies_dns: true,
};

pub const CALICO: Enforcer = Enforcer {
    name: "calico",
    title: "Calico",
    engine: Engine::Calico,
    api_group: "crd.projectcalico.org",
    policy_resources: &[
        "networkpolicies.crd.projectcalico.org",
        "globalnetworkpolicies.crd.projectcalico.org",
    ],
    verdict_command: VerdictCommand::InAgentPod("calico-node -bpf counters dump"),
    proxies_dns: false,
};

/// It writes its log only with `--enable-policy-event-logs`.
pub const AWS: Enforcer = Enforcer {
    name: "aws-vpc",
    title: "AWS's policy agent",
    engine: Engine::Aws,
    api_group: "networking.k8s.aws",
    policy_resources: &["policyendpoints"],
    verdict_command: VerdictCommand::OnNode(
        "grep DENY /var/log/aws-routed-eni/network-policy-agent.log | tail -n 30",
    ),
    proxies_dns: false,
};

pub const OVN: Enforcer = Enforcer {
    name: "ovn-kubernetes",
    title: "OVN",
    engine: Engine::Standard,
    api_group: "k8s.ovn.org",
    policy_resources: &["egressfirewalls"],
    verdict_command: VerdictCommand::InAgentPod("ovn-nbctl find acl action=drop"),
    proxies_dns: false,
};

pub const ANTREA: Enforcer = Enforcer {
    name: "antrea",
    title: "Antrea",
    engine: Engine::Standard,
    api_group: "crd.antrea.io",
    policy_resources: &[
        "networkpolicies.crd.antrea.io",
        "clusternetworkpolicies.crd.antrea.io",
    ],
    verdict_command: VerdictCommand::InAgentPod("antctl get networkpolicy"),
    proxies_dns: false,
};

/// Of two on one node, the earlier enforces policy, and the other only connects the pods.
pub const ENFORCERS: [&Enforcer; 5] = [&CILIUM, &CALICO, &ANTREA, &OVN, &AWS];

impl Enforcer {
    /// By the API groups that a cluster has.
    pub fn of_api_groups(groups: &[impl AsRef<str>]) -> Option<&'static Self> {
        let is_installed = |own: &&Self| groups.iter().any(|group| group.as_ref() == own.api_group);
        ENFORCERS.into_iter().find(is_installed)
    }
}
