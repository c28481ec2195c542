//! What the probes say about each address, taken together.

use std::net::SocketAddr;

use super::dns_pods;
use crate::facts::{DnsRole, Endpoint, Fact, Facts, Hop, Outcome, Pod, Probe, Protocol};

/// Every probe of one address over one protocol.
pub struct Target<'a> {
    pub probes: Vec<&'a Probe>,
}

/// A cluster name must resolve. From the other hops, any answer will do.
pub fn succeeded(probe: &Probe) -> bool {
    match probe.question.hop {
        Hop::Service => matches!(probe.outcome, Outcome::Answered { code: 0, .. }),
        _ => probe.outcome.arrived(),
    }
}

impl<'a> Target<'a> {
    pub fn hop(&self) -> Hop {
        self.probes[0].question.hop
    }

    pub fn address(&self) -> SocketAddr {
        self.probes[0].question.target
    }

    pub fn protocol(&self) -> Protocol {
        self.probes[0].question.protocol
    }

    pub fn is_on_path(&self) -> bool {
        matches!(self.hop(), Hop::Service | Hop::Endpoint | Hop::Api | Hop::Upstream)
    }

    /// The node's own probe of an upstream is evidence, and no witness for a pod.
    fn by_pods(&self) -> impl Iterator<Item = &'a Probe> {
        self.probes
            .iter()
            .copied()
            .filter(|probe| probe.question.pod_uid.is_some() && !matches!(probe.outcome, Outcome::NotSent(_)))
    }

    pub fn by_node(&self) -> Option<&'a Probe> {
        self.probes.iter().copied().find(|probe| probe.question.pod_uid.is_none())
    }

    pub fn success(&self) -> Option<&'a Probe> {
        self.by_pods().find(|probe| succeeded(probe))
    }

    /// The first failed probe, unless another got through. A reply from the wrong address needs no second opinion.
    pub fn failure(&self) -> Option<&'a Probe> {
        let misdirected = self.by_pods().find(|probe| matches!(probe.outcome, Outcome::WrongSource(_)));
        misdirected.or_else(|| self.by_pods().next().filter(|_| self.success().is_none()))
    }

    pub fn attempts(&self) -> usize {
        self.by_pods().count()
    }
}

pub fn pod_of<'a>(facts: &'a Facts, probe: &Probe) -> Option<&'a Pod> {
    facts.pods.items().iter().find(|pod| Some(&pod.uid) == probe.question.pod_uid.as_ref())
}

pub fn origin(facts: &Facts, probe: &Probe) -> String {
    pod_of(facts, probe).map_or("the node".to_owned(), |pod| format!("pod {}/{}", pod.namespace, pod.name))
}

/// A pod that reaches nothing while another pod does has a policy of its own.
pub fn is_isolated(facts: &Facts, pod_uid: &str) -> bool {
    let as_client =
        facts.probes.items().iter().filter(|probe| matches!(probe.question.hop, Hop::Service | Hop::Endpoint));
    let (own, others): (Vec<&Probe>, Vec<&Probe>) =
        as_client.partition(|probe| probe.question.pod_uid.as_deref() == Some(pod_uid));
    let to_service = |probe: &&&Probe| probe.question.hop == Hop::Service;
    let first = own.iter().find(to_service);
    let gets_through = |other: &&Probe| {
        first.is_some_and(|own| {
            own.question.target == other.question.target && own.question.protocol == other.question.protocol
        }) && succeeded(other)
    };
    let stopped_inside = first.is_some_and(|probe| probe.outcome == Outcome::Forbidden);
    stopped_inside
        || (own.iter().filter(to_service).all(|probe| probe.outcome.was_stopped()) && others.iter().any(gets_through))
}

