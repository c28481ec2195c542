//! What was seen on the node, or why it could not be. Plain data: no I/O and no judgement.
//!
//! These types are also the snapshot format. A new `Fact` field reads as not collected from an old
//! snapshot, and any other new field needs `#[serde(default)]`. Any other change needs a new
//! version and a migration in `node53_diagnose::snapshot`.

pub mod change;
pub mod client;
mod cluster;
mod cni;
mod corefile;
mod data_plane;
mod datapath;
mod fact;
mod installation;
mod kernel;
mod kubelet;
mod latencies;
mod library;
mod lifecycle;
mod network;
mod next_boot;
mod pods;
mod probes;
mod processes;
mod resolver;
mod rules;
mod runtime;
mod sockets;
mod trace;
mod traffic;
mod unreadable;

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    cluster::*, cni::*, corefile::*, data_plane::*, datapath::*, fact::*, installation::*,
    kernel::*, kubelet::*, latencies::*, library::*, lifecycle::*, network::*, next_boot::*,
    pods::*, probes::*, processes::*, resolver::*, rules::*, runtime::*, sockets::*, trace::*,
    traffic::*, unreadable::*,
};

/// Everything that one round read or measured on the node: the input of a diagnosis.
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
    /// While `pods` is unreadable: those that the daemon last saw. They only lend their networks to
    /// probes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_pods: Vec<Pod>,
    pub dns_pods: Fact<Vec<DnsPod>>,
    /// Corefiles of DNS pods that kubelet has accepted and that have no sandbox yet.
    pub waiting_dns_pods: Vec<Corefile>,
    #[serde(default)]
    pub pending_pods: Vec<PendingPod>,
    /// The daemon reads these on a sign of trouble, and else rarely.
    pub lifecycles: Fact<Vec<Lifecycle>>,
    /// From kubelet's log, while a pod is pending.
    pub sync_errors: Fact<Vec<SyncError>>,
    /// While sandboxes fail: a copy of runc or crun on the runtime's path that cannot be executed.
    pub unrunnable_runc: Fact<String>,
    /// The resolv.conf of an ordinary pod in kube-system, where kubelet's own settings cannot be
    /// read.
    pub system_pod_resolv_conf: Fact<ResolvConf>,
    /// Port 53, and the other ports that host-network DNS pods want.
    pub sockets: Fact<Vec<Socket>>,
    /// `net.ipv4.ip_unprivileged_port_start` in the node's network; absent before Linux 4.11.
    pub port_start: Fact<u16>,
    pub network: Fact<Network>,
    pub cni: Fact<Cni>,
    pub resolver: Fact<Resolver>,
    /// Read only after a name has failed.
    pub domain_routes: Fact<Vec<DomainRoute>>,
    pub sysctls: Fact<Sysctls>,
    /// The daemon reads it rarely.
    pub next_boot: Fact<NextBoot>,
    pub cluster: Cluster,
    /// Not collected when probing is switched off.
    pub probes: Fact<Vec<Probe>>,
    /// By name: the last error that a DNS pod here has logged for one that a probe failed to get.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub logged_errors: BTreeMap<String, String>,
    /// The setting of that name.
    #[serde(default)]
    pub probe_names: Vec<String>,
    /// By UID, for pods whose resolv.conf looks out of date.
    #[serde(default)]
    pub dns_policies: BTreeMap<String, Fact<String>>,
    /// Those that have tables.
    pub firewall_backends: Fact<Vec<Backend>>,
    /// What the daemon did not ask, because of how it went before.
    #[serde(default)]
    pub left_out: Vec<LeftOut>,
    /// Read only after a failed probe.
    pub datapath: Fact<Datapath>,
    /// Read only after a failed probe, and only of a data plane that can be asked.
    pub data_plane: Fact<DataPlaneState>,
    /// A few of the other nodes, where a DNS pod runs here.
    pub peers: Fact<Vec<Peer>>,
    /// Read after a failed probe, or for the other nodes' way to a DNS pod, and rarely.
    pub rules: Fact<Arc<Rules>>,
    /// Conntrack's flows to a DNS Service, less those whose receiver was an endpoint when they were
    /// read; and those to a DNS pod here whose client had no route.
    pub dns_flows: Fact<Vec<DnsFlow>>,
    /// The daemon's reaches back over several rounds.
    pub traffic: Fact<Traffic>,
}

impl Facts {
    pub fn runs_kube_proxy(&self) -> bool {
        self.proxy_process.get().is_some()
            || (self.distribution().is_one_process() && self.kubelet_process.get().is_some())
    }

    pub fn distribution(&self) -> Distribution {
        self.installation
            .get()
            .map(|installation| installation.distribution)
            .unwrap_or_default()
    }

    pub fn pod(&self, uid: &str) -> Option<&Pod> {
        let dns_pods = self.dns_pods.iter().map(|dns| &dns.pod);
        self.last_known_pods()
            .iter()
            .chain(dns_pods)
            .find(|pod| pod.uid == uid)
    }

    pub fn last_known_pods(&self) -> &[Pod] {
        self.pods.get().unwrap_or(&self.earlier_pods)
    }

    pub fn unit_file(&self, unit: &Unit) -> Option<UnitFile> {
        self.lifecycles
            .iter()
            .find_map(|lifecycle| match &lifecycle.host {
                RunAs::Unit(own) if own.user == unit.user && own.stem() == unit.stem() => {
                    lifecycle.unit_file
                }
                _ => None,
            })
    }

    /// The cluster's DNS Service, if it could be read.
    pub fn dns_service(&self) -> Option<&DnsService> {
        self.cluster.dns_service.get()
    }

    /// `None` for the node itself.
    pub fn sender_of(&self, probe: &Probe) -> Option<&Pod> {
        self.pod(probe.question.pod_uid.as_ref()?)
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
            earlier_pods: Vec::new(),
            dns_pods: error.fact(),
            waiting_dns_pods: Vec::new(),
            pending_pods: Vec::new(),
            lifecycles: Fact::NotCollected,
            sync_errors: Fact::NotCollected,
            unrunnable_runc: Fact::NotCollected,
            system_pod_resolv_conf: error.fact(),
            sockets: error.fact(),
            port_start: error.fact(),
            network: error.fact(),
            cni: error.fact(),
            resolver: error.fact(),
            domain_routes: Fact::NotCollected,
            sysctls: error.fact(),
            next_boot: Fact::NotCollected,
            cluster: Cluster::default(),
            probes: error.fact(),
            probe_names: std::mem::take(&mut self.probe_names),
            logged_errors: BTreeMap::new(),
            dns_policies: BTreeMap::new(),
            firewall_backends: error.fact(),
            datapath: Fact::NotCollected,
            data_plane: Fact::NotCollected,
            peers: Fact::NotCollected,
            rules: Fact::NotCollected,
            dns_flows: Fact::NotCollected,
            left_out: Vec::new(),
            traffic: error.fact(),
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
    /// The runtime's mount namespace, where it is not kubelet's.
    pub runtime_mounts: Option<Mounts>,
}

/// A mount namespace: the host's, or that of the process with this PID.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mounts {
    Host,
    Of(i32),
}
