//! Whom proposed network policies would cut off from DNS, and what from the DNS pods.

use std::collections::BTreeMap;

use node53_facts::{
    DnsService, Protocol,
    change::{Change, LiveCluster, Place, ProposedPolicy},
    client::{NAMESPACE_LABEL, PodSpec, Policies, Policy},
    known::{
        enforcers::{ENFORCERS, Engine},
        policy_kinds::NETWORK_POLICY,
    },
    text::{count, list},
};

use super::{Outlook, supposed};
use crate::{
    detectors::policy_words::{about_ranges, effect, has_range, is_standard, missing_rule, title},
    hypothesis::{Effect, Hypothesis},
    model::network_policy::{Connection, Denial, Direction, End, Outcome},
    report::{Affects, Fix, Reason},
};

/// A cluster's DNS pods have one template.
const DNS_PODS_JUDGED: usize = 2;

/// The cluster's policies before the change and after it.
struct Worlds<'a> {
    change: &'a Change,
    live: &'a LiveCluster,
    service: DnsService,
    engine: Engine,
    before: Policies,
    after: Policies,
    /// Without the cluster's own policies and DNS pods: after the change, at best.
    at_best: Option<Policies>,
}

/// What the policies do with every way that a pod has to a server.
enum Fate<'a> {
    Passes,
    Denied(Connection<'a>, Denial<'a>),
    Undecided(&'a Policy),
}

pub fn judge(change: &Change, live: &LiveCluster, outlook: &mut Outlook) {
    if change.policies.is_empty() {
        return;
    }
    let worlds = Worlds::new(change, live);
    let clients = clients(change, live);
    for protocol in [Protocol::Udp, Protocol::Tcp] {
        worlds.judge_clients(&clients, protocol, outlook);
    }
    worlds.judge_dns_pod(outlook);
    for proposed in &change.policies {
        if proposed
            .policy
            .specs
            .iter()
            .any(|spec| spec.to_string().contains("\"dns\":[{"))
            && !proposed
                .policy
                .specs
                .iter()
                .any(|spec| spec.to_string().contains("\"matchPattern\":\"*\""))
        {
            outlook.doubt(proposed.egress.clone(), "whether its DNS rules admit every name that the pods ask for, with each search domain", true);
        }
    }
}

/// Those that run, those that come with the change, and nameless ones that may come later.
fn clients(change: &Change, live: &LiveCluster) -> Vec<PodSpec> {
    let running = live.policies.each(|(_, pods)| pods);
    let address = running
        .clone()
        .find(|pod| !pod.host_network)
        .and_then(|pod| pod.addresses.first());
    let later = change
        .policies
        .iter()
        .flat_map(|own| supposed::clients_for(&own.policy));
    let mut clients: Vec<PodSpec> = running.chain(&change.pods).cloned().chain(later).collect();
    clients
        .retain(|pod| !pod.host_network && !["Default", "None"].contains(&pod.dns_policy.as_str()));
    for pod in clients.iter_mut().filter(|pod| pod.addresses.is_empty()) {
        pod.addresses
            .push(*address.unwrap_or(&supposed::POD_ADDRESS));
    }
    clients
}

