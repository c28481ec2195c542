//! The queries for names outside the cluster. Each list has a question as often as it is to be
//! asked.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use node53_facts::{Facts, Hop, Outcome, Pod, Protocol, Question, RecordKind};

use super::{Plan, records::Survey};
use crate::{
    model::{
        Model, Sources,
        case::Case,
        lookup::{
            BELOW_ROOT, Forwarding, Lookups, Name, Purpose, ResponseClass,
            node_resolver::is_unresolved, outdated,
        },
    },
    report::CheckId,
};

/// How many a command compares.
const REPLICAS: usize = 16;

/// The queries for outside names that a round wants to send.
#[derive(Default)]
pub struct LookupQuestions {
    pub routine: Vec<Question>,
    /// Those that the answers so far call for.
    pub follow_ups: Vec<Question>,
}

impl<'a> Plan<'_, 'a> {
    pub fn outside_lookups(&self) -> LookupQuestions {
        let (lookups, mut questions) = (Lookups::new(self.model), self.of_node_resolver());
        if self.selection.includes(CheckId::Lookup) {
            self.add_required_names(&lookups, &mut questions);
        }
        let path = &self.model.path;
        let is_cut_off = path.broken.contains(&Hop::Upstream)
            && !path.on(Hop::Upstream).any(|target| target.works());
        let is_wanted = self.selection.includes(CheckId::Lookup) && lookups.can_be_tested();
        let Some(target) = lookups.cluster_dns().filter(|_| is_wanted) else {
            return questions;
        };
        let (first, second) = self.lookup_senders(target);
        let by = |pod, name: &str| Question::new(Hop::Lookup, pod, target, Protocol::Udp, name);
        for name in lookups.names().into_iter().filter(|_| !is_cut_off) {
            let upstreams = of_upstreams(&lookups, &name);
            let is_compared =
                name.has_server_here && (upstreams.len() > 1 || name.is_in_stub_zone());
            let is_bad = name.by_cluster.is_some() && !name.works();
            questions.routine.push(by(first, &name.text));
            if is_compared {
                questions.routine.extend(upstreams.iter().cloned());
            }
            let follow_ups = &mut questions.follow_ups;
            let has_error = |asked: &&Question| {
                name.by_upstreams
                    .iter()
                    .any(|response| response.server() == asked.target && !response.is_answer())
            };
            follow_ups.extend(upstreams.iter().filter(has_error).cloned());
            if is_bad && name.purpose == Purpose::Host {
                follow_ups.push(by(first, &name.text).of_kind(RecordKind::Aaaa));
                follow_ups.extend(name.variants.iter().map(|variant| by(first, variant)));
            }
            let first_answer = self
                .model
                .facts
                .probes
                .iter()
                .find(|probe| probe.question == by(first, &name.text));
            let is_error = match first_answer.and_then(|probe| ResponseClass::of(&probe.outcome)) {
                Some(ResponseClass::Silence) => !lookups.is_path_lossy(),
                class => class == Some(ResponseClass::Failure),
            };
            if is_bad || is_error {
                follow_ups.extend(of_nameservers(&lookups, &name));
            }
            let is_needed =
                name.purpose == Purpose::Host || name.is_in_stub_zone() || name.is_known_to_node();
            let has_no_forward = name
                .route
                .as_ref()
                .is_some_and(|route| route.chain.forward.is_none());
            if is_error || (is_bad && (is_needed || has_no_forward)) {
                follow_ups.extend([by(first, &name.text), by(second, &name.text)]);
                follow_ups.extend(upstreams.into_iter().filter(|_| !is_compared));
            }
            if is_error {
                let controls = [self.model.cluster_name()]
                    .into_iter()
                    .chain((name.text == ".").then(|| BELOW_ROOT.to_owned()));
                let controls: Vec<Question> = controls.map(|control| by(first, &control)).collect();
                follow_ups.extend(
                    controls
                        .into_iter()
                        .filter(|control| !follow_ups.contains(control))
                        .collect::<Vec<_>>(),
                );
            }
        }
        questions
            .routine
            .extend(self.of_outdated_pods().into_iter().filter(|_| !is_cut_off));
        let survey = Survey {
            lookups: &lookups,
            nameserver: target,
            replicas: replicas(self.model, self.breadth.pick(REPLICAS, 4)),
            senders: [first, second],
            has_waited: false,
        };
        let mut records = lookups.records();
        records.retain(|record| {
            !is_cut_off || record.service.is_some() || lookups.is_in_cluster(&record.name)
        });
        survey.compare(&records, &mut questions);
        questions
            .routine
            .extend((!is_cut_off).then(|| survey.large_answer()));
        if let Some(probe) = lookups
            .truncated()
            .min_by_key(|probe| probe.question.name == ".")
        {
            questions
                .follow_ups
                .extend(survey.over_tcp(&probe.question.name, probe.question.kind));
        }
        questions
    }

    /// A round that has already waited for a lost probe has a graver fault to tell of.
    fn of_node_resolver(&self) -> LookupQuestions {
        let (model, mut questions) = (self.model, LookupQuestions::default());
        let has_waited = model
            .path
            .failed_flows()
            .flat_map(|flow| flow.losses())
            .any(|probe| probe.outcome == Outcome::Timeout);
        let is_wanted = [CheckId::Resolver, CheckId::Lookup]
            .into_iter()
            .all(|check| self.selection.includes(check))
            && (model.is_about_to_join()
                || (model.is_member() && model.facts.pods.get().is_some()));
        let Some(resolver) = model.node_resolver().filter(|_| is_wanted && !has_waited) else {
            return questions;
        };
        let ask = |server: &IpAddr, name| {
            Question::new(
                Hop::NodeResolver,
                None,
                (*server, 53).into(),
                Protocol::Udp,
                name,
            )
        };
        let future = if model.is_member() {
            Vec::new()
        } else {
            model.future_upstreams()
        };
        let firsts = resolver
            .nameservers
            .first()
            .into_iter()
            .chain(resolver.upstreams.first());
        let firsts: BTreeSet<&IpAddr> = firsts.chain(&future).collect();
        questions
            .routine
            .extend(firsts.into_iter().map(|server| ask(server, ".")));
        if model
            .probes(Hop::NodeResolver)
            .any(|probe| probe.question.name == "." && is_unresolved(probe))
        {
            let all = resolver.nameservers.iter().chain(&resolver.upstreams);
            let all: BTreeSet<&IpAddr> = all.chain(&future).collect();
            questions.follow_ups.extend(
                all.into_iter()
                    .flat_map(|server| [ask(server, BELOW_ROOT), ask(server, BELOW_ROOT)]),
            );
        }
        questions
    }

    /// On a host that has not joined, its future upstreams stand in for cluster DNS.
    fn add_required_names(&self, lookups: &Lookups, questions: &mut LookupQuestions) {
        let ask =
            |server, name: &str| Question::new(Hop::Forwarder, None, server, Protocol::Udp, name);
        for name in lookups.required_before_joining() {
            let servers = self.model.future_upstreams().into_iter();
            questions
                .routine
                .extend(servers.map(|server| ask((server, 53).into(), &name.text)));
            for response in name
                .responses
                .iter()
                .filter(|own| own.class != ResponseClass::Records)
            {
                let server = response.server();
                questions
                    .follow_ups
                    .push(ask(server, &name.text).of_kind(RecordKind::Aaaa));
                questions
                    .follow_ups
                    .extend(name.variants.iter().map(|variant| ask(server, variant)));
            }
        }
    }

    /// The same two in every round, so that their answers can be kept. `None` is the node.
    fn lookup_senders(&self, target: SocketAddr) -> (Option<&'a Pod>, Option<&'a Pod>) {
        let path = &self.model.path;
        let has_lost = |pod: &Pod| {
            let mut flows = path.lookups();
            flows.any(|flow| flow.is_from(pod) && flow.is_failing())
        };
        let mut pods = self.representatives(Hop::Service, Protocol::Udp, target.ip());
        pods.extend(
            self.model
                .sources
                .dns_pods
                .iter()
                .filter(|pod| pod.has_family(target.ip()))
                .take(1),
        );
        pods.retain(|pod| !has_lost(pod) && !path.is_intercepted(pod));
        (pods.first().copied(), pods.get(1).copied())
    }

    /// Only an address that kubelet gave a pod is asked, and only from pods that have it.
    fn of_outdated_pods(&self) -> Vec<Question> {
        let mut questions = Vec::new();
        for group in outdated(self.model)
            .iter()
            .filter(|group| group.is_inherited)
        {
            let pods: Vec<&Pod> = group
                .pods
                .iter()
                .copied()
                .filter(|pod| Sources::unfit(pod).is_none())
                .collect();
            for pod in pods.first().into_iter().chain(pods.last()) {
                questions.push(Question::new(
                    Hop::Lookup,
                    Some(pod),
                    group.nameserver(),
                    Protocol::Udp,
                    &group.cluster_name(),
                ));
            }
        }
        questions
    }
}

