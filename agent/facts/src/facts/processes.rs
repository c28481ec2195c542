use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Fact;

/// The running process of kubelet, the container runtime or kube-proxy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Component {
    pub name: String,
    pub pid: i32,
    pub host_uid: u32,
    /// `None` when the namespace link cannot be read and the UID map does not settle it.
    pub user_namespace: Option<bool>,
    pub uid_map: Vec<IdRange>,
    pub unit: Option<Unit>,
    pub started_at: Option<Timestamp>,
}

/// One line of a user namespace's `uid_map`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdRange {
    pub inside: u32,
    pub outside: u32,
    pub count: u32,
}

impl IdRange {
    pub const IDENTITY: Self = Self {
        inside: 0,
        outside: 0,
        count: u32::MAX,
    };
}

/// A systemd unit, of the system's service manager or of a user's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unit {
    pub name: String,
    /// Set when the unit belongs to this user's service manager.
    pub user: Option<u32>,
}

impl Unit {
    /// Its name, as people give it to `systemctl`.
    pub fn stem(&self) -> &str {
        self.name.strip_suffix(".service").unwrap_or(&self.name)
    }
}

/// What a rootless node needs from its host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prerequisites {
    pub user_name: Option<String>,
    pub delegation: Fact<Delegation>,
    pub modules: Vec<(String, Fact<()>)>,
    /// Set when the node's init process is itself in a user namespace.
    #[serde(default)]
    pub nested_in: Option<Nesting>,
    /// Read while a user's node is down, and that user has no user namespace.
    #[serde(default)]
    pub user_namespace_ban: Option<UserNamespaceBan>,
}

/// What the node itself runs in, when its init process is in a user namespace.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Nesting {
    Pod,
    Container,
}

/// A host setting that keeps a non-root user from creating or using a user namespace.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UserNamespaceBan {
    /// This sysctl is 0.
    Sysctl(String),
    /// Ubuntu's restriction is on, and the audit log says that it has refused this program.
    AppArmor {
        program: String,
        path: Option<String>,
        denied: String,
    },
}

/// The cgroup controllers that the host hands to the owner of a rootless node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delegation {
    pub cgroup: String,
    pub unified: bool,
    /// The controllers that the node's owner can use there.
    pub controllers: Vec<String>,
}

impl Delegation {
    pub const NEEDED: [&str; 3] = ["cpu", "memory", "pids"];
}
