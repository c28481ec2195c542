//! A cluster's network policies before a change and after it, and what each set does with a query.

use node53_facts::{
    DnsService, Protocol,
    change::{Change, LiveCluster, Place, ProposedPolicy},
    client::{NAMESPACE_LABEL, PodSpec, Policies, Policy},
    known::enforcers::{Enforcer, Engine},
};

use crate::model::network_policy::{Connection, Denial, End, Outcome, supposed};

/// A cluster's DNS pods have one template.
const DNS_PODS_JUDGED: usize = 2;

/// The cluster's policies before the change and after it.
pub struct Worlds<'a> {
    pub change: &'a Change,
    live: &'a LiveCluster,
    service: DnsService,
    pub engine: Engine,
    pub before: Policies,
    pub after: Policies,
    /// Without the cluster's own policies and DNS pods: what might be so after the change.
    pub at_best: Option<Vec<Policies>>,
}

/// What the policies do with every way that a pod has to a server.
pub enum Fate<'a> {
    Passes,
    Denied(Connection<'a>, Denial<'a>),
    Undecided(&'a Policy),
}

/// Calico's API server stores a policy under its tier's name too.
pub fn is_same(one: &Policy, other: &Policy) -> bool {
    let name = |policy: &Policy| policy.name.trim_start_matches("default.").to_owned();
    (one.kind.resource, &one.namespace, name(one))
        == (other.kind.resource, &other.namespace, name(other))
}

fn applied<'p>(mut all: Policies, proposed: impl Iterator<Item = &'p ProposedPolicy>) -> Policies {
    for ProposedPolicy { policy, .. } in proposed {
        all.policies.retain(|known| !is_same(known, policy));
        all.policies.push(policy.clone());
    }
    all
}

pub fn fate<'a>(ways: Vec<Connection<'a>>, all: &'a Policies) -> Fate<'a> {
    let of_way = |way: Connection<'a>| {
        let outcomes: Vec<Outcome> = way.outcomes(all).collect();
        outcomes
            .into_iter()
            .fold(Fate::Passes, |fate, outcome| match (fate, outcome) {
                (denied @ Fate::Denied(..), _) => denied,
                (_, Outcome::Denied(denial)) => Fate::Denied(way, denial),
                (_, Outcome::Undecided(policy)) => Fate::Undecided(policy),
                (fate, Outcome::Allowed) => fate,
            })
    };
    let best = ways.into_iter().map(of_way).min_by_key(|fate| match fate {
        Fate::Passes => 0,
        Fate::Undecided(_) => 1,
        Fate::Denied(..) => 2,
    });
    best.unwrap_or(Fate::Passes)
}

impl<'a> Worlds<'a> {
    pub fn new(change: &'a Change, live: &'a LiveCluster) -> Self {
        let mut before = live
            .policies
            .get()
            .map(|(all, _)| all.clone())
            .unwrap_or_default();
        let is_known = !before.dns_pods.is_empty();
        before.dns_pods.truncate(DNS_PODS_JUDGED);
        before.dns_pods.extend((!is_known).then(supposed::dns_pod));
        let namespaces = change
            .policies
            .iter()
            .filter_map(|own| own.policy.namespace.clone());
        let of_pods = before
            .dns_pods
            .iter()
            .chain(&change.pods)
            .map(|pod| pod.namespace.clone());
        for name in Vec::from_iter(namespaces.chain(of_pods).chain(["default".to_owned()])) {
            before
                .namespace_labels
                .entry(name.clone())
                .or_default()
                .insert(NAMESPACE_LABEL.to_owned(), name);
        }
        let mut after = applied(before.clone(), change.policies.iter());
        for (name, labels) in &change.namespace_labels {
            after
                .namespace_labels
                .entry(name.clone())
                .or_default()
                .extend(labels.clone());
        }
        let proposed_groups = change
            .policies
            .iter()
            .map(|own| own.policy.kind.plural_and_group().1);
        let groups: Vec<&str> = live
            .policy_groups
            .iter()
            .map(String::as_str)
            .chain(proposed_groups)
            .collect();
        let enforcer = Enforcer::of_api_groups(&groups);
        Self {
            service: live
                .dns_service
                .get()
                .filter(|_| is_known)
                .cloned()
                .unwrap_or_else(supposed::dns_service),
            engine: enforcer.map_or(Engine::Standard, |own| own.engine),
            at_best: (!is_known).then(|| supposed::favourable_worlds(&after)),
            change,
            live,
            before,
            after,
        }
    }

    /// Whether all policies are known, so that no other can allow what these deny.
    pub fn is_complete(&self) -> bool {
        self.at_best.is_none() && self.after.unread.is_empty()
    }

    /// To the nameserver that kubelet gives it, which may be a cache on its node.
    pub fn ways_to_dns<'c>(
        &'c self,
        from: &'c PodSpec,
        protocol: Protocol,
        all: &'c Policies,
    ) -> Vec<Connection<'c>> {
        let nameserver = self
            .live
            .kubelet
            .get()
            .and_then(|own| own.cluster_dns.value.first());
        match nameserver
            .filter(|&own| self.at_best.is_none() && !self.service.addresses.contains(own))
        {
            Some(&cache) => vec![Connection {
                from,
                to: End::Node(cache),
                service: None,
                protocol,
                port: 53,
                engine: self.engine,
            }],
            None => Connection::through(&self.service, from, &all.dns_pods, protocol, self.engine)
                .unwrap_or_default(),
        }
    }

    pub fn to_dns<'c>(
        &'c self,
        from: &'c PodSpec,
        protocol: Protocol,
        all: &'c Policies,
    ) -> Fate<'c> {
        fate(self.ways_to_dns(from, protocol, all), all)
    }

    /// The proposed policy that denies it, or else one without which it would pass.
    pub fn culprit(
        &self,
        denial: &Denial,
        passes: impl Fn(&Policies) -> bool,
    ) -> Option<&'a ProposedPolicy> {
        let proposed = || self.change.policies.iter();
        let denying = proposed().find(|own| {
            denial
                .policies
                .iter()
                .any(|policy| is_same(policy, &own.policy))
        });
        denying.or_else(|| {
            proposed().find(|&one| {
                passes(&applied(
                    self.before.clone(),
                    proposed().filter(|other| !std::ptr::eq(*other, one)),
                ))
            })
        })
    }

    pub fn place_of(&self, policy: &Policy) -> Place {
        let proposed = self
            .change
            .policies
            .iter()
            .find(|own| is_same(&own.policy, policy));
        proposed.unwrap_or(&self.change.policies[0]).egress.clone()
    }

    pub fn is_proposed(&self, policy: &Policy) -> bool {
        self.change
            .policies
            .iter()
            .any(|own| is_same(&own.policy, policy))
    }
}
