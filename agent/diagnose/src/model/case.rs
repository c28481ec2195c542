//! One pod's lookup of one name, with all that `why` has found out about it.

use std::{net::IpAddr, time::Duration};

use node53_facts::{
    Fact, Facts, Library, NOERROR, NXDOMAIN, Outcome, Protocol, RecordKind, ServiceRecord,
    client::{Client, Members, PodSpec, Policies, Service},
    stub::{Lookup, Pending, Query, Stub, Transcript},
    text::is_in_zone,
};

use super::{
    lookup::{Lookups, Record},
    service_name::ServiceName,
};

pub const SLOW: Duration = Duration::from_secs(1);
const SEARCH_LIMIT: usize = 64;
const OUTSIDE_NAMES: usize = 4;

/// Why `why` gives up on a lookup: too many search domains or queries, or too much time.
#[derive(Debug, thiserror::Error)]
pub enum PastLimit {
    #[error(
        "the resolv.conf of pod {pod} has more than the limit of {SEARCH_LIMIT} search domains"
    )]
    SearchDomains { pod: String },
    #[error("the lookup is past the limit of 200 queries or 3 s of replies")]
    Queries,
}

/// The libraries to ask as.
pub struct Stubs {
    own: Vec<Stub>,
    /// They show whether a failure is one library's alone.
    others: Vec<Stub>,
}

impl Stubs {
    /// Without a `kind`, they ask for addresses.
    pub fn new(client: &Client, name: &str, kind: Option<RecordKind>) -> Result<Self, PastLimit> {
        let stub = |library| {
            let overrides = if library == Library::Glibc {
                client.glibc_overrides.as_str()
            } else {
                ""
            };
            let mut stub = Stub::new(
                library,
                &format!("{}{overrides}", client.resolv_conf),
                &client.hosts,
                name,
            );
            stub.kind = kind;
            stub
        };
        let libraries = client.libraries();
        let others = Library::CURRENT
            .into_iter()
            .filter(|library| !libraries.contains(library))
            .map(stub)
            .collect();
        let stubs = Self {
            own: libraries
                .into_iter()
                .map(stub)
                .flat_map(Stub::in_each_turn)
                .collect(),
            others,
        };
        if stubs
            .own
            .iter()
            .chain(&stubs.others)
            .any(|stub| stub.config.search.len() > SEARCH_LIMIT)
        {
            return Err(PastLimit::SearchDomains {
                pod: client.pod.full_name(),
            });
        }
        Ok(stubs)
    }

    pub fn first(&self) -> &Stub {
        &self.own[0]
    }

    pub fn possible_queries(&self) -> Vec<Query> {
        self.own.iter().flat_map(Stub::possible_queries).collect()
    }

    pub fn pending(&self, transcript: &Transcript, name: &str) -> Pending {
        let (mut pending, mut has_failed) = (Pending::new(), false);
        for stub in &self.own {
            match stub.look_up(transcript) {
                Ok(lookup) => {
                    has_failed |= !lookup.resolves();
                    pending.extend(
                        wildcard_control(&lookup, name)
                            .filter(|query| transcript.reply(query, 0).is_none()),
                    );
                }
                Err(queries) => pending.extend(queries),
            }
        }
        // Where a server is silent, that is the cause, and another library's way would only cost
        // time.
        if has_failed && !transcript.has_timeout() {
            pending.extend(
                self.others
                    .iter()
                    .filter_map(|stub| stub.look_up(transcript).err())
                    .flatten(),
            );
        }
        pending
    }
}

/// For a dotted name that was found under one of the node's search domains: a made-up name beside
/// it.
pub fn wildcard_control(lookup: &Lookup, name: &str) -> Option<Query> {
    let domain = lookup
        .found_as()?
        .strip_prefix(name)?
        .strip_prefix('.')
        .filter(|_| name.contains('.'))?;
    let is_clusters = lookup
        .config
        .cluster_domain()
        .is_some_and(|own| is_in_zone(domain, own));
    let (query, _) = lookup
        .sent
        .iter()
        .find(|(query, reply)| query.kind == RecordKind::A && !reply.addresses.is_empty())?;
    (!is_clusters).then(|| Query {
        name: format!("node53-no-such-name.{domain}"),
        ..query.clone()
    })
}

