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
    /// Each with its setting. A stopped runtime takes its socket away, and leaves the folder.
    pub fn paths(&self) -> Vec<(&'static str, &str)> {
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
            .filter_map(|(key, path)| Some((key, path?)));
        given
            .chain(
                self.cni_bin_dir
                    .iter()
                    .map(|path| ("cni-bin-dir", path.as_str())),
            )
            .collect()
    }

    /// The first that neither kubelet nor the runtime sees.
    pub fn missing(&self, view: &View) -> Option<MissingPath> {
        let is_missing = |path| {
            [&view.root, view.runtime_root()]
                .iter()
                .all(|root| root.metadata(path).is_absent())
        };
        let (key, path) = self
            .paths()
            .into_iter()
            .find(|&(_, path)| is_missing(path))?;
        Some(MissingPath {
            key,
            path: path.to_owned(),
        })
    }
}
