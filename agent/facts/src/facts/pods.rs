use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Corefile, Fact, FileMode, Forward, PodResolver, ResolvConf, Socket, Upstream};

/// A pod whose sandbox is ready.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub sandbox: String,
    pub created_at: Timestamp,
    pub host_network: bool,
    pub addresses: Vec<IpAddr>,
    pub runtime_handler: String,
    /// A service mesh intercepts its traffic.
    pub meshed: bool,
    pub workload: Workload,
    pub dns_role: Option<DnsRole>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolver: Option<PodResolver>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolv_conf_mode: Option<FileMode>,
}

impl Pod {
    /// `NAMESPACE/NAME`
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn has_family(&self, address: IpAddr) -> bool {
        self.host_network
            || self
                .addresses
                .iter()
                .any(|own| own.is_ipv4() == address.is_ipv4())
    }
}

/// What has to be edited to change a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Workload {
    Deployment(String),
    DaemonSet(String),
    Static,
    #[default]
    Other,
}

/// Whether a DNS pod is a replica of cluster DNS or the node's NodeLocal DNSCache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DnsRole {
    Cluster,
    NodeCache,
}

/// A cluster DNS or NodeLocal DNSCache pod on this node, with its servers and sockets.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DnsPod {
    pub pod: Pod,
    /// `net.ipv4.ip_unprivileged_port_start` in the pod's network.
    pub port_start: Fact<u16>,
    /// The sysctls that the pod asks for.
    pub sysctls: BTreeMap<String, String>,
    pub resolv_conf: Fact<ResolvConf>,
    /// In a pod with its own network, the sockets on its servers' ports.
    pub sockets: Fact<Vec<Socket>>,
    /// The latest attempt of each container that is a DNS server.
    pub servers: Vec<DnsServer>,
}

/// The DNS software that a container runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ServerKind {
    #[default]
    CoreDns,
    NodeCache,
    Dnsmasq,
    KubeDns,
}

/// The latest attempt of a container that serves DNS: its settings, state and log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DnsServer {
    pub container: String,
    pub kind: ServerKind,
    pub image: String,
    pub attempt: u32,
    pub started_at: Option<Timestamp>,
    /// `None` while it runs or has yet to start.
    pub exit: Option<Exit>,
    pub launch: Fact<Launch>,
    /// For dnsmasq and kube-dns, what their flags amount to.
    pub corefile: Fact<Corefile>,
    /// Where it asks for Services, if it does and that can be told.
    pub api: Option<SocketAddr>,
    /// For NodeLocal DNSCache: where it forwards cluster names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_upstream: Option<CacheUpstream>,
    pub log_path: String,
    pub listeners: Vec<Listener>,
    /// The matching lines of this attempt's log.
    pub log: Fact<Vec<LogLine>>,
    /// How the attempt before ended, while this one runs.
    pub previous: Option<(Exit, Vec<LogLine>)>,
}

/// The address to which NodeLocal DNSCache forwards cluster names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CacheUpstream {
    pub address: SocketAddr,
    pub protocol: super::Protocol,
    /// The Service that had this address when the pod started.
    pub service: Option<String>,
}

/// How and when one run of a container or a unit ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Exit {
    pub code: i32,
    pub reason: String,
    pub at: Option<Timestamp>,
}

/// What the runtime starts, and with which privileges. Capability sets are bit masks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    pub executable: String,
    /// True when the executable is a wrapper, whose privileges may not be the server's.
    pub wrapped: bool,
    pub uid: u32,
    pub bounding: u64,
    pub permitted: u64,
    pub inheritable: u64,
    pub ambient: u64,
    pub no_new_privs: bool,
    pub user_namespace: bool,
    /// Absent when the executable carries no capability.
    pub file_capability: Fact<FileCapability>,
}

/// The capabilities that `setcap` has put on an executable, as bit masks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileCapability {
    pub permitted: u64,
    pub inheritable: u64,
    pub effective: bool,
}

/// Where a server is set up to listen, over UDP and TCP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Listener {
    /// `None` for every address of both families.
    pub address: Option<IpAddr>,
    pub port: u16,
}

/// A line of a DNS server's log that matches a known message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogLine {
    pub at: Option<Timestamp>,
    pub signal: Signal,
    pub text: String,
}

/// The kind of trouble that a known line in a DNS server's log reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Signal {
    BindDenied {
        port: u16,
    },
    AddressInUse {
        port: u16,
    },
    ExecDenied,
    Loop,
    NoNameservers,
    ApiUnreachable,
    UpstreamTimeout,
    ConfigError,
    /// The server goes on with its old Corefile. It says so at each look for one that it cannot
    /// parse, and else once.
    ReloadFailed {
        is_repeated: bool,
    },
    Fatal,
}

impl DnsServer {
    pub fn forwards(&self) -> impl Iterator<Item = &Forward> {
        self.corefile
            .get()
            .into_iter()
            .flat_map(|corefile| &corefile.servers)
            .flat_map(|server| &server.forwards)
    }

    /// The ports of other servers in its own pod that it forwards to.
    pub fn backend_ports(&self) -> impl Iterator<Item = u16> {
        self.forwards()
            .flat_map(|forward| &forward.to)
            .filter_map(|upstream| match *upstream {
                Upstream::Address(address, port) if address.is_loopback() && port != 53 => {
                    Some(port)
                }
                _ => None,
            })
    }

    pub fn http_listeners(&self) -> Vec<Listener> {
        let http = self
            .corefile
            .get()
            .into_iter()
            .flat_map(|corefile| &corefile.servers)
            .flat_map(|server| &server.http);
        http.map(|http| Listener {
            address: http.address,
            port: http.port,
        })
        .collect()
    }
}
