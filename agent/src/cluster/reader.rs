//! The cluster's facts, read rarely: every node's agent shares one API server.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use super::{Api, ApiError, Node, dns_service};
use crate::{
    backoff::{Backoff, jittered},
    facts::{Cluster, Corefile, DnsService, Endpoint, Fact, NodeObject},
};

const MAX_AGE: Duration = Duration::from_secs(600);
/// For all of a round's reads together.
const DEADLINE: Duration = Duration::from_millis(1500);

pub struct Reader {
    node: Cached<NodeObject>,
    service: Cached<DnsService>,
    endpoints: Cached<Vec<Endpoint>>,
    corefile: Cached<Corefile>,
    doubts: Backoff,
    next_doubt: Option<Instant>,
}

impl Default for Reader {
    fn default() -> Self {
        Self {
            node: Cached::default(),
            service: Cached::default(),
            endpoints: Cached::default(),
            corefile: Cached::default(),
            // When cluster DNS is down, every node doubts at once, and for as long as it lasts.
            doubts: Backoff::new(Duration::from_secs(4), Duration::from_secs(120)),
            next_doubt: None,
        }
    }
}

impl Reader {
    /// Takes the Node from a running watch, which saves asking for it.
    pub fn watched(&mut self, node: NodeObject) {
        self.node.store("", Ok(node));
    }

    /// Something looks wrong, and a stale copy may be why: the next `read` asks again.
    pub fn doubt(&mut self) {
        let now = Instant::now();
        if self.next_doubt.is_none_or(|at| at <= now) {
            self.next_doubt = Some(now + self.doubts.next(None));
            self.service.expire();
            self.endpoints.expire();
        }
    }

    pub fn doubt_endpoints(&mut self) {
        self.endpoints.expire();
    }

    pub fn all_is_well(&mut self) {
        self.doubts.reset();
    }

    pub async fn read(&mut self, api: &Fact<Api>, node_name: &str, cluster_dns: &[IpAddr]) -> Cluster {
        let api = match api {
            Fact::Read(api) => api,
            Fact::Absent => return Cluster::unread("the API server", "this host has no credentials for one"),
            Fact::Unreadable(error) => return Cluster::unread(&error.what, &error.cause),
        };
        // One after the other, so that they share a connection.
        let deadline = Instant::now() + DEADLINE;
        let node = async {
            let path = Node::path(node_name).ok_or_else(|| ApiError::new("that is not a valid node name"))?;
            Ok(api.get::<Node>(&path).await?.facts())
        };
        let node = self.node.get(&format!("Node {node_name}"), deadline, node).await;
        let dns_service = self.service.get("the DNS Service", deadline, dns_service::service(api, cluster_dns)).await;
        let endpoints = match &dns_service {
            Fact::Read(service) => {
                self.endpoints.get("the DNS Service's endpoints", deadline, dns_service::endpoints(api, service)).await
            }
            other => other.clone().map(|_| Vec::new()),
        };
        let corefile = self.corefile.get("the Corefile", deadline, dns_service::corefile(api)).await;
        Cluster { node, dns_service, endpoints, corefile }
    }
}

struct Cached<T> {
    fact: Fact<T>,
    due: Option<Instant>,
    backoff: Backoff,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self { fact: Fact::Absent, due: None, backoff: Backoff::new(Duration::from_secs(10), MAX_AGE) }
    }
}

impl<T: Clone> Cached<T> {
    /// A failed request keeps its back-off.
    fn expire(&mut self) {
        self.due = self.due.filter(|_| self.fact.error().is_some());
    }

    async fn get(
        &mut self,
        what: &str,
        deadline: Instant,
        request: impl Future<Output = Result<T, ApiError>>,
    ) -> Fact<T> {
        if self.due.is_none_or(|due| due <= Instant::now()) {
            let answer = tokio::time::timeout_at(deadline.into(), request).await;
            self.store(what, answer.unwrap_or_else(|_| Err(ApiError::new("no answer within 1.5 s"))));
        }
        self.fact.clone()
    }

    fn store(&mut self, what: &str, result: Result<T, ApiError>) {
        let wait = match &result {
            // kubelet may not read the Corefile of a pod that runs elsewhere, and that will stay so.
            Err(error) if error.status == Some(http::StatusCode::FORBIDDEN) => jittered(MAX_AGE),
            Err(error) => self.backoff.next(error.retry_after),
            Ok(_) => {
                self.backoff.reset();
                jittered(MAX_AGE)
            }
        };
        self.due = Some(Instant::now() + wait);
        self.fact = match result {
            Ok(value) => Fact::Read(value),
            Err(error) if error.is_not_found() => Fact::Absent,
            Err(error) => Fact::unreadable(format_args!("{what} from the API server"), error),
        };
    }
}
