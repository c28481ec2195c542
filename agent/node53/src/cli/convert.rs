//! From the options to the way to a cluster.

use super::{Cluster, Context, Identity, Kubectl};
use crate::fleet::ClusterAccess;

impl From<&Kubectl> for ClusterAccess {
    fn from(given: &Kubectl) -> Self {
        Self {
            selector: given.selector.clone(),
            ..Self::from(&given.cluster)
        }
    }
}

impl From<&Cluster> for ClusterAccess {
    fn from(given: &Cluster) -> Self {
        Self {
            selector: None,
            kubeconfig: given.kubeconfig.clone(),
            context: given.context.context.clone(),
            may_be_the_nodes: false,
        }
    }
}

impl Context {
    /// For a command that also runs on a node, where `--kubeconfig` is among the node's options.
    pub fn with(&self, node: &Identity) -> ClusterAccess {
        ClusterAccess {
            selector: None,
            kubeconfig: node.kubeconfig.as_ref().map(Into::into),
            context: self.context.clone(),
            may_be_the_nodes: true,
        }
    }
}
