//! The DNS Service has no ready endpoint.

use node53_facts::{
    ComponentKind, DnsRole, DnsService, Endpoint, Facts, Hop, Pod, Protocol,
    known::dns::{OPENSHIFT_NAMESPACE, pod_selector},
    text::{list, quote},
};

use crate::{
    detectors::{steps, steps::cluster::Object},
    hypothesis::{Effect, Hypothesis},
    model::{Model, path::Target},
    report::{Affects, Evidence, Fix, Reason, Step},
};

entries! {
    DnsNoEndpoints =>
        "No DNS pod in the cluster is ready.",
        "The DNS Service has no ready endpoint, and does not answer probes.",
        "Run node53 on the DNS pods' nodes, or check the Deployment's replicas and why its pods are Pending.",
        "iptables-save": "kube-system/kube-dns:dns has no endpoints",
        "dig": "communications error to ...#53: connection refused";
}

enum NoEndpoints<'a> {
    ByApi {
        service: &'a DnsService,
        not_ready: &'a [Endpoint],
    },
    /// The API server cannot be asked, and kube-proxy has written down what it was told.
    ByProxy(Evidence),
}

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let found = match no_endpoints(model) {
        Some(fault) => word(model, fault),
        None => of_cache(model).filter(|_| !model.has_no_endpoint())?,
    };
    Some(found.depends_on([Effect::Endpoints, Effect::Hop(Hop::Api), Effect::NewPods]))
}

fn no_endpoints<'a>(model: &Model<'a>) -> Option<NoEndpoints<'a>> {
    let cluster = &model.facts.cluster;
    if !model.uses_dns_service() || model.path.resolves() == Some(true) {
        return None;
    }
    // With its controller off, a Service that works has no Endpoints object.
    let (Some(service), Some(not_ready)) = (cluster.dns_service.get(), cluster.endpoints.get())
    else {
        return proxys_word(model, Hop::Service).map(NoEndpoints::ByProxy);
    };

    not_ready
        .iter()
        .all(|endpoint| !endpoint.ready)
        .then_some(NoEndpoints::ByApi { service, not_ready })
}

/// The Service through which NodeLocal DNSCache reaches the DNS pods has none of them, though they
/// are ready.
fn of_cache(model: &Model) -> Option<Hypothesis> {
    let (evidence, (cache, upstream)) = (proxys_word(model, Hop::Cache)?, model.cache_upstream()?);
    let (namespace, address) = (&cache.pod().namespace, upstream.address.ip());
    let name = upstream
        .service
        .clone()
        .unwrap_or_else(|| address.to_string());
    let message = format!(
        "the Service {name}, which NodeLocal DNSCache forwards cluster names to, selects no ready \
         DNS pod"
    );
    let (label, value) = pod_selector(namespace).split_once('=')?;
    let step = match &upstream.service {
        Some(name) => Object::new(model.facts, namespace, "service", name).select(label, value),
        None => Step::read(format!(
            "kubectl -n {} get services -o wide",
            quote(namespace)
        )),
    };
    let claim = Hypothesis::new(
        Reason::DnsNoEndpoints,
        format_args!("service/{namespace}/{name}"),
        message,
    )
    .breaks([Effect::Endpoints]);
    Some(
        claim
            .in_cluster()
            .with_evidence([evidence])
            .fix(Fix::new(Affects::Cluster, "make it select the DNS pods").run(step)),
    )
}

fn proxys_word(model: &Model, hop: Hop) -> Option<Evidence> {
    let is_lookup = |target: &&Target| target.protocol == Protocol::Udp || hop == Hop::Cache;
    let target = model
        .path
        .on(hop)
        .filter(is_lookup)
        .find(|target| target.is_virtual)?;
    let rules = model
        .facts
        .rules
        .get()
        .filter(|_| model.facts.runs_kube_proxy() && target.best_answered().is_none())?;
    let refusal = target
        .flows
        .iter()
        .find_map(|flow| flow.walked.as_ref()?.proxy_refusal.as_ref());
    let is_empty_in_ipvs = rules
        .virtual_servers_for(target.protocol)
        .iter()
        .any(|(address, servers)| *address == target.address && servers.is_empty());
    let in_ipvs = is_empty_in_ipvs.then(|| {
        Evidence::observed(
            format_args!("the IPVS service {}", target.address),
            "has no server",
        )
    });
    refusal
        .map(|hit| Evidence::observed(hit.place(), hit.quoted()))
        .or(in_ipvs)
}