/// All that `why` has gathered about one pod's lookup of one name.
#[derive(Default)]
pub struct Case {
    pub name: String,
    /// `None` for a lookup of addresses.
    pub kind: Option<RecordKind>,
    pub client: Client,
    pub transcript: Transcript,
    /// By each of the pod's libraries and each of its turns, the worst first.
    pub lookups: Vec<Lookup>,
    pub by_other_libraries: Vec<Lookup>,
    /// Only kubelet's settings, unless the lookup gave a reason to inspect the node.
    pub facts: Facts,
    /// The pod's own network and rules, as if it were a node, where a query seems to have died
    /// inside it.
    pub inside: Option<Facts>,
    pub spec: Fact<PodSpec>,
    pub services: Fact<Vec<Service>>,
    /// Only those of the namespaces in the name could be listed.
    pub has_other_services: bool,
    /// The one that the name is, if every replica should know it by now.
    pub compared: Option<ServiceRecord>,
    /// No Service has the name, and a pod does.
    pub is_pods_name: bool,
    /// Of the Service that the name is.
    pub members: Fact<Members>,
    pub policies: Fact<Policies>,
    /// The cluster's API groups that hold other kinds of network policy than Kubernetes's own.
    pub policy_groups: Vec<String>,
}

impl Case {
    pub fn new(
        name: &str,
        client: Client,
        stubs: &Stubs,
        transcript: Transcript,
    ) -> Result<Self, PastLimit> {
        let lookups: Result<Vec<Lookup>, Pending> = stubs
            .own
            .iter()
            .map(|stub| stub.look_up(&transcript))
            .collect();
        let mut lookups = lookups.map_err(|_| PastLimit::Queries)?;
        lookups.sort_by_key(|lookup| (lookup.resolves(), lookup.duration < SLOW));
        let by_other_libraries = stubs
            .others
            .iter()
            .filter_map(|stub| stub.look_up(&transcript).ok())
            .collect();
        Ok(Self {
            name: name.to_owned(),
            kind: stubs.first().kind,
            client,
            transcript,
            lookups,
            by_other_libraries,
            ..Self::default()
        })
    }

    /// The one that is explained.
    pub fn lookup(&self) -> &Lookup {
        &self.lookups[0]
    }

    pub fn is_clean(&self) -> bool {
        self.lookup().resolves() && self.lookup().duration < SLOW
    }

    pub fn bare_name(&self) -> &str {
        self.name.trim_end_matches('.')
    }

    /// The nameservers that answered none of the lookup's queries over a protocol, with how the
    /// first ended.
    pub fn silent_servers(&self) -> Vec<(IpAddr, Protocol, &Outcome)> {
        let (sent, mut silent) = (&self.lookup().sent, Vec::new());
        for (query, reply) in sent {
            let way = (query.server, query.protocol);
            let was_answered = sent.iter().any(|(other, reply)| {
                (other.server, other.protocol) == way && reply.code().is_some()
            });
            if !was_answered
                && silent
                    .iter()
                    .all(|&(server, protocol, _)| (server, protocol) != way)
            {
                silent.push((query.server, query.protocol, &reply.outcome));
            }
        }
        silent
    }

    pub fn cluster_domain(&self) -> &str {
        let kubelets = self
            .facts
            .kubelet
            .get()
            .map(|kubelet| kubelet.cluster_domain.value.trim_matches('.'));
        kubelets
            .filter(|domain| !domain.is_empty())
            .or(self.lookup().config.cluster_domain())
            .unwrap_or("cluster.local")
    }

