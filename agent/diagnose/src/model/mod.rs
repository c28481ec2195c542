//! What the facts mean, worked out once. The checks and the probe plan read this.

pub mod bind_rules;
pub mod case;
mod cni;
mod data_plane;
mod dns_service;
mod endpoints;
mod firewall;
mod inbound;
mod joining;
mod kubelet;
pub mod lifecycle;
pub mod lookup;
mod needed_flows;
pub mod network_policy;
mod next_boot;
mod node;
mod observed_rules;
mod ownership;
pub mod path;
mod routing;
mod servers;
pub mod service_name;
mod sources;
pub mod trace;
pub mod traffic;

use std::{net::IpAddr, ops::Deref};

use node53_facts::{DnsFlow, Facts, Hop, Question, RulePlace};

pub use self::{
    cni::{Setup, is_runtime_default, network_of, shadowed_by, winner},
    dns_service::ServiceFault,
    firewall::{Walked, is_policy_chain, is_proxy_chain, service_of},
    inbound::{ShutOut, WayBack},
    lifecycle::Suspicion,
    needed_flows::NeededFlow,
    next_boot::is_forward_policy,
    node::Node,
    ownership::Owner,
    servers::{Server, forwards_to_resolv_conf},
    sources::{SenderClass, Sources, is_one_tenant, sole_namespace},
};
use self::{firewall::Firewall, path::Path};

/// The entry of a finished UDP query expires within this many seconds.
const FINISHED_QUERY_TIMEOUT: u32 = 30;

const CANDIDATES_COUNTED: usize = 8;

/// The node as it is set up, and what the probes found in it.
pub struct Model<'a> {
    node: Node<'a>,
    /// `None` unless a failed probe had the rules listed.
    pub firewall: Option<Firewall<'a>>,
    pub path: Path<'a>,
    /// `None` if nothing was counted, and in a model made by [`Self::new`].
    pub measured: Option<traffic::Measured<'a>>,
}

impl<'a> Deref for Model<'a> {
    type Target = Node<'a>;

    fn deref(&self) -> &Node<'a> {
        &self.node
    }
}

impl<'a> Model<'a> {
    /// Without the counted traffic, which is costly to judge and which the probe plan seldom needs.
    pub fn new(facts: &'a Facts) -> Self {
        let node = Node::new(facts);
        let firewall = Firewall::new(facts, &node.data_plane);
        Self {
            path: Path::new(&node, firewall.as_ref()),
            node,
            firewall,
            measured: None,
        }
    }

    /// With the counted traffic.
    pub fn whole(facts: &'a Facts) -> Self {
        let model = Self::new(facts);
        Self {
            measured: traffic::Measured::of(&model),
            ..model
        }
    }

    /// Whether a translation that no rule makes is made nowhere. A data plane that could hide it
    /// may have been set up to use netfilter, and then its chains show.
    pub fn shows_nat(&self) -> bool {
        !self.data_plane.hides_nat
            || self
                .firewall
                .as_ref()
                .is_some_and(|firewall| firewall.holds_rules_of(&self.data_plane))
    }

    /// The flows that conntrack sends to a DNS pod that is gone, less those of queries that have
    /// just finished.
    pub fn stale_flows(&self) -> Vec<&'a DnsFlow> {
        // kube-proxy keeps such flows until there is an endpoint to move them to.
        if self.has_no_endpoint() {
            return Vec::new();
        }
        // Until it was restarted, its rules may still have sent new queries there.
        let proxy_started_at = self
            .facts
            .proxy_process
            .get()
            .and_then(|proxy| proxy.started_at);
        let has_new_proxy = proxy_started_at
            .is_some_and(|at| self.seconds_since(at) < i64::from(FINISHED_QUERY_TIMEOUT + 10));
        let lasts = |flow: &DnsFlow| {
            let outlives_a_query = flow
                .timeout
                .is_none_or(|seconds| seconds > FINISHED_QUERY_TIMEOUT);
            let left_long_ago = self.facts.cluster.endpoints_changed_at.get().is_some()
                && !self.endpoints_changed_within(FINISHED_QUERY_TIMEOUT + 5);
            flow.seen_before
                .unwrap_or(outlives_a_query || (left_long_ago && !has_new_proxy))
        };
        self.facts
            .dns_flows
            .iter()
            .filter(|flow| !flow.is_direct() && self.is_gone(flow.target) && lasts(flow))
            .collect()
    }

    pub fn hops_that_need_rules(&self) -> Vec<Hop> {
        let mut hops: Vec<Hop> = path::HOPS
            .into_iter()
            .filter(|&hop| self.path.has_stopped_probes(hop))
            .collect();
        let mut resolvers = self.probes(Hop::HostResolver);
        hops.extend(
            resolvers
                .any(|probe| probe.redirected_to.is_some())
                .then_some(Hop::HostResolver),
        );
        hops.extend(
            self.path
                .has_stopped_probes(Hop::Nameserver)
                .then_some(Hop::Nameserver),
        );
        hops.extend((!self.node_lookup_failures().is_empty()).then_some(Hop::NodeResolver));
        hops.extend((!self.lost_health_checks().is_empty()).then_some(Hop::Health));
        hops
    }

    /// Whether pods get no cluster name resolved, as far as anything shows.
    pub fn has_outage(&self) -> bool {
        self.path
            .resolves()
            .map_or(self.endpoints.is_empty(), |resolves| !resolves)
    }

    /// A probe that ended on this node, and the rules that might have stopped it.
    pub fn undecided_rules(&self) -> Option<(Question, Vec<RulePlace>)> {
        let mut flows = self.path.failed_flows();
        flows.find_map(|flow| {
            let traced = flow
                .traced
                .as_ref()
                .filter(|traced| traced.place() == Some(trace::Place::OnNode))?;
            let walked = flow
                .walked
                .as_ref()
                .filter(|walked| walked.blocking.is_empty())?;
            let mut rules: Vec<RulePlace> = Vec::new();
            for rule in walked.candidates.iter().map(|hit| hit.rule_place()) {
                if rules.len() < CANDIDATES_COUNTED && !rules.contains(&rule) {
                    rules.push(rule);
                }
            }
            (!rules.is_empty()).then(|| (traced.probe.question.clone(), rules))
        })
    }

    /// Whether a rollout may be all that is wrong, so that another look could find nothing.
    pub fn is_unsettled(&self) -> bool {
        let facts = self.facts;
        // It may be the first kubelet after a repair.
        if self.is_kubelet_down() && !facts.kubelet_process.is_absent() {
            return true;
        }
        let lags = |address: IpAddr| self.is_gone(address) && facts.runs_kube_proxy();
        let proxy_lags = self
            .path
            .failing(Hop::Service)
            .flat_map(|target| target.lost_receivers())
            .any(lags);
        let is_rolling = self.endpoints_changed_within(15) && self.path.answers(Hop::Endpoint);
        // A kubelet that restarts takes its pods for unready until it has probed them.
        let none_is_ready = facts.cluster.endpoints.lacks(|endpoint| endpoint.ready);
        (is_rolling && none_is_ready)
            || (!self.path.broken.is_empty() && (proxy_lags || is_rolling))
    }
}
