//! Where the running kernel keeps a packet's fields, and what it calls its drop reasons. Both
//! change between builds.
//!
//! The kernel's description of its types takes megabytes, so a helper process reads it.

use std::{collections::BTreeMap, time::Instant};

use node53_facts::Fact;
use serde::{Deserialize, Serialize};

use super::btf::Btf;
use crate::view::programs;

/// The only argument of the helper, which is the agent's own program.
pub const HELPER_ARGUMENT: &str = "--print-kernel-layout";
const BTF: &str = "/sys/kernel/btf/vmlinux";

/// Offsets in bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelLayout {
    pub(super) skb_dev: u16,
    pub(super) skb_sk: u16,
    pub(super) skb_head: u16,
    pub(super) skb_network_header: u16,
    pub(super) skb_mark: u16,
    pub(super) dev_ifindex: u16,
    pub(super) dev_net: u16,
    pub(super) sock_net: u16,
    pub(super) net_inode: u16,
    pub(super) reasons: BTreeMap<u32, String>,
}

impl KernelLayout {
    /// Absent on a kernel without drop reasons, or without BTF.
    pub fn from_helper(deadline: Instant) -> Fact<Self> {
        if std::fs::exists(BTF).is_ok_and(|exists| !exists) {
            return Fact::Absent;
        }
        programs::run_self(HELPER_ARGUMENT, deadline).and_then(|printed| {
            serde_json::from_str(&printed)
                .unwrap_or_else(|error| Fact::unreadable(BTF, error.to_string()))
        })
    }

    /// The helper's work.
    pub fn read() -> Fact<Self> {
        Fact::from_io(BTF, std::fs::read(BTF)).and_then(|bytes| match Btf::parse(&bytes) {
            Some(btf) => Self::of(&btf).map_or(Fact::Absent, Fact::Read),
            None => Fact::unreadable(BTF, "it is in a format that node53 does not know"),
        })
    }

    pub fn of(btf: &Btf) -> Option<Self> {
        let reasons = btf.enumerators("skb_drop_reason")?;
        let short = |name: &str| {
            name.trim_start_matches("SKB_")
                .trim_start_matches("DROP_REASON_")
                .to_owned()
        };
        Some(Self {
            skb_dev: btf.offset("sk_buff", &["dev"])?,
            skb_sk: btf.offset("sk_buff", &["sk"])?,
            skb_head: btf.offset("sk_buff", &["head"])?,
            skb_network_header: btf.offset("sk_buff", &["network_header"])?,
            skb_mark: btf.offset("sk_buff", &["mark"])?,
            dev_ifindex: btf.offset("net_device", &["ifindex"])?,
            dev_net: btf.offset("net_device", &["nd_net", "net"])?,
            sock_net: btf.offset("sock_common", &["skc_net", "net"])?,
            net_inode: btf.offset("net", &["ns", "inum"])?,
            reasons: reasons
                .into_iter()
                .map(|(value, name)| (value, short(name)))
                .collect(),
        })
    }
}
