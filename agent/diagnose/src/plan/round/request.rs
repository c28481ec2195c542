//! What a round can ask for.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use node53_facts::{
    ComponentKind, DataPlaneQuestion, Peer, Pod, Probe, Question, RouteQuestion, RulePlace, Unit,
    Unreadable,
};

/// The probes that a request sent, or why it failed. What a request reads goes into the facts.
pub type Reply = Result<Vec<Probe>, Unreadable>;

/// One piece of I/O.
#[derive(Debug)]
pub enum Request {
    /// Read the system pods' containers, these units' logs, and kubelet's log about these pods.
    ReadLifecycles {
        units: Vec<(ComponentKind, Unit)>,
        unstarted_uids: Vec<String>,
        with_control_plane: bool,
    },
    /// Ask the API server for this node's pods in these namespaces, anew if `state` has changed.
    ReadStatuses {
        namespaces: Vec<String>,
        state: String,
    },
    /// Shake hands with the API server at this address from the pod, and ask for the pod's rights.
    TestApiAccess(Pod, SocketAddr),
    /// Ask the API server why no DNS pod of this namespace gets to a node.
    ReadWorkload(String),
    /// List the sockets on these ports in these pods.
    ReadHealthSockets {
        pods: Vec<Pod>,
        ports: BTreeSet<u16>,
    },
    /// Send each question, and wait for it as long as it says.
    SendFirstWave(Vec<(Question, Duration)>),
    /// Send these under capture, and wait as `later_wait` says.
    SendConfirmations(Vec<Question>),
    /// Send these, and wait as `later_wait` says.
    SendLookups(Vec<Question>),
    /// Drop the probes of pods that have stopped since.
    ForgetStoppedPods,
    /// Read the cluster's objects again, as soon as the back-off allows.
    RereadCluster,
    /// Read the DNS Service's endpoints again, now.
    RereadEndpoints,
    /// Ask the API server for each pod's `dnsPolicy`.
    ReadDnsPolicies(Vec<Pod>),
    /// Read which servers systemd-resolved asks for which domains.
    ReadDomainRoutes,
    /// List the cluster's Services, for the newest one.
    FindNewestService,
    /// Read what this node's DNS pods have logged about these names.
    ReadLoggedErrors(Vec<String>),
    /// Read the links, neighbours and filters on the way of the confirmations.
    ReadDatapath,
    /// Put this question to the data plane of this name, if it can be asked.
    AskDataPlane(&'static str, DataPlaneQuestion),
    /// Ask the kernel for these routes.
    LookUpRoutes(Vec<RouteQuestion>),
    /// Find where the tunnel sends each of these gateways' packets.
    ReadPeers(Vec<(Peer, Option<IpAddr>)>),
    /// Read what the next boot starts and loads, and whether these units are among it.
    ReadNextBoot(Vec<Unit>),
    /// List the firewall's rules.
    DumpRules,
    /// List them less the Services' rules.
    DumpFilters,
    /// Send the question again, to see which of these rules counts it.
    CountRules(Question, Vec<RulePlace>),
    /// Read these rules' counters.
    ReadRuleTotals(Vec<RulePlace>),
    /// Start to list conntrack's flows to these addresses.
    StartConntrackDump {
        services: Vec<IpAddr>,
        dns_pod: Option<IpAddr>,
    },
    /// Wait for that list.
    FinishConntrackDump,
    /// Read the DNS pods' cgroups and the node's limits.
    ReadPressure,
    /// Bring the facts up to date with the traffic counted so far.
    UpdateTraffic,
    /// Keep the daemon's capture going, take in its new windows, and forget the old ones.
    TakeWindows,
    /// Send these, and count them with the round's probes.
    SendSamples(Vec<Question>),
    /// The same for the daemon, which also reads more counters while in doubt.
    FollowUpTraffic {
        samples: Vec<Question>,
        is_in_doubt: bool,
    },
    /// Watch every query for a while, and send these meanwhile.
    MeasureTraffic(Vec<Question>),
}
