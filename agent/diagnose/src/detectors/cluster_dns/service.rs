//! The DNS Service does not lead to the DNS pods.

use std::collections::BTreeMap;

use node53_facts::{
    DnsService, Endpoint, Hop, Lifecycle, PROXY_NAME_LABEL, Protocol, ServicePort,
    known::{dns::pod_selector, managers::Asset},
    text::list,
};
use serde_json::{Value, json};

use super::workload::install_again;
use crate::{
    detectors::{steps, steps::cluster::Object},
    hypothesis::{Effect, Hypothesis},
    model::{Model, Server, ServiceFault},
    report::{Affects, Evidence, Fix, Reason, Step},
};

entries! {
    DnsServiceMisconfigured =>
        "The DNS Service is missing, or does not route to the DNS pods.",
        "Probes of the Service fail. Its cluster IP, ports, selector, `service-proxy-name` label and traffic policy are compared with a DNS pod on this node.",
        "Correct the Service.";
}

type Wording = (String, Vec<Evidence>, Vec<Fix>);

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let fault = model.service_fault()?;
    let endpoints = match fault {
        ServiceFault::Stray(endpoint) => vec![Effect::Flows(Hop::Endpoint, endpoint.address.ip())],
        _ => Effect::on_hop(model, Hop::Endpoint),
    };
    Some(
        word(model, &fault)
            .breaks([Effect::Endpoints])
            .breaks(Effect::on_hop(model, Hop::Service))
            .breaks(endpoints),
    )
}

fn word(model: &Model, fault: &ServiceFault) -> Hypothesis {
    let usual = DnsService {
        namespace: "kube-system".to_owned(),
        name: "kube-dns".to_owned(),
        ..DnsService::default()
    };
    let service = model.facts.dns_service().unwrap_or(&usual);
    let name = &service.name;
    let object = &Object::new(model.facts, &service.namespace, "service", name)
        .managed_as(Asset::DnsService);
    let (message, evidence, fixes) = match fault {
        ServiceFault::Missing(None) => {
            let lack = match model.facts.cluster.workload_faults.iter().next() {
                Some(fault) => format!(", and {fault}"),
                None => String::new(),
            };
            let create = create(
                "if the DNS pods run, create only the Service",
                object.create(&manifest(model, service)),
            );
            let seen = Evidence::observed(
                "kubelet's clusterDNS",
                format_args!("{}, which no Service has", list(model.cluster_dns())),
            );
            let fixes = [install_again()]
                .into_iter()
                .chain(lack.is_empty().then_some(create));
            (
                format!("the cluster has no DNS Service{lack}"),
                vec![seen],
                fixes.collect(),
            )
        }
        ServiceFault::Missing(Some(server)) => {
            let seen = Evidence::observed("the DNS pod here", &server.pod().name);
            (
                format!("the Service {name} does not exist"),
                vec![seen],
                vec![create(
                    "create it",
                    object.create(&manifest(model, service)),
                )],
            )
        }
        ServiceFault::Headless => {
            let fix = create(
                "make it anew",
                object.replace_headless(&manifest(model, service)),
            );
            (
                format!("the Service {name} has no clusterIP"),
                Vec::new(),
                vec![fix],
            )
        }
        ServiceFault::LacksPort(protocol) => lacks_port(object, service, *protocol),
        ServiceFault::OtherProxy(proxy) => other_proxy(object, service, proxy),
        ServiceFault::Stray(endpoint) => stray(model, service, endpoint),
        ServiceFault::Selector(pod) => selector(object, service, pod),
        ServiceFault::TargetPort(port, server) => target_port(object, service, port, *server),
        ServiceFault::Bind(server) => {
            let addresses = list(server.listeners().filter_map(|listener| listener.address));
            let fix = Fix::new(Affects::Cluster, "take the bind line out of the Corefile")
                .run(steps::cluster::edit_corefile(server.pod()));
            (
                format!(
                    "the Corefile binds {} to {addresses}, where the Service {name} cannot reach \
                     it",
                    server.name()
                ),
                Vec::new(),
                vec![fix],
            )
        }
        ServiceFault::NodeLocal => {
            let fix = Fix::new(Affects::Cluster, "let it use the DNS pods of every node")
                .run(object.set("internalTrafficPolicy", json!("Cluster"), json!("Local")));
            (
                format!(
                    "the Service {name} has internalTrafficPolicy: Local, and no DNS pod is ready \
                     on this node"
                ),
                Vec::new(),
                vec![fix],
            )
        }
    };

    let claim = Hypothesis::new(
        Reason::DnsServiceMisconfigured,
        format_args!("service/{}/{name}", service.namespace),
        message,
    );
    // On OpenShift and its like, the policy is meant, and this node's own DNS pod is what is
    // missing.
    claim
        .in_cluster_if(!matches!(fault, ServiceFault::NodeLocal))
        .with_evidence(evidence)
        .fixes(fixes)
}

