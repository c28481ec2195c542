//! Names outside the cluster: which are worth asking for, and what cluster DNS, its upstreams and
//! the node say of each.

mod fault;

mod large;
pub mod node_resolver;
mod pod_resolvers;
mod records;
mod required;
mod route;

use std::net::{IpAddr, SocketAddr};

use node53_facts::{
    DomainRoute, Hop, NOERROR, NXDOMAIN, Outcome, Pod, Probe, REFUSED, RecordKind,
    formats::corefile::zone_name, text::is_in_zone,
};

pub use self::{
    fault::Fault,
    pod_resolvers::{Outdated, long_search_lines, outdated},
    records::{Dispute, Flaw, Record},
    required::RequiredName,
    route::{Forwarding, Route, can_be_asked},
};
use super::{Model, path::succeeded};
use crate::model::is_one_tenant;

/// Stands in for the root zone at a server that drops queries for it. The root's own servers hold
/// it, and no forwarder answers for it alone.
pub const BELOW_ROOT: &str = "arpa";
const SEARCH_DOMAINS: usize = 6;
const STUB_ZONES: usize = 12;

/// Why a name is looked up, which decides what counts as a good answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// It stands for every public name.
    Root,
    SearchDomain,
    StubZone,
    /// It has to have an address.
    Host,
}

/// The kind of reply that a query got, or its lack, ordered best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResponseClass {
    Records,
    NoRecord,
    NoSuchName,
    Refused,
    Failure,
    Silence,
}

impl ResponseClass {
    /// `None` for a query that was not sent.
    pub fn of(outcome: &Outcome) -> Option<Self> {
        Some(match outcome {
            Outcome::NotSent(_) => return None,
            Outcome::Answered {
                code: NOERROR,
                records: 0,
            } => Self::NoRecord,
            Outcome::Answered { code: NOERROR, .. } => Self::Records,
            Outcome::Answered { code: NXDOMAIN, .. } => Self::NoSuchName,
            Outcome::Answered { code: REFUSED, .. } => Self::Refused,
            Outcome::Answered { .. } => Self::Failure,
            _ => Self::Silence,
        })
    }
}

/// The best that came of asking one server.
#[derive(Clone, Copy)]
pub struct Response<'a> {
    pub class: ResponseClass,
    pub probe: &'a Probe,
    pub times_asked: usize,
}

impl<'a> Response<'a> {
    fn of(probes: impl Iterator<Item = &'a Probe>) -> Option<Self> {
        let all: Vec<(ResponseClass, &Probe)> = probes
            .filter_map(|probe| Some((ResponseClass::of(&probe.outcome)?, probe)))
            .collect();
        let &(class, probe) = all.iter().min_by_key(|(class, _)| *class)?;
        Some(Self {
            class,
            probe,
            times_asked: all.len(),
        })
    }

    /// Whether it is a verdict on the name, and not an error.
    pub fn is_answer(&self) -> bool {
        self.class <= ResponseClass::NoSuchName
    }

    pub fn is_repeated(&self) -> bool {
        self.times_asked > 1
    }

    pub fn server(&self) -> SocketAddr {
        self.probe.question.target
    }
}

/// One name, and all that was heard of it.
pub struct Name<'a> {
    /// Without the final dot, but for the root.
    pub text: String,
    pub purpose: Purpose,
    /// What a pod's search list could make of it.
    pub variants: Vec<String>,
    pub is_in_cluster: bool,
    /// `None` where the Corefile is out of sight, and for the cluster's own names.
    pub route: Option<Route<'a>>,
    /// Whether the upstreams were asked from where the DNS server asks them.
    pub has_server_here: bool,
    pub by_cluster: Option<Response<'a>>,
    pub by_upstreams: Vec<Response<'a>>,
    pub by_nameservers: Vec<Response<'a>>,
}