    pub fn is_cluster_dns(&self, server: IpAddr) -> bool {
        let facts = &self.facts;
        facts
            .kubelet
            .get()
            .is_some_and(|kubelet| kubelet.cluster_dns.value.contains(&server))
            || facts
                .dns_service()
                .is_some_and(|service| service.addresses.contains(&server))
    }

    pub fn service_name(&self) -> ServiceName {
        ServiceName::parse(
            &self.name,
            &self.client.pod.namespace,
            self.cluster_domain(),
        )
    }

    pub fn service(&self) -> Option<&Service> {
        self.service_name()
            .exact(self.services.list().unwrap_or_default())
            .map(|(_, service)| service)
    }

    pub fn service_full_name(&self) -> Option<String> {
        let name = self.service_name();
        let (reading, service) = name.exact(self.services.list()?)?;
        let port = name
            .port
            .as_ref()
            .map_or(String::new(), |port| format!("{port}."));
        Some(port + &reading.full_name(service, self.cluster_domain()))
    }

    /// False if the name is a Service's, and the pod's search list never makes its full name of it.
    pub fn was_service_asked_for(&self) -> bool {
        let asked = self.lookup().names_asked();
        self.service_full_name()
            .is_none_or(|full| asked.iter().any(|name| name.eq_ignore_ascii_case(&full)))
    }

    /// Whether the lookup, though it works, may have been given what a Service does not have.
    pub fn may_be_service(&self) -> bool {
        let found = self.lookup().found_as();
        found.is_none_or(|name| is_in_zone(name, self.cluster_domain()))
            && !self.service_name().readings.is_empty()
    }

    /// Whether some query got an error, which another library might not have stepped over.
    pub fn has_error(&self) -> bool {
        let mut sent = self.lookup().sent.iter();
        sent.any(|(_, reply)| !matches!(reply.code(), Some(NOERROR | NXDOMAIN)))
    }

    /// The Service's records, and each type that failed for a name that has another.
    pub fn records<'a>(&'a self, lookups: &Lookups<'_, 'a>) -> Vec<Record<'a>> {
        let mut records: Vec<Record> = self
            .compared
            .iter()
            .flat_map(|service| lookups.records_of(service))
            .collect();
        let lookup = self.lookup();
        for (query, reply) in lookup
            .sent
            .iter()
            .filter(|(query, _)| self.is_cluster_dns(query.server))
        {
            let is_error = query.protocol == Protocol::Udp
                && !matches!(reply.code(), Some(NOERROR | NXDOMAIN));
            let exists = lookup
                .replies_for(&query.name)
                .any(|(_, other)| other.has_records())
                || self.service_full_name().as_ref() == Some(&query.name);
            let is_new = records
                .iter()
                .all(|known| (&known.name, known.kind) != (&query.name, query.kind));
            if is_error && exists && is_new {
                records.push(Record {
                    name: query.name.clone(),
                    kind: query.kind,
                    service: None,
                });
            }
        }
        records
    }

    /// The names outside the cluster that the lookup turned on, those that got an error or a late
    /// reply first.
    pub fn outside_names(&self) -> Vec<String> {
        if let Some(target) = self
            .service()
            .and_then(|service| service.external_name.clone())
        {
            return Vec::from_iter(node53_facts::stub::host_name(&target.to_lowercase()));
        }
        let lookup = self.lookup();
        let went_well = |name: &&str| {
            lookup.replies_for(name).all(|(_, reply)| {
                matches!(reply.code(), Some(NOERROR | NXDOMAIN)) && reply.time < SLOW
            })
        };
        let mut names = lookup.names_asked();
        names.retain(|name| {
            !is_in_zone(name, self.cluster_domain()) && node53_facts::stub::host_name(name).is_ok()
        });
        // Nobody means a single label for a top-level domain.
        names.sort_by_key(|name| {
            (
                !name.contains('.'),
                went_well(name),
                *name != self.bare_name(),
            )
        });
        names
            .into_iter()
            .take(OUTSIDE_NAMES)
            .map(str::to_lowercase)
            .collect()
    }
}
