//! How far the programs that cluster DNS depends on have got, and what each says is wrong.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Exit, Fact, Pod, Socket, Unit};

/// The role of a pod or systemd unit that cluster DNS depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ComponentKind {
    ClusterDns,
    NodeCache,
    KubeProxy,
    CniAgent,
    Kubelet,
    Runtime,
    /// The static pod of the API server, or of etcd.
    ControlPlane,
}

impl ComponentKind {
    pub fn serves_dns(self) -> bool {
        matches!(self, Self::ClusterDns | Self::NodeCache)
    }
}

/// The state of one pod or unit on this node that cluster DNS depends on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lifecycle {
    pub kind: ComponentKind,
    pub host: RunAs,
    /// A DNS pod's, to compare with the Service's selector.
    pub labels: BTreeMap<String, String>,
    /// The containers that the runtime has made, or the unit's own program.
    pub programs: Vec<Program>,
    /// The API server is asked only about a pod that looks unwell.
    pub status: Fact<PodStatus>,
    /// Of a pod with no sandbox: the volumes whose files kubelet has written.
    pub ready_volumes: Fact<Vec<String>>,
    /// Those on the ports of its health checks.
    pub sockets: Fact<Vec<Socket>>,
    /// Of a DNS pod that waits for the API server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_access: Option<ApiAccess>,
    /// Of a system unit that may be down.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit_file: Option<UnitFile>,
}

/// What node53's own tests of a pod's way to the API server found. Each is absent if all is well.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApiAccess {
    pub certificate: Fact<RefusalKind>,
    pub rights: Fact<RefusalKind>,
}

/// Whether systemd may start a unit, and does at boot.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UnitFile {
    pub mask: Option<Mask>,
    pub is_enabled: bool,
}

/// How long a systemd unit stays masked, and so unable to start.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mask {
    Persistent,
    /// Until the next boot.
    Runtime,
}

/// The pod or the systemd unit that a component runs as.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(
    clippy::large_enum_variant,
    reason = "a node has a handful, and most are pods"
)]
pub enum RunAs {
    /// Its `sandbox` is empty while it has none.
    Pod(Pod),
    Unit(Unit),
}

impl Lifecycle {
    pub fn new(kind: ComponentKind, host: RunAs) -> Self {
        Self {
            kind,
            host,
            labels: BTreeMap::new(),
            programs: Vec::new(),
            status: Fact::NotCollected,
            ready_volumes: Fact::NotCollected,
            sockets: Fact::NotCollected,
            api_access: None,
            unit_file: None,
        }
    }

    pub fn pod(&self) -> Option<&Pod> {
        match &self.host {
            RunAs::Pod(pod) => Some(pod),
            RunAs::Unit(_) => None,
        }
    }

    pub fn program(&self, name: &str) -> Option<&Program> {
        self.programs.iter().find(|program| program.name == name)
    }
}

/// One container of a pod, or a unit's process, with its latest and previous runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Program {
    pub name: String,
    pub image: String,
    pub restarts: u32,
    pub latest: Run,
    pub previous: Option<Run>,
    pub halted: Option<Halted>,
    pub memory_limit: Option<u64>,
    pub confinement: Vec<Confinement>,
}

/// One attempt of a container, or one start of a unit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub started_at: Option<Timestamp>,
    pub exit: Option<Exit>,
    /// The runtime's words, if it could not start the program.
    pub start_error: Option<String>,
    /// Empty for the journal.
    pub log_path: String,
    pub log: Fact<LogErrors>,
}

/// All that is kept of a log: the errors that a program died of, or still repeats.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogErrors {
    pub last: Option<Logged>,
    pub refusal: Option<Refusal>,
}

/// An error from a program's log, with when it was first and last written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Logged {
    pub text: String,
    /// When the lines of its kind began.
    pub first_at: Timestamp,
    pub last_at: Timestamp,
}

impl Logged {
    pub fn lasted(&self) -> SignedDuration {
        self.last_at.duration_since(self.first_at)
    }
}

/// A logged error which shows that a program and the API server do not accept each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub line: Logged,
}

/// Why requests to the API server fail: authorization, authentication or a certificate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RefusalKind {
    /// Each resource is `NAME` or `NAME.GROUP`.
    Forbidden {
        user: String,
        resources: BTreeSet<String>,
    },
    Unauthorized,
    CertificateNotYetValid,
    CertificateExpired,
    /// A log does not always say which of the next two it is.
    CertificateUntrusted,
    CertificateLacksAddress,
    CertificateOfOtherCa,
}

/// A process that exists and does not run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Halted {
    pub process: String,
    pub pid: i32,
    pub state: Halt,
}

/// The state that keeps a live process from running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Halt {
    Stopped,
    Traced,
    /// With the cgroup's file that froze it.
    Frozen(String),
    /// In uninterruptible sleep, with the kernel function that it waits in.
    Blocked(String),
}

/// A kernel mechanism that can deny a process an operation, whatever its user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SecurityModule {
    Seccomp,
    AppArmor,
    SeLinux,
}

/// A seccomp, AppArmor or SELinux profile that a program runs under.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Confinement {
    pub module: SecurityModule,
    pub profile: String,
    /// What the kernel's audit log says that it refused this program.
    pub denied: Option<String>,
}

/// What the API server has of a pod on this node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStatus {
    #[serde(default)]
    pub service_account: String,
    pub is_terminating: bool,
    pub is_ready: bool,
    /// Why kubelet would not admit it, or evicted it.
    pub rejection: Option<String>,
    pub unmet_gates: Vec<String>,
    /// Each volume that is made of API objects, with them.
    pub volumes: Vec<(String, String)>,
    pub containers: Vec<ContainerStatus>,
}

/// One container's state, ports and kubelet probes, as the API server has them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub image: String,
    /// An init container that is meant to end.
    pub runs_once: bool,
    pub is_ready: bool,
    /// The reason, and the message.
    pub waiting: Option<(String, String)>,
    pub ports: Vec<(String, u16)>,
    pub health_checks: Vec<HealthCheck>,
}

/// Which of kubelet's three container probes a check is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HealthKind {
    Startup,
    Readiness,
    Liveness,
}

/// One of kubelet's probes of a container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    pub kind: HealthKind,
    pub action: HealthAction,
    pub initial_delay: u32,
    pub period: u32,
}

/// What kubelet does to run a probe of a container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HealthAction {
    /// `scheme` is `http`, `https`, `grpc` or `tcp`. With no `host`, it goes to the pod's address.
    Connect {
        scheme: String,
        host: Option<IpAddr>,
        port: u16,
        path: String,
    },
    /// It names a port that the container does not declare.
    UnknownPort(String),
    /// A command, or a request to a host by name.
    Other,
}

/// A pod that kubelet is working on, and that has no sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingPod {
    pub uid: String,
    pub since: Timestamp,
    /// It has had a container.
    #[serde(default, rename = "hasRun", skip_serializing_if = "std::ops::Not::not")]
    pub has_run: bool,
}

/// kubelet's latest error about a pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncError {
    pub uid: String,
    /// Its namespace and name, where the log has them.
    pub pod: Option<(String, String)>,
    pub step: SyncStep,
    pub line: Logged,
}

/// The stage of starting a pod at which kubelet failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SyncStep {
    Volume(String),
    Sandbox,
    /// With the reason that the pod's status would give.
    Container {
        name: String,
        reason: String,
    },
}
