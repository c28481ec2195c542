use std::{
    fmt,
    net::{IpAddr, SocketAddr},
};

use serde::{Deserialize, Serialize};

use super::{Fact, Unreadable};

/// The node's packet filters, as their own tools print them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rules {
    pub dumps: Vec<Dump>,
    /// Rules that may exist and could not be listed.
    pub unread: Vec<Unreadable>,
    /// nftables tables of the families that the walk does not follow.
    pub other_tables: Vec<String>,
    /// The output of `ipset save`.
    pub ipsets: String,
    /// IPVS services, each with its real servers.
    pub virtual_servers: Vec<(SocketAddr, Vec<SocketAddr>)>,
    /// The files that rules are loaded from at boot, with their text.
    pub boot_files: Vec<(String, String)>,
    /// For each VXLAN link: whether it offloads checksums.
    pub checksum_offload: Vec<(String, Fact<bool>)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dump {
    pub backend: Backend,
    /// Unused for nftables, whose tables name their family.
    pub ipv6: bool,
    /// The program that changes these rules.
    pub command: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Backend {
    Nftables,
    IptablesNft,
    IptablesLegacy,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nftables => "nftables",
            Self::IptablesNft => "iptables-nft",
            Self::IptablesLegacy => "iptables-legacy",
        })
    }
}

/// A UDP flow to a DNS service address that conntrack sends to `target`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DnsFlow {
    pub client: IpAddr,
    pub service: IpAddr,
    pub target: IpAddr,
}
