//! The queries whose answers are compared with the truth.

use std::net::SocketAddr;

use node53_facts::{Hop, Pod, Protocol, Question, RecordKind};

use super::lookups::LookupQuestions;
use crate::model::lookup::{Flaw, Forwarding, Lookups, Record};

/// Who asks whom.
pub(super) struct Survey<'l, 'a> {
    pub lookups: &'l Lookups<'l, 'a>,
    pub nameserver: SocketAddr,
    pub replicas: Vec<SocketAddr>,
    /// The second confirms what the first is told. `None` is the node.
    pub senders: [Option<&'a Pod>; 2],
    /// A lookup has already waited for the nameserver, so the repeats go out with the first queries.
    pub has_waited: bool,
}

impl<'a> Survey<'_, 'a> {
    fn ask(record: &Record, sender: Option<&Pod>, server: SocketAddr) -> Question {
        Question::new(Hop::Record, sender, server, Protocol::Udp, &record.name).of_kind(record.kind)
    }

    /// Twice each, from where the DNS server asks them.
    fn of_upstreams(&self, like: &Question) -> Vec<Question> {
        let Some(forwarding) = self
            .lookups
            .forwarding
            .as_ref()
            .filter(|_| !self.lookups.is_in_cluster(&like.name))
        else {
            return Vec::new();
        };
        let pod_uid = Forwarding::pod(forwarding).map(|pod| pod.uid.clone());
        let upstreams = self
            .lookups
            .route(forwarding, &like.name, like.kind)
            .upstreams;
        let ask = |target| Question {
            pod_uid: pod_uid.clone(),
            target,
            ..like.clone()
        };
        upstreams
            .into_iter()
            .flat_map(|target| [ask(target), ask(target)])
            .collect()
    }

    /// Each is asked once. A wrong answer is asked for again by both senders.
    pub fn compare(&self, records: &[Record], questions: &mut LookupQuestions) {
        let (control, [first, second]) = (self.lookups.control(), self.senders);
        for record in records {
            let replicas = self.replicas.iter().filter(|_| record.is_of_each_replica());
            for &server in [&self.nameserver].into_iter().chain(replicas) {
                let asked = Self::ask(record, first, server);
                let mut probes = self.lookups.model.probes(Hop::Record);
                let flaw = probes
                    .find(|probe| probe.question == asked)
                    .and_then(|probe| record.flaw(probe));
                let flaw =
                    flaw.or((self.has_waited && server == self.nameserver).then_some(Flaw::Fails));
                questions.routine.push(asked.clone());
                let follow_ups = &mut questions.follow_ups;
                if flaw.is_none_or(|flaw| flaw == Flaw::Fails && self.fails_whole(record)) {
                    continue;
                }
                follow_ups.extend([asked.clone(), Self::ask(record, second, server)]);
                if flaw == Some(Flaw::Fails) {
                    let controls = self
                        .senders
                        .map(|sender| Self::ask(&control, sender, server));
                    let new: Vec<Question> = controls
                        .into_iter()
                        .filter(|own| !follow_ups.contains(own))
                        .collect();
                    follow_ups.extend(new.into_iter().chain(self.of_upstreams(&asked)));
                }
            }
        }
    }

    /// Whether its error is not one type's alone, and so another check's.
    fn fails_whole(&self, record: &Record) -> bool {
        let response = self.lookups.by_cluster(&record.name, &[]);
        *record == self.lookups.control() || response.is_some_and(|response| !response.is_answer())
    }

    /// The root zone's keys never fit the 512 bytes that this query allows.
    pub fn large_answer(&self) -> Question {
        let keys = Record {
            name: ".".to_owned(),
            kind: RecordKind::Dnskey,
            service: None,
        };
        Self::ask(&keys, self.senders[0], self.nameserver)
    }

    /// What a resolver does after a truncated answer. If that fails, the upstreams are asked too.
    pub fn over_tcp(&self, name: &str, kind: RecordKind) -> Vec<Question> {
        let asked = Question::new(
            Hop::Record,
            self.senders[0],
            self.nameserver,
            Protocol::Tcp,
            name,
        )
        .of_kind(kind);
        if self.has_waited || self.lookups.error_over_tcp(name, self.nameserver).is_some() {
            return [self.of_upstreams(&asked), vec![asked.clone(), asked]].concat();
        }
        vec![asked]
    }
}