/// The view of the model that picks the names to look up, and groups the replies by name.
pub struct Lookups<'m, 'a> {
    pub model: &'m Model<'a>,
    pub forwarding: Option<Forwarding<'a>>,
    /// The type that the names are asked for.
    pub kind: RecordKind,
    believes_timeouts: bool,
}

impl<'m, 'a> Lookups<'m, 'a> {
    pub fn new(model: &'m Model<'a>) -> Self {
        Self {
            model,
            forwarding: Forwarding::of(model),
            kind: RecordKind::A,
            believes_timeouts: !model.explains_lookup_timeouts(),
        }
    }

    pub fn cluster_dns(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(*self.model.cluster_dns().first()?, 53))
    }

    /// Whether cluster DNS answers for its own names, without which an outside name's failure says
    /// nothing.
    pub fn can_be_tested(&self) -> bool {
        self.model.path.resolves() == Some(true)
    }

    /// The node's, for this name. A host's name goes where the node's own programs would send it. For
    /// a domain, those of kubelet's file are asked, as a pod could ask them.
    pub fn nameservers(&self, name: &str, purpose: Purpose) -> Vec<SocketAddr> {
        let on_53 = |server| SocketAddr::new(server, 53);
        let inherited = self
            .model
            .resolver_file()
            .map(|file| file.inherited())
            .unwrap_or_default();
        let route = self.domain_route(name).filter(|_| purpose == Purpose::Host);
        let mut servers = route.map_or_else(
            || inherited.into_iter().map(on_53).collect(),
            |route| route.servers.clone(),
        );
        servers.retain(|server| {
            route::can_be_asked(server.ip()) && !self.model.cluster_dns().contains(&server.ip())
        });
        servers.dedup();
        let own = self
            .model
            .node_resolver()
            .filter(|_| purpose == Purpose::Host);
        let stub = own
            .and_then(|own| own.nameservers.first().copied())
            .filter(IpAddr::is_loopback);
        servers.into_iter().chain(stub.map(on_53)).collect()
    }

    /// systemd-resolved takes the longest domain that holds the name.
    pub fn domain_route(&self, name: &str) -> Option<&'a DomainRoute> {
        let routes = self.model.facts.domain_routes.iter();
        routes
            .filter(|route| is_in_zone(name, &route.domain))
            .max_by_key(|route| route.domain.len())
    }

    pub fn search_domains(&self) -> impl Iterator<Item = String> {
        let file = self.model.resolver_file();
        let domains = file
            .into_iter()
            .flat_map(|file| &file.search)
            .map(|domain| zone_name(domain));
        domains.filter(|domain| {
            node53_facts::stub::host_name(domain).is_ok() && !self.is_in_cluster(domain)
        })
    }

    pub fn is_in_cluster(&self, name: &str) -> bool {
        let served = self
            .forwarding
            .iter()
            .flat_map(|forwarding| forwarding.corefile.cluster_domains());
        served
            .filter(|zone| *zone != ".")
            .chain([self.model.cluster_domain()])
            .any(|zone| is_in_zone(name, zone))
    }

    /// The root zone, unless the DNS pod's upstream is seen to answer only other names.
    pub fn public_name(&self) -> &'static str {
        let answered = self
            .probes(Hop::Upstream)
            .filter(|probe| probe.question.pod_uid.is_some() && succeeded(probe));
        let names: Vec<&str> = answered.map(|probe| probe.question.name.as_str()).collect();
        if names.is_empty() || names.contains(&".") {
            "."
        } else {
            BELOW_ROOT
        }
    }

    /// What the node, the Corefile and the operator name. The root zone comes first.
    pub fn names(&self) -> Vec<Name<'a>> {
        let mut names = vec![self.name(self.public_name(), Purpose::Root, Vec::new())];
        for name in &self.model.facts.probe_names {
            let domain = self.model.cluster_domain();
            let own = [format!("svc.{domain}"), domain.to_owned()];
            let domains = own
                .into_iter()
                .chain(self.search_domains().take(SEARCH_DOMAINS));
            let variants = domains.map(|domain| format!("{name}.{domain}"));
            let variants = variants.filter(|variant| {
                !self.is_in_cluster(&zone_name(name))
                    && node53_facts::stub::host_name(variant).is_ok()
            });
            names.push(self.name(&zone_name(name), Purpose::Host, variants.collect()));
        }
        let stubs = self
            .forwarding
            .iter()
            .flat_map(|own| Forwarding::zones_of(own.corefile))
            .filter(|zone| !self.is_in_cluster(zone));
        let stubs = stubs
            .take(STUB_ZONES)
            .map(|zone| (zone.to_owned(), Purpose::StubZone));
        let searched = self
            .search_domains()
            .take(SEARCH_DOMAINS)
            .map(|domain| (domain, Purpose::SearchDomain));
        for (zone, purpose) in stubs.chain(searched) {
            if names.iter().all(|known| known.text != zone) {
                names.push(self.name(&zone, purpose, Vec::new()));
            }
        }
        names
    }

    /// As [`Self::names`], for a round that has asked for them; else none.
    pub fn judged_names(&self) -> Vec<Name<'a>> {
        if self.probes(Hop::Lookup).next().is_none() {
            return Vec::new();
        }
        let mut names = self.names();
        if names[0].text == "." && !names[0].works() && self.drops_root_alone() {
            names[0] = self.name(BELOW_ROOT, Purpose::Root, Vec::new());
        }
        names
    }

    /// Less the upstreams in a family that the DNS pod lacks, which are the resolver check's.
    pub fn route(&self, forwarding: &Forwarding<'a>, name: &str, kind: RecordKind) -> Route<'a> {
        let mut route = forwarding.route(name, kind);
        route.upstreams.retain(|server| {
            forwarding
                .pod()
                .is_none_or(|pod| pod.has_family(server.ip()))
        });
        route
    }

    pub fn name(&self, text: &str, purpose: Purpose, variants: Vec<String>) -> Name<'a> {
        let is_in_cluster = self.is_in_cluster(text);
        let route = self
            .forwarding
            .as_ref()
            .filter(|_| !is_in_cluster)
            .map(|forwarding| self.route(forwarding, text, self.kind));
        let pod = self.forwarding.as_ref().and_then(Forwarding::pod);
        let directly = |servers: &[SocketAddr], sender: Option<&String>| -> Vec<Response<'a>> {
            let of_server = |server: &SocketAddr| {
                Response::of(self.probes(Hop::Forwarder).filter(|probe| {
                    let asked = &probe.question;
                    (asked.name.as_str(), asked.target, asked.pod_uid.as_ref())
                        == (text, *server, sender)
                }))
            };
            servers.iter().filter_map(of_server).collect()
        };
        Name {
            by_cluster: self.by_cluster(text, &variants),
            by_upstreams: directly(
                route.as_ref().map_or(&[], |route| &route.upstreams),
                pod.map(|pod| &pod.uid),
            ),
            by_nameservers: directly(&self.nameservers(text, purpose), None),
            has_server_here: pod.is_some(),
            text: text.to_owned(),
            purpose,
            variants,
            is_in_cluster,
            route,
        }
    }

    fn probes(&self, hop: Hop) -> impl Iterator<Item = &'a Probe> + use<'a> {
        let believes_timeouts = self.believes_timeouts;
        self.model
            .probes(hop)
            .filter(move |probe| believes_timeouts || probe.outcome != Outcome::Timeout)
    }

    /// A variant counts only when it resolves.
    pub fn by_cluster(&self, name: &str, variants: &[String]) -> Option<Response<'a>> {
        let is_about_it = |probe: &&Probe| match probe.outcome {
            Outcome::Answered {
                code: NOERROR,
                records: 1..,
            } if variants.contains(&probe.question.name) => true,
            _ => probe.question.name == name,
        };
        let to_cluster_dns = self.probes(Hop::Lookup).filter(|probe| {
            self.model
                .cluster_dns()
                .contains(&probe.question.target.ip())
        });
        Response::of(
            to_cluster_dns
                .filter(is_about_it)
                .filter(|probe| self.is_believed(probe)),
        )
    }

    pub fn is_path_lossy(&self) -> bool {
        self.model
            .path
            .broken
            .iter()
            .any(|hop| !matches!(hop, Hop::Api | Hop::Upstream))
    }

    /// Silence means something only on a path that loses nothing else, and from a sender that gets
    /// other answers.
    fn is_believed(&self, probe: &Probe) -> bool {
        let is_answered = |other: &Probe| {
            (&other.question.pod_uid, other.question.target)
                == (&probe.question.pod_uid, probe.question.target)
                && other.outcome.arrived()
        };
        // A closed port refuses every name: the Service has lost its endpoints since it answered.
        let is_closed = |other: &Probe| {
            other.question.target == probe.question.target && other.outcome == Outcome::Refused
        };
        let is_path_sound = || {
            !self.is_path_lossy()
                && self.model.facts.probes.iter().any(is_answered)
                && !self.probes(Hop::Lookup).any(is_closed)
        };
        !probe.was_intercepted()
            && !self.may_be_proxys_refusal(probe)
            && (probe.outcome.arrived() || is_path_sound())
    }

    /// A policy's DNS proxy refuses names for one tenant, and cluster DNS for all.
    fn may_be_proxys_refusal(&self, probe: &Probe) -> bool {
        let refusal = Outcome::Answered {
            code: REFUSED,
            records: 0,
        };
        let refused = self
            .probes(Hop::Lookup)
            .filter(|other| other.question.name == probe.question.name && other.outcome == refusal);
        let senders: Option<Vec<&Pod>> = refused
            .map(|other| self.model.facts.sender_of(other))
            .collect();
        self.model.data_plane.hides_policy
            && probe.outcome == refusal
            && senders.is_some_and(is_one_tenant)
    }

    /// Whether the root zone fails only because some server drops queries for it.
    pub fn drops_root_alone(&self) -> bool {
        let mut for_root = self.probes(Hop::Lookup).chain(self.probes(Hop::Forwarder));
        for_root.any(|probe| probe.question.name == "." && probe.outcome == Outcome::Timeout)
            && self
                .by_cluster(BELOW_ROOT, &[])
                .is_some_and(|response| response.class <= ResponseClass::Refused)
    }
}

