use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::Fact;

/// The resolv.conf that kubelet passes on to pods, and the node's other such files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resolver {
    /// The file that kubelet hands out; empty when kubelet is told to use none.
    pub path: String,
    pub file: Fact<ResolvConf>,
    pub changed_at: Option<jiff::Timestamp>,
    /// The node's other resolver files, by path.
    pub alternatives: Vec<(String, ResolvConf)>,
    /// The host's `/etc/resolv.conf`, as a rootless node's slirp4netns sees it.
    pub of_helper: Fact<ResolvConf>,
}

impl Resolver {
    /// `/etc/resolv.conf`, whether or not it is the file that kubelet hands out.
    pub fn hosts_own(&self) -> Option<&ResolvConf> {
        self.at("/etc/resolv.conf")
    }

    pub fn at(&self, path: &str) -> Option<&ResolvConf> {
        let other = self.alternatives.iter().find(|(own, _)| own == path);
        other
            .map(|(_, conf)| conf)
            .or(self.file.get().filter(|_| self.path == path))
    }
}

/// A domain for which systemd-resolved asks one link's servers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DomainRoute {
    pub domain: String,
    pub servers: Vec<SocketAddr>,
}

/// The permissions of a pod's resolv.conf that not everybody may read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileMode {
    pub bits: u32,
    pub uid: u32,
    pub gid: u32,
    /// It has not changed since before the pod had a container.
    pub is_as_written: bool,
    /// A container's user that it keeps out.
    pub denied_uid: Option<u32>,
}

impl FileMode {
    /// Without a capability that overrides it.
    pub fn admits(&self, uid: u32, groups: &[u32]) -> bool {
        let shift = match () {
            () if uid == self.uid => 6,
            () if groups.contains(&self.gid) => 3,
            () => 0,
        };
        self.bits >> shift & 4 != 0
    }
}

/// A resolv.conf as kubelet parses it, with the lines that it ignores or refuses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResolvConf {
    pub nameservers: Vec<Nameserver>,
    pub search: Vec<String>,
    /// Lines that name a nameserver to a person, and not to kubelet.
    pub ignored_lines: Vec<usize>,
    /// A line that makes kubelet refuse the whole file.
    pub refused_line: Option<usize>,
}

/// One `nameserver` line of a resolv.conf.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nameserver {
    pub line: usize,
    /// `None` when what follows `nameserver` is no IP address.
    pub address: Option<IpAddr>,
}

impl ResolvConf {
    pub const MAX_NAMESERVERS: usize = 3;

    /// The addresses that reach a pod: kubelet cuts the list.
    pub fn inherited(&self) -> Vec<IpAddr> {
        self.nameservers
            .iter()
            .take(Self::MAX_NAMESERVERS)
            .filter_map(|server| server.address)
            .collect()
    }
}

/// A pod's resolv.conf that has the form that kubelet gives it for cluster DNS, and that the pod
/// has not changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodResolver {
    pub nameserver: IpAddr,
    pub cluster_domain: String,
    /// The length of its `search` line.
    pub search_bytes: usize,
}
