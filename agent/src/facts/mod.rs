//! What was seen on the node, or why it could not be. Plain data: no I/O and no judgement.
//!
//! These types are also the snapshot format. A new field needs `#[serde(default)]`; any other change needs a new
//! format version and a migration in `snapshot.rs`.

mod cluster;
mod cni;
mod fact;
mod installation;
mod kernel;
mod kubelet;
mod network;
mod pods;
mod probes;
mod processes;
mod resolver;
mod rules;
mod runtime;
mod sockets;

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    cluster::*, cni::*, fact::*, installation::*, kernel::*, kubelet::*, network::*, pods::*, probes::*, processes::*,
    resolver::*, rules::*, runtime::*, sockets::*,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    pub collected_at: Timestamp,
    pub node_name: String,
    pub kernel: String,
    pub agent_is_root: bool,
    /// When the node's init process started.
    pub booted_at: Option<Timestamp>,
    pub placement: Placement,
    pub installation: Fact<Installation>,
    /// When kubelet got its credentials; absent on a host that has joined no cluster.
    pub joined_at: Fact<Timestamp>,
    pub kubelet_process: Fact<Component>,
    pub runtime_process: Fact<Component>,
    pub proxy_process: Fact<Component>,
    /// kube-proxy is installed as a systemd unit, and not run as a pod.
    pub proxy_unit_exists: bool,
    pub prerequisites: Fact<Prerequisites>,
    pub kubelet: Fact<Kubelet>,
    pub proxy: Fact<Proxy>,
    pub runtime: Fact<Runtime>,
    pub runtime_config: Fact<RuntimeConfig>,
    pub pods: Fact<Vec<Pod>>,
    pub dns_pods: Fact<Vec<DnsPod>>,
    /// Corefiles of DNS pods that kubelet has accepted and that have no sandbox yet.
    pub waiting_dns_pods: Vec<Corefile>,
    /// Port 53, and the other ports that host-network DNS pods want.
    pub sockets: Fact<Vec<Socket>>,
    /// `net.ipv4.ip_unprivileged_port_start` in the node's network; absent before Linux 4.11.
    pub port_start: Fact<u16>,
    pub network: Fact<Network>,
    pub cni: Fact<Cni>,
    pub resolver: Fact<Resolver>,
    pub sysctls: Fact<Sysctls>,
    pub cluster: Cluster,
    /// Absent when probing is switched off.
    pub probes: Fact<Vec<Probe>>,
    /// Those that have tables.
    #[serde(default)]
    pub firewall_backends: Fact<Vec<Backend>>,
    /// Read only after a failed probe, and at most once a minute.
    pub rules: Fact<Arc<Rules>>,
    /// Conntrack's flows to DNS pods that were gone when it was read.
    pub stale_flows: Fact<Vec<DnsFlow>>,
}

impl Facts {
    pub fn runs_kube_proxy(&self) -> bool {
        self.proxy_process.get().is_some()
            || (self.distribution().is_one_process() && self.kubelet_process.get().is_some())
    }

    pub fn distribution(&self) -> Distribution {
        self.installation.get().map(|installation| installation.distribution).unwrap_or_default()
    }

    /// Records that the node itself is out of sight, so that nothing about it passes for absent.
    pub fn lose_node(&mut self, error: &Unreadable) {
        *self = Self {
            collected_at: self.collected_at,
            node_name: std::mem::take(&mut self.node_name),
            kernel: std::mem::take(&mut self.kernel),
            agent_is_root: self.agent_is_root,
            booted_at: None,
            placement: Placement::default(),
            installation: error.fact(),
            joined_at: error.fact(),
            kubelet_process: error.fact(),
            runtime_process: error.fact(),
            proxy_process: error.fact(),
            proxy_unit_exists: false,
            prerequisites: error.fact(),
            kubelet: error.fact(),
            proxy: error.fact(),
            runtime: error.fact(),
            runtime_config: error.fact(),
            pods: error.fact(),
            dns_pods: error.fact(),
            waiting_dns_pods: Vec::new(),
            sockets: error.fact(),
            port_start: error.fact(),
            network: error.fact(),
            cni: error.fact(),
            resolver: error.fact(),
            sysctls: error.fact(),
            cluster: Cluster::default(),
            probes: error.fact(),
            firewall_backends: error.fact(),
            rules: Fact::Absent,
            stale_flows: Fact::Absent,
        };
    }
}

/// Where the node lies, seen from the host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    /// A process inside the node, when the node's namespaces are not the host's.
    pub enter_through: Option<i32>,
    pub own_user_namespace: bool,
    pub own_pid_namespace: bool,
    pub own_network: bool,
    /// The non-root user who runs the node, unless `--kubelet-user` vouches for them.
    pub untrusted_owner: Option<u32>,
}
