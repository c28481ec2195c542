//! Records whose right content is known, against what cluster DNS and each replica say of them.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use node53_facts::{
    Effect, Hop, NOERROR, NXDOMAIN, Outcome, Override, Probe, Protocol, RecordKind, SERVFAIL,
    ServiceRecord,
    plugin_chain::{Chain, End},
    stub::reverse_name,
};

use super::{Forwarding, Lookups, Purpose};

/// A name and a type, with what is known of the answer.
#[derive(Clone, PartialEq)]
pub struct Record<'a> {
    pub name: String,
    pub kind: RecordKind,
    /// Without one, any answer is right, and only an error is not.
    pub service: Option<&'a ServiceRecord>,
}

/// How an answer differs from the truth.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    WrongAddress,
    /// The record is said not to exist.
    Missing,
    /// SERVFAIL or silence, from a server that answers another query.
    Fails,
}

/// A record that some server gets wrong, for more than one sender.
pub struct Dispute<'a> {
    pub record: Record<'a>,
    pub flaw: Flaw,
    /// A probe of each replica that is wrong, or else one of the pods' nameserver.
    pub wrong: Vec<&'a Probe>,
    /// A probe of each replica that is right.
    pub right: Vec<&'a Probe>,
    /// The lines of the Corefile that can have done it.
    pub lines: Vec<&'a Override>,
}

impl Record<'_> {
    /// Whether it is a Service's address, which each replica has from its own watch.
    pub fn is_of_each_replica(&self) -> bool {
        self.addresses().next().is_some()
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let all = self
            .service
            .into_iter()
            .flat_map(|service| &service.addresses);
        all.copied()
            .filter(|&address| RecordKind::of(address) == self.kind)
    }

    pub fn is_asked_by(&self, probe: &Probe) -> bool {
        let asked = &probe.question;
        (asked.hop, asked.protocol, asked.kind) == (Hop::Record, Protocol::Udp, self.kind)
            && asked.name == self.name
    }

    /// A refusal, or an empty answer where none is due, can be anybody's filter.
    pub fn flaw(&self, probe: &Probe) -> Option<Flaw> {
        let exists =
            self.is_of_each_replica() || matches!(self.kind, RecordKind::Srv | RecordKind::Ptr);
        let is_foreign = |told: &IpAddr| self.addresses().all(|own| own != *told);
        match probe.outcome {
            Outcome::Answered { code: SERVFAIL, .. } | Outcome::Timeout => Some(Flaw::Fails),
            Outcome::Answered {
                code: NOERROR,
                records: 0,
            }
            | Outcome::Answered { code: NXDOMAIN, .. } => exists.then_some(Flaw::Missing),
            _ => (exists && probe.addresses.iter().any(is_foreign)).then_some(Flaw::WrongAddress),
        }
    }
}

impl Dispute<'_> {
    /// Whether an operator has written the line that does it. A missing `fallthrough` is no intent.
    pub fn is_deliberate(&self) -> bool {
        let mut written = self
            .lines
            .iter()
            .filter(|line| line.effect != Effect::TakesAll);
        written.any(|line| line.is_sure || self.flaw == Flaw::Missing)
    }
}

