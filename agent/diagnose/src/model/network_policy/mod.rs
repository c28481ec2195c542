//! Whether the network policies let a pod's query through, as the cluster's engine reads them.
//!
//! Every kind of policy becomes rules in tiers. The first rule that matches decides, and a tier in
//! which a policy isolates the pod denies what no rule has matched.

mod admin;
mod calico;
mod calico_selector;
mod cilium;
mod kubernetes;
pub mod supposed;
#[cfg(test)]
mod tests;

use std::net::IpAddr;

use ipnet::IpNet;
use node53_facts::{
    DnsService, Protocol,
    client::{LabelSelector, Labels, PodSpec, Policies, Policy},
    known::enforcers::Engine,
};
use serde::Deserialize;
use serde_json::Value;

/// One side of a connection as a policy sees it.
#[derive(Clone, Copy)]
pub enum End<'a> {
    Pod(&'a PodSpec),
    /// An address of the pod's own node.
    Node(IpAddr),
    Address(IpAddr),
}

/// A pod's traffic to one destination and port, to be checked against the policies.
#[derive(Clone, Copy)]
pub struct Connection<'a> {
    pub from: &'a PodSpec,
    /// After a Service's address is translated.
    pub to: End<'a>,
    pub service: Option<&'a DnsService>,
    pub protocol: Protocol,
    pub port: u16,
    pub engine: Engine,
}

/// Which of a policy's rules apply: those for a pod's outgoing or incoming traffic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Egress,
    Ingress,
}

/// The policies that stop a connection at one end.
pub struct Denial<'a> {
    pub direction: Direction,
    pub policies: Vec<&'a Policy>,
    /// One of its rules denies it. Otherwise they isolate the pod, and no rule allows it.
    pub is_by_rule: bool,
}

/// What the policies at one end do with a connection.
pub enum Outcome<'a> {
    Allowed,
    Denied(Denial<'a>),
    /// It turns on a rule of this policy that node53 cannot evaluate.
    Undecided(&'a Policy),
}

/// Whether a rule or a selector matches; `None` if that cannot be told.
type Match = Option<bool>;

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Allow,
    Deny,
    /// On to the next tier.
    Pass,
}

struct Rule<'a> {
    policy: &'a Policy,
    action: Action,
    matches: Match,
}

#[derive(Default)]
struct Tier<'a> {
    rules: Vec<Rule<'a>>,
    isolating: Vec<&'a Policy>,
}

/// One end of a connection, whose pod the policies select.
struct Side<'a> {
    all: &'a Policies,
    connection: Connection<'a>,
    direction: Direction,
    pod: &'a PodSpec,
    peer: End<'a>,
}

impl Direction {
    /// The key of its rules, in every kind of policy.
    pub fn key(self) -> &'static str {
        if self == Self::Egress {
            "egress"
        } else {
            "ingress"
        }
    }

    fn choose<T>(self, egress: T, ingress: T) -> T {
        if self == Self::Egress {
            egress
        } else {
            ingress
        }
    }
}

impl<'a> End<'a> {
    /// To a policy engine, a pod on the host's network is the node.
    fn pod(self) -> Option<&'a PodSpec> {
        match self {
            Self::Pod(pod) if !pod.host_network => Some(pod),
            _ => None,
        }
    }

    fn is_node(self) -> bool {
        self.pod().is_none() && !matches!(self, Self::Address(_))
    }

    fn addresses(self) -> Vec<IpAddr> {
        match self {
            Self::Pod(pod) => pod.addresses.clone(),
            Self::Node(address) | Self::Address(address) => vec![address],
        }
    }
}