fn usual_selector(service: &DnsService) -> (&'static str, &'static str) {
    pod_selector(&service.namespace)
        .split_once('=')
        .unwrap_or_default()
}

fn dns_port(protocol: Protocol) -> Value {
    let name = if protocol == Protocol::Udp {
        "dns"
    } else {
        "dns-tcp"
    };
    json!({"name": name, "port": 53, "targetPort": 53, "protocol": protocol.to_string().to_uppercase()})
}

fn manifest(model: &Model, service: &DnsService) -> Value {
    let (address, (key, value)) = (model.cluster_dns().first(), usual_selector(service));
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": service.name, "namespace": service.namespace, "labels": {key: value}},
        "spec": {"clusterIP": address, "selector": {key: value}, "ports": [dns_port(Protocol::Udp), dns_port(Protocol::Tcp)]},
    })
}

fn create(verb: &str, step: Step) -> Fix {
    Fix::new(
        Affects::Cluster,
        format!("{verb}, at the address that kubelet gives to pods"),
    )
    .run(step)
}

fn ports(service: &DnsService) -> &[ServicePort] {
    service.spec.get().map_or(&[], |spec| &spec.ports)
}

fn lacks_port(object: &Object, service: &DnsService, protocol: Protocol) -> Wording {
    let seen = list(
        ports(service)
            .iter()
            .map(|port| format!("{}/{}", port.port, port.protocol.to_string().to_uppercase())),
    );
    let wanted = dns_port(protocol);
    let step = match ports(service)
        .iter()
        .enumerate()
        .find(|(_, port)| wanted["name"] == *port.name)
    {
        Some((at, old)) => {
            let set = |port: u16, protocol: Protocol| {
                json!([
                    {"op": "test", "path": format!("/spec/ports/{at}/name"), "value": old.name},
                    {"op": "replace", "path": format!("/spec/ports/{at}/port"), "value": port},
                    {"op": "replace", "path": format!("/spec/ports/{at}/protocol"), "value": protocol.to_string().to_uppercase()},
                ])
            };
            object.patch(&set(53, protocol), &set(old.port, old.protocol))
        }
        None => object.append("ports", ports(service).len(), &wanted),
    };
    let message = format!(
        "the Service {} has no port 53/{}",
        service.name,
        protocol.to_string().to_uppercase()
    );
    (
        message,
        vec![Evidence::observed("its ports", seen)],
        vec![Fix::new(Affects::Cluster, "give it that port").run(step)],
    )
}

fn other_proxy(object: &Object, service: &DnsService, proxy: &str) -> Wording {
    let message = format!(
        "a label tells kube-proxy to leave the Service {} to the proxy \"{proxy}\", and nothing \
         translates its address",
        service.name
    );
    let fix = Fix::new(
        Affects::Cluster,
        "take the label off, unless that proxy is meant to run on every node",
    )
    .run(object.unlabel(PROXY_NAME_LABEL, proxy));
    (
        message,
        vec![Evidence::observed(PROXY_NAME_LABEL, proxy)],
        vec![fix],
    )
}

