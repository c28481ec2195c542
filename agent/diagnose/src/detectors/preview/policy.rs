//! Whom proposed network policies would cut off from DNS, and what from the DNS pods.

use std::collections::BTreeMap;

use node53_facts::{
    Protocol,
    change::{Change, LiveCluster, ProposedPolicy},
    client::{PodSpec, Policies},
    known::{enforcers::Engine, policy_kinds::NETWORK_POLICY},
    text::{count, list},
};

use super::{
    Outlook,
    names::ANY_OUTSIDE_NAME,
    worlds::{Fate, Worlds, fate, is_same},
};
use crate::{
    detectors::policy_words::{about_ranges, effect, has_range, is_standard, missing_rule, title},
    hypothesis::{Effect, Hypothesis},
    model::network_policy::{Connection, Denial, Direction, End, supposed},
    report::{Affects, Evidence, Fix, Reason},
};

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

impl Worlds<'_> {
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
                        .iter()
                        .flatten()
                        .any(|all| !is_denied(pod, protocol, all)) =>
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
                Fate::Passes if protocol == Protocol::Udp => self.judge_names(pod, outlook),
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

    /// Cilium's DNS rules admit queries by name, and no file says which names a pod asks for.
    fn judge_names(&self, pod: &PodSpec, outlook: &mut Outlook) {
        let ways = self.ways_to_dns(pod, Protocol::Udp, &self.after);
        let refusing = ways
            .into_iter()
            .flat_map(|way| way.refusing(&self.after, ANY_OUTSIDE_NAME));
        for policy in refusing.filter(|own| self.is_proposed(own)) {
            let what = "whether its DNS rules admit every name that the pods ask for, with each search domain";
            outlook.doubt(self.place_of(policy), what, true);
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
                Evidence::inferred("assumed", "the cluster's CNI enforces network policies")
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
}
