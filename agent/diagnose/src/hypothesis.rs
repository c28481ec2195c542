//! What a detector returns: a fault, whose it is, what it breaks and what could have caused it.
//! How severe it is, and where the blame goes, is for [`crate::verdict`] to say.

use std::{fmt::Display, net::IpAddr, time::Duration};

use node53_facts::{ComponentKind, Fact, Hop, Pod, Unreadable};

use crate::{
    model::{Model, path::Target},
    report::{CheckId, Evidence, Fix, Reason},
};

/// A fault that the facts point to.
#[derive(Clone, Debug)]
#[must_use]
pub struct Hypothesis {
    pub check: CheckId,
    pub reason: Reason,
    pub subject: String,
    pub message: String,
    pub evidence: Vec<Evidence>,
    pub fixes: Vec<Fix>,
    /// Where to look for its cause. They follow the fixes, unless another hypothesis explains it.
    pub leads: Vec<Fix>,
    pub domain: Domain,
    pub rank: Rank,
    /// It is worth knowing, and no fault until it has a symptom.
    pub is_harmless: bool,
    pub breaks: Vec<Effect>,
    /// Whatever breaks one of these can be its cause. The likeliest is first.
    pub depends_on: Vec<Effect>,
    /// The facts that would have confirmed its domain, and could not be read.
    pub unread: Vec<Unreadable>,
    /// How long a measurement shows it to have lasted.
    pub measured_for: Duration,
}

/// The fault domain: whose fault it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Domain {
    /// This node's own state, which a healthy node of the same cluster would not show.
    Node,
    /// An object of the cluster, or a server that every node uses.
    Cluster,
    /// One namespace has done it to itself.
    Tenant,
    Unknown,
}

/// How a hypothesis stands to others about the same effects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// It is a fault whatever else is.
    Independent,
    /// It is dropped where others explain all that it breaks.
    Fallback,
    /// It knows little more than a place, so it is taken for part of any fault that has a name.
    LastResort,
}

/// Something that can be broken. Causes and symptoms meet here, and never name each other.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// The probes of one address.
    Flows(Hop, IpAddr),
    /// As a dependency: the probes of any address of the hop.
    Hop(Hop),
    /// Some packets do not get across this node, whoever sends them.
    Forwarding,
    /// A measured share of queries is lost.
    Loss,
    /// A measured share of replies is slow.
    Slowness,
    /// A measured share of replies is an error.
    Errors,
    /// So many queries are lost that asking again does not help.
    MostQueries,
    /// By what was read, pods can get no cluster name resolved.
    Lookups,
    /// The DNS Service has no pod to lead to.
    Endpoints,
    /// A DNS pod here, by its UID, does not serve.
    DnsPod(String),
    /// A DNS pod here has, or would have, no usable upstream.
    Upstreams,
    /// A DNS pod that serves can resolve no outside name.
    OutsideNames,
    /// One outside name does not resolve.
    Name(String),
    /// A name in `probe-names` does not resolve.
    RequiredName,
    /// The node's own programs resolve no name.
    NodeLookups,
    /// Conntrack sends a client's queries to a DNS pod that is gone.
    StaleEntries,
    /// Pods get a search list that some resolvers cannot use.
    SearchList,
    /// No new pod starts, or gets a network.
    NewPods,
    /// Running pods are cut off from the cluster's network.
    PodNetwork,
    /// A program of the node does not do its work.
    Component(ComponentKind),
    /// The one lookup that `why` is about.
    PodLookup,
}

impl Effect {
    /// What every pod needs in order to run.
    pub const POD_HOSTS: [Self; 2] = [
        Self::Component(ComponentKind::Runtime),
        Self::Component(ComponentKind::Kubelet),
    ];

    /// The probes of this target.
    pub fn of(target: &Target) -> Self {
        Self::Flows(target.hop, target.address.ip())
    }

    /// The failing probes of a hop.
    pub fn on_hop(model: &Model, hop: Hop) -> Vec<Self> {
        model.path.failing(hop).map(Self::of).collect()
    }

    /// What breaks with a DNS pod: the probes of its address, and more if no replica stands in.
    pub fn of_dns_pod(model: &Model, pod: &Pod) -> Vec<Self> {
        let mut effects = vec![Self::DnsPod(pod.uid.clone())];
        let failing = model.path.failing(Hop::Endpoint);
        effects.extend(
            failing
                .filter(|target| pod.addresses.contains(&target.address.ip()))
                .map(Self::of),
        );
        if model.is_node_cache(pod) {
            effects.push(Self::Lookups);
        } else if !model.has_other_replica(pod) {
            effects.push(Self::Endpoints);
        }
        effects
    }

    fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Hop(hop), Self::Flows(other, _)) => hop == other,
            _ => self == other,
        }
    }
}

impl Hypothesis {
    /// A fault of unknown domain, which breaks nothing yet.
    pub fn new(reason: Reason, subject: impl Display, message: impl Display) -> Self {
        Self {
            check: reason.entry().check.unwrap_or(CheckId::Port53),
            reason,
            subject: subject.to_string(),
            message: message.to_string(),
            evidence: Vec::new(),
            fixes: Vec::new(),
            leads: Vec::new(),
            domain: Domain::Unknown,
            rank: Rank::Independent,
            is_harmless: false,
            breaks: Vec::new(),
            depends_on: Vec::new(),
            unread: Vec::new(),
            measured_for: Duration::ZERO,
        }
    }

    /// With what was seen on this node, and would not be on a healthy one.
    pub fn on_node(self, source: impl Display, value: impl Display) -> Self {
        self.on_node_given([Evidence::observed(source, value)])
    }

    /// As [`Self::on_node`], with several pieces of evidence.
    pub fn on_node_given(self, evidence: impl IntoIterator<Item = Evidence>) -> Self {
        self.with_evidence(evidence).in_domain(Domain::Node)
    }

    /// Its evidence is of this node's own state, if `is_shown`.
    pub fn on_node_if(self, is_shown: bool) -> Self {
        if is_shown {
            self.in_domain(Domain::Node)
        } else {
            self
        }
    }

    /// It would be the same on any node.
    pub fn in_cluster(self) -> Self {
        self.in_domain(Domain::Cluster)
    }

    /// It would be the same on any node, if `is_shown`.
    pub fn in_cluster_if(self, is_shown: bool) -> Self {
        if is_shown { self.in_cluster() } else { self }
    }

    /// Says whose fault it is.
    pub fn in_domain(self, domain: Domain) -> Self {
        Self { domain, ..self }
    }

    /// Without this fact, its domain is a guess.
    pub fn rests_on<T>(mut self, fact: &Fact<T>) -> Self {
        self.unread.extend(fact.error().cloned());
        self
    }

    /// Adds to what it breaks.
    pub fn breaks(mut self, effects: impl IntoIterator<Item = Effect>) -> Self {
        self.breaks.extend(effects);
        self
    }

    /// Adds to what could have caused it.
    pub fn depends_on(mut self, effects: impl IntoIterator<Item = Effect>) -> Self {
        self.depends_on.extend(effects);
        self
    }

    /// Makes it a remark.
    pub fn harmless(self) -> Self {
        self.harmless_if(true)
    }

    /// Makes it a remark, if `is_harmless`.
    pub fn harmless_if(self, is_harmless: bool) -> Self {
        Self {
            is_harmless,
            ..self
        }
    }

    /// A measurement shows that it has lasted this long.
    pub fn measured_for(self, measured_for: Duration) -> Self {
        Self {
            measured_for,
            ..self
        }
    }

    /// Lets it give way to others.
    pub fn ranked(self, rank: Rank) -> Self {
        Self { rank, ..self }
    }

    /// Adds something that was seen.
    pub fn observed(self, source: impl Display, value: impl Display) -> Self {
        self.with_evidence([Evidence::observed(source, value)])
    }

    /// Adds something that may have been seen.
    pub fn observed_if(self, source: impl Display, value: Option<impl Display>) -> Self {
        self.with_evidence(value.map(|value| Evidence::observed(source, value)))
    }

    /// Adds something that follows from what was seen.
    pub fn inferred(self, source: impl Display, value: impl Display) -> Self {
        self.with_evidence([Evidence::inferred(source, value)])
    }

    /// Adds evidence of either kind.
    pub fn with_evidence(mut self, evidence: impl IntoIterator<Item = Evidence>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    /// Adds a fix. The safest comes first.
    pub fn fix(self, fix: Fix) -> Self {
        self.fixes([fix])
    }

    /// Adds several fixes, or none.
    pub fn fixes(mut self, fixes: impl IntoIterator<Item = Fix>) -> Self {
        self.fixes.extend(fixes);
        self
    }

    /// Adds places to look, which are of no use once its cause is known.
    pub fn leads(mut self, leads: impl IntoIterator<Item = Fix>) -> Self {
        self.leads.extend(leads);
        self
    }

    /// Whether it breaks this.
    pub fn explains(&self, effect: &Effect) -> bool {
        self.breaks.iter().any(|broken| effect.includes(broken))
    }
}
