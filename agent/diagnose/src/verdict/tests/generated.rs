//! Nodes and faults to draw from.

use node53_facts::*;
use proptest::{
    prelude::*,
    sample::{select, subsequence},
};

use crate::{report::Reason, scenario::*};

/// The namespace that does mischief.
pub const TENANT: &str = "noisy";

#[derive(Clone, Debug)]
pub struct Layout {
    pub pods: Vec<&'static str>,
    pub has_dns_pod: bool,
    pub remote_replicas: u8,
}

impl Layout {
    pub fn build(&self) -> Scenario {
        let node = if self.has_dns_pod {
            Scenario::healthy()
        } else {
            Scenario::healthy().without_dns_pod()
        };
        (1..=self.remote_replicas)
            .fold(node, Scenario::replica_on)
            .pods(&self.pods)
    }
}

/// With at least this many pods besides the DNS pod.
pub fn layouts(least_pods: usize) -> impl Strategy<Value = Layout> {
    let pods = vec![
        "shop/web",
        "shop/cart",
        "bank/api",
        "mail/relay",
        "kube-system/metrics",
    ];
    (subsequence(pods, least_pods..=5), any::<bool>(), 0..4u8).prop_map(
        |(pods, has_dns_pod, replicas)| Layout {
            pods,
            has_dns_pod,
            remote_replicas: replicas.max((!has_dns_pod).into()),
        },
    )
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    RuleDropsDns,
    ForwardingOff,
    KubeProxyGone,
    CniConfigMissing,
    LoopbackResolver,
    ScaledToZero,
    ReplicasSilent,
    FirstReplicaSilent,
    OtherNodeDeleted,
    UpstreamSilent,
    UpstreamFails,
    PolicyDeniesAll,
}

/// Those in this node's own files or kernel, each with the root that it gives.
pub const OF_NODE: [(Fault, Reason); 5] = [
    (Fault::RuleDropsDns, Reason::FirewallBlocks),
    (Fault::ForwardingOff, Reason::ForwardingDisabled),
    (Fault::KubeProxyGone, Reason::ServiceRulesMissing),
    (Fault::CniConfigMissing, Reason::CniConfigMissing),
    (Fault::LoopbackResolver, Reason::ResolverLoop),
];

/// Those that are the same on every node, or lie on another.
pub const OF_OTHERS: [Fault; 7] = [
    Fault::ScaledToZero,
    Fault::ReplicasSilent,
    Fault::FirstReplicaSilent,
    Fault::OtherNodeDeleted,
    Fault::UpstreamSilent,
    Fault::UpstreamFails,
    Fault::PolicyDeniesAll,
];

pub fn is_to_cluster_dns(query: &Query) -> bool {
    matches!(
        query.question.hop,
        Hop::Service | Hop::Endpoint | Hop::Lookup | Hop::Wildcard | Hop::LargePacket
    )
}

fn is_remote(query: &Query) -> bool {
    (1..4).map(replica).any(|address| address == query.receiver)
}

fn code(code: u16) -> Outcome {
    Outcome::Answered { code, records: 0 }
}

impl Fault {
    pub fn apply(self, node: Scenario) -> Scenario {
        match self {
            Self::RuleDropsDns => node
                .rule("-A FORWARD -p udp --dport 53 -j DROP")
                .drop_on_node(Query::is_forwarded_dns),
            Self::ForwardingOff => node.sysctl(IPV4_FORWARDING, 0).drop_on_node(|query| {
                query.is_forwarded() && query.question.target.ip() != DNS_POD
            }),
            Self::KubeProxyGone => {
                node.with(|facts| facts.proxy_process = Fact::Absent)
                    .lose(|query| {
                        query.question.target.ip() == CLUSTER_DNS || query.question.hop == Hop::Api
                    })
            }
            Self::CniConfigMissing => node.with(|facts| read(&mut facts.cni).files.clear()),
            Self::LoopbackResolver => node.resolv_conf("nameserver 127.0.0.53"),
            Self::ScaledToZero => node
                .without_dns_pod()
                .with(|facts| read(&mut facts.cluster.endpoints).clear())
                .answer(Outcome::Refused, is_to_cluster_dns),
            Self::ReplicasSilent => node.lose(is_remote),
            Self::FirstReplicaSilent => node.lose(|query| query.receiver == replica(1)),
            Self::OtherNodeDeleted => node
                .with(forget_first_peer)
                .lose(|query| query.receiver == replica(1)),
            Self::UpstreamSilent => node.lose(|query| query.receiver == UPSTREAM),
            Self::UpstreamFails => node.answer(code(SERVFAIL), |query| {
                query.receiver == UPSTREAM || query.question.hop == Hop::Lookup
            }),
            Self::PolicyDeniesAll => node.cilium().drop_on_node(|query| {
                query
                    .sender
                    .as_ref()
                    .is_some_and(|pod| pod.dns_role.is_none())
            }),
        }
    }
}

/// The CNI's agent removes the route to a Node that is deleted, and keeps its tunnel.
fn forget_first_peer(facts: &mut Facts) {
    let network = read(&mut facts.network);
    network.routes.retain(|route| {
        route.destination.prefix_len() == 0 || !route.destination.contains(&replica(1))
    });
    network.links.push(Link {
        tunnel_port: Some(8472),
        ..link(9, "flannel.1", "10.244.0.0/32")
    });
}

/// What a tenant can do to its own pods.
#[derive(Clone, Copy, Debug)]
pub enum Mischief {
    PolicyDrops,
    OwnRuleRejects,
    OwnQueueDropsHalf,
    OwnQueueDropsLargePackets,
    ProxyRefuses,
    RepliesDropped,
}

pub fn mischief() -> impl Strategy<Value = Mischief> {
    use Mischief::*;
    select(vec![
        PolicyDrops,
        OwnRuleRejects,
        OwnQueueDropsHalf,
        OwnQueueDropsLargePackets,
        ProxyRefuses,
        RepliesDropped,
    ])
}

impl Mischief {
    pub fn apply(self, node: Scenario) -> Scenario {
        let is_its = |query: &Query| query.is_from(TENANT);
        match self {
            Self::PolicyDrops => node.drop_on_node(is_its),
            Self::OwnRuleRejects => node.answer(Outcome::Forbidden, is_its),
            Self::OwnQueueDropsHalf => node.drop_half(is_its),
            Self::OwnQueueDropsLargePackets => {
                node.lose(move |query| is_its(query) && query.question.hop == Hop::LargePacket)
            }
            Self::ProxyRefuses => node.answer(code(REFUSED), is_its),
            Self::RepliesDropped => node.lose(is_its),
        }
    }
}

/// The facts of a node with up to two faults of any kind.
pub fn nodes() -> impl Strategy<Value = (Layout, Vec<Fault>)> {
    let faults: Vec<Fault> = OF_NODE
        .map(|(fault, _)| fault)
        .into_iter()
        .chain(OF_OTHERS)
        .collect();
    (layouts(0), subsequence(faults, 0..=2))
}

pub fn probed(layout: &Layout, faults: &[Fault]) -> Facts {
    faults
        .iter()
        .fold(layout.build(), |node, fault| fault.apply(node))
        .probed()
}
