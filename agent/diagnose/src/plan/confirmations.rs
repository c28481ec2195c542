//! The second wave. One lost packet, or one pod's NetworkPolicy, is no fault of the node.

use std::net::{IpAddr, SocketAddr};

use node53_facts::{Hop, Pod, Probe, Question};

use super::Plan;
use crate::model::{
    SenderClass,
    lookup::BELOW_ROOT,
    path::{CONTROL_QUERIES, Flow, State, Target, succeeded},
};

/// Lower goes first, and what does not fit the budget is cut from the end.
type Ranked = Vec<(usize, Question)>;

impl<'a> Plan<'_, 'a> {
    /// Most needed first. The caller cuts the list to its budget.
    pub fn confirmations(&self) -> Vec<Question> {
        let mut ranked = self.in_place_of_intercepted();
        for hop in crate::model::path::HOPS {
            let lossy = self
                .model
                .path
                .on(hop)
                .filter_map(|target| Some((target, losing(target).next()?.loss()?)));
            for (index, (target, lost)) in lossy.enumerate() {
                let own = match hop {
                    Hop::Service | Hop::Endpoint => self.of_clients(target, &lost.question),
                    Hop::Upstream => self.of_upstream(&lost.question),
                    _ => vec![(0, lost.question.clone()), (2, lost.question.clone())],
                };
                // One address of each hop comes before any hop's second.
                ranked.extend(
                    own.into_iter()
                        .map(|(rank, question)| (rank + index.min(3), question)),
                );
            }
        }
        let health = self
            .model
            .path
            .on(Hop::Health)
            .filter_map(|target| target.by_node()?.loss());
        ranked.extend(health.map(|lost| (0, lost.question.clone())));
        let own = self
            .model
            .path
            .on(Hop::Nameserver)
            .filter_map(|target| losing(target).next()?.loss());
        ranked
            .extend(own.flat_map(|lost| [(0, lost.question.clone()), (0, lost.question.clone())]));
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, question)| question).collect()
    }

    fn of_clients(&self, target: &Target<'a>, lost: &Question) -> Ranked {
        let is_lookup = target.is_lookup();
        let from = |pod: Option<&Pod>| Question {
            pod_uid: pod.map(|pod| pod.uid.clone()),
            ..lost.clone()
        };
        let mut ranked = vec![(0, from(None))];
        for (index, flow) in losing(target).enumerate() {
            let repeats = if is_lookup && index == 0 {
                self.lookup_repeats(target)
            } else {
                self.breadth.pick(2, 1)
            };
            ranked.extend(
                (0..repeats).map(|repeat| (index.min(1) + repeat.min(2) * 2, from(flow.pod))),
            );
        }
        for (index, pod) in self
            .peers(
                target,
                if is_lookup {
                    self.breadth.pick(6, 3)
                } else {
                    self.breadth.pick(3, 1)
                },
            )
            .into_iter()
            .enumerate()
        {
            ranked.extend(
                (0..self.breadth.pick(2, 1)).map(|repeat| (index + repeat * 3, from(Some(pod)))),
            );
        }
        // Enough to show whether the loss is one tenant's.
        let control = target.flows.iter().find(|own| {
            is_lookup && own.sender_class() < SenderClass::DnsPod && own.loss().is_none()
        });
        ranked.extend(
            control
                .into_iter()
                .flat_map(|own| (own.probes.len()..CONTROL_QUERIES).map(|_| (2, from(own.pod)))),
        );
        // A Service is a lottery, and conntrack says which endpoint the lost queries drew.
        let is_unasked = |address: &SocketAddr| {
            self.model
                .path
                .on(Hop::Endpoint)
                .all(|asked| asked.address != *address)
        };
        // Where the API server has not named them, those that answered are the control.
        let is_unnamed = |receiver: &IpAddr| {
            self.model
                .endpoint_at(*receiver)
                .is_some_and(|own| own.node.is_none())
        };
        let probes = target.flows.iter().flat_map(|flow| &flow.probes);
        let unnamed = probes
            .filter_map(|probe| probe.receiver())
            .filter(is_unnamed);
        let mut drawn: Vec<SocketAddr> = Vec::new();
        for receiver in target.lost_receivers().chain(unnamed).filter(|_| is_lookup) {
            let address = self
                .model
                .endpoint_at(receiver)
                .map(|endpoint| endpoint.address);
            drawn.extend(address.filter(|address| is_unasked(address) && !drawn.contains(address)));
        }
        for address in drawn.into_iter().take(self.breadth.pick(4, 2)) {
            let direct = Question {
                hop: Hop::Endpoint,
                target: address,
                ..lost.clone()
            };
            ranked.extend([(1, direct.clone()), (1, direct)]);
        }
        ranked
    }

    /// Beside an endpoint that answers, it takes nine losses in a row to show that the Service does not
    /// lead there.
    fn lookup_repeats(&self, target: &Target) -> usize {
        let has_live_endpoint = self
            .model
            .path
            .on(Hop::Endpoint)
            .any(|own| own.best_answered().is_some());
        let is_all_lost = target.flows.iter().all(|own| own.state() == State::Lost);
        self.breadth.pick(
            8,
            if has_live_endpoint && is_all_lost {
                8
            } else {
                3
            },
        )
    }

    /// Pods that have not asked this yet, those that could tell most first.
    fn peers(&self, target: &Target<'a>, count: usize) -> Vec<&'a Pod> {
        let (model, address) = (self.model, target.address.ip());
        let is_new = |pod: &&'a Pod| {
            let has_asked = target.flows.iter().any(|flow| flow.is_from(pod));
            !has_asked
                && pod.has_family(address)
                && self.may_ask(pod, target.hop, target.protocol)
                && !model.path.is_intercepted(pod)
        };
        let has_lost = |namespace: &String| {
            losing(target).any(|flow| flow.pod.is_some_and(|pod| pod.namespace == *namespace))
        };
        let mut others = self.representatives(target.hop, target.protocol, address);
        others.retain(|pod| is_new(pod) && !has_lost(&pod.namespace));
        others.sort_by_key(|pod| self.lookups_of(pod));
        let system = others
            .iter()
            .position(|pod| SenderClass::of(Some(pod)) == SenderClass::System)
            .map(|at| others.remove(at));
        let first = (!others.is_empty()).then(|| others.remove(0));
        let siblings = model
            .sources
            .namespaces
            .iter()
            .filter(|pods| has_lost(&pods[0].namespace))
            .filter_map(|pods| pods.iter().copied().find(is_new));
        let dns_pod = model.sources.dns_pods.iter().copied().find(is_new);
        let mut peers: Vec<&Pod> = first
            .into_iter()
            .chain(system)
            .chain(siblings.take(2))
            .chain(others)
            .chain(dns_pod)
            .collect();
        // A pod whose own lookups are lost has nothing to add.
        peers.sort_by_key(|pod| self.lookups_of(pod) == Lookups::Lost);
        peers.truncate(count);
        peers
    }

    fn lookups_of(&self, pod: &Pod) -> Lookups {
        let flows = self.model.path.flows_on(Hop::Service);
        let own = flows
            .filter(|flow| flow.is_from(pod))
            .flat_map(|flow| &flow.probes);
        own.map(|probe| {
            if succeeded(probe) {
                Lookups::Answered
            } else {
                Lookups::Lost
            }
        })
        .min()
        .unwrap_or(Lookups::Unasked)
    }

    /// Some servers drop queries for the root zone, so the repeats ask for other names.
    fn of_upstream(&self, lost: &Question) -> Ranked {
        let searched = self
            .model
            .facts
            .resolver
            .get()
            .and_then(|resolver| resolver.file.get()?.search.first());
        let names = [BELOW_ROOT]
            .into_iter()
            .chain(searched.map(|domain| domain.trim_matches('.')))
            .chain(["localhost"]);
        let again = names.filter(|name| !name.is_empty()).map(|name| Question {
            name: name.to_owned(),
            ..lost.clone()
        });
        // Whether the node itself gets through tells a dead server from a broken way out.
        let by_node = Question::new(Hop::Upstream, None, lost.target, lost.protocol, BELOW_ROOT);
        // And whether another replica does, one replica's fault from an outage.
        let by_peer = self
            .model
            .sources
            .dns_pods
            .iter()
            .find(|pod| Some(&pod.uid) != lost.pod_uid.as_ref() && pod.has_family(lost.target.ip()))
            .map(|pod| Question {
                pod_uid: Some(pod.uid.clone()),
                ..lost.clone()
            });
        let controls = [by_node].into_iter().chain(by_peer).map(|own| (0, own));
        again.enumerate().chain(controls).collect()
    }

    /// What a mesh answered inside a pod has yet to be asked of the cluster.
    fn in_place_of_intercepted(&self) -> Ranked {
        let (model, mut ranked) = (self.model, Ranked::new());
        let is_void = |probe: &&Probe| {
            let is_clients = probe.question.hop.is_of_clients();
            is_clients
                && model
                    .facts
                    .sender_of(probe)
                    .is_some_and(|pod| model.path.is_intercepted(pod))
        };
        for asked in model
            .facts
            .probes
            .iter()
            .filter(is_void)
            .map(|probe| &probe.question)
        {
            let is_same = |hop, target, protocol| {
                (hop, target, protocol) == (asked.hop, asked.target, asked.protocol)
            };
            let is_covered = model
                .path
                .targets
                .iter()
                .any(|target| is_same(target.hop, target.address, target.protocol))
                || ranked
                    .iter()
                    .any(|(_, other)| is_same(other.hop, other.target, other.protocol));
            let mut pods: Vec<&Pod> = model
                .sources
                .namespaces
                .iter()
                .flatten()
                .chain(&model.sources.dns_pods)
                .copied()
                .collect();
            pods.retain(|pod| {
                !model.path.is_intercepted(pod)
                    && pod.has_family(asked.target.ip())
                    && self.may_ask(pod, asked.hop, asked.protocol)
            });
            if let Some(pod) = pods
                .into_iter()
                .min_by_key(|pod| self.lookups_of(pod))
                .filter(|_| !is_covered)
            {
                ranked.extend([0, 1].map(|rank| {
                    (
                        rank,
                        Question {
                            pod_uid: Some(pod.uid.clone()),
                            ..asked.clone()
                        },
                    )
                }));
            }
        }
        ranked
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lookups {
    Answered,
    Unasked,
    Lost,
}

fn losing<'t, 'a>(target: &'t Target<'a>) -> impl Iterator<Item = &'t Flow<'a>> {
    let has_pods = target.is_asked_by_pods() || !target.hop.is_of_clients();
    target
        .flows
        .iter()
        .filter(move |flow| flow.pod.is_some() == has_pods && flow.loss().is_some())
}
