//! The plain facts of the report, whatever the verdict. What could not be read is null.

use std::net::IpAddr;

use node53_facts::{Distribution, Protocol};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What node53 found on the node, whatever its status; null where it could not be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeFacts {
    /// Whether the host has joined a cluster.
    pub member: Option<bool>,
    pub distribution: Option<Distribution>,
    pub kernel: Option<String>,
    /// The runtime's name and version.
    pub runtime: Option<String>,
    pub port53: Option<Vec<Port53Socket>>,
    pub unprivileged_port_start: Option<u16>,
    /// False on a kernel without the sysctl.
    pub unprivileged_port_start_supported: Option<bool>,
    pub rootless: Rootless,
    /// The Node's own field: `true`, `false` or `absent`.
    pub running_in_user_namespace: Option<String>,
    pub components: Option<Vec<ComponentFacts>>,
    pub cni: Option<CniFacts>,
    pub resolver: Option<ResolverFacts>,
    pub dns_pods: Option<Vec<DnsPodFacts>>,
    /// Whether an endpoint of the DNS Service is here.
    #[serde(default)]
    pub serves_dns: Option<bool>,
    /// Those that have tables: `iptables-legacy`, `iptables-nft`, `nftables`.
    pub firewall_backends: Option<Vec<String>>,
}

/// Whether kubelet and the container runtime run without root on the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Rootless {
    /// kubelet and the runtime both run in a user namespace, as a non-root host user.
    Rootless,
    Rootful,
    Mixed,
    /// Neither runs.
    None,
    #[default]
    Unknown,
}

impl Rootless {
    pub const ALL: [Self; 5] = [
        Self::Rootless,
        Self::Rootful,
        Self::Mixed,
        Self::None,
        Self::Unknown,
    ];
}

/// A socket on port 53 in the node's network, and the processes that have it open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Port53Socket {
    pub protocol: Protocol,
    pub address: IpAddr,
    /// The link that the socket is bound to.
    pub device: Option<String>,
    pub uid: u32,
    pub holders: Option<Vec<HolderFacts>>,
}

/// A process that has a port 53 socket open, with its systemd unit or its pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HolderFacts {
    pub pid: i32,
    pub process: String,
    pub unit: Option<String>,
    /// `NAMESPACE/NAME`, or the pod's UID when the runtime does not list it.
    pub pod: Option<String>,
    /// What the holder was recognised as.
    pub kind: HolderKind,
}

/// The software that a process on port 53 was recognised as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HolderKind {
    SystemdResolved,
    Dnsmasq,
    NetworkmanagerDnsmasq,
    LibvirtDnsmasq,
    Unbound,
    Bind,
    NodeLocalDns,
    SocketActivation,
    Other,
}

/// The process of a node component such as kubelet, and the user that it runs as.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ComponentFacts {
    pub name: String,
    pub pid: i32,
    pub user_namespace: Option<bool>,
    pub host_uid: u32,
    /// Each line of the map: inside, outside, count.
    pub uid_map: Vec<[u32; 3]>,
}

/// The CNI configuration that the runtime picks, with its links and its use of pod addresses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CniFacts {
    pub config_file: Option<String>,
    pub network: Option<String>,
    pub plugins: Vec<String>,
    /// The provider, or else the first plugin.
    pub provider: Option<String>,
    pub config_dir: String,
    pub bin_dirs: Vec<String>,
    /// Whether the runtime says that its network is ready.
    pub loaded: Option<bool>,
    pub links: Option<Vec<LinkFacts>>,
    pub addresses_in_use: Option<u64>,
    pub addresses_total: Option<u64>,
}

/// A network interface that the CNI made for the node, such as its bridge or its tunnel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LinkFacts {
    pub name: String,
    pub up: bool,
    pub mtu: u32,
    pub addresses: Vec<String>,
    /// How many routes lead through it.
    pub routes: usize,
}

/// The resolv.conf that kubelet passes on to DNS pods, and the nameservers in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResolverFacts {
    pub path: String,
    pub nameservers: Option<Vec<IpAddr>>,
}

/// A cluster DNS or NodeLocal DNSCache pod on this node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DnsPodFacts {
    /// `NAMESPACE/NAME`
    pub pod: String,
    pub host_network: bool,
    pub addresses: Vec<IpAddr>,
    /// The value inside the pod.
    pub unprivileged_port_start: Option<u16>,
    pub containers: Vec<DnsContainerFacts>,
}

/// A container that serves DNS, with the privileges that decide whether it may bind its port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DnsContainerFacts {
    pub name: String,
    pub running: bool,
    pub restarts: u32,
    pub uid: Option<u32>,
    pub no_new_privs: Option<bool>,
    pub capabilities: Option<CapabilityFacts>,
    /// The executable's permitted capabilities.
    pub file_capabilities: Option<Vec<String>>,
    pub may_bind: Option<bool>,
}

/// The sets that the runtime gives the container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CapabilityFacts {
    pub bounding: Vec<String>,
    pub permitted: Vec<String>,
    pub inheritable: Vec<String>,
    pub ambient: Vec<String>,
}

impl NodeFacts {
    /// The names of the processes on port 53, sorted; `None` unless all of them are known.
    pub fn port53_holders(&self) -> Option<Vec<&str>> {
        let mut names = Vec::new();
        for socket in self.port53.as_ref()? {
            let holders = socket
                .holders
                .as_ref()
                .filter(|holders| !holders.is_empty())?;
            names.extend(holders.iter().map(|holder| holder.process.as_str()));
        }
        names.sort_unstable();
        names.dedup();
        Some(names)
    }
}