/// This node's own come first, so that among all nodes each replica is asked. Those that have just
/// kept silent would only cost time.
fn replicas(model: &Model, limit: usize) -> Vec<SocketAddr> {
    let has_answer = |address: &SocketAddr| {
        let mut targets = model
            .path
            .on(Hop::Endpoint)
            .filter(|own| (own.address, own.protocol) == (*address, Protocol::Udp));
        targets.all(|target| target.best_answered().is_some())
    };
    let all = model.endpoints.iter().filter(|_| model.uses_dns_service());
    let mut replicas: Vec<SocketAddr> = all.map(|own| own.address).filter(has_answer).collect();
    replicas.sort_by_key(|address| !model.is_pod_here(address.ip()));
    replicas.truncate(limit);
    replicas
}

/// All that there is to ask about a name that this pod does not get resolved, in one wave.
fn about_name(lookups: &Lookups, pod: &Pod, target: SocketAddr, name: &Name) -> Vec<Question> {
    let by_pod = Question::new(Hop::Lookup, Some(pod), target, Protocol::Udp, &name.text);
    let control = Question {
        name: lookups.model.cluster_name(),
        ..by_pod.clone()
    };
    let repeated = of_upstreams(lookups, name)
        .into_iter()
        .chain([by_pod])
        .flat_map(|asked| [asked.clone(), asked]);
    repeated
        .chain(of_nameservers(lookups, name))
        .map(|asked| asked.of_kind(lookups.kind))
        .chain([control])
        .collect()
}