pub fn targets(facts: &Facts) -> Vec<Target<'_>> {
    let endpoints = endpoints(facts);
    let mut targets: Vec<Target> = Vec::new();
    for probe in facts.probes.items() {
        let asked = &probe.question;
        let as_client = matches!(asked.hop, Hop::Service | Hop::Endpoint);
        let isolated = as_client && asked.pod_uid.as_deref().is_some_and(|uid| is_isolated(facts, uid));
        let withdrawn = asked.hop == Hop::Endpoint && endpoints.iter().all(|endpoint| endpoint.address != asked.target);
        if isolated || withdrawn {
            continue;
        }
        let is_same = |known: &&mut Target| {
            (known.hop(), known.address(), known.protocol(), &known.probes[0].question.name)
                == (asked.hop, asked.target, asked.protocol, &asked.name)
        };
        match targets.iter_mut().find(is_same) {
            Some(target) => target.probes.push(probe),
            None => targets.push(Target { probes: vec![probe] }),
        }
    }
    targets
}

/// The DNS pods that should answer: the Service's ready endpoints and this node's listening pods, less those
/// of this node's that the runtime shows to be down.
pub fn endpoints(facts: &Facts) -> Vec<Endpoint> {
    let mut endpoints = Vec::new();
    for server in dns_pods::servers(facts)
        .filter(|server| server.pod().dns_role == Some(DnsRole::Cluster) && server.is_listening())
    {
        let on_53 = server.container.listeners.iter().any(|listener| listener.port == 53 && listener.address.is_none());
        let own = server.pod().addresses.iter().filter(|_| on_53).map(|&address| SocketAddr::new(address, 53));
        endpoints.extend(own.map(|address| Endpoint {
            address,
            ready: true,
            pod: Some(server.pod().name.clone()),
            node: Some(facts.node_name.clone()),
        }));
    }
    let is_down_here = |endpoint: &Endpoint| {
        let is_up =
            |server: dns_pods::Server| Some(&server.pod().name) == endpoint.pod.as_ref() && server.is_listening();
        endpoint.node.as_ref() == Some(&facts.node_name)
            && facts.dns_pods.get().is_some()
            && !dns_pods::servers(facts).any(is_up)
    };
    for endpoint in facts.cluster.endpoints.items().iter().filter(|endpoint| endpoint.ready && !is_down_here(endpoint))
    {
        if endpoints.iter().all(|known| known.address != endpoint.address) {
            endpoints.push(endpoint.clone());
        }
    }
    endpoints
}

/// Whether a pod got a cluster name resolved over UDP; `None` when none asked.
pub fn service_resolves(facts: &Facts) -> Option<bool> {
    let targets = targets(facts);
    let asked: Vec<&Target> = targets
        .iter()
        .filter(|target| target.hop() == Hop::Service && target.protocol() == Protocol::Udp && target.attempts() > 0)
        .collect();
    (!asked.is_empty()).then(|| asked.iter().any(|target| target.failure().is_none()))
}

/// An isolated pod's probe, if only a DNS pod got through: a DNS pod may be all that a rule lets by.
pub fn contradicted_by_dns_pod_alone(facts: &Facts) -> Option<&Probe> {
    let to_service = || facts.probes.items().iter().filter(|probe| probe.question.hop == Hop::Service);
    let by_client =
        to_service().any(|probe| succeeded(probe) && pod_of(facts, probe).is_some_and(|pod| pod.dns_role.is_none()));
    let is_cut_off = |probe: &&Probe| {
        probe.outcome != Outcome::Forbidden
            && probe.question.pod_uid.as_deref().is_some_and(|uid| is_isolated(facts, uid))
    };
    to_service().find(is_cut_off).filter(|_| !by_client)
}

/// The same facts, without what DNS pods said as clients.
pub fn without_dns_witnesses(facts: &Facts) -> Facts {
    let is_dns_witness = |probe: &Probe| {
        probe.question.hop == Hop::Service && pod_of(facts, probe).is_some_and(|pod| pod.dns_role.is_some())
    };
    let probes = facts.probes.items().iter().filter(|probe| !is_dns_witness(probe)).cloned().collect();
    Facts { probes: Fact::Read(probes), ..facts.clone() }
}

/// Whether the firewall's rules could explain something.
pub fn needs_rules(facts: &Facts) -> bool {
    let was_stopped =
        |target: &Target| target.is_on_path() && target.failure().is_some_and(|probe| probe.outcome.was_stopped());
    targets(facts).iter().any(was_stopped)
        || contradicted_by_dns_pod_alone(facts).is_some()
        || facts.probes.items().iter().any(|probe| probe.redirected_to.is_some())
}
