use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Fact, Remark};

pub const PORT_START: &str = "net.ipv4.ip_unprivileged_port_start";
pub const IPV4_FORWARDING: &str = "net.ipv4.ip_forward";
pub const IPV6_FORWARDING: &str = "net.ipv6.conf.all.forwarding";
pub const IPV4_BRIDGE_FILTER: &str = "net.bridge.bridge-nf-call-iptables";
pub const IPV6_BRIDGE_FILTER: &str = "net.bridge.bridge-nf-call-ip6tables";
pub const CONNTRACK_COUNT: &str = "net.netfilter.nf_conntrack_count";
pub const CONNTRACK_MAX: &str = "net.netfilter.nf_conntrack_max";
pub const MAX_USER_NAMESPACES: &str = "user.max_user_namespaces";
/// Only Debian's kernels and their descendants have it.
pub const USER_NAMESPACE_CLONE: &str = "kernel.unprivileged_userns_clone";
pub const APPARMOR_USER_NAMESPACES: &str = "kernel.apparmor_restrict_unprivileged_userns";

/// The network's sysctls, as they are and as the next boot will set them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sysctls {
    pub now: BTreeMap<String, Fact<u64>>,
    pub at_boot: Fact<BTreeMap<String, BootSetting>>,
    /// br_netfilter is a module, it is loaded, and no file loads it at boot.
    pub bridge_module_is_unlisted: bool,
    pub remarks: Vec<Remark>,
}

impl Sysctls {
    pub fn get(&self, key: &str) -> &Fact<u64> {
        self.now.get(key).unwrap_or(&Fact::NotCollected)
    }

    pub fn link_forwarding(link: &str) -> String {
        format!("net.ipv4.conf.{}.forwarding", link.replace('.', "/"))
    }
}

/// The value that a sysctl gets at boot, with the file and line that set it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BootSetting {
    pub value: u64,
    pub file: String,
    pub line: usize,
}