fn stray(model: &Model, service: &DnsService, endpoint: &Endpoint) -> Wording {
    let pod = endpoint.pod.as_deref().unwrap_or_default();
    let message = format!(
        "the Service {} sends queries to the pod {pod}, which serves no DNS",
        service.name
    );
    let label = service
        .spec
        .get()
        .and_then(|spec| spec.selector.first_key_value());
    let unlabel = label.map(|(key, value)| {
        Object::new(model.facts, &service.namespace, "pod", pod).unlabel(key, value)
    });
    let fix = Fix::new(
        Affects::Pod,
        "take the Service's label off that pod, and off whatever made it",
    )
    .run_all(unlabel);
    (
        message,
        vec![Evidence::observed(
            format_args!("a query to {}", endpoint.address),
            "connection refused",
        )],
        vec![fix],
    )
}

fn spelled(labels: &BTreeMap<String, String>) -> String {
    list(labels.iter().map(|(key, value)| format!("{key}={value}")))
}

fn selector(object: &Object, service: &DnsService, pod: &Lifecycle) -> Wording {
    let current = service
        .spec
        .get()
        .map(|spec| &spec.selector)
        .filter(|own| !own.is_empty())
        .map(spelled);
    let mut labels = pod.labels.clone();
    labels.retain(|key, _| {
        ![
            "pod-template-hash",
            "pod-template-generation",
            "controller-revision-hash",
        ]
        .contains(&key.as_str())
    });
    let seen = Evidence::observed(
        format_args!("the labels of {}", pod.pod().map_or("", |pod| &pod.name)),
        spelled(&labels),
    );
    let (key, _) = usual_selector(service);
    if labels.contains_key(key) {
        labels.retain(|own, _| own == key);
    }
    let old = service
        .spec
        .get()
        .map_or(json!({}), |spec| json!(spec.selector));
    let fix = Fix::new(
        Affects::Cluster,
        format!("make it select {}", spelled(&labels)),
    )
    .run(object.set("selector", json!(labels), old));
    let message = match current {
        Some(current) => format!(
            "the selector of the Service {}, {current}, matches no DNS pod",
            service.name
        ),
        None => format!(
            "the Service {} has no selector, so its endpoints do not follow the DNS pods",
            service.name
        ),
    };
    (message, vec![seen], vec![fix])
}

fn target_port(
    object: &Object,
    service: &DnsService,
    port: &ServicePort,
    server: Server,
) -> Wording {
    let listening: Vec<u16> = server.listeners().map(|listener| listener.port).collect();
    let right = listening
        .iter()
        .find(|&&own| own == 53)
        .or(listening.first())
        .copied()
        .unwrap_or(53);
    let message = format!(
        "the Service {} has the targetPort {}, and {} listens on port {}",
        service.name,
        port.target,
        server.name(),
        list(&listening)
    );
    let wrong = ports(service)
        .iter()
        .enumerate()
        .filter(|(_, own)| own.port == 53 && own.target != right.to_string());
    let (mut change, mut undo) = (Vec::new(), Vec::new());
    for (at, own) in wrong {
        let old = own
            .target
            .parse::<u16>()
            .map_or(json!(own.target), Value::from);
        for (operations, target) in [(&mut change, json!(right)), (&mut undo, old)] {
            operations
                .push(json!({"op": "test", "path": format!("/spec/ports/{at}/port"), "value": 53}));
            operations.push(json!({"op": "replace", "path": format!("/spec/ports/{at}/targetPort"), "value": target}));
        }
    }
    let fix = Fix::new(Affects::Cluster, format!("set the targetPort to {right}"))
        .run(object.patch(&change.into(), &undo.into()));
    let edit = Fix::new(Affects::Cluster, "put the port in the Corefile back to 53")
        .run(steps::cluster::edit_corefile(server.pod()));
    (
        message,
        Vec::new(),
        [fix]
            .into_iter()
            .chain((port.target == "53").then_some(edit))
            .collect(),
    )
}
