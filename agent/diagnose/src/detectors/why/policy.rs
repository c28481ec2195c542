//! The NetworkPolicy that denies a pod's queries, and the rule that it lacks.

use std::net::IpAddr;

use node53_facts::{Protocol, client::PodSpec, text::list};
use serde_json::{Value, json};

use super::Inquiry;
use crate::{
    detectors::steps::cluster::Object,
    hypothesis::Hypothesis,
    model::network_policy::{Connection, Denial, Direction, End},
    report::{Affects, Fix, Reason},
};

const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

/// Where a query to this server goes: to each DNS pod if it is their Service.
fn connections<'a>(
    inquiry: &Inquiry<'_, 'a>,
    server: IpAddr,
    protocol: Protocol,
) -> Option<Vec<Connection<'a>>> {
    let case = inquiry.case;
    let (from, policies) = (case.spec.get()?, case.policies.get()?);
    let service = case
        .facts
        .dns_service()
        .filter(|own| own.addresses.contains(&server));
    let Some(service) = service.filter(|_| inquiry.model.cache_link(server).is_none()) else {
        return Some(vec![Connection {
            from,
            to: End::Address(server),
            protocol,
            port: 53,
        }]);
    };
    let target = &service
        .spec
        .get()?
        .ports
        .iter()
        .find(|port| (port.port, port.protocol) == (53, protocol))?
        .target;
    let connection = |pod: &'a PodSpec| {
        let named = || {
            pod.named_ports
                .iter()
                .find(|(name, ..)| name == target)
                .map(|(.., port)| *port)
        };
        Some(Connection {
            from,
            to: End::Pod(pod),
            protocol,
            port: target.parse().ok().or_else(named)?,
        })
    };
    Some(policies.dns_pods.iter().filter_map(connection).collect())
}

/// One for each end that denies the query, whichever DNS pod it is sent to.
pub fn denials(
    inquiry: &Inquiry,
    server: IpAddr,
    protocol: Protocol,
    has_left_node: bool,
) -> Vec<Hypothesis> {
    let (Some(connections), Some(policies)) = (
        connections(inquiry, server, protocol),
        inquiry.case.policies.get(),
    ) else {
        return Vec::new();
    };
    let Some(connection) = connections.first().filter(|_| {
        connections
            .iter()
            .all(|connection| !connection.denials(policies).is_empty())
    }) else {
        return Vec::new();
    };
    let denials = connection
        .denials(policies)
        .into_iter()
        .filter(|denial| !has_left_node || denial.direction == Direction::Ingress);
    denials
        .map(|denial| word(inquiry, connection, &denial))
        .collect()
}

/// For a lookup that works: a policy that denies it on paper, or that denies the TCP which a large
/// answer needs.
pub fn unenforced(inquiry: &Inquiry) -> Option<Hypothesis> {
    let (query, _) = inquiry.case.lookup().sent.first()?;
    // Engines differ on an address of the node's own, as a local cache has.
    inquiry
        .case
        .facts
        .dns_service()
        .filter(|service| service.addresses.contains(&query.server))?;
    let first = |protocol| {
        denials(inquiry, query.server, protocol, false)
            .into_iter()
            .next()
    };
    let (finding, remark) = match first(query.protocol) {
        Some(finding) => (finding, "nothing enforces that here"),
        None => (
            first(Protocol::Tcp)?,
            "only an answer too large for UDP needs that",
        ),
    };
    Some(Hypothesis {
        is_harmless: true,
        message: format!("{}; {remark}", finding.message),
        ..finding
    })
}

fn word(inquiry: &Inquiry, connection: &Connection, denial: &Denial) -> Hypothesis {
    let (direction, mut policies) = (denial.direction, denial.policies.clone());
    // The one that has rules already is where the missing one belongs.
    policies.sort_by_key(|policy| direction.rules(policy).is_empty());
    let policy = policies[0];
    let port = format!(
        "{} port {}",
        connection.protocol.to_string().to_uppercase(),
        connection.port
    );
    let receiver = if let End::Address(address) = connection.to {
        address.to_string()
    } else {
        "the DNS pods".to_owned()
    };
    let (key, what) = match direction {
        Direction::Egress => (
            "egress",
            format!("lets the pod send nothing to {receiver} on {port}"),
        ),
        Direction::Ingress => (
            "ingress",
            format!("lets nothing from the pod reach {receiver} on {port}"),
        ),
    };
    let full_name = format!("{}/{}", policy.namespace, policy.name);
    let rule = missing_rule(inquiry, connection, direction);
    let object = Object::new(
        &inquiry.case.facts,
        &policy.namespace,
        "networkpolicy",
        &policy.name,
    );
    let step = object.append(key, direction.rules(policy).len(), &rule);
    let other = Connection {
        protocol: if connection.protocol == Protocol::Udp {
            Protocol::Tcp
        } else {
            Protocol::Udp
        },
        ..*connection
    };
    let is_half_open = inquiry.case.policies.get().is_some_and(|all| {
        other
            .denials(all)
            .iter()
            .all(|own| own.direction != direction)
    });
    let subject = format!("networkpolicy/{full_name}/{key}");
    Hypothesis::new(
        Reason::NetworkPolicyDenies,
        subject,
        format_args!("the NetworkPolicy {full_name} {what}"),
    )
    .in_cluster()
    .observed(
        format_args!("{key} is limited by"),
        list(
            policies
                .iter()
                .map(|own| format!("{}/{}", own.namespace, own.name)),
        ),
    )
    .observed_if(
        format_args!("port {}", connection.port),
        is_half_open.then(|| {
            format!(
                "open for {} alone",
                other.protocol.to_string().to_uppercase()
            )
        }),
    )
    .fix(
        Fix::new(
            Affects::Pod,
            format_args!("add an {key} rule for DNS, over UDP and TCP"),
        )
        .run(step),
    )
}

fn missing_rule(inquiry: &Inquiry, connection: &Connection, direction: Direction) -> Value {
    let ports =
        ["UDP", "TCP"].map(|protocol| json!({"protocol": protocol, "port": connection.port}));
    let in_namespace = |pod: &PodSpec| json!({"matchLabels": {NAMESPACE_LABEL: pod.namespace}});
    let block = |address: &IpAddr| json!({"ipBlock": {"cidr": ipnet::IpNet::from(*address)}});
    let selector = inquiry
        .case
        .facts
        .dns_service()
        .and_then(|service| service.spec.get())
        .map(|spec| &spec.selector);
    match (direction, connection.to) {
        (Direction::Ingress, _) if connection.from.host_network => {
            json!({"from": Vec::from_iter(connection.from.addresses.iter().map(block)), "ports": ports})
        }
        (Direction::Ingress, _) => {
            json!({"from": [{"namespaceSelector": in_namespace(connection.from)}], "ports": ports})
        }
        (_, End::Address(address)) => json!({"to": [block(&address)], "ports": ports}),
        (_, End::Pod(pod)) if pod.host_network => json!({"ports": ports}),
        (_, End::Pod(pod)) => {
            json!({"to": [{"namespaceSelector": in_namespace(pod), "podSelector": {"matchLabels": selector}}], "ports": ports})
        }
    }
}
