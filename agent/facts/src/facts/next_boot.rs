use serde::{Deserialize, Serialize};

use super::{Dump, Fact, Unit, Unreadable};

/// What the node's disk holds for its next boot, and for firewalld's next reload.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NextBoot {
    /// The units of kubelet, the runtime and kube-proxy that run now, and that no boot starts.
    pub disabled_units: Vec<Unit>,
    pub rule_files: Vec<RuleFile>,
    /// Every address, link and port in its permanent zones and policies. Absent unless it runs.
    pub firewalld: Fact<Vec<String>>,
    /// Rules that the boot will load, and that are not known.
    pub unread: Vec<Unreadable>,
}

/// A file of firewall rules that an enabled unit loads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleFile {
    pub unit: String,
    pub path: String,
    /// Its rules, as their tool would list them.
    pub dump: Dump,
}

impl NextBoot {
    /// Whether a boot or a reload may change the firewall's rules.
    pub fn loads_rules(&self) -> bool {
        !self.rule_files.is_empty() || self.firewalld.get().is_some()
    }
}
