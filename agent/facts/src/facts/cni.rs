use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Fact;

/// The node's pod network setup on disk: configuration files, plugin programs and their state.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cni {
    /// The files that the runtime considers, in its order.
    pub files: Vec<CniFile>,
    /// The names of the folder's other entries.
    pub other_files: Vec<String>,
    /// Every program that one of the files needs.
    pub binaries: BTreeMap<String, Binary>,
    /// The names of the known CNI agents that run on this node.
    pub agents: Fact<Vec<String>>,
    /// The files that those agents write for their plugins, by path.
    pub state_files: BTreeMap<String, Fact<()>>,
    pub flannel: Fact<FlannelSubnet>,
    /// host-local's leases, by folder.
    pub leases: BTreeMap<String, Fact<Vec<Lease>>>,
}

/// One file in the runtime's CNI configuration folder, and the result of parsing it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CniFile {
    pub path: String,
    /// The inner error is why libcni refuses the file, in the words that snapshots store.
    pub network: Fact<Result<CniNetwork, String>>,
}

/// A CNI configuration that libcni accepts: a named chain of plugins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CniNetwork {
    pub name: String,
    pub plugins: Vec<CniPlugin>,
    /// The programs that the plugins run, named or implied.
    pub programs: Vec<String>,
    /// Something that the runtime loads with no error, and that a plugin refuses for every pod.
    pub flaw: Option<String>,
}

impl CniNetwork {
    pub fn is_loopback(&self) -> bool {
        self.plugins.iter().all(|plugin| plugin.kind == "loopback")
    }
}

/// One entry in a CNI configuration's chain of plugins, with its IPAM settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CniPlugin {
    pub kind: String,
    pub bridge: Option<Bridge>,
    /// host-local's range sets: a pod takes one address from each.
    pub range_sets: Vec<Vec<AddressRange>>,
    pub lease_dir: Option<String>,
    /// What it routes in a pod, besides the pod's subnet. `None` for a plugin that adds routes of
    /// its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routes: Option<Vec<IpNet>>,
    /// The gateways that those routes name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gateways: Vec<IpAddr>,
    /// flannel's `subnet.env`.
    pub subnet_file: Option<String>,
    /// A file that its agent writes, and without which it refuses every pod.
    pub state_file: Option<String>,
}

/// The settings of the Linux bridge that a CNI plugin attaches pods to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bridge {
    pub name: String,
    pub is_gateway: bool,
    pub force_address: bool,
}

/// The part of a subnet from which host-local gives pods their addresses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AddressRange {
    pub subnet: IpNet,
    pub first: IpAddr,
    pub last: IpAddr,
    pub gateway: IpAddr,
}

/// The result of looking for a CNI plugin's program in the runtime's plugin folders.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Binary {
    Runnable(String),
    NotExecutable(String),
    Empty(String),
    /// With another folder that has it.
    Missing(Option<String>),
    Unreadable(super::Unreadable),
}

/// flannel's `subnet.env`: the cluster's pod networks, and this node's part of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FlannelSubnet {
    pub networks: Vec<IpNet>,
    pub subnets: Vec<IpNet>,
}

/// A pod address that host-local has reserved, as a file in its state folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    pub address: IpAddr,
    /// Read only for leases whose address no pod has.
    pub sandbox: Option<String>,
}
