//! Carries out a round's requests in a scenario.

use std::{net::IpAddr, time::Instant};

use node53_facts::{
    Fact, Facts, Hop, NOERROR, NXDOMAIN, Outcome, Pod, Probe, Protocol, Question, Sender, Tracked,
};

use super::{CLUSTER_DNS, NODE, Scenario, netfilter};
use crate::{
    model::Node,
    pacing::Pacing,
    plan::round::{Options, Pace, Request, Round},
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
    /// Edits the rest of what the probe is told.
    pub told: fn(&mut Probe),
}

impl Scenario {
    /// The facts at the end of a single `check`.
    #[allow(
        clippy::disallowed_methods,
        reason = "any instant will do, and only the clock makes one"
    )]
    pub fn probed(&self) -> Facts {
        let options = Options {
            pace: Pace::Single,
            selection: Selection::default(),
            may_probe: true,
            must_measure: false,
            has_measured: false,
        };
        self.round(options, &mut Pacing::default(), Instant::now())
            .0
    }

    /// The facts at the end of a round, and all that it asked for.
    pub fn round(
        &self,
        options: Options,
        pacing: &mut Pacing,
        now: Instant,
    ) -> (Facts, Vec<Request>) {
        let mut round = Round::new(options);
        let mut facts = self.facts.clone();
        let mut requests = Vec::new();
        while let Some(request) = round.next(&mut facts, pacing, now) {
            if let Request::DumpRules | Request::DumpFilters = request {
                facts.rules = Fact::Read(netfilter::listing(&facts, &self.filters).into());
            }
            round.record(Ok(self.send(&facts, &request)));
            requests.push(request);
        }
        (facts, requests)
    }

    /// Whatever else a request would read, a scenario states from the start.
    fn send(&self, facts: &Facts, request: &Request) -> Vec<Probe> {
        let questions = match request {
            Request::SendFirstWave(wave) => wave.iter().map(|(asked, _)| asked.clone()).collect(),
            Request::SendConfirmations(wave) | Request::SendLookups(wave) => wave.clone(),
            _ => Vec::new(),
        };
        let mut wave = Vec::new();
        for question in questions {
            wave.push(self.probe(facts, &wave, question));
        }
        wave
    }

    fn probe(&self, facts: &Facts, wave: &[Probe], question: Question) -> Probe {
        let sender = question.pod_uid.as_ref().and_then(|uid| facts.pod(uid));
        let receiver = receiver(facts, wave, &question);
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
        let mut probe = Probe {
            source: Some((address, 40_000).into()),
            bytes: (question.hop == Hop::LargePacket).then_some(1500),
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
        };
        fault.inspect(|fault| (fault.told)(&mut probe));
        probe
    }
}

/// kube-proxy sends each sender's queries to the Service to its ready endpoints in turn.
fn receiver(facts: &Facts, wave: &[Probe], question: &Question) -> IpAddr {
    let target = question.target.ip();
    if target != CLUSTER_DNS || !facts.runs_kube_proxy() {
        return target;
    }
    let earlier = facts
        .probes
        .iter()
        .chain(wave)
        .filter(|probe| probe.question == *question)
        .count();
    let node = Node::new(facts);
    let ready = node.drawn_endpoints().into_iter();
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