fn word(model: &Model, fault: NoEndpoints) -> Hypothesis {
    let facts = model.facts;
    let (namespace, name, mut evidence, not_ready) = match fault {
        NoEndpoints::ByApi { service, not_ready } => {
            let evidence = vec![
                Evidence::observed("ready endpoints", "none"),
                Evidence::observed("not ready", list(not_ready.iter().map(placed))),
            ];
            (
                service.namespace.as_str(),
                service.name.as_str(),
                evidence,
                not_ready,
            )
        }
        NoEndpoints::ByProxy(evidence) => ("kube-system", "kube-dns", vec![evidence], &[][..]),
    };
    let selector = facts
        .dns_service()
        .and_then(|service| service.spec.get())
        .map(|spec| &spec.selector);
    let selector =
        selector.map(|selector| list(selector.iter().map(|(key, value)| format!("{key}={value}"))));
    let odd_selector =
        selector.filter(|selector| not_ready.is_empty() && selector != pod_selector(namespace));
    evidence.extend(
        odd_selector
            .as_ref()
            .map(|selector| Evidence::observed("its selector", selector)),
    );
    let is_unready_here = |pod: &&Pod| {
        let runs = model
            .servers()
            .any(|server| server.pod().uid == pod.uid && server.container.exit.is_none());
        model.is_listed_unready(pod)
            || (facts.cluster.endpoints.get().is_none()
                && runs
                && pod.dns_role == Some(DnsRole::Cluster))
    };
    let here: Vec<&Pod> = facts.pods.iter().filter(is_unready_here).collect();
    let message = format!("the Service {name} has no ready DNS pod");
    let claim = Hypothesis::new(
        Reason::DnsNoEndpoints,
        format_args!("service/{namespace}/{name}"),
        message,
    )
    .breaks([Effect::Endpoints]);
    // Whatever keeps a pod here from being ready may be this node's doing.
    let is_unseen_here = facts.pods.error().is_some()
        && not_ready
            .iter()
            .any(|own| own.node.as_ref() == Some(&facts.node_name));
    let finding = claim
        .in_cluster_if(here.is_empty() && !is_unseen_here)
        .with_evidence(evidence);
    let has_pod_here = facts
        .dns_pods
        .iter()
        .any(|dns| dns.pod.dns_role == Some(DnsRole::Cluster))
        || !facts.waiting_dns_pods.is_empty()
        || model
            .lifecycles()
            .any(|own| own.kind == ComponentKind::ClusterDns);
    let nodes: Vec<&String> = not_ready
        .iter()
        .filter_map(|endpoint| endpoint.node.as_ref())
        .collect();
    if !here.is_empty() {
        finding.fix(
            Fix::new(
                Affects::Pod,
                "if the DNS pod on this node stays unready, recreate it",
            )
            .run_all(steps::cluster::recreate(facts, here)),
        )
    } else if is_unseen_here {
        finding.fix(Fix::new(
            Affects::Node,
            "a DNS pod is on this node: get the runtime to answer, and check again",
        ))
    } else if !nodes.is_empty() {
        finding.fix(
            Fix::new(
                Affects::Cluster,
                format!("ask the agent on {}, which sees why", list(nodes)),
            )
            .read("node53 fleet"),
        )
    } else {
        let ask = Fix::new(
            Affects::Cluster,
            "see what the Deployment and the scheduler say",
        )
        .read("node53 fleet");
        // OpenShift's DNS pods are a DaemonSet.
        let may_be_scaled_down =
            !has_pod_here && odd_selector.is_none() && namespace != OPENSHIFT_NAMESPACE;
        finding
            .fixes(may_be_scaled_down.then(|| scale_from_zero(facts, namespace)))
            .fix(ask)
    }
}

fn placed(endpoint: &Endpoint) -> String {
    let pod = endpoint
        .pod
        .clone()
        .unwrap_or_else(|| endpoint.address.to_string());
    endpoint
        .node
        .as_ref()
        .map_or_else(|| pod.clone(), |node| format!("{pod} on {node}"))
}

fn scale_from_zero(facts: &Facts, namespace: &str) -> Fix {
    Fix::new(
        Affects::Cluster,
        "if CoreDNS was scaled to zero, scale it up",
    )
    .run(steps::cluster::scale_from_zero(
        facts,
        namespace,
        pod_selector(namespace),
    ))
}
