//! What the operator chose, as plain data. `cli.rs` documents each setting.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use crate::{facts::Distribution, report::Selection};

/// For one round.
#[derive(Clone, Default, PartialEq)]
pub struct Settings {
    pub selection: Selection,
    pub no_probes: bool,
    pub no_capture: bool,
    pub offline: bool,
    pub probe_names: Vec<String>,
    /// The daemon's time between rounds.
    pub interval: Duration,
    /// How long a command measures.
    pub observe: Option<Duration>,
    pub node: NodeSettings,
}

/// Which node is inspected, and with whose credentials.
#[derive(Clone, Default, PartialEq)]
pub struct NodeSettings {
    pub node_name: Option<String>,
    pub kubelet_user: Option<u32>,
    pub kubeconfig: Option<String>,
    pub overrides: Overrides,
}

/// Used in place of what is discovered.
#[derive(Clone, Default, PartialEq)]
pub struct Overrides {
    pub distribution: Option<Distribution>,
    pub data_dir: Option<String>,
    pub distribution_config: Option<String>,
    pub kubelet_kubeconfig: Option<String>,
    pub kubelet_config: Option<String>,
    pub kubelet_config_dir: Option<String>,
    pub kubelet_root_dir: Option<String>,
    pub resolv_conf: Option<String>,
    pub pod_logs_dir: Option<String>,
    pub corefile: Option<String>,
    pub runtime_socket: Option<String>,
    pub runtime_config: Option<String>,
    pub cni_conf_dir: Option<String>,
    pub cni_bin_dir: Vec<String>,
}

#[derive(Clone)]
pub struct DaemonSettings {
    pub listen: SocketAddr,
    pub metrics_listen: Option<SocketAddr>,
    pub interval: Duration,
    pub fail_after: Duration,
    pub clear_after: Duration,
    pub startup_grace: Duration,
    pub heartbeat: Duration,
    pub state_dir: PathBuf,
    /// The key of the rootless label, if the Node gets one.
    pub label_key: Option<String>,
    pub round: Settings,
}

/// How a command finds the cluster, and which of its nodes it shows.
pub struct ClusterAccess {
    pub selector: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// The kubeconfig may come from the node's config file, and nobody at the keyboard chose it.
    pub may_be_the_nodes: bool,
}
