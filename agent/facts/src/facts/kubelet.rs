use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Remark;

/// kubelet's effective settings: defaults, then its config file, its drop-ins and its flags.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kubelet {
    /// False on a host where kubelet neither runs nor has a configuration.
    pub configured: bool,
    /// The files and folders that its settings came from.
    pub sources: Vec<String>,
    pub new_settings_go: Option<Addition>,
    /// A config file that changed after the running kubelet read it.
    pub changed_since_start: Option<String>,
    pub resolv_conf: Setting<String>,
    /// As its file or flag spells it, where that is a relative path.
    #[serde(default)]
    pub relative_resolv_conf: Option<String>,
    pub cluster_dns: Setting<Vec<IpAddr>>,
    pub cluster_domain: Setting<String>,
    pub runtime_endpoint: Option<String>,
    pub cgroup_root: Option<String>,
    /// Those of `failCgroupV1` and its like that a file or a flag sets.
    #[serde(default)]
    pub host_checks: BTreeMap<String, Setting<String>>,
    pub root_dir: String,
    pub pod_logs_dir: String,
    pub remarks: Vec<Remark>,
}

/// Where a setting that no file has yet can be added without parsing anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Addition {
    YamlFile(String),
    DropInFolder(String),
    ArgumentsFile(String),
}

impl Kubelet {
    /// Whether its DNS settings are only the usual ones, since this version keeps its own in memory.
    pub fn is_assumed(&self) -> bool {
        [&self.cluster_dns.origin, &self.cluster_domain.origin].contains(&&Origin::Assumed)
    }

    pub fn with_default_folders() -> Self {
        Self {
            root_dir: "/var/lib/kubelet".to_owned(),
            pod_logs_dir: "/var/log/pods".to_owned(),
            ..Self::default()
        }
    }
}

/// The effective value of one of kubelet's settings, and where it comes from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setting<T> {
    pub value: T,
    pub origin: Origin,
}

/// Where a setting's value comes from, and so where to change it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    #[default]
    Default,
    File(String),
    /// With the unit or environment file that holds the flag, if one does.
    Flag(Option<String>),
    /// k3s or RKE2 passes it on, from this file of its own or by its own choice.
    Launcher(Option<String>),
    /// The usual value: k3s before 1.32 keeps what its server told it in memory alone.
    Assumed,
    /// node53's own configuration says so.
    Override,
}

/// kube-proxy's settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Proxy {
    pub cluster_ranges: Vec<IpNet>,
}
