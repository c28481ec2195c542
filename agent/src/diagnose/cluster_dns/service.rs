//! The DNS Service does not lead to the DNS pods.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    diagnose::{Notes, commands},
    facts::{DnsService, Endpoint, Lifecycle, PROXY_NAME_LABEL, Protocol, ServicePort},
    known::dns::pod_selector,
    model::{Model, Server, ServiceFault},
    report::{Affects, Claim, Evidence, Finding, Fix, Reason, Severity},
    text::{list, quote},
};

type Wording = (String, Vec<Evidence>, Vec<Fix>);

pub fn note(model: &Model, fault: &ServiceFault, notes: &mut Notes) {
    let finding = word(model, fault);
    let symptoms = [Reason::DnsNoEndpoints, Reason::DnsServiceUnreachable, Reason::DnsEndpointUnreachable];
    notes.explains.extend(symptoms.map(|symptom| (symptom, finding.id.clone())));
    notes.add(finding);
}

fn word(model: &Model, fault: &ServiceFault) -> Finding {
    let usual =
        DnsService { namespace: "kube-system".to_owned(), name: "kube-dns".to_owned(), ..DnsService::default() };
    let service = model.facts.cluster.dns_service.get().unwrap_or(&usual);
    let name = &service.name;
    let (message, evidence, fixes) = match fault {
        ServiceFault::Missing(server) => {
            let seen = Evidence::observed("the DNS pod here", &server.pod().name);
            (format!("the Service {name} does not exist"), vec![seen], vec![create(model, service, "create it")])
        }
        ServiceFault::Headless => {
            let mut fix = create(model, service, "make it anew");
            fix.commands.insert(0, format!("kubectl -n {} delete service {}", quote(&service.namespace), quote(name)));
            (format!("the Service {name} has no clusterIP"), Vec::new(), vec![fix])
        }
        ServiceFault::LacksPort(protocol) => lacks_port(service, *protocol),
        ServiceFault::OtherProxy(proxy) => other_proxy(service, proxy),
        ServiceFault::Stray(endpoint) => stray(service, endpoint),
        ServiceFault::Selector(pod) => selector(service, pod),
        ServiceFault::TargetPort(port, server) => target_port(service, port, *server),
        ServiceFault::Bind(server) => {
            let addresses = list(server.container.listeners.iter().filter_map(|listener| listener.address));
            let fix = Fix::new(Affects::Cluster, "take the bind line out of the Corefile")
                .run(commands::edit_corefile(server.pod()));
            (
                format!(
                    "the Corefile binds {} to {addresses}, where the Service {name} cannot reach it",
                    server.name()
                ),
                Vec::new(),
                vec![fix],
            )
        }
        ServiceFault::NodeLocal => {
            let change = json!([{"op": "add", "path": "/spec/internalTrafficPolicy", "value": "Cluster"}]);
            let fix = patch(service, "let it use the DNS pods of every node", change);
            (
                format!("the Service {name} has internalTrafficPolicy: Local, and no DNS pod is ready on this node"),
                Vec::new(),
                vec![fix],
            )
        }
    };
    let severity = Severity::failing_if(model.path.resolves() != Some(true));
    let claim = Claim::new(
        Reason::DnsServiceMisconfigured,
        severity,
        format_args!("service/{}/{name}", service.namespace),
        message,
    );
    // On OpenShift and its like, the policy is meant, and this node's own DNS pod is what is missing.
    let finding = if matches!(fault, ServiceFault::NodeLocal) { claim.undetermined() } else { claim.in_cluster() };
    finding.with_evidence(evidence).fixes(fixes)
}

fn patch(service: &DnsService, summary: &str, change: Value) -> Fix {
    let (namespace, name) = (quote(&service.namespace), quote(&service.name));
    Fix::new(Affects::Cluster, summary)
        .run(format!("kubectl -n {namespace} patch service {name} --type json -p {}", quote(change.to_string())))
}

fn usual_selector(service: &DnsService) -> (&'static str, &'static str) {
    pod_selector(&service.namespace).split_once('=').unwrap_or_default()
}

fn dns_port(protocol: Protocol) -> Value {
    let name = if protocol == Protocol::Udp { "dns" } else { "dns-tcp" };
    json!({"name": name, "port": 53, "protocol": protocol.to_string().to_uppercase()})
}

fn create(model: &Model, service: &DnsService, verb: &str) -> Fix {
    let (address, (key, value)) = (model.cluster_dns().first(), usual_selector(service));
    let object = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": service.name, "namespace": service.namespace, "labels": {key: value}},
        "spec": {"clusterIP": address, "selector": {key: value}, "ports": [dns_port(Protocol::Udp), dns_port(Protocol::Tcp)]},
    });
    Fix::new(Affects::Cluster, format!("{verb}, at the address that kubelet gives to pods")).run(format!(
        "echo {} | {} apply -f -",
        quote(object.to_string()),
        commands::kubectl(model.facts)
    ))
}

