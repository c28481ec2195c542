use std::{fmt, net::IpAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fact, Unit};

/// The transport protocol of a socket or a query.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Udp,
    Tcp,
}

impl Protocol {
    pub fn number(self) -> u8 {
        if self == Self::Tcp { 6 } else { 17 }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Udp => "udp",
            Self::Tcp => "tcp",
        })
    }
}

/// A bound UDP socket or a listening TCP socket.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Socket {
    pub protocol: Protocol,
    pub address: IpAddr,
    pub port: u16,
    /// `/proc/net` does not tell.
    pub v6_only: Option<bool>,
    /// The index of the device that it is bound to, or 0; `/proc/net` does not tell.
    pub device: Option<u32>,
    pub uid: u32,
    pub inode: u64,
    pub cgroup_id: Option<u64>,
    /// Absent when no process has it open: the kernel or another PID namespace does.
    pub holders: Fact<Vec<Holder>>,
}

/// A process that has a socket open, with the unit or pod that it belongs to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub pid: i32,
    pub name: String,
    pub unit: Option<Unit>,
    /// False for a process that someone started from within another service, such as a login.
    pub leads_unit: bool,
    /// True for a unit that ends with the next reboot.
    pub transient_unit: bool,
    pub pod_uid: Option<String>,
    /// For dnsmasq: the file that it reads its options from.
    pub config_file: Option<String>,
}
