use serde::{Deserialize, Serialize};

use super::Remark;

/// What the runtime says over its CRI socket. Absent when nothing listens there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Runtime {
    pub socket: String,
    pub name: String,
    pub version: String,
    /// The runtime's complaint while its `NetworkReady` condition is false.
    pub network_not_ready: Option<String>,
    /// The name of the CNI network in use, where the runtime tells.
    pub loaded_network: Option<String>,
    pub snapshotter: Option<String>,
}

/// The container runtime that kubelet starts pods with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RuntimeKind {
    #[default]
    Containerd,
    CriO,
    Docker,
}

/// The container runtime's effective settings for CNI and for ports below 1024.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuntimeConfig {
    pub kind: RuntimeKind,
    /// Where the values came from: the socket, a file or the defaults.
    pub source: String,
    pub cni_conf_dir: String,
    pub cni_bin_dirs: Vec<String>,
    /// CRI-O can choose a network by name.
    pub default_network: Option<String>,
    pub needs_loopback_plugin: bool,
    /// Whether new pods get `ip_unprivileged_port_start=0`; `None` when that depends on the
    /// version.
    pub opens_low_ports: Option<bool>,
    /// The main config file, whether or not it exists.
    pub file: Option<String>,
    /// With Docker: kubelet itself is the CRI shim, as before Kubernetes 1.24.
    pub shim_is_kubelet: bool,
    /// With Docker: what gives pods their network when CNI files do not.
    pub instead_of_cni: Option<String>,
    pub remarks: Vec<Remark>,
}
