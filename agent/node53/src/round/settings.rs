//! What the operator chose for a round. `cli/` documents each setting.

use std::time::Duration;

use node53_diagnose::report::Selection;
use node53_linux::collect::Overrides;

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
    /// The share of a core that the daemon's capture may cost.
    pub capture_budget: f64,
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
