use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Corefile, Fact, Protocol, Unreadable};
use crate::known::dns::pod_selector;

pub const PROXY_NAME_LABEL: &str = "service.kubernetes.io/service-proxy-name";

/// What the API server said.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub node: Fact<NodeObject>,
    pub dns_service: Fact<DnsService>,
    pub endpoints: Fact<Vec<Endpoint>>,
    pub endpoints_changed_at: Fact<Timestamp>,
    /// From its ConfigMap, which kubelet may read only where a DNS pod runs.
    pub corefile: Fact<Corefile>,
    /// Absent while the ConfigMap is as it was made.
    pub corefile_edited_at: Fact<Timestamp>,
    /// `default/kubernetes`
    pub api_service: Fact<ServiceRecord>,
    /// Of those that every replica should know by now. The daemon does not look for it.
    pub newest_service: Fact<ServiceRecord>,
    /// Read only while the DNS Service leads to no pod.
    pub workload_faults: Fact<Vec<WorkloadFault>>,
    /// The host and the port at which all this was read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_server: Option<String>,
}

/// What keeps the DNS pods from getting to a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WorkloadFault {
    Missing { namespace: String },
    ScaledToZero { deployment: String },
    NotCreated { deployment: String, error: String },
    Unscheduled { pods: Vec<String>, why: String },
}

impl fmt::Display for WorkloadFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing { namespace } => {
                write!(
                    f,
                    "no Deployment, DaemonSet or pod in {namespace} has the label {}",
                    pod_selector(namespace)
                )
            }
            Self::ScaledToZero { deployment } => {
                write!(f, "the Deployment {deployment} is scaled to 0 replicas")
            }
            Self::NotCreated { deployment, error } => write!(
                f,
                "the Deployment {deployment} cannot create its pods: {error}"
            ),
            Self::Unscheduled { pods, why } => match &pods[..] {
                [only] => write!(f, "the DNS pod {only} is Pending on no node: {why}"),
                _ => write!(f, "{} DNS pods are Pending on no node: {why}", pods.len()),
            },
        }
    }
}

/// A Service, as cluster DNS should have it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceRecord {
    pub namespace: String,
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub created_at: Option<Timestamp>,
}

impl ServiceRecord {
    /// Whether it has an address, and no cache should still deny that it exists. kubeadm's Corefile
    /// keeps a denial for 30 s.
    pub fn is_settled(&self, now: Timestamp) -> bool {
        !self.addresses.is_empty()
            && self
                .created_at
                .is_some_and(|at| now.duration_since(at).as_secs() >= 35)
    }
}

/// The Service in front of the cluster's DNS pods, usually `kube-system/kube-dns`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DnsService {
    pub namespace: String,
    pub name: String,
    /// Empty for a headless Service.
    pub addresses: Vec<IpAddr>,
    pub spec: Fact<ServiceSpec>,
}

/// The settings of the DNS Service that decide which pods and ports its queries go to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceSpec {
    pub created_at: Option<Timestamp>,
    pub selector: BTreeMap<String, String>,
    pub ports: Vec<ServicePort>,
    /// Its `internalTrafficPolicy` is `Local`.
    pub is_node_local: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic_distribution: Option<String>,
    /// The proxy that its label hands it to, in place of kube-proxy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy_name: Option<String>,
}

/// One port of a Service, and the `targetPort` that it leads to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServicePort {
    pub name: String,
    pub protocol: Protocol,
    pub port: u16,
    /// A number, or the name of a container's port.
    pub target: String,
}

/// One backend of the DNS Service, with its pod, its node and whether it is ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub ready: bool,
    pub pod: Option<String>,
    pub node: Option<String>,
    #[serde(default, skip_serializing_if = "Hints::is_empty")]
    pub hints: Hints,
}

/// The nodes and the zones whose queries an endpoint is meant for. Only an EndpointSlice has them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hints {
    pub for_nodes: Vec<String>,
    pub for_zones: Vec<String>,
}

impl Hints {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The fields that node53 reads from this node's Node in the API server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeObject {
    pub running_in_user_namespace: Option<bool>,
    pub pod_ranges: Vec<IpNet>,
    pub kubelet_version: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
}

impl Cluster {
    pub fn unread(error: &Unreadable) -> Self {
        Self {
            node: error.fact(),
            dns_service: error.fact(),
            endpoints: error.fact(),
            endpoints_changed_at: error.fact(),
            corefile: error.fact(),
            corefile_edited_at: error.fact(),
            api_service: error.fact(),
            ..Self::default()
        }
    }
}
