//! The public document of `why`.

use std::net::IpAddr;

use jiff::Timestamp;
use node53_facts::{Library, Protocol, RecordKind, text::escaped};
use serde::{Deserialize, Serialize};

use super::{AGENT_VERSION, Finding, Reason, SCHEMA_VERSION, Scope, Status};

/// What `why -o json` gives: whether a pod resolves a name, and if not, why.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub schema_version: u32,
    pub agent_version: String,
    pub node_name: String,
    pub checked_at: Timestamp,
    pub pod: String,
    pub name: String,
    pub status: Status,
    pub reason: Option<Reason>,
    pub scope: Option<Scope>,
    pub summary: String,
    /// Causes first.
    pub findings: Vec<Finding>,
    pub resolver: Option<PodResolverFacts>,
    /// By the library that fares worst.
    #[serde(flatten)]
    pub lookup: LookupFacts,
    /// By the pod's other libraries, where they come to another result.
    pub other_lookups: Vec<LookupFacts>,
    pub unverified: Vec<String>,
    /// For a pod of another node where no query could be sent: the command that asks there.
    pub command: Option<String>,
}

/// A pod's resolver libraries, its resolv.conf settings and its `dnsPolicy`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodResolverFacts {
    pub libraries: Vec<Library>,
    /// What they were told from; null when that is unsure, and all are tried.
    pub programs: Option<Vec<String>>,
    pub nameservers: Vec<IpAddr>,
    pub search: Vec<String>,
    pub options: Vec<String>,
    pub dns_policy: Option<String>,
}

/// One resolver library's lookup of the name: its result, its duration and its queries.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LookupFacts {
    pub library: Option<Library>,
    pub addresses: Vec<IpAddr>,
    /// With `--type`, those that are no addresses.
    #[serde(default)]
    pub records: Vec<String>,
    /// The name that had them.
    pub resolved_as: Option<String>,
    /// What the pod would wait, its timeouts included.
    pub seconds: f64,
    pub queries: Vec<QueryFacts>,
}

/// One DNS query of a lookup, with its answer and how long that took.
#[derive(Serialize, Deserialize)]
pub struct QueryFacts {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: RecordKind,
    pub server: IpAddr,
    pub protocol: Protocol,
    pub answer: String,
    pub seconds: f64,
}

impl Answer {
    pub fn unknown(
        node_name: &str,
        checked_at: Timestamp,
        pod: &str,
        name: &str,
        cause: &str,
    ) -> Self {
        Self {
            schema_version: SCHEMA_VERSION,
            agent_version: AGENT_VERSION.to_owned(),
            node_name: escaped(node_name),
            checked_at,
            pod: escaped(pod),
            name: escaped(name),
            status: Status::Unknown,
            reason: Some(Reason::InspectionIncomplete),
            scope: Some(Scope::Undetermined),
            summary: escaped(cause),
            findings: Vec::new(),
            resolver: None,
            lookup: LookupFacts::default(),
            other_lookups: Vec::new(),
            unverified: Vec::new(),
            command: None,
        }
    }
}
