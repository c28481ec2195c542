use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Unit;

/// The Kubernetes distribution or managed service that set the node up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    Kubeadm,
    K3s,
    Rke2,
    K0s,
    Microk8s,
    Minikube,
    Kind,
    Usernetes,
    Eks,
    Aks,
    Gke,
    Openshift,
    #[default]
    Other,
}

impl Distribution {
    pub const ALL: [Self; 13] = [
        Self::Kubeadm,
        Self::K3s,
        Self::Rke2,
        Self::K0s,
        Self::Microk8s,
        Self::Minikube,
        Self::Kind,
        Self::Usernetes,
        Self::Eks,
        Self::Aks,
        Self::Gke,
        Self::Openshift,
        Self::Other,
    ];
}

/// Who set this node up, and so whose files and commands a fix names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    pub distribution: Distribution,
    /// The service that runs kubelet.
    pub unit: Unit,
    /// Empty for a distribution that has no folder of its own.
    pub data_dir: String,
    /// The config file of k3s or RKE2, whether or not it exists.
    pub launcher_file: Option<String>,
}

/// Part of a file that the program which reads it ignores or refuses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remark {
    pub file: String,
    /// `None` when it is about the whole file.
    pub line: Option<usize>,
    pub text: String,
    /// The program does not start with this file.
    pub is_fatal: bool,
}

impl Remark {
    pub fn new(file: &str, line: Option<usize>, text: impl ToString) -> Self {
        Self {
            file: file.to_owned(),
            line,
            text: text.to_string(),
            is_fatal: false,
        }
    }

    pub fn place(&self) -> String {
        self.line
            .map_or_else(|| self.file.clone(), |line| format!("{}:{line}", self.file))
    }
}

crate::display_as_serialized!(Distribution);