impl<'a> Connection<'a> {
    /// A query to the DNS Service, as each of its pods would get it.
    pub fn through(
        service: &'a DnsService,
        from: &'a PodSpec,
        dns_pods: &'a [PodSpec],
        protocol: Protocol,
        engine: Engine,
    ) -> Option<Vec<Self>> {
        let target = &service
            .spec
            .get()?
            .ports
            .iter()
            .find(|port| (port.port, port.protocol) == (53, protocol))?
            .target;
        let connection = |pod: &'a PodSpec| {
            let named = || {
                pod.named_ports
                    .iter()
                    .find(|(name, ..)| name == target)
                    .map(|(.., port)| *port)
            };
            Some(Connection {
                from,
                to: End::Pod(pod),
                service: Some(service),
                engine,
                protocol,
                port: target.parse().ok().or_else(named)?,
            })
        };
        Some(dns_pods.iter().filter_map(connection).collect())
    }

    fn sides(self, all: &'a Policies) -> impl Iterator<Item = Side<'a>> {
        let ends = [
            (Direction::Egress, End::Pod(self.from), self.to),
            (Direction::Ingress, self.to, End::Pod(self.from)),
        ];
        ends.into_iter().filter_map(move |(direction, end, peer)| {
            Some(Side {
                all,
                connection: self,
                direction,
                pod: end.pod()?,
                peer,
            })
        })
    }

    /// The sender's end first.
    pub fn outcomes(self, all: &'a Policies) -> impl Iterator<Item = Outcome<'a>> {
        self.sides(all).map(|side| side.decide())
    }

    /// Those of its outcomes that are sure to stop it.
    pub fn denials(self, all: &'a Policies) -> Vec<Denial<'a>> {
        self.outcomes(all)
            .filter_map(|outcome| match outcome {
                Outcome::Denied(denial) => Some(denial),
                _ => None,
            })
            .collect()
    }

    /// The policies whose DNS rules have the proxy refuse a query for this name.
    pub fn refusing(self, all: &'a Policies, name: &str) -> Vec<&'a Policy> {
        let egress = self
            .sides(all)
            .find(|side| side.direction == Direction::Egress && self.engine == Engine::Cilium);
        egress.map_or(Vec::new(), |side| cilium::refusing(&side, name))
    }

    fn is_protocol(&self, name: &str) -> bool {
        name.eq_ignore_ascii_case(&self.protocol.to_string())
    }

    fn has_named_port(&self, name: &str) -> bool {
        matches!(self.to, End::Pod(pod) if pod.named_ports.contains(&(name.to_owned(), self.protocol, self.port)))
    }

    /// `first` is a number, a number in a string, or a name. With none, any port will do.
    fn has_port(&self, first: &Value, last: &Value) -> bool {
        match (number(first), first.as_str()) {
            (Some(first), _) => {
                first == 0 || (first..=number(last).unwrap_or(first)).contains(&self.port.into())
            }
            (None, Some(name)) => self.has_named_port(name),
            (None, None) => true,
        }
    }
}

impl<'a> Side<'a> {
    fn tiers(&self) -> Vec<Tier<'a>> {
        let own = match self.connection.engine {
            Engine::Cilium => cilium::tiers(self),
            Engine::Calico => calico::tiers(self),
            Engine::Standard | Engine::Aws => vec![kubernetes::tier(self)],
        };
        let [admin, baseline] = admin::tiers(self);
        [admin].into_iter().chain(own).chain([baseline]).collect()
    }

    /// A rule that may match matters only if it would decide otherwise.
    fn decide(&self) -> Outcome<'a> {
        let mut doubts: Vec<(&Policy, Action)> = Vec::new();
        let mut denial = None;
        for Tier { rules, isolating } in self.tiers() {
            let until_sure = rules.iter().take_while(|rule| rule.matches != Some(true));
            doubts.extend(
                until_sure
                    .filter(|rule| rule.matches.is_none())
                    .map(|rule| (rule.policy, rule.action)),
            );
            denial = match rules.iter().find(|rule| rule.matches == Some(true)) {
                Some(rule) if rule.action == Action::Allow => None,
                Some(rule) if rule.action == Action::Deny => Some((vec![rule.policy], true)),
                None if !isolating.is_empty() => Some((isolating, false)),
                _ => continue,
            };
            break;
        }
        let result = if denial.is_some() {
            Action::Deny
        } else {
            Action::Allow
        };
        match (doubts.iter().find(|(_, action)| *action != result), denial) {
            (Some((policy, _)), _) => Outcome::Undecided(policy),
            (None, Some((policies, is_by_rule))) => Outcome::Denied(Denial {
                direction: self.direction,
                policies,
                is_by_rule,
            }),
            (None, None) => Outcome::Allowed,
        }
    }

    /// Those of one kind that can select the pod: its namespace's, or the cluster's.
    fn policies(&self, kind: &'static str) -> impl Iterator<Item = &'a Policy> + use<'a> {
        let namespace = &self.pod.namespace;
        self.all.policies.iter().filter(move |policy| {
            policy.kind.resource == kind
                && policy.namespace.as_ref().is_none_or(|own| own == namespace)
        })
    }

    fn namespace_labels(&self, pod: &PodSpec) -> Labels {
        self.all
            .namespace_labels
            .get(&pod.namespace)
            .cloned()
            .unwrap_or_default()
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

fn any(matches: impl IntoIterator<Item = Match>) -> Match {
    matches
        .into_iter()
        .try_fold(Some(false), |so_far, next| {
            (next != Some(true)).then_some(so_far.and(next))
        })
        .unwrap_or(Some(true))
}

fn all(matches: impl IntoIterator<Item = Match>) -> Match {
    not(any(matches.into_iter().map(not)))
}

fn not(matches: Match) -> Match {
    matches.map(|matches| !matches)
}

/// An empty list of peers or ports restricts nothing.
fn any_if_listed(list: &Value, matches: impl Fn(&Value) -> Match) -> Match {
    if items(list).is_empty() {
        Some(true)
    } else {
        any(items(list).iter().map(matches))
    }
}

/// `range` is a CIDR range, or one address.
fn holds(range: &Value, addresses: &[IpAddr]) -> Match {
    let text = range.as_str()?;
    let range = text
        .parse::<IpNet>()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .ok()?;
    Some(addresses.iter().any(|address| range.contains(address)))
}

/// `block` has a `cidr`, and may have ranges to `except`.
fn block_holds(block: &Value, addresses: &[IpAddr]) -> Match {
    any(addresses.chunks(1).map(|one| {
        all([
            holds(&block["cidr"], one),
            not(any(items(&block["except"])
                .iter()
                .map(|range| holds(range, one)))),
        ])
    }))
}

/// By a Kubernetes label selector. One that is left out matches everything.
fn selects(selector: &Value, labels: &Labels) -> Match {
    selects_by(selector, |key| labels.get(key))
}

fn selects_by<'l>(selector: &Value, label: impl Fn(&str) -> Option<&'l String>) -> Match {
    let selector = Option::<LabelSelector>::deserialize(selector)
        .ok()?
        .unwrap_or_default();
    let by_label = selector
        .match_labels
        .iter()
        .map(|(key, value)| Some(label(key) == Some(value)));
    let by_expression = selector.match_expressions.iter().map(|requirement| {
        let value = label(&requirement.key);
        let is_listed = value.is_some_and(|value| requirement.values.contains(value));
        match requirement.operator.as_str() {
            "In" => Some(is_listed),
            "NotIn" => Some(!is_listed),
            "Exists" => Some(value.is_some()),
            "DoesNotExist" => Some(value.is_none()),
            _ => None,
        }
    });
    all(by_label.chain(by_expression))
}

impl<'a> Tier<'a> {
    /// Adds a policy's rules, if `selects` says that it may apply to the pod. One that may isolate
    /// it is a last rule that may deny.
    fn add(
        &mut self,
        policy: &'a Policy,
        selects: Match,
        isolates: bool,
        rules: impl IntoIterator<Item = (Action, Match)>,
    ) {
        self.rules
            .extend(rules.into_iter().map(|(action, matches)| Rule {
                policy,
                action,
                matches: all([selects, matches]),
            }));
        match selects {
            Some(true) if isolates => self.isolating.push(policy),
            None if isolates => self.rules.push(Rule {
                policy,
                action: Action::Deny,
                matches: None,
            }),
            _ => {}
        }
    }
}
