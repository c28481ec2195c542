//! Every check and reason. `explain`, the reference page and the metrics all come from here.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CheckId {
    Port53,
    Bind,
    Rootless,
    Cni,
    Resolver,
    ClusterDns,
    Path,
    Network,
    Lookup,
    Traffic,
}

impl CheckId {
    pub fn all() -> &'static [Self] {
        &[
            Self::Port53,
            Self::Bind,
            Self::Rootless,
            Self::Cni,
            Self::Resolver,
            Self::ClusterDns,
            Self::Path,
            Self::Network,
            Self::Lookup,
            Self::Traffic,
        ]
    }

    pub fn question(self) -> &'static str {
        match self {
            Self::Port53 => "Who holds port 53, and does that stop a DNS pod?",
            Self::Bind => "May a DNS pod bind its port here?",
            Self::Rootless => "Do kubelet and the runtime really run without root?",
            Self::Cni => "Will the runtime's CNI set-up work?",
            Self::Resolver => "Is the resolv.conf that pods inherit usable?",
            Self::ClusterDns => "Do kubelet, the Service and the DNS pods agree, and do the pods run?",
            Self::Path => "Does each hop answer, asked from inside a pod?",
            Self::Network => "What on this node stops those packets?",
            Self::Lookup => "Do outside names resolve for pods, and do the pods' resolver files still fit?",
            Self::Traffic => "Are queries lost, slow or refused in part, or is a DNS pod short of anything?",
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
        let cni = matches!(
            self,
            CniConfigMissing
                | CniPluginMissing
                | CniAgentMissing
                | CniNotLoaded
                | PodRouteMissing
                | LinkDown
                | NeighborEntryWrong
                | PacketDropped
        );
        let processes = matches!(
            self,
            KubeletDown
                | RuntimeDown
                | RootlessMixed
                | NodeLocalDnsDown
                | ServiceRulesMissing
                | DnsNoEndpoints
                | DnsPodCrashing
                | DnsPodNotStarting
                | DnsPodNotReady
                | PodSandboxFailed
                | ApiAccessDenied
                | KubeProxyFailing
                | CniAgentFailing
        );
        cni || processes
            || matches!(self, ResolverFileMissing | ResolverEmpty)
            || [PATH, LOOKUP, TRAFFIC].contains(&self.entry().check)
    }

    /// Whether it is about one pod and one name, so that only `why` reports it.
    pub fn is_only_of_why(self) -> bool {
        (Reason::NetworkPolicyDenies..=Reason::HostsFileEntry).contains(&self)
    }

    /// Whether the state of a pod or a unit can be its evidence, beyond what a failed probe has read anyway.
    pub fn depends_on_lifecycles(self) -> bool {
        use Reason::*;
        self.entry().check == CLUSTER_DNS
            || matches!(self, CniAgentMissing | CniConfigMissing | CniPluginMissing | FirewallBlocks)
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
const CLUSTER_DNS: Option<CheckId> = Some(CheckId::ClusterDns);
const PATH: Option<CheckId> = Some(CheckId::Path);
const NETWORK: Option<CheckId> = Some(CheckId::Network);
const TRAFFIC: Option<CheckId> = Some(CheckId::Traffic);
const LOOKUP: Option<CheckId> = Some(CheckId::Lookup);

catalogue! {
    RuntimeDown in CLUSTER_DNS =>
        "The container runtime does not answer, so no pod can start here.",
        "Nothing listens on the CRI socket that kubelet is told to use, or what listens does not serve CRI.",
        "Start the runtime, and read its log if it stops again.";
    KubeletDown in CLUSTER_DNS =>
        "This host has joined a cluster and its kubelet does not run, so no pod can start here.",
        "kubelet's credentials are on the disk, and no process qualifies as this node's kubelet.",
        "Start kubelet, and read its log if it stops again.";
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
    HealthPortInUse in PORT53 =>
        "A host-network DNS pod cannot have the port of its health, readiness or metrics endpoint.",
        "The Corefile's `health`, `ready` and `prometheus` addresses are compared with the node's sockets.",
        "Give the endpoint another port, in the Corefile and in the pod's probes, or stop the holder.";
    CniConfigMissing in CNI =>
        "The runtime's CNI folder has no configuration, so no pod can get a network.",
        "The folder that the runtime reports is searched for `.conf`, `.conflist` and `.json` files.",
        "Install a CNI add-on, or find out why its pod does not run on this node.";
    CniConfigInvalid in CNI =>
        "The CNI configuration that wins cannot be loaded. containerd does not go on to the next file.",
        "The files are read in the runtime's order, by libcni's rules.",
        "Correct the file, or move it away if a good one follows it.";
    CniConfigShadowed in CNI =>
        "A stray CNI file, such as the runtime's stock bridge, sorts before the one that this node uses. New pods get the wrong network, or none.",
        "The winning file's subnet lies outside the cluster's ranges, and a later file is in use: its agent runs, or pods have its addresses.",
        "Move the stray file away. Running pods and the bridge stay as they are.";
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
    ClusterDnsUnset in CLUSTER_DNS =>
        "kubelet has no `clusterDNS`, so pods get the node's nameservers and cannot resolve cluster names.",
        "kubelet's effective settings are read.",
        "Set `clusterDNS` to the DNS Service's address, restart kubelet and recreate the pods.";
    NodeLocalDnsDown in CLUSTER_DNS =>
        "NodeLocal DNSCache does not run on this node, and pods' queries still end at its address.",
        "The cache's link holds the pods' nameserver address, or its pod is set up for it. No socket listens there, and no query is answered.",
        "Recreate the cache's pod, or remove the link and the NOTRACK rules that it left.";
    ClusterDnsMismatch in CLUSTER_DNS =>
        "kubelet gives pods another nameserver than the DNS Service's address.",
        "The two are compared. An address that answers for cluster names, or that a node-local cache holds, is no mismatch.",
        "Set `clusterDNS` to the Service's address, restart kubelet and recreate the pods.";
    ClusterDomainMismatch in CLUSTER_DNS =>
        "kubelet's `clusterDomain` is not a zone that cluster DNS serves, so short names do not resolve.",
        "It is compared with the zones of the Corefile's `kubernetes` plugin, and a name in it is asked for.",
        "Set `clusterDomain` to the Corefile's zone, restart kubelet and recreate the pods.";
    ForwardingDisabled in NETWORK =>
        "The kernel does not forward packets, so none of a pod's leaves the node.",
        "The forwarding sysctls are read, for the node and for the links on the way, with the sysctl.d file that sets them.",
        "Turn forwarding on, now and in that file.";
    BridgeNetfilterDisabled in NETWORK =>
        "Traffic between pods on one bridge skips netfilter, so a reply comes from the DNS pod's address and not the Service's, and is discarded.",
        "A probe is answered from the wrong address, and `bridge-nf-call-iptables` is 0 or missing.",
        "Load br_netfilter and set the sysctl, now and at boot.";
    FirewallBlocks in NETWORK =>
        "A rule or a policy on this node stops a packet that cluster DNS needs.",
        "The failed probe and its reply are walked through nftables and both iptables backends. If a match cannot be judged, the finding lists candidates and its scope is `undetermined`.",
        "Accept the pods' traffic ahead of that rule, in the tool that owns it.";
    LinkDown in NETWORK =>
        "A link on the way from a pod to DNS is down, or a bridge's port does not forward.",
        "A probe is lost, and the link or port that it has to cross is down, without carrier, blocked, locked, isolated or out of its bridge. On a node with every DNS pod, the tunnel to the other nodes is also looked at.",
        "Set the link up, or let the port forward.";
    RouteDrops in NETWORK =>
        "An ip rule or a route discards pods' packets, or sends them astray. VPN clients make such rules.",
        "A probe is lost, and the kernel's own route lookup for its source, link and mark fails or leads elsewhere.",
        "Send the pods' traffic to the main table ahead of that rule, or delete the route.";
    ReversePathFilterDrops in NETWORK =>
        "rp_filter drops pods' packets, since they come in on one link and the route back leads to another.",
        "A probe is lost, the kernel's route lookup refuses it, and the route to its source leaves by another link.",
        "Make rp_filter loose, or turn it off for links that have no address.";
    NeighborEntryWrong in NETWORK =>
        "An ARP or fdb entry sends pods' packets to the wrong place, or a VXLAN link lacks its entry for another node.",
        "A probe is lost, and the entry for its next hop is missing, or differs from the pod's own MAC address or port.",
        "Delete the entry, or restart the CNI's agent.";
    TrafficControlDrops in NETWORK =>
        "A tc filter, a qdisc or an XDP program on a link stops pods' packets.",
        "A probe is lost next to that link, and the kernel's drop reason or the link's counters point at it.",
        "Remove it, or change it where it is set up.";
    ServiceRulesMissing in NETWORK =>
        "Nothing on this node translates a Service's address to a current endpoint.",
        "A probe of the address fails, and no iptables, nftables or IPVS rule takes it, or the rules lead only to pods that are gone.",
        "Get kube-proxy running on this node.";
    PodRangeOverlap in NETWORK =>
        "An upstream server's address lies inside the pods' range, so queries for it never leave the pod network.",
        "A probe of the server fails, and its address is in the pod range without being a pod's.",
        "Use another upstream, or move the pod range.";
    PodRouteMissing in NETWORK =>
        "This node has no route to a DNS pod, or back to its own pods.",
        "A probe fails, and only the default route, or a route that discards, covers the address.",
        "Restart the CNI's agent, or add the route.";
    MasqueradeMissing in NETWORK =>
        "A DNS pod's queries leave the node with the pod's own address, to which the upstream has no way back.",
        "The upstream answers the node and not the pod, and no rule masquerades the pod's packet.",
        "Masquerade the pod range, or correct the range that the CNI masquerades.";
    ConntrackFull in NETWORK =>
        "The connection tracking table is full, or nearly, and the kernel then drops new connections.",
        "`nf_conntrack_count` is compared with `nf_conntrack_max`.",
        "Raise the limit, also in kube-proxy's settings, and find what opens so many connections.";
    MtuMismatch in NETWORK =>
        "Small packets reach a DNS pod on another node, and full-sized ones vanish with no ICMP error: a path-MTU black hole.",
        "A query that is padded to the pod's MTU times out twice, where a small one is answered.",
        "Lower the MTU in the CNI's settings and recreate the pods, or raise it on the network.";
    DnsAddressClaimed in NETWORK =>
        "A Service's external IP or a pod's hostPort takes the packets for cluster DNS, the API server or an upstream.",
        "A probe fails, and the rule that translates or refuses it was written for another Service or for a pod.",
        "Take the address from that Service, or the port from that pod.";
    PacketDropped in NETWORK =>
        "Pods' packets die on this node, of something that no other reason names.",
        "A lost probe is watched on every link. The finding has the last one that saw it, and the kernel's drop reason.",
        "Look at that stretch of the way.";
    DnsEndpointStale in NETWORK =>
        "A DNS pod on another node is dead, and stays an endpoint because the control plane is down too.",
        "The API server does not answer, and nor does an address that the Service's rules send queries to.",
        "Bring the control plane back.";
    DnsBackendDown in CLUSTER_DNS =>
        "A DNS pod's front server forwards cluster names to a port in the same pod, and nothing listens there.",
        "dnsmasq's `--server` flags are compared with the sockets in the pod.",
        "Read the backend container's log.";
    PodSandboxFailed in CLUSTER_DNS =>
        "The runtime cannot make sandboxes, so pods stay in ContainerCreating with `FailedCreatePodSandBox`.",
        "kubelet's log has the error, and no pod has started since. It is `failing` if runc cannot run, the pause image cannot be had, or a system pod and another namespace's both fail. An error that a pod's own settings can cause does not count.",
        "Repair what the error names. kubelet retries by itself.";
    DnsPodNotStarting in CLUSTER_DNS =>
        "A DNS pod on this node has not got as far as its containers: `FailedMount`, `FailedCreatePodSandBox`, `CreateContainerConfigError`, or kubelet has rejected it.",
        "The error comes from the pod's status and from kubelet's log. The volumes that it declares are compared with those on the disk.",
        "Create what the pod names, or take back the last change to its spec.";
    DnsImagePullFailed in CLUSTER_DNS =>
        "A DNS pod on this node cannot get its image: `ErrImagePull`, `ImagePullBackOff`, `InvalidImageName` or `ErrImageNeverPull`.",
        "The image and the runtime's error come from the pod's status and from kubelet's log.",
        "Correct the image's name, or let the node reach the registry.";
    DnsPodHung in CLUSTER_DNS =>
        "A process in a DNS pod on this node is stopped, frozen or stuck on I/O.",
        "Its state and its cgroups' freezers are read, and must stay as they are for several looks.",
        "Let the process go on, thaw its cgroup, or repair the disk.";
    ApiAccessDenied in CLUSTER_DNS =>
        "The API server refuses a DNS pod or kube-proxy, or they refuse its certificate: `is forbidden`, `Unauthorized` or `x509`.",
        "The program's log has the refusal, and it keeps repeating.",
        "Grant the resource that is refused, renew the credentials or the certificate, or set the clock.";
    DnsPodCrashing in CLUSTER_DNS =>
        "A container of a DNS pod keeps exiting: `CrashLoopBackOff`.",
        "The runtime gives its exit code and reason, its log gives its last error, and the audit log what seccomp, AppArmor or SELinux refused it. Its liveness probe is repeated, or compared with the Corefile.",
        "Follow the cause if one is named; else fix what the line or the exit reason points at.";
    DnsPodNotReady in CLUSTER_DNS =>
        "A DNS pod on this node runs, and is not ready: `Readiness probe failed`.",
        "kubelet's probe is repeated from the node. A closed port is compared with the Corefile, and a lost probe is followed through the rules.",
        "Make the probe and the Corefile agree, or follow what the server says that it waits for.";
    DnsServiceMisconfigured in CLUSTER_DNS =>
        "The DNS Service is missing, or does not lead to the DNS pods.",
        "Probes of it fail. Its address, ports, selector, proxy label and traffic policy are compared with the labels and the listeners of a DNS pod on this node.",
        "Correct the Service.";
    ClusterZoneNotServed in CLUSTER_DNS =>
        "The Corefile does not bring the cluster's names to a `kubernetes` plugin.",
        "A cluster name gets an error. No server block fits it, its block lacks the plugin, or a line there, such as `hosts`, `template`, `acl` or `rewrite`, can give that answer first.",
        "Put the plugin back in the block for `.`, or correct the line that is named.";
    CorefileReloadFailed in CLUSTER_DNS =>
        "CoreDNS has refused an edited Corefile. It serves by the old one, and a pod that starts with the new one is likely to crash.",
        "The end of a running DNS pod's log has the `reload` plugin's error, and no later reload that succeeded.",
        "Correct the Corefile before any DNS pod restarts.";
    KubeProxyFailing in CLUSTER_DNS =>
        "kube-proxy does not work on this node, so its rules will go stale.",
        "Its pod or its unit is followed as a DNS pod is. Once a probe fails for it, its error is part of `ServiceRulesMissing`.",
        "Fix what its error names.";
    CniAgentFailing in CLUSTER_DNS =>
        "The CNI's agent does not work on this node, so its routes and rules will go stale.",
        "Its pod or its unit is followed as a DNS pod is. Once something is missing for it, its error is part of that finding.",
        "Fix what its error names.";
    DnsNoEndpoints in CLUSTER_DNS =>
        "No DNS pod in the cluster is ready.",
        "The DNS Service has no ready endpoint, and no probe of it is answered. `fleet` adds what the Deployment and the scheduler say.",
        "Follow what the DNS pods' own nodes report, or what the Deployment and the scheduler say.";
    ApiServiceUnreachable in PATH =>
        "A DNS pod cannot reach the API server, and so cannot learn about Services.",
        "A TCP connection is opened from inside the DNS pod, to the address that the pod itself uses.",
        "Follow the cause if one is named; else check the API server and the network in between.";
    DnsEndpointUnreachable in PATH =>
        "A DNS pod does not answer at its own address.",
        "The Service's endpoints are asked in turn from inside a pod, and a loss is repeated, and compared with other pods and the node.",
        "Follow the cause if one is named; else run node53 on that pod's node.";
    CacheUpstreamUnreachable in PATH =>
        "NodeLocal DNSCache gets no answer from the address that it forwards cluster names to.",
        "That address is asked from the cache's network, over the protocol that its Corefile sets.",
        "Follow the cause if one is named; else check the Service kube-dns-upstream.";
    DnsServiceUnreachable in PATH =>
        "The nameserver that pods are given does not resolve a cluster name.",
        "It is asked over UDP and TCP from inside a pod, and a failure is confirmed from a second pod.",
        "Follow the cause if one is named; else compare with another node.";
    PodDnsBlocked in PATH =>
        "Pods of one namespace cannot reach cluster DNS because of their own NetworkPolicy or rules. It is only `info`: the node is not at fault.",
        "A rule that stops their queries picks out those pods, or other pods get answers from the same address.",
        "If the pods need DNS, allow egress to port 53 in their NetworkPolicy.";
    UpstreamUnreachable in PATH =>
        "A DNS pod's upstream server does not answer, so outside names do not resolve.",
        "Each upstream is asked from inside the DNS pod. Any answer counts, also REFUSED and NXDOMAIN.",
        "Follow the cause if one is named; else check the server and the way to it.";
    CorefileForwardMissing in LOOKUP =>
        "The Corefile has no `forward` for outside names, while the node has a nameserver that answers.",
        "Cluster DNS gives an error for the root zone, and no `forward` of the Corefile takes it.",
        "Add `forward . /etc/resolv.conf` to the Corefile.";
    OutsideNamesFail in LOOKUP =>
        "Cluster DNS, or one of its upstreams, answers SERVFAIL or nothing for names outside the cluster.",
        "The root zone and the node's search domains are asked for through cluster DNS, and then of each upstream.",
        "Repair the upstream that is named, or forward to another.";
    ForwardedZoneFails in LOOKUP =>
        "A server that the Corefile forwards one zone to is silent, fails or refuses.",
        "The zone's own name is asked for through cluster DNS, and of each of its servers from inside the DNS pod.",
        "Repair that server, or take it out of the `forward`.";
    UpstreamsDisagree in LOOKUP =>
        "Only some of the upstreams know a name. A host asks its nameservers in order and CoreDNS at random, so pods resolve it only at times.",
        "Each upstream is asked for the root zone, the search domains and `probe-names`.",
        "Set `policy sequential`, or give the zone a block of its own.";
    NameResolvesOnNodeOnly in LOOKUP =>
        "The node resolves a name that pods do not.",
        "A name that cluster DNS denies is asked of the node's own nameservers.",
        "Forward its zone to the node's nameserver, or let the upstream answer the pods' addresses.";
    ProbeNameFails in LOOKUP =>
        "A name of the setting `probe-names` does not resolve for pods.",
        "It is asked for from inside a pod, for A and AAAA, and under the search domains that all pods share.",
        "Follow the cause if one is named; else create the record, or correct the setting.";
    PodResolverStale in LOOKUP =>
        "Running pods still have a nameserver or cluster domain from before kubelet's settings changed, and it no longer works.",
        "Each pod's resolv.conf is compared with kubelet's settings. One that differs, and that the pod did not choose, is tried.",
        "Recreate those pods.";
    SearchListBreaksMusl in LOOKUP =>
        "The node's search domains keep programs that use musl, as in Alpine images, from resolving names.",
        "A made-up name under a search domain gets NOERROR without a record, or an error, where musl stops. Or the `search` line is longer than the 255 bytes that musl reads.",
        "Take the domain out of the file that kubelet hands out, and recreate the pods.";
    ConntrackStale in NETWORK =>
        "Connection tracking still sends a client's queries to a DNS pod that is gone.",
        "The UDP flows to the DNS Service are compared with its endpoints.",
        "Delete those entries.";
    DnsServerOverloaded in TRAFFIC =>
        "A DNS server on this node gets more queries than it can take: its CPU limit throttles it, or its socket overflows.",
        "Its cgroup's throttled periods and its sockets' drops rise over several readings. The pods' queries show who asks.",
        "Stop the flood at the pod that is named, raise the CPU limit, or add DNS pods.";
    QueriesLost in TRAFFIC =>
        "A share of the queries gets no reply, so lookups stall until the resolver asks again.",
        "The pods' queries and the agent's probes are counted over several windows. The link that saw each lost one last gives the place, and the rules and the counters give the cause.",
        "Follow the cause if one is named; else look at the place.";
    QueriesSlow in TRAFFIC =>
        "Many replies take more than 250 ms.",
        "The time from each counted query to its reply is measured on this node.",
        "Look at the server that is named, and at the way to it.";
    DnsServerErrors in TRAFFIC =>
        "A share of the replies is SERVFAIL or REFUSED, for names that get answers at other times.",
        "The replies to the counted queries are read. NXDOMAIN is no error, nor is a name that has never resolved.",
        "Read the log of the server that is named.";
    StaleDnsSocket in TRAFFIC =>
        "A pod keeps sending queries to a DNS pod that is gone, from a socket that it opened before.",
        "Its watched queries go to an address that is no endpoint any more, and none is answered.",
        "Delete the conntrack entry, or restart the pod.";
    DnsPodMemoryLow in TRAFFIC =>
        "A DNS server on this node uses nine tenths of its memory limit, and is killed when it reaches it.",
        "Its cgroup's anonymous memory is compared with the limit.",
        "Raise the limit.";
    BreaksAtReboot in NETWORK =>
        "It works now, and the next boot will undo a setting that pods need.",
        "sysctl.d and modules-load.d are read as the boot would, and compared with the running kernel.",
        "Correct the file that is named.";
    PortCapturedByNat in PORT53 =>
        "A hostPort or LoadBalancer rule for port 53 takes the host's queries away from its own resolver. Such a rule has no socket.",
        "A query is sent to the host's resolver, and conntrack says which address received it.",
        "Give the hostPort a `hostIP`, or the Service another port.";
    SearchDomainWildcard in RESOLVER =>
        "One of the node's search domains answers for every name, so a pod's query for an outside name can get that address instead.",
        "A made-up name under each search domain is asked for from inside a pod.",
        "Take the domain out of the file that kubelet hands out, or remove the wildcard record.";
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
    AirGapped in LOOKUP =>
        "Public names do not resolve, and nothing suggests that they should. It is only `info`.",
        "Cluster DNS answers REFUSED or NXDOMAIN for the root zone, and the node's own nameservers do not know it either.",
        "Nothing, if the cluster is meant to be cut off. `probe-names` sets the names that must resolve.";
    NetworkPolicyDenies in LOOKUP =>
        "A NetworkPolicy denies the pod's queries, as they leave it or as they reach a DNS pod.",
        "`why --kubeconfig` evaluates the policies of both namespaces.",
        "Add the rule that is printed.";
    PodDnsSettings in LOOKUP =>
        "The pod's `dnsPolicy` or `dnsConfig` gives it a resolver that cannot resolve the name.",
        "`why` compares the pod's resolv.conf and spec with what the name needs.",
        "Change the setting that is named.";
    NameserverUnreachable in LOOKUP =>
        "The pod gets no answer from one of its nameservers.",
        "`why` repeats the query from inside the pod, and watches where it ends.",
        "Follow the cause if one is named; else look at the place where the query was last seen.";
    ServiceNotFound in LOOKUP =>
        "No Service has that name, as the pod asks for it.",
        "`why` compares the name with the cluster's Services.",
        "Use the name that is printed, or create the Service.";
    HeadlessServiceEmpty in LOOKUP =>
        "A headless Service has a record only for each ready endpoint, and none fits the name.",
        "`why` reads the Service's endpoints.",
        "Get a pod ready, correct the selector, or set `publishNotReadyAddresses`.";
    ExternalNameDangling in LOOKUP =>
        "An ExternalName Service points at a name that does not resolve.",
        "`why` reads the Service, and asks for its target.",
        "Correct `externalName`.";
    ResolverLibraryFails in LOOKUP =>
        "The pod's resolver library does not get a name that another library would.",
        "`why` repeats a failed lookup as the other libraries do it.",
        "Use the full name, or change the setting that is named.";
    NameNotFound in LOOKUP =>
        "The name does not exist, as far as any server that was asked knows.",
        "`why` asks cluster DNS, its upstreams and the node's nameservers.",
        "Correct the name, or create the record.";
    LookupSlow in LOOKUP =>
        "The name resolves, after a second or more.",
        "`why` adds up the replies' times and the timeouts that the pod's library would wait out.",
        "Follow the cause if one is named; else repair or remove the server that is slow.";
    LookupWastesQueries in LOOKUP =>
        "The name resolves, after six or more queries for names under the search domains.",
        "`why` counts the queries of the pod's library.",
        "End the name with a dot, or lower `ndots`.";
    HostsFileEntry in LOOKUP =>
        "The pod's hosts file has the name, so DNS is never asked. It is only `info`.",
        "`why` reads the pod's /etc/hosts.",
        "If the address is wrong, correct or remove the `hostAliases` entry.";
    ConfigIgnored in None =>
        "kubelet, the runtime or the boot ignores or refuses part of its configuration. By itself it changes no status.",
        "Each file is read as its program reads it. The finding names the file and the line.",
        "Correct the name, the key or the encoding, or remove what was not meant to count.";
    InspectionIncomplete in None =>
        "A check applies and could not reach a verdict.",
        "A file, socket or process that the check needs was unreadable, malformed or too slow. The summary names it.",
        "Run as root, or fix what the summary names.";
}