/// Calico's API server stores a policy under its tier's name too.
fn is_same(one: &Policy, other: &Policy) -> bool {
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

fn fate<'a>(ways: Vec<Connection<'a>>, all: &'a Policies) -> Fate<'a> {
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
    fn new(change: &'a Change, live: &'a LiveCluster) -> Self {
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
        let enforcer = ENFORCERS
            .into_iter()
            .find(|own| groups.contains(&own.api_group));
        Self {
            service: live
                .dns_service
                .get()
                .filter(|_| is_known)
                .cloned()
                .unwrap_or_else(supposed::dns_service),
            engine: enforcer.map_or(Engine::Standard, |own| own.engine),
            at_best: (!is_known).then(|| supposed::with_favoured_dns_pods(&after)),
            change,
            live,
            before,
            after,
        }
    }

    /// Whether all policies are known, so that no other can allow what these deny.
    fn is_complete(&self) -> bool {
        self.at_best.is_none() && self.after.unread.is_empty()
    }

    /// To the nameserver that kubelet gives it, which may be a cache on its node.
    fn to_dns<'c>(&'c self, from: &'c PodSpec, protocol: Protocol, all: &'c Policies) -> Fate<'c> {
        let nameserver = self
            .live
            .kubelet
            .get()
            .and_then(|own| own.cluster_dns.value.first());
        let ways = match nameserver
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
        };
        fate(ways, all)
    }

    /// The proposed policy that denies it, or else one without which it would pass.
    fn culprit(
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

    fn place_of(&self, policy: &Policy) -> Place {
        let proposed = self
            .change
            .policies
            .iter()
            .find(|own| is_same(&own.policy, policy));
        proposed.unwrap_or(&self.change.policies[0]).egress.clone()
    }

    fn judge_clients(&self, clients: &[PodSpec], protocol: Protocol, outlook: &mut Outlook) {
        let mut groups: BTreeMap<_, (Connection, Denial, Vec<&PodSpec>)> = BTreeMap::new();
        let is_denied =
            |pod, protocol, all| matches!(self.to_dns(pod, protocol, all), Fate::Denied(..));
        for pod in clients
            .iter()
            .filter(|pod| protocol == Protocol::Udp || !is_denied(pod, Protocol::Udp, &self.after))
        {
            match self.to_dns(pod, protocol, &self.after) {
                Fate::Denied(_, denial)
                    if self
                        .at_best
                        .as_ref()
                        .is_some_and(|all| !is_denied(pod, protocol, all)) =>
                {
                    outlook.doubt(self.place_of(denial.policies[0]), "the labels and the addresses of the DNS pods and their namespace; with kubeadm's, it denies DNS", protocol == Protocol::Udp);
                }
                Fate::Denied(way, denial) => {
                    let names: Vec<String> = denial.policies.iter().map(|own| title(own)).collect();
                    let key = (
                        is_denied(pod, protocol, &self.before),
                        denial.direction.key(),
                        names,
                    );
                    groups
                        .entry(key)
                        .or_insert((way, denial, Vec::new()))
                        .2
                        .push(pod);
                }
                Fate::Undecided(policy)
                    if matches!(self.to_dns(pod, protocol, &self.before), Fate::Passes) =>
                {
                    outlook.doubt(
                        self.place_of(policy),
                        format_args!("a rule of {} that node53 cannot evaluate", title(policy)),
                        protocol == Protocol::Udp,
                    );
                }
                Fate::Undecided(_) | Fate::Passes => {}
            }
        }
        for ((was_denied, ..), (way, denial, pods)) in groups {
            let culprit = self.culprit(&denial, |all| {
                !was_denied && !matches!(self.to_dns(way.from, protocol, all), Fate::Denied(..))
            });
            let culprit = culprit.or((!was_denied).then(|| &self.change.policies[0]));
            outlook
                .hypotheses
                .extend(culprit.map(|own| self.cut_off(own, &way, &denial, &pods, was_denied)));
        }
    }

    fn cut_off(
        &self,
        culprit: &ProposedPolicy,
        way: &Connection,
        denial: &Denial,
        pods: &[&PodSpec],
        was_denied: bool,
    ) -> Hypothesis {
        let named: Vec<&PodSpec> = pods
            .iter()
            .copied()
            .filter(|pod| !pod.name.is_empty())
            .collect();
        let who = match named[..] {
            [] if denial.direction == Direction::Egress => "the pods that it selects".to_owned(),
            [] => "a pod in the namespace default".to_owned(),
            _ => format!(
                "{} in {}",
                count(named.len(), "pod"),
                list(named.iter().map(|pod| &pod.namespace))
            ),
        };
        let is_tcp = way.protocol == Protocol::Tcp;
        let condition = match named[..] {
            _ if is_tcp => "; only an answer too large for UDP needs that",
            _ if was_denied => ", as now",
            _ if !self.is_complete() => ", unless a policy that is not in these files allows it",
            [] => "; no such pod runs now",
            _ => "",
        };
        let clause = format!("{}{condition}", effect(way, denial, &who));
        let summary = match denial.direction.key() {
            _ if denial.is_by_rule => "narrow that rule so that it spares DNS".to_owned(),
            key if is_standard(&culprit.policy) => format!(
                "add this {key} rule: {}",
                missing_rule(way, denial.direction)
            ),
            key => format!("add an {key} rule for DNS, over UDP and TCP"),
        };
        self.word(culprit, denial, &clause)
            .breaks(condition.is_empty().then_some(Effect::Lookups))
            .harmless_if(is_tcp)
            .observed_if(
                "pods",
                named.first().map(|_| {
                    list(
                        named
                            .iter()
                            .map(|pod| format!("{}/{}", pod.namespace, pod.name)),
                    )
                }),
            )
            .with_evidence(about_ranges(way, &denial.policies, denial.direction))
            .fix(Fix::new(Affects::Cluster, summary))
    }

    fn word(&self, culprit: &ProposedPolicy, denial: &Denial, clause: &str) -> Hypothesis {
        let place = if denial.direction == Direction::Egress {
            &culprit.egress
        } else {
            &culprit.ingress
        };
        let message = match denial
            .policies
            .iter()
            .any(|own| is_same(own, &culprit.policy))
        {
            true => format!("{} {clause}", title(&culprit.policy)),
            false => format!(
                "with this change to {}, {} {clause}",
                title(&culprit.policy),
                title(denial.policies[0])
            ),
        };
        let is_enforced = self.engine != Engine::Standard
            || culprit.policy.kind.resource != NETWORK_POLICY.resource;
        Hypothesis::new(Reason::NetworkPolicyDenies, place, message)
            .in_cluster()
            .observed(
                format_args!("{} is limited by", denial.direction.key()),
                list(denial.policies.iter().map(|own| own.full_name())),
            )
            .with_evidence((!is_enforced).then(|| {
                crate::report::Evidence::inferred(
                    "assumed",
                    "the cluster's CNI enforces network policies",
                )
            }))
    }

    /// The addresses of its upstream and of the API server are not read, so a range may hold them.
    fn judge_dns_pod(&self, outlook: &mut Outlook) {
        let (from, engine) = (&self.after.dns_pods[0], self.engine);
        let way = |to, protocol, port| Connection {
            from,
            to,
            service: None,
            protocol,
            port,
            engine,
        };
        let needs = [
            (
                "its upstream, so no outside name resolves",
                vec![way(
                    End::Address(supposed::OUTSIDE_ADDRESS),
                    Protocol::Udp,
                    53,
                )],
            ),
            (
                "the API server, so a DNS pod that starts knows no Service",
                [443, 6443, 8443]
                    .map(|port| way(End::Node(supposed::OUTSIDE_ADDRESS), Protocol::Tcp, port))
                    .into(),
            ),
        ];
        for (server, ways) in needs {
            let passes = |all: &Policies| matches!(fate(ways.clone(), all), Fate::Passes);
            let open = format!(
                "whether CoreDNS may reach {}",
                server.split(',').next().unwrap_or(server)
            );
            match fate(ways.clone(), &self.after) {
                Fate::Denied(_, denial) if !has_range(&denial.policies, denial.direction) => {
                    let culprit = self
                        .culprit(&denial, passes)
                        .filter(|_| passes(&self.before));
                    let condition = if self.is_complete() {
                        ""
                    } else {
                        ", unless a policy that is not in these files allows it"
                    };
                    outlook.hypotheses.extend(culprit.map(|own| {
                        self.word(own, &denial, &format!("keeps CoreDNS from {server}{condition}"))
                            .breaks(self.is_complete().then_some(Effect::OutsideNames))
                            .fix(Fix::new(Affects::Cluster, "let the DNS pods send to port 53 of any address, and to the API server's port"))
                    }));
                }
                Fate::Denied(_, ref denial)
                    if let Some(own) = denial.policies.iter().find(|own| self.is_proposed(own)) =>
                {
                    outlook.doubt(self.place_of(own), open, true)
                }
                Fate::Undecided(policy) if self.is_proposed(policy) => {
                    outlook.doubt(self.place_of(policy), open, true)
                }
                _ => {}
            }
        }
    }

    fn is_proposed(&self, policy: &Policy) -> bool {
        self.change
            .policies
            .iter()
            .any(|own| is_same(&own.policy, policy))
    }
}