impl<'a> Lookups<'_, 'a> {
    /// The cluster's own name, whose answer shows that a sender reaches a server.
    pub fn control(&self) -> Record<'a> {
        let service = self.model.facts.cluster.api_service.get();
        let address = service
            .and_then(|own| own.addresses.first())
            .or(self.model.cluster_dns().first());
        Record {
            name: self.model.cluster_name(),
            kind: address.map_or(RecordKind::A, |&own| RecordKind::of(own)),
            service,
        }
    }

    /// Those that a round compares. The control comes first.
    pub fn records(&self) -> Vec<Record<'a>> {
        let control = self.control();
        let other_family = if control.kind == RecordKind::A {
            RecordKind::Aaaa
        } else {
            RecordKind::A
        };
        let mut records = vec![
            control.clone(),
            Record {
                kind: other_family,
                ..control.clone()
            },
        ];
        if let Some(service) = self.model.facts.cluster.newest_service.get() {
            records.extend(
                self.records_of(service)
                    .filter(|own| own.name != control.name),
            );
        }
        let outside = self.names().into_iter().filter(|name| {
            matches!(name.purpose, Purpose::Root | Purpose::Host) && !name.is_in_cluster
        });
        records.extend(outside.map(|name| Record {
            name: name.text,
            kind: RecordKind::Aaaa,
            service: None,
        }));
        if let Some(address) = control.addresses().next() {
            let name = format!("_https._tcp.{}", control.name);
            records.push(Record {
                name,
                kind: RecordKind::Srv,
                ..control.clone()
            });
            records.push(Record {
                name: reverse_name(address),
                kind: RecordKind::Ptr,
                ..control.clone()
            });
        }
        // A Corefile need not serve the reverse zones.
        let is_forwarded = |chain: &Chain| matches!(chain.end, End::Forward | End::Nowhere);
        records.retain(|record| {
            record.kind != RecordKind::Ptr || !self.chains(record).last().is_some_and(is_forwarded)
        });
        records
    }

    /// Its A and its AAAA.
    pub fn records_of(
        &self,
        service: &'a ServiceRecord,
    ) -> impl Iterator<Item = Record<'a>> + use<'a> {
        let name = format!(
            "{}.{}.svc.{}",
            service.name,
            service.namespace,
            self.model.cluster_domain()
        );
        let kinds = [RecordKind::A, RecordKind::Aaaa].into_iter();
        kinds.map(move |kind| Record {
            name: name.clone(),
            kind,
            service: Some(service),
        })
    }

    /// Through this node's cache, and through the replicas, as far as their Corefiles are in sight.
    fn chains(&self, record: &Record) -> Vec<Chain<'a>> {
        let replicas = Forwarding::of_replicas(self.model);
        let cache = self
            .forwarding
            .as_ref()
            .filter(|own| own.server.is_some_and(|server| !server.is_cluster_dns()));
        let all = cache.into_iter().chain(&replicas);
        all.map(|own| own.corefile.chain(&record.name, record.kind))
            .collect()
    }

    /// Whether every line that could hide or rewrite a Service is known.
    pub fn is_corefile_known(&self) -> bool {
        Forwarding::of_replicas(self.model).is_some_and(|own| !own.corefile.incomplete)
    }

    /// An error says something of the record only if its sender's controls were all answered.
    fn is_telling(&self, probe: &Probe, control: &Record) -> bool {
        let (asked, all) = (&probe.question, self.model.probes(Hop::Record));
        let mut controls = all
            .filter(|own| control.is_asked_by(own))
            .filter(|own| {
                (&own.question.pod_uid, own.question.target) == (&asked.pod_uid, asked.target)
            })
            .peekable();
        let is_reached = controls.peek().is_some()
            && controls.all(|own| matches!(own.outcome, Outcome::Answered { code: NOERROR, .. }));
        !probe.was_intercepted()
            && match probe.outcome {
                Outcome::Answered {
                    code: NOERROR | NXDOMAIN,
                    ..
                } => true,
                Outcome::Answered { code: SERVFAIL, .. } => is_reached,
                Outcome::Timeout => is_reached && self.believes_timeouts && !self.is_path_lossy(),
                _ => false,
            }
    }

    /// One of a server's probes, with its flaw; `None` while they do not agree. One tenant's proxy
    /// can tell it anything, so a flaw takes two senders.
    fn verdict(&self, record: &Record, server: SocketAddr) -> Option<(&'a Probe, Option<Flaw>)> {
        let control = self.control();
        let all = self
            .model
            .probes(Hop::Record)
            .filter(|probe| probe.question.target == server);
        let probes: Vec<&Probe> = all
            .filter(|probe| record.is_asked_by(probe) && self.is_telling(probe, &control))
            .collect();
        let (first, flaw) = probes.first().map(|&first| (first, record.flaw(first)))?;
        let senders: BTreeSet<_> = probes.iter().map(|probe| &probe.question.pod_uid).collect();
        let is_agreed = probes.iter().all(|probe| record.flaw(probe) == flaw);
        (is_agreed && (flaw.is_none() || senders.len() > 1)).then_some((first, flaw))
    }

    pub fn dispute(&self, record: &Record<'a>) -> Option<Dispute<'a>> {
        let replicas = self
            .model
            .endpoints
            .iter()
            .filter_map(|own| self.verdict(record, own.address));
        let (mut wrong, right): (Vec<_>, Vec<_>) = replicas.partition(|(_, flaw)| flaw.is_some());
        if wrong.is_empty() {
            wrong.push(self.verdict(record, self.cluster_dns()?)?);
        }
        let (first, flaw) = (wrong[0].0, wrong[0].1?);
        let chains = self.chains(record);
        let mut lines: Vec<&Override> = chains
            .iter()
            .flat_map(|chain| chain.lines_behind(&first.outcome))
            .collect();
        // The replicas share their Corefile, but for the moment after an edit.
        lines.retain(|line| line.is_sure || right.is_empty());
        wrong.retain(|&(_, own)| own == Some(flaw));
        let probes =
            |verdicts: Vec<(&'a Probe, _)>| verdicts.into_iter().map(|(probe, _)| probe).collect();
        Some(Dispute {
            record: record.clone(),
            flaw,
            wrong: probes(wrong),
            right: probes(right),
            lines,
        })
    }

    /// Whether a Corefile that is out of sight may be meant to leave this Service out. It serves the
    /// namespace of the cluster's own name.
    pub fn may_be_hidden(&self, dispute: &Dispute) -> bool {
        let is_elsewhere = dispute
            .record
            .service
            .is_some_and(|service| service.namespace != "default");
        dispute.flaw == Flaw::Missing
            && dispute.right.is_empty()
            && is_elsewhere
            && !self.is_corefile_known()
    }

    /// An outside name's AAAA counts only where its A resolves.
    pub fn disputes(&self) -> Vec<Dispute<'a>> {
        let is_judged = |record: &&Record| {
            self.is_in_cluster(&record.name)
                || record.service.is_some()
                || self.name(&record.name, Purpose::Root, Vec::new()).works()
        };
        self.records()
            .iter()
            .filter(is_judged)
            .filter_map(|record| self.dispute(record))
            .collect()
    }

    /// The upstreams that fail in the same way when they are asked directly.
    pub fn failing_upstreams(&self, record: &Record) -> Vec<&'a Probe> {
        let route = self
            .forwarding
            .as_ref()
            .map(|own| self.route(own, &record.name, record.kind));
        let fails = |server: SocketAddr| {
            let mut own = self
                .model
                .probes(Hop::Record)
                .filter(move |probe| record.is_asked_by(probe) && probe.question.target == server);
            own.clone()
                .all(|probe| record.flaw(probe) == Some(Flaw::Fails))
                .then(|| own.nth(1))?
        };
        route
            .into_iter()
            .flat_map(|route| route.upstreams)
            .filter_map(fails)
            .collect()
    }
}