fn of_upstreams(lookups: &Lookups, name: &Name) -> Vec<Question> {
    let (Some(route), pod) = (
        &name.route,
        lookups.forwarding.as_ref().and_then(Forwarding::pod),
    ) else {
        return Vec::new();
    };
    route
        .upstreams
        .iter()
        .map(|&server| Question::new(Hop::Forwarder, pod, server, route.protocol(), &name.text))
        .collect()
}

/// The cluster's names, and those of a stub zone, are not shown to other servers.
fn of_nameservers(lookups: &Lookups, name: &Name) -> Vec<Question> {
    let servers = lookups
        .nameservers(&name.text, name.purpose)
        .into_iter()
        .filter(|_| !name.is_in_cluster && !name.is_in_stub_zone());
    servers
        .map(|server| Question::new(Hop::Forwarder, None, server, Protocol::Udp, &name.text))
        .collect()
}

/// For `why`: what is still to be asked of cluster DNS, its replicas and its upstreams.
pub fn about_case(case: &Case) -> Vec<Question> {
    let model = Model::new(&case.facts);
    let mut nameservers = case.lookup().config.nameservers.iter();
    let Some(&server) = nameservers.find(|&&server| is_reached_cluster_dns(&model, server)) else {
        return Vec::new();
    };
    let (mut lookups, pod) = (Lookups::new(&model), &case.client.pod);
    lookups.kind = case.kind.unwrap_or_default();
    let mut others = model
        .sources
        .namespaces
        .iter()
        .flatten()
        .chain(&model.sources.dns_pods);
    let other = others.find(|other| other.namespace != pod.namespace && other.has_family(server));
    let survey = Survey {
        lookups: &lookups,
        nameserver: SocketAddr::new(server, 53),
        replicas: replicas(&model, REPLICAS),
        senders: [Some(pod), other.copied()],
        has_waited: case.transcript.has_timeout(),
    };
    let mut questions = LookupQuestions::default();
    survey.compare(&case.records(&lookups), &mut questions);
    let mut wanted = [questions.routine, questions.follow_ups].concat();
    if !case.is_clean() {
        let names = case
            .outside_names()
            .into_iter()
            .map(|name| lookups.name(&name, Purpose::Host, Vec::new()));
        wanted.extend(names.flat_map(|name| about_name(&lookups, pod, survey.nameserver, &name)));
        let truncated = case
            .lookup()
            .sent
            .iter()
            .find(|(_, reply)| reply.is_truncated);
        wanted.extend(
            truncated
                .into_iter()
                .flat_map(|(query, _)| survey.over_tcp(&query.name, query.kind)),
        );
    }
    for probe in case.facts.probes.iter() {
        let sent = wanted.iter().position(|own| *own == probe.question);
        sent.map(|at| wanted.remove(at));
    }
    wanted
}

/// The names for which cluster DNS has given a probe an error, or nothing.
pub fn failed_names(facts: &Facts) -> Vec<String> {
    let failed = facts.probes.iter().filter(|probe| {
        matches!(probe.question.hop, Hop::Lookup | Hop::Record)
            && ResponseClass::of(&probe.outcome) > Some(ResponseClass::Refused)
    });
    failed.map(|probe| probe.question.name.clone()).collect()
}

fn is_reached_cluster_dns(model: &Model, server: IpAddr) -> bool {
    let mut targets = model
        .path
        .on(Hop::Nameserver)
        .filter(|target| (target.address.ip(), target.protocol) == (server, Protocol::Udp));
    model.cluster_dns().contains(&server) && !targets.any(|target| target.is_failing())
}