impl<'a> Name<'a> {
    /// Whether the server that said this has the name.
    pub fn is_known_to(&self, response: &Response) -> bool {
        response.class
            <= if self.purpose == Purpose::Host {
                ResponseClass::Records
            } else {
                ResponseClass::NoRecord
            }
    }

    /// Whether pods get from cluster DNS what they should. A stub zone's server need not have the
    /// zone's own name.
    pub fn works(&self) -> bool {
        self.by_cluster.is_some_and(|response| {
            self.is_known_to(&response)
                || (self.purpose == Purpose::StubZone && response.is_answer())
        })
    }

    /// The first answer in the order of the node's nameservers, unless only its stub has the name.
    pub fn by_node(&self) -> Option<Response<'a>> {
        let answers = self
            .by_nameservers
            .iter()
            .copied()
            .filter(Response::is_answer);
        let (stub, direct): (Vec<_>, Vec<_>) =
            answers.partition(|own| own.server().ip().is_loopback());
        let firsts = direct.first().into_iter().chain(stub.first()).copied();
        firsts.min_by_key(|own| !self.is_known_to(own))
    }

    pub fn is_known_to_node(&self) -> bool {
        self.by_node()
            .is_some_and(|response| self.is_known_to(&response))
    }

    /// Whether the Corefile lists its upstreams, so that they are the same on every node.
    pub fn has_named_upstreams(&self) -> bool {
        self.route.as_ref().is_some_and(Route::names_upstreams)
    }

    pub fn is_in_stub_zone(&self) -> bool {
        self.route.as_ref().is_some_and(|route| route.zone != ".")
    }
}
