//! The cluster's facts, read rarely: every node's agent shares one API server.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use node53_facts::{
    Cluster, Corefile, DnsService, Endpoint, ErrorKind, Fact, Lifecycle, NodeObject, RefusalKind,
    ServiceRecord, Unreadable, WorkloadFault,
};

use super::{
    Api, ApiError, Node, client::within, dns_service, endpoints, pods, rights, services, workload,
};
use crate::cluster::{backoff::Backoff, cached::Cached};

const DEADLINE: Duration = Duration::from_secs(5);
/// A server that has not answered by now may be gone.
const USUAL_ANSWER: Duration = Duration::from_millis(500);

pub struct Reader {
    node: Cached<NodeObject>,
    service: Cached<DnsService>,
    /// With when they last changed.
    endpoints: Cached<(Vec<Endpoint>, Option<Timestamp>)>,
    corefile: Cached<(Corefile, Option<Timestamp>)>,
    api_service: Cached<ServiceRecord>,
    workload: Cached<Vec<WorkloadFault>>,
    /// By ServiceAccount.
    rights: BTreeMap<String, Cached<Option<RefusalKind>>>,
    may_not_list_slices: bool,
    /// By namespace, while a pod there looks unwell.
    pods: BTreeMap<String, Cached<Vec<Lifecycle>>>,
    /// What looked unwell when they were last asked for.
    pods_asked_for: String,
    requests: Requests,
    invalidations: Backoff,
    next_invalidation: Option<Instant>,
    /// An invalidation that waits for its back-off.
    is_doubted: bool,
}

impl Default for Reader {
    fn default() -> Self {
        Self {
            node: Cached::default(),
            service: Cached::default(),
            endpoints: Cached::default(),
            corefile: Cached::default(),
            api_service: Cached::default(),
            workload: Cached::default(),
            rights: BTreeMap::new(),
            may_not_list_slices: false,
            pods: BTreeMap::new(),
            pods_asked_for: String::new(),
            requests: Requests::default(),
            // When cluster DNS is down, every node asks again at once, and for as long as it lasts.
            invalidations: Backoff::new(Duration::from_secs(4), Duration::from_secs(120)),
            next_invalidation: None,
            is_doubted: false,
        }
    }
}

impl Reader {
    /// Takes the Node from a running watch, which saves asking for it.
    pub fn watched(&mut self, node: NodeObject, now: Instant) {
        self.node.store("", Ok(node), now);
    }

    pub fn begin_round(&mut self) {
        self.requests = Requests::default();
    }

    /// Something looks wrong, and a stale copy may be why: a `read` asks again as soon as the
    /// back-off allows.
    pub fn invalidate(&mut self) {
        self.is_doubted = true;
    }

    fn expire_if_doubted(&mut self, now: Instant) {
        if self.is_doubted && self.next_invalidation.is_none_or(|at| at <= now) {
            (self.is_doubted, self.next_invalidation) =
                (false, Some(now + self.invalidations.next(None)));
            self.service.doubt();
            self.endpoints.doubt();
            if self.corefile.fact.get().is_some() {
                self.corefile.doubt();
            }
            self.workload.expire();
            self.rights.values_mut().for_each(Cached::expire);
            self.pods.values_mut().for_each(Cached::doubt);
        }
    }

    pub fn invalidate_endpoints(&mut self) {
        self.endpoints.expire();
    }

    /// As `invalidate`, for a fault that lasts: what can be watched is read again only if it changes.
    pub fn distrust(&mut self, api: &Api, node_name: &str) {
        self.invalidate();
        let named = |namespace: &str, kind: &str, name: &str| {
            format!("/api/v1/namespaces/{namespace}/{kind}?fieldSelector=metadata.name%3D{name}")
        };
        if let Some(service) = self.service.fact.get() {
            if !self.may_not_list_slices {
                self.endpoints.follow(api, endpoints::slices_of(service));
            }
            let list = named(&service.namespace, "services", &service.name);
            self.service.follow(api, list);
        }
        if self.corefile.fact.get().is_some() {
            self.corefile
                .follow(api, named("kube-system", "configmaps", "coredns"));
        }
        for (namespace, cached) in &mut self.pods {
            cached.follow(api, pods::list_on_node(namespace, node_name));
        }
    }

    /// The fault is over.
    pub fn trust(&mut self) {
        self.invalidations.reset();
        self.service.unfollow();
        self.endpoints.unfollow();
        self.corefile.unfollow();
        self.pods.values_mut().for_each(Cached::unfollow);
    }

