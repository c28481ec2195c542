use std::{
    fmt,
    net::{IpAddr, SocketAddr},
};

use serde::{Deserialize, Serialize};

use super::{Fact, Protocol, Question, Unreadable};

/// The node's packet filters, as their own tools print them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rules {
    pub dumps: Vec<Dump>,
    /// Rules that may exist and could not be listed.
    pub unread: Vec<Unreadable>,
    /// nftables tables that were not listed: ARP's, or kube-proxy's when it is huge.
    pub other_tables: Vec<String>,
    /// The output of `ipset save`.
    pub ipsets: String,
    /// IPVS services, each with its real servers.
    pub virtual_servers: Vec<VirtualServer>,
    /// Where this is set, the list above has only those for UDP.
    #[serde(default)]
    pub tcp_virtual_servers: Option<Vec<VirtualServer>>,
    /// The files that rules are loaded from at boot, with their text.
    pub boot_files: Vec<(String, String)>,
    /// For each VXLAN link: whether it offloads checksums.
    pub checksum_offload: Vec<(String, Fact<bool>)>,
    /// Rules that might stop a probe, each with the packets that it counted while the probe was
    /// sent again.
    #[serde(default)]
    pub counted: Vec<(RulePlace, u64)>,
    /// That probe.
    #[serde(default)]
    pub counted_for: Option<Question>,
    /// What was being lost when the rules were listed. A later loss may be the work of a later
    /// rule.
    #[serde(default)]
    pub listed_for: Vec<Question>,
    /// Rules that might drop some of the pods' queries, each with the packets that it has met since
    /// it was loaded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub totals: Vec<(RulePlace, u64)>,
}

/// The location of a firewall rule or a chain's policy: backend, table, chain and position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RulePlace {
    pub backend: Backend,
    pub family: String,
    pub table: String,
    pub chain: String,
    /// Counted from 1; `None` for the policy.
    pub position: Option<usize>,
}

/// An IPVS service, and the servers that take its new connections.
pub type VirtualServer = (SocketAddr, Vec<SocketAddr>);

impl Rules {
    pub fn virtual_servers_for(&self, protocol: Protocol) -> &[VirtualServer] {
        self.tcp_virtual_servers
            .as_ref()
            .filter(|_| protocol == Protocol::Tcp)
            .unwrap_or(&self.virtual_servers)
    }

    /// Whether a rule that stops this probe has to be among them.
    pub fn are_complete_for(&self, question: &Question) -> bool {
        self.unread.is_empty() && self.listed_for.contains(question)
    }

    pub fn lacks_proxy_table(&self) -> bool {
        self.other_tables
            .iter()
            .any(|table| table.ends_with(" kube-proxy"))
    }
}

/// The text of one backend's firewall rules, as `iptables-save` or `nft` prints it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dump {
    pub backend: Backend,
    /// Unused for nftables, whose tables name their family.
    pub ipv6: bool,
    /// The program that changes these rules.
    pub command: String,
    pub text: String,
}

impl Dump {
    /// The backend, by the name that it has for this family.
    pub fn title(&self) -> String {
        self.backend
            .to_string()
            .replace("iptables", if self.ipv6 { "ip6tables" } else { "iptables" })
    }
}

/// The netfilter interface that a set of rules was loaded through.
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

/// A UDP flow to a DNS service address that conntrack sends to `target`, or straight to a DNS pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DnsFlow {
    pub client: IpAddr,
    pub service: IpAddr,
    pub target: IpAddr,
    /// Seconds until the entry expires.
    pub timeout: Option<u32>,
    /// Whether the listing before this one, a minute or more ago, had such a flow. `None` for the
    /// first listing.
    #[serde(rename = "seenBefore")]
    pub seen_before: Option<bool>,
}

impl DnsFlow {
    /// Another node has translated it already.
    pub fn is_direct(&self) -> bool {
        self.service == self.target
    }
}
