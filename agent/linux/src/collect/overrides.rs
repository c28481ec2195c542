//! The paths and names that the operator gave.

use node53_facts::{Distribution, text::parent};

use crate::view::View;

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

/// A setting that names something which the node lacks.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{path} does not exist on the node, and the setting {key} names it")]
pub struct MissingPath {
    pub key: &'static str,
    pub path: String,
}

impl Overrides {
    /// By setting. A stopped runtime takes its socket away, and leaves the folder.
    pub fn paths(&self) -> Vec<(&'static str, Vec<&str>)> {
        let single = [
            ("data-dir", self.data_dir.as_deref()),
            ("distribution-config", self.distribution_config.as_deref()),
            ("kubelet-kubeconfig", self.kubelet_kubeconfig.as_deref()),
            ("kubelet-config", self.kubelet_config.as_deref()),
            ("kubelet-config-dir", self.kubelet_config_dir.as_deref()),
            ("kubelet-root-dir", self.kubelet_root_dir.as_deref()),
            ("resolv-conf", self.resolv_conf.as_deref()),
            ("pod-logs-dir", self.pod_logs_dir.as_deref()),
            ("corefile", self.corefile.as_deref()),
            ("runtime-socket", self.runtime_socket.as_deref().map(parent)),
            ("runtime-config", self.runtime_config.as_deref()),
            ("cni-conf-dir", self.cni_conf_dir.as_deref()),
        ];
        let given = single
            .into_iter()
            .map(|(key, path)| (key, Vec::from_iter(path)));
        let searched = (
            "cni-bin-dir",
            self.cni_bin_dir.iter().map(String::as_str).collect(),
        );
        given
            .chain([searched])
            .filter(|(_, paths)| !paths.is_empty())
            .collect()
    }

    /// The first setting of whose paths neither kubelet nor the runtime sees any.
    pub fn missing(&self, view: &View) -> Option<MissingPath> {
        let is_missing = |path: &&str| {
            [&view.root, view.runtime_root()]
                .iter()
                .all(|root| root.metadata(path).is_absent())
        };
        let (key, paths) = self
            .paths()
            .into_iter()
            .find(|(_, paths)| paths.iter().all(is_missing))?;
        Some(MissingPath {
            key,
            path: paths[0].to_owned(),
        })
    }
}
