//! What `why` reads about its pod. None of it goes into a snapshot.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Library, Pod, Protocol, ServiceRecord};

use crate::{Unreadable, known::policy_kinds::PolicyKind};

/// A Kubernetes object's labels, or a selector's, as values by key.
pub type Labels = BTreeMap<String, String>;

/// The API server gives it to every namespace, with the namespace's name.
pub const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

/// The pod as the runtime has it.
#[derive(Clone, Default)]
pub struct Client {
    pub pod: Pod,
    pub resolv_conf: String,
    pub hosts: String,
    /// `LOCALDOMAIN` and `RES_OPTIONS`, as lines of resolv.conf. Only glibc reads them.
    pub glibc_overrides: String,
    /// What its processes run, with the library of each where that shows.
    pub programs: Vec<(String, Option<Library>)>,
}

/// A pod as the API server has it.
#[derive(Clone, Default)]
pub struct PodSpec {
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    pub service_account: String,
    pub node_name: String,
    pub phase: String,
    pub host_network: bool,
    pub addresses: Vec<IpAddr>,
    pub dns_policy: String,
    /// From its `dnsConfig`.
    pub nameservers: Vec<IpAddr>,
    pub named_ports: Vec<(String, Protocol, u16)>,
}

/// A Service that the name may refer to, as the API server has it.
#[derive(Clone, Default, PartialEq)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub created_at: Option<Timestamp>,
    /// The named ones, as an SRV query spells them: `_http._tcp`.
    pub ports: Vec<String>,
    pub is_headless: bool,
    pub external_name: Option<String>,
    pub selector: Labels,
}

impl Service {
    pub fn record(&self) -> ServiceRecord {
        ServiceRecord {
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            addresses: self.addresses.clone(),
            created_at: self.created_at,
        }
    }
}

/// A Service's endpoints, each by its host name, or else its pod's.
#[derive(Clone, Default)]
pub struct Members {
    pub ready: Vec<String>,
    pub unready: Vec<String>,
}

/// The network policies on both ends of a pod's queries, and what they select by.
#[derive(Clone, Default)]
pub struct Policies {
    pub policies: Vec<Policy>,
    /// The custom kinds that could not be listed.
    pub unread: Vec<Unreadable>,
    pub namespace_labels: BTreeMap<String, Labels>,
    pub dns_pods: Vec<PodSpec>,
}

/// A network policy of any kind, as the API server has it.
#[derive(Clone)]
pub struct Policy {
    pub kind: &'static PolicyKind,
    /// `None` for a cluster-wide kind.
    pub namespace: Option<String>,
    pub name: String,
    /// Its `spec`, which may be null, and then Cilium's `specs`.
    pub specs: Vec<Value>,
}

impl Policy {
    /// From the whole object.
    pub fn of(kind: &'static PolicyKind, namespace: Option<String>, object: &Value) -> Self {
        let more = object["specs"].as_array().into_iter().flatten();
        Self {
            kind,
            namespace,
            name: object["metadata"]["name"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            specs: [&object["spec"]].into_iter().chain(more).cloned().collect(),
        }
    }

    /// With its namespace, if it has one.
    pub fn full_name(&self) -> String {
        self.namespace.as_ref().map_or_else(
            || self.name.clone(),
            |namespace| format!("{namespace}/{}", self.name),
        )
    }
}

/// A Kubernetes selector, which matches an object if all its labels and expressions do.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    pub match_labels: Labels,
    pub match_expressions: Vec<Requirement>,
}

/// One of a selector's `matchExpressions`, such as `tier In (web, api)`.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

impl Client {
    pub fn is_library_known(&self) -> bool {
        !self.programs.is_empty() && self.programs.iter().all(|(_, library)| library.is_some())
    }

    /// All three, where some program's does not show.
    pub fn libraries(&self) -> Vec<Library> {
        let mut libraries: Vec<Library> = self
            .programs
            .iter()
            .filter_map(|(_, library)| *library)
            .collect();
        libraries.extend(
            Library::CURRENT
                .into_iter()
                .filter(|_| !self.is_library_known()),
        );
        libraries.sort();
        libraries.dedup();
        libraries
    }
}
