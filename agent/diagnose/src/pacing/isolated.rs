//! Remembers the pods whose queries say nothing, so that no round waits for them.

use std::time::{Duration, Instant};

use node53_facts::{Facts, Hop, LeftOut, Probe, Question};

use crate::model::{Model, path::succeeded};

const RECHECK_SPACING: Duration = Duration::from_secs(60);
/// After this, a pod is judged afresh.
const LIFETIME: Duration = Duration::from_secs(1800);
const LIMIT: usize = 256;

/// The pods whose probes are left out because their losses say nothing, and when to recheck.
#[derive(Default)]
pub struct Isolated {
    known: Vec<(Instant, LeftOut)>,
    last_recheck: Option<Instant>,
    rechecks: usize,
}

impl Isolated {
    pub fn left_out(&mut self, facts: &Facts, now: Instant) -> Vec<LeftOut> {
        let has_pods = |left: &LeftOut| {
            facts
                .pods
                .get()
                .is_none_or(|pods| pods.iter().any(|pod| pod.namespace == left.namespace))
        };
        self.known
            .retain(|(since, left)| now.duration_since(*since) < LIFETIME && has_pods(left));
        self.known.iter().map(|(_, left)| left.clone()).collect()
    }

    /// Once a minute, in turn: a question that was stopped, from that pod or from one that has
    /// taken its place.
    pub fn rechecks(&mut self, model: &Model, count: usize, now: Instant) -> Vec<Question> {
        let stopped: Vec<&LeftOut> = self
            .known
            .iter()
            .map(|(_, left)| left)
            .filter(|left| left.outcome.is_some())
            .collect();
        if stopped.is_empty()
            || self
                .last_recheck
                .is_some_and(|at| now.duration_since(at) < RECHECK_SPACING)
        {
            return Vec::new();
        }
        let again = |left: &LeftOut| {
            let mut pods = model
                .sources
                .namespaces
                .iter()
                .flatten()
                .chain(&model.sources.dns_pods)
                .filter(|pod| pod.namespace == left.namespace);
            let pod = pods
                .clone()
                .find(|pod| pod.name == left.pod)
                .or(pods.next())?;
            let target = match left.question.hop {
                Hop::Endpoint => model
                    .endpoints
                    .iter()
                    .map(|endpoint| endpoint.address)
                    .find(|address| pod.has_family(address.ip()))?,
                _ => left.question.target,
            };
            Some(Question {
                pod_uid: Some(pod.uid.clone()),
                target,
                ..left.question.clone()
            })
        };
        let due = stopped
            .iter()
            .cycle()
            .skip(self.rechecks % stopped.len())
            .take(count.min(stopped.len()));
        let questions = due.filter_map(|left| again(left)).collect();
        (self.last_recheck, self.rechecks) = (Some(now), self.rechecks + count);
        questions
    }

    /// An answer frees the pod, and those of its namespace that are gone.
    pub fn rechecked(&mut self, facts: &Facts, probe: &Probe) {
        let Some(pod) = facts.sender_of(probe).filter(|_| succeeded(probe)) else {
            return;
        };
        let kind = |asked: &Question| (asked.hop, asked.protocol);
        self.known.retain(|(_, left)| {
            left.namespace != pod.namespace
                || left.outcome.is_none()
                || kind(&left.question) != kind(&probe.question)
        });
    }

    /// Only a round in which someone else was answered can tell an isolated pod from an outage.
    pub fn learn(&mut self, model: &Model, now: Instant) {
        let facts = model.facts;
        let mut found: Vec<(&Probe, bool)> = Vec::new();
        for (target, flow, _) in model.path.excluded() {
            let is_fresh = |probe: &&Probe| !probe.carried_over;
            let has_control = target
                .flows
                .iter()
                .any(|other| !other.is_failing() && other.probes.iter().all(is_fresh));
            // A pod whose lookups are stopped is left out of everything.
            let follows = found.iter().any(|(known, _)| {
                known.question.pod_uid == flow.probes[0].question.pod_uid && is_lookup(known)
            });
            found.extend(
                flow.loss()
                    .filter(|_| has_control && !follows)
                    .map(|probe| (probe, false)),
            );
        }
        let intercepted = facts
            .probes
            .iter()
            .filter(|probe| is_lookup(probe) && probe.was_intercepted());
        found.extend(intercepted.map(|probe| (probe, true)));
        for (probe, was_intercepted) in found {
            let Some(pod) = facts.sender_of(probe) else {
                continue;
            };
            let (namespace, asked) = (pod.namespace.clone(), &probe.question);
            let is_same = |(_, left): &(Instant, LeftOut)| {
                (
                    &left.namespace,
                    &left.pod,
                    left.question.hop,
                    left.question.protocol,
                ) == (&namespace, &pod.name, asked.hop, asked.protocol)
            };
            if self.known.len() < LIMIT && !self.known.iter().any(is_same) {
                let outcome = (!was_intercepted).then(|| probe.outcome.clone());
                self.known.push((
                    now,
                    LeftOut {
                        namespace,
                        pod: pod.name.clone(),
                        question: asked.clone(),
                        outcome,
                    },
                ));
                self.last_recheck.get_or_insert(now);
            }
        }
    }
}

fn is_lookup(probe: &Probe) -> bool {
    (probe.question.hop, probe.question.protocol) == (Hop::Service, node53_facts::Protocol::Udp)
}
