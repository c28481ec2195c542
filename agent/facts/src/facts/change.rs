//! What `preview` reads: a change that is about to be made, and the cluster as it is. None of it
//! goes into a snapshot.

use std::{collections::BTreeMap, fmt};

use serde_json::Value;

use super::{
    DnsService, Fact, Kubelet, PodStatus,
    client::{Labels, PodSpec, Policies, Policy},
};

/// A line of one of the user's files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    pub file: String,
    pub line: usize,
}

/// A text in one of those files: all of it, a document, or a value of a ConfigMap.
#[derive(Clone, Debug, Default)]
pub struct Excerpt {
    pub start: Place,
    /// Each of its lines is a line of the file, which is not so for a quoted string.
    pub has_own_lines: bool,
    pub text: String,
}

/// Everything in the files that bears on cluster DNS.
#[derive(Default)]
pub struct Change {
    pub corefiles: Vec<ProposedCorefile>,
    /// Files for the Corefile's `import`, by name, as k3s and AKS take them from `coredns-custom`.
    pub imports: Vec<(String, Excerpt)>,
    pub kubelet_configs: Vec<ProposedKubeletConfig>,
    pub policies: Vec<ProposedPolicy>,
    /// The pods of the workloads that come with the change. They only give it context.
    pub pods: Vec<PodSpec>,
    /// Of the DNS pods, if their workload is among those.
    pub dns_template: Option<PodStatus>,
    pub namespace_labels: BTreeMap<String, Labels>,
    /// How many documents are of the kinds above, and how many are not.
    pub judged: usize,
    pub passed_over: usize,
}

/// A Corefile, by itself or in its ConfigMap.
pub struct ProposedCorefile {
    pub excerpt: Excerpt,
    /// False for some other CoreDNS, of which it only matters that it starts.
    pub is_cluster_dns: bool,
}

/// A KubeletConfiguration.
pub struct ProposedKubeletConfig {
    pub excerpt: Excerpt,
    pub object: Value,
    /// A drop-in, or kubeadm's input: what it leaves out is set elsewhere.
    pub is_partial: bool,
}

/// A network policy of any kind, with where its rules for each direction stand.
pub struct ProposedPolicy {
    pub policy: Policy,
    pub egress: Place,
    pub ingress: Place,
}

/// The cluster that the change is for. Only what the change calls for is collected.
#[derive(Default)]
pub struct LiveCluster {
    /// The kubeconfig's; `None` where no API server answered.
    pub context: Option<String>,
    pub dns_service: Fact<DnsService>,
    pub corefile: Fact<String>,
    /// One node's settings, as its kubelet reports them.
    pub kubelet: Fact<Kubelet>,
    /// One of the DNS pods.
    pub dns_pod: Fact<PodStatus>,
    /// Those that have a Service.
    pub service_namespaces: Fact<Vec<String>>,
    /// With the pods that they could select.
    pub policies: Fact<(Policies, Vec<PodSpec>)>,
    pub policy_groups: Vec<String>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl Excerpt {
    /// A whole file.
    pub fn whole(file: &str, text: &str) -> Self {
        let start = Place {
            file: file.to_owned(),
            line: 1,
        };
        Self {
            start,
            has_own_lines: true,
            text: text.to_owned(),
        }
    }

    /// Where its line of this number stands.
    pub fn place(&self, line: usize) -> Place {
        let below = if self.has_own_lines {
            line.saturating_sub(1)
        } else {
            0
        };
        Place {
            line: self.start.line + below,
            ..self.start.clone()
        }
    }
}

impl Change {
    /// Whether it touches the Corefile of cluster DNS.
    pub fn has_corefile(&self) -> bool {
        !self.imports.is_empty() || self.corefiles.iter().any(|own| own.is_cluster_dns)
    }
}
