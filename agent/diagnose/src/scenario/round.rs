//! Sends the plan's waves into a scenario, in the order of a single `check`.

use std::net::IpAddr;

use node53_facts::{
    Fact, Facts, Hop, NOERROR, NXDOMAIN, Outcome, Pod, Probe, Protocol, Question, Sender, Tracked,
};

use super::{CLUSTER_DNS, NODE, Scenario, netfilter, read};
use crate::{
    model::Model,
    plan::{Breadth, Focus, Plan},
    report::Selection,
};

/// One probe, as a test picks it out.
pub struct Query {
    pub question: Question,
    /// `None` for the node itself.
    pub sender: Option<Pod>,
    /// Its target, or for the DNS Service, the endpoint whose turn it is.
    pub receiver: IpAddr,
}

impl Query {
    /// By `NAMESPACE`, or by `NAMESPACE/NAME`.
    pub fn is_from(&self, name: &str) -> bool {
        self.sender
            .as_ref()
            .is_some_and(|pod| pod.namespace == name || pod.full_name() == name)
    }

    /// A pod's packets pass the FORWARD chain, also across the bridge.
    pub fn is_forwarded(&self) -> bool {
        self.sender.is_some()
    }

    /// What `-A FORWARD -p udp --dport 53` matches.
    pub fn is_forwarded_dns(&self) -> bool {
        self.is_forwarded()
            && self.question.protocol == Protocol::Udp
            && self.question.target.port() == 53
    }
}

pub(super) struct Fault {
    pub hits: Box<dyn Fn(&Query) -> bool>,
    pub outcome: Outcome,
    pub is_tracked: bool,
}

impl Scenario {
    /// The facts at the end of a round.
    pub fn probed(&self) -> Facts {
        let mut facts = Facts {
            probes: Fact::Read(Vec::new()),
            ..self.facts.clone()
        };
        self.send(&mut facts, false, |plan| plan.first_wave());
        self.send(&mut facts, true, |plan| plan.confirmations());
        self.send(&mut facts, false, |plan| {
            [plan.rare(), plan.outside_lookups().routine].concat()
        });
        self.send(&mut facts, false, |plan| plan.outside_lookups().follow_ups);
        if !Model::new(&facts).hops_that_need_rules().is_empty() {
            facts.rules = Fact::Read(netfilter::listing(&facts, &self.filters).into());
        }
        facts
    }

    fn send(&self, facts: &mut Facts, confirms: bool, wave: impl Fn(&Plan) -> Vec<Question>) {
        let questions = wave(&Plan {
            model: &Model::new(facts),
            selection: &Selection::default(),
            breadth: Breadth::Whole,
            focus: &Focus::default(),
        });
        for question in questions {
            let probe = Probe {
                confirms,
                ..self.probe(facts, question)
            };
            read(&mut facts.probes).push(probe);
        }
    }

    fn probe(&self, facts: &Facts, question: Question) -> Probe {
        let sender = question.pod_uid.as_ref().and_then(|uid| facts.pod(uid));
        let receiver = receiver(facts, &question);
        let query = Query {
            question: question.clone(),
            sender: sender.cloned(),
            receiver,
        };
        let fault = self.faults.iter().find(|fault| (fault.hits)(&query));
        let outcome = fault.map_or_else(
            || healthy_outcome(question.hop),
            |fault| fault.outcome.clone(),
        );
        let tracked = Tracked {
            receiver,
            receiver_port: Some(question.target.port()),
            replied: outcome.arrived(),
            masqueraded: false,
        };
        let address = sender
            .and_then(|pod| pod.addresses.first().copied())
            .unwrap_or(NODE);
        Probe {
            source: Some((address, 40_000).into()),
            microseconds: if outcome == Outcome::Timeout {
                1_000_000
            } else {
                500
            },
            tracked: if fault.is_none_or(|fault| fault.is_tracked) {
                Fact::Read(tracked)
            } else {
                Fact::Absent
            },
            sender: sender.map_or(Fact::NotCollected, |_| {
                Fact::Read(Sender {
                    has_firewall: false,
                    has_dns_proxy: false,
                })
            }),
            ..Probe::new(question, outcome)
        }
    }
}

/// kube-proxy sends each sender's queries to the Service to its ready endpoints in turn.
fn receiver(facts: &Facts, question: &Question) -> IpAddr {
    let target = question.target.ip();
    if target != CLUSTER_DNS || !facts.runs_kube_proxy() {
        return target;
    }
    let earlier = facts
        .probes
        .items()
        .iter()
        .filter(|probe| probe.question == *question)
        .count();
    let ready = facts
        .cluster
        .endpoints
        .items()
        .iter()
        .filter(|endpoint| endpoint.ready);
    ready
        .cycle()
        .nth(earlier)
        .map_or(target, |endpoint| endpoint.address.ip())
}

fn healthy_outcome(hop: Hop) -> Outcome {
    match hop {
        Hop::Api => Outcome::Connected,
        Hop::Health => Outcome::Http {
            status: 200,
            body: String::new(),
        },
        Hop::Wildcard => Outcome::Answered {
            code: NXDOMAIN,
            records: 0,
        },
        _ => Outcome::Answered {
            code: NOERROR,
            records: 1,
        },
    }
}