fn ports(service: &DnsService) -> &[ServicePort] {
    service.spec.get().map_or(&[], |spec| &spec.ports)
}

fn lacks_port(service: &DnsService, protocol: Protocol) -> Wording {
    let seen =
        list(ports(service).iter().map(|port| format!("{}/{}", port.port, port.protocol.to_string().to_uppercase())));
    let wanted = dns_port(protocol);
    let change = match ports(service).iter().position(|port| wanted["name"] == *port.name) {
        Some(at) => json!([
            {"op": "test", "path": format!("/spec/ports/{at}/name"), "value": wanted["name"]},
            {"op": "replace", "path": format!("/spec/ports/{at}/port"), "value": 53},
            {"op": "replace", "path": format!("/spec/ports/{at}/protocol"), "value": wanted["protocol"]},
        ]),
        None => json!([{"op": "add", "path": "/spec/ports/-", "value": wanted}]),
    };
    let message = format!("the Service {} has no port 53/{}", service.name, protocol.to_string().to_uppercase());
    (message, vec![Evidence::observed("its ports", seen)], vec![patch(service, "give it that port", change)])
}

fn other_proxy(service: &DnsService, proxy: &str) -> Wording {
    let (namespace, name) = (quote(&service.namespace), quote(&service.name));
    let message = format!(
        "a label tells kube-proxy to leave the Service {} to the proxy \"{proxy}\", and nothing translates its address",
        service.name
    );
    let fix = Fix::new(Affects::Cluster, "take the label off, unless that proxy is meant to run on every node")
        .run(format!("kubectl -n {namespace} label service {name} {PROXY_NAME_LABEL}-"));
    (message, vec![Evidence::observed(PROXY_NAME_LABEL, proxy)], vec![fix])
}

fn stray(service: &DnsService, endpoint: &Endpoint) -> Wording {
    let pod = endpoint.pod.as_deref().unwrap_or_default();
    let message = format!("the Service {} sends queries to the pod {pod}, which serves no DNS", service.name);
    let mut keys = service.spec.get().into_iter().flat_map(|spec| spec.selector.keys());
    let unlabel = keys.next().map(|key| {
        format!("kubectl -n {} label pod {} {}", quote(&service.namespace), quote(pod), quote(format!("{key}-")))
    });
    let fix =
        Fix::new(Affects::Pod, "take the Service's label off that pod, and off whatever made it").run_all(unlabel);
    (
        message,
        vec![Evidence::observed(format_args!("a query to {}", endpoint.address), "connection refused")],
        vec![fix],
    )
}

fn spelled(labels: &BTreeMap<String, String>) -> String {
    list(labels.iter().map(|(key, value)| format!("{key}={value}")))
}

fn selector(service: &DnsService, pod: &Lifecycle) -> Wording {
    let current = service.spec.get().map(|spec| &spec.selector).filter(|own| !own.is_empty()).map(spelled);
    let mut labels = pod.labels.clone();
    labels.retain(|key, _| {
        !["pod-template-hash", "pod-template-generation", "controller-revision-hash"].contains(&key.as_str())
    });
    let seen =
        Evidence::observed(format_args!("the labels of {}", pod.pod().map_or("", |pod| &pod.name)), spelled(&labels));
    let (key, _) = usual_selector(service);
    if labels.contains_key(key) {
        labels.retain(|own, _| own == key);
    }
    let change = json!([{"op": "add", "path": "/spec/selector", "value": labels}]);
    let message = match current {
        Some(current) => format!("the selector of the Service {}, {current}, matches no DNS pod", service.name),
        None => format!("the Service {} has no selector, so its endpoints do not follow the DNS pods", service.name),
    };
    (message, vec![seen], vec![patch(service, &format!("make it select {}", spelled(&labels)), change)])
}

fn target_port(service: &DnsService, port: &ServicePort, server: Server) -> Wording {
    let listening: Vec<u16> = server.container.listeners.iter().map(|listener| listener.port).collect();
    let right = listening.iter().find(|&&own| own == 53).or(listening.first()).copied().unwrap_or(53);
    let message = format!(
        "the Service {} has the targetPort {}, and {} listens on port {}",
        service.name,
        port.target,
        server.name(),
        list(&listening)
    );
    let wrong = ports(service).iter().enumerate().filter(|(_, own)| own.port == 53 && own.target != right.to_string());
    let change = wrong.flat_map(|(at, _)| {
        [
            json!({"op": "test", "path": format!("/spec/ports/{at}/port"), "value": 53}),
            json!({"op": "replace", "path": format!("/spec/ports/{at}/targetPort"), "value": right}),
        ]
    });
    let fix = patch(service, &format!("set the targetPort to {right}"), change.collect());
    let edit = Fix::new(Affects::Cluster, "or put the port in the Corefile back to 53")
        .run(commands::edit_corefile(server.pod()));
    (message, Vec::new(), [fix].into_iter().chain((port.target == "53").then_some(edit)).collect())
}
