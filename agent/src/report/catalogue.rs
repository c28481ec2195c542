//! Every check and reason. `explain`, the reference page and the metrics all come from here.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum CheckId {
    Port53,
    Bind,
    Rootless,
    Cni,
    Resolver,
}

impl CheckId {
    pub fn all() -> &'static [Self] {
        <Self as clap::ValueEnum>::value_variants()
    }

    pub fn question(self) -> &'static str {
        match self {
            Self::Port53 => "Who holds port 53, and does that stop a DNS pod?",
            Self::Bind => "May a DNS pod bind its port here?",
            Self::Rootless => "Do kubelet and the runtime really run without root?",
            Self::Cni => "Will the runtime's CNI set-up work?",
            Self::Resolver => "Is the resolv.conf that pods inherit usable?",
        }
    }
}

#[derive(Serialize)]
pub struct Entry {
    pub reason: Reason,
    pub check: Option<CheckId>,
    pub meaning: &'static str,
    pub detection: &'static str,
    pub fix: &'static str,
}

macro_rules! catalogue {
    ($($reason:ident in $check:expr => $meaning:literal, $detection:literal, $fix:literal;)*) => {
        /// In the order of precedence among equally severe causes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum Reason { $($reason),* }

        pub const CATALOGUE: &[Entry] = &[$(Entry {
            reason: Reason::$reason, check: $check, meaning: $meaning, detection: $detection, fix: $fix,
        }),*];
    };
}

impl Reason {
    pub fn entry(self) -> &'static Entry {
        &CATALOGUE[self as usize]
    }

    /// Whether a node that is starting passes through this state.
    pub fn is_normal_at_start(self) -> bool {
        use Reason::*;
        matches!(
            self,
            CniConfigMissing
                | CniPluginMissing
                | CniAgentMissing
                | CniNotLoaded
                | ResolverFileMissing
                | ResolverEmpty
                | RootlessMixed
        )
    }
}

impl std::str::FromStr for Reason {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let names = || CATALOGUE.iter().map(|entry| (entry.reason, entry.reason.to_string()));
        names().find(|(_, known)| known.eq_ignore_ascii_case(name)).map(|(reason, _)| reason).ok_or_else(|| {
            let nearest = crate::text::nearest(name, names().map(|(_, known)| known));
            format!("there is no such reason; the nearest is {nearest}")
        })
    }
}

const PORT53: Option<CheckId> = Some(CheckId::Port53);
const BIND: Option<CheckId> = Some(CheckId::Bind);
const ROOTLESS: Option<CheckId> = Some(CheckId::Rootless);
const CNI: Option<CheckId> = Some(CheckId::Cni);
const RESOLVER: Option<CheckId> = Some(CheckId::Resolver);