    pub async fn read(
        &mut self,
        api: &Fact<Api>,
        node_name: &str,
        cluster_dns: &[IpAddr],
        now: Instant,
    ) -> Cluster {
        let api = match api {
            Fact::Read(api) => api,
            Fact::Absent | Fact::NotCollected => {
                return Cluster::unread(&Unreadable::new(
                    "the API server",
                    "this host has no credentials for one",
                ));
            }
            Fact::Unreadable(error) => return Cluster::unread(error),
        };
        // One after the other, so that they share a connection.
        self.expire_if_doubted(now);
        let requests = &mut self.requests;
        let node = async {
            let path = Node::path(node_name)
                .ok_or_else(|| ApiError::new("that is not a valid node name"))?;
            Ok(api.get::<Node>(&path).await?.facts())
        };
        let node = self
            .node
            .get(&format!("Node {node_name}"), now, requests.send(api, node))
            .await;
        let dns_service = self
            .service
            .get(
                "the DNS Service",
                now,
                requests.send(api, dns_service::service(api, cluster_dns)),
            )
            .await;
        let endpoints = match &dns_service {
            Fact::Read(service) => {
                let request = requests.send(
                    api,
                    endpoints::read(api, service, &mut self.may_not_list_slices),
                );
                self.endpoints
                    .get("the DNS Service's endpoints", now, request)
                    .await
            }
            other => other.clone().map(|_| Default::default()),
        };
        let corefile = self
            .corefile
            .get(
                "the Corefile",
                now,
                requests.send(api, dns_service::corefile(api)),
            )
            .await;
        // Its address never changes.
        if self.api_service.fact.get().is_none() {
            let request = requests.send(api, services::of_api(api));
            self.api_service
                .get("the Service kubernetes", now, request)
                .await;
        }
        let endpoints_changed_at = endpoints
            .as_ref()
            .and_then(|(_, at)| at.map_or(Fact::Absent, Fact::Read));
        Cluster {
            node,
            dns_service,
            endpoints: endpoints.map(|(endpoints, _)| endpoints),
            endpoints_changed_at,
            corefile_edited_at: corefile
                .as_ref()
                .and_then(|(_, at)| at.map_or(Fact::Absent, Fact::Read)),
            corefile: corefile.map(|(corefile, _)| corefile),
            api_service: self.api_service.fact.clone(),
            api_server: Some(api.authority()),
            ..Cluster::default()
        }
    }

    pub async fn workload_faults(
        &mut self,
        api: &Api,
        namespace: &str,
        now: Instant,
    ) -> Fact<Vec<WorkloadFault>> {
        let request = self.requests.send(api, workload::faults(api, namespace));
        self.workload
            .get("the DNS pods' Deployment", now, request)
            .await
    }

    /// Absent if the ServiceAccount has every right that CoreDNS needs.
    pub async fn missing_rights(
        &mut self,
        api: &Api,
        namespace: &str,
        account: &str,
        now: Instant,
    ) -> Fact<RefusalKind> {
        let request = self
            .requests
            .send(api, rights::missing(api, namespace, account));
        let cached = self.rights.entry(account.to_owned()).or_default();
        let missing = cached.get("the DNS pod's rights", now, request).await;
        missing.and_then(|own| own.map_or(Fact::Absent, Fact::Read))
    }

    /// This node's pods in each namespace. They are read again when `state`, what the node shows of
    /// them, changes.
    pub async fn pods(
        &mut self,
        api: &Api,
        node_name: &str,
        (namespaces, state): (Vec<String>, String),
        now: Instant,
    ) -> BTreeMap<String, Fact<Vec<Lifecycle>>> {
        if std::mem::replace(&mut self.pods_asked_for, state) != self.pods_asked_for {
            self.pods.values_mut().for_each(Cached::expire);
        }
        // Asking a silent API server once more would only add to the wait.
        if let Some(silence) = self
            .node
            .fact
            .error()
            .filter(|error| error.kind == ErrorKind::Unreachable)
        {
            return namespaces
                .into_iter()
                .map(|namespace| (namespace, Fact::Unreadable(silence.clone())))
                .collect();
        }
        let (mut read, requests) = (BTreeMap::new(), &mut self.requests);
        for namespace in namespaces {
            let cached = self.pods.entry(namespace.clone()).or_default();
            let pods = cached
                .get(
                    "the pods' status",
                    now,
                    requests.send(api, pods::on_node(api, &namespace, node_name)),
                )
                .await;
            read.insert(namespace, pods);
        }
        read
    }
}

/// One round's requests. It waits for a server that is slow, and only once for one that is silent.
#[derive(Default)]
struct Requests {
    silence: Option<ApiError>,
}

impl Requests {
    async fn send<T>(
        &mut self,
        api: &Api,
        request: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        if let Some(silence) = &self.silence {
            return Err(silence.clone());
        }
        let is_gone = async {
            tokio::time::sleep(USUAL_ANSWER).await;
            !api.takes_connections().await
        };
        let answer = tokio::select! {
            biased;
            answer = within(DEADLINE, request) => answer,
            true = is_gone => Err(ApiError::silence("no answer, and it takes no connection")),
        };
        answer.inspect_err(|error| self.silence = error.is_silence.then(|| error.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often the DNS Service is read in an hour of rounds, ten seconds apart.
    fn reads_in_an_hour(
        is_doubted: bool,
        result: impl Fn() -> Result<DnsService, ApiError>,
    ) -> usize {
        let (mut reader, start) = (Reader::default(), Instant::now());
        let reads = |now: &Instant| {
            reader.is_doubted |= is_doubted;
            reader.expire_if_doubted(*now);
            let is_due = reader.service.is_due(*now);
            is_due
                .then(|| reader.service.store("", result(), *now))
                .is_some()
        };
        (0..360)
            .map(|round| start + Duration::from_secs(round * 10))
            .filter(reads)
            .count()
    }

    #[test]
    fn a_healthy_node_reads_rarely_and_a_broken_one_backs_off() {
        assert_eq!(reads_in_an_hour(false, || Ok(DnsService::default())), 6);
        assert!((30..=66).contains(&reads_in_an_hour(true, || Ok(DnsService::default()))));
        assert!(reads_in_an_hour(true, || Err(ApiError::new("down"))) <= 18);
    }
}
