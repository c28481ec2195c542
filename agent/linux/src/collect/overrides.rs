//! The paths and names that the operator gave.

use node53_facts::Distribution;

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