catalogue! {
    ExecDenied in BIND =>
        "The kernel refuses to start the DNS server: its executable carries a file capability that the pod drops.",
        "The file's capabilities are compared with the container's bounding set, and the log is searched for `exec ...: operation not permitted`.",
        "Add the capability to the container. Running as root does not help.";
    BindDenied in BIND =>
        "A DNS pod lacks the privilege to bind its port. This never means that the port is taken.",
        "The kernel's rules are applied to the container's UID, capability sets, no_new_privs, file capability and the pod's own `ip_unprivileged_port_start`, and the log is searched for `bind: permission denied`.",
        "Set `net.ipv4.ip_unprivileged_port_start` for the pod, or let the runtime do so. The host's value matters only to a host-network pod.";
    SysctlUnsupported in BIND =>
        "The runtime is told to set `ip_unprivileged_port_start` in every pod, and this kernel has no such sysctl, so no sandbox starts.",
        "The runtime's setting is compared with `/proc/sys/net/ipv4`. The sysctl dates from Linux 4.11.",
        "Turn the runtime's setting off, or upgrade the kernel.";
    BindWouldBeDenied in BIND =>
        "A DNS server would be refused its port when it next starts here.",
        "A running server is judged as if it started now. A kernel without `ip_unprivileged_port_start`, under a Docker that empties a non-root user's capabilities, is reported before any DNS pod runs.",
        "Restore the sysctl, or upgrade the runtime or the OS.";
    PortInUse in PORT53 =>
        "A host-network DNS pod wants an address and port that another process holds. A pod with its own network never collides with the host.",
        "The kernel's rules for overlapping binds are applied to the node's sockets and the pod's listeners, and the log is searched for `address already in use`.",
        "Move the holder off that address or turn its DNS listener off, or bind the pod to other addresses.";
    CniConfigMissing in CNI =>
        "The runtime's CNI folder has no configuration, so no pod can get a network.",
        "The folder that the runtime reports is searched for `.conf`, `.conflist` and `.json` files.",
        "Install a CNI add-on, or find out why its pod does not run on this node.";
    CniConfigInvalid in CNI =>
        "The CNI configuration that wins cannot be loaded. containerd does not go on to the next file.",
        "The files are read in the runtime's order, by libcni's rules.",
        "Correct the file, or move it away if a good one follows it.";
    CniAgentMissing in CNI =>
        "The CNI configuration that wins belongs to a provider whose agent does not run here, or has not written its state.",
        "The first plugin names the provider. Its process is looked for in the node's network, and its state file on the disk.",
        "Move a left-over configuration away, or get the agent's pod running.";
    CniPluginMissing in CNI =>
        "A program that the CNI configuration needs is not in the runtime's plugin folders. The node can be Ready while every new pod fails.",
        "Each `type` and `ipam.type`, flannel's delegates and `loopback` are looked up as the runtime does, and then in the folders that packages use.",
        "Link the programs into the runtime's folder, or install the CNI plugins.";
    CniNotLoaded in CNI =>
        "The CNI files are right, and the runtime has not loaded them. containerd misses a file that is moved in, and a folder that is made anew.",
        "The runtime's CRI status is compared with the files.",
        "Restart the runtime. Running containers are not stopped by that.";
    CniSubnetMismatch in CNI =>
        "The pod bridge has an address from another subnet than the configured one, so the bridge plugin refuses new pods.",
        "The bridge's addresses are compared with the gateway that the configuration or flannel's `subnet.env` implies.",
        "Delete the bridge, which the plugin makes again, and recreate its pods.";
    CniAddressesExhausted in CNI =>
        "host-local has no address left for a new pod, or leaked leases are about to use up the range.",
        "Lease files are counted against the range. One is leaked when no ready sandbox has its address or its id.",
        "Remove the leaked leases, or give the node a larger range.";
    PodOutsideClusterNetwork in CNI =>
        "Pods have addresses from an earlier CNI configuration or from the runtime's default bridge.",
        "Each pod's address is compared with the winning configuration's subnets, the Node's pod ranges and kube-proxy's cluster range.",
        "Move the default configuration away if it still wins, and recreate the pods.";
    ResolverFileMissing in RESOLVER =>
        "kubelet's `resolvConf` names a file that does not exist, so it can start no pod.",
        "The effective setting is resolved in kubelet's own mount namespace.",
        "Point `resolvConf` at a file that lists the real upstream servers.";
    ResolverFileInvalid in RESOLVER =>
        "kubelet refuses its resolver file, so it can start no pod.",
        "The file is read by kubelet's rules: `nameserver` with no address spoils it.",
        "Complete or remove the line.";
    ResolverLoop in RESOLVER =>
        "The DNS server's upstream leads back to itself. Inside a pod, a loopback nameserver is the pod.",
        "kubelet's resolver file, the pod's copy and the Corefile's `forward` are searched for loopback and cluster DNS addresses, and the log for `plugin/loop`.",
        "Point kubelet's `resolvConf` at a file that lists the real upstream servers, and recreate the DNS pod.";
    ResolverEmpty in RESOLVER =>
        "The resolver file has no nameserver, and the Corefile forwards to it.",
        "The file is read by kubelet's rules, and the Corefile for a `forward` to it.",
        "Give the node a nameserver, or point `resolvConf` at a file that has one.";
    ResolverWrongFamily in RESOLVER =>
        "Every nameserver is IPv6 while pods have only IPv4, or the reverse.",
        "The first three nameservers are compared with the pods' addresses.",
        "Put a nameserver of the pods' family among the first three.";
    ResolverStale in RESOLVER =>
        "The node's resolver file is right, and a DNS pod still has the copy from when its sandbox was made.",
        "The pod's copy is compared with kubelet's file.",
        "Recreate the pod. A restart of its container keeps the old copy.";
    ResolverLimitsExceeded in RESOLVER =>
        "The resolver file lists more than kubelet passes on: 3 nameservers, or 32 search domains in 2,048 characters.",
        "The file's entries are counted, with the three search domains that the cluster adds.",
        "Put the entries that matter first.";
    RootlessMixed in ROOTLESS =>
        "Only one of kubelet and the runtime runs without root.",
        "The user namespace and the real host UID of both processes are read.",
        "Run both in one user namespace, and do not treat the node as rootless until then.";
    UserNamespaceMapsRoot in ROOTLESS =>
        "A component runs in a user namespace whose root is the host's root. The Node may call that a user namespace; it is not rootless.",
        "The process's host UID and its UID map are read.",
        "Start the namespace as an unprivileged user.";
    RootlessStatusMismatch in ROOTLESS =>
        "The Node's `status.nodeInfo.runningInUserNamespace` contradicts kubelet's process.",
        "The field is compared with kubelet's user namespace. An absent field contradicts nothing.",
        "Check that no other kubelet reports under this node's name, and restart kubelet.";
    RootlessPrerequisiteMissing in ROOTLESS =>
        "A rootless node lacks something that only the host's root can give: cgroup delegation, subordinate IDs or a kernel module.",
        "The owner's cgroup, the size of the UID map, and what each module provides are read.",
        "Set it up on the host, and restart the rootless node.";
    InspectionIncomplete in None =>
        "A check applies and could not reach a verdict.",
        "A file, socket or process that the check needs was unreadable, malformed or too slow. The summary names it.",
        "Run as root, or mend what the summary names.";
}
