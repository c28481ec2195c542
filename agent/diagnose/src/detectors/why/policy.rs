//! The network policy that denies a pod's queries, and the rule that it lacks.

use std::net::IpAddr;

use node53_facts::{
    Protocol, REFUSED,
    client::Policy,
    known::{
        enforcers::{Enforcer, Engine},
        policy_kinds::CUSTOM_KINDS,
    },
    text::{escaped, list},
};

use super::Inquiry;
use crate::{
    detectors::{
        policy_words::{about_ranges, effect, is_standard, missing_rule, rules, title},
        steps::cluster::Object,
    },
    hypothesis::Hypothesis,
    model::{
        case::Case,
        network_policy::{Connection, Denial, Direction, End, Outcome},
    },
    report::{Affects, CheckId, Fix, Reason},
};

/// Calico's API server shows the same objects as its CRDs.
const CALICO_API: &str = "projectcalico.org";

/// The node shows it best. A lookup that works, or one from afar, has only the API groups to go by.
fn enforcer(inquiry: &Inquiry) -> Option<&'static Enforcer> {
    match inquiry.model.cni {
        Some(_) => inquiry.model.data_plane.enforcer,
        None => Enforcer::of_api_groups(&inquiry.case.policy_groups),
    }
}

/// Where a query to this server goes: to each DNS pod if it is their Service.
fn connections<'a>(
    inquiry: &Inquiry<'_, 'a>,
    server: IpAddr,
    protocol: Protocol,
) -> Option<Vec<Connection<'a>>> {
    let case = inquiry.case;
    let (from, policies) = (case.spec.get()?, case.policies.get()?);
    let engine = enforcer(inquiry).map_or(Engine::Standard, |enforcer| enforcer.engine);
    let is_on_node = inquiry.model.cache_link(server).is_some();
    let Some(service) = case
        .facts
        .dns_service()
        .filter(|own| own.addresses.contains(&server) && !is_on_node)
    else {
        let to = if is_on_node {
            End::Node(server)
        } else {
            End::Address(server)
        };
        return Some(vec![Connection {
            from,
            to,
            service: None,
            protocol,
            port: 53,
            engine,
        }]);
    };
    Connection::through(service, from, &policies.dns_pods, protocol, engine)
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

/// For a lookup that a DNS proxy has refused.
pub fn refusal(inquiry: &Inquiry) -> Option<Hypothesis> {
    let mut sent = inquiry.case.lookup().sent.iter();
    let (query, _) = sent.find(|(_, reply)| reply.code() == Some(REFUSED))?;
    let connection = *connections(inquiry, query.server, query.protocol)?.first()?;
    let policies = connection.refusing(inquiry.case.policies.get()?, &query.name);
    let (policy, name) = (policies.first()?, &query.name);
    let message = format!(
        "the DNS rules of {} do not admit {name}, so Cilium's DNS proxy refuses it",
        title(policy)
    );
    let summary =
        "add a matchPattern under rules.dns for the name with each search domain; \"*\" admits all";
    Some(
        claim(policy, Direction::Egress, message)
            .fix(Fix::new(Affects::Pod, summary).run(object(inquiry, policy).edit())),
    )
}

/// The kinds of policy that were not read.
pub fn unread(case: &Case) -> Vec<String> {
    let is_read = |group: &str| {
        case.policies.get().is_some()
            && (group == CALICO_API
                || CUSTOM_KINDS
                    .iter()
                    .any(|kind| kind.plural_and_group().1 == group))
    };
    let groups: Vec<&String> = case
        .policy_groups
        .iter()
        .filter(|group| !is_read(group))
        .collect();
    let of_groups = (!groups.is_empty()).then(|| {
        format!(
            "the policy kinds of {}, which node53 did not read",
            list(groups)
        )
    });
    let of_kinds = case
        .policies
        .each(|policies| &policies.unread)
        .map(|error| format!("{} ({})", error.what, error.cause));
    of_groups.into_iter().chain(of_kinds).collect()
}

/// The policies whose effect on the lookup's first query cannot be told.
pub fn undecided(inquiry: &Inquiry) -> Vec<String> {
    let first = inquiry
        .case
        .lookup()
        .sent
        .first()
        .and_then(|(query, _)| connections(inquiry, query.server, query.protocol)?.pop());
    let outcomes = first
        .zip(inquiry.case.policies.get())
        .into_iter()
        .flat_map(|(connection, all)| connection.outcomes(all));
    let words = outcomes.filter_map(|outcome| match outcome {
        Outcome::Undecided(policy) => Some(escaped(format!(
            "{}, which has a rule that node53 cannot evaluate",
            title(policy)
        ))),
        _ => None,
    });
    words.collect()
}

fn object(inquiry: &Inquiry, policy: &Policy) -> Object {
    let kind = if is_standard(policy) {
        "networkpolicy"
    } else {
        policy.kind.resource
    };
    Object::new(
        &inquiry.case.facts,
        policy.namespace.as_deref().unwrap_or("default"),
        kind,
        &policy.name,
    )
}

fn claim(policy: &Policy, direction: Direction, message: String) -> Hypothesis {
    let kind = policy.kind.title.replace(' ', "").to_lowercase();
    let subject = format!("{kind}/{}/{}", policy.full_name(), direction.key());
    Hypothesis {
        check: CheckId::Lookup,
        ..Hypothesis::new(Reason::NetworkPolicyDenies, subject, message).in_cluster()
    }
}

fn word(inquiry: &Inquiry, connection: &Connection, denial: &Denial) -> Hypothesis {
    let (direction, mut policies) = (denial.direction, denial.policies.clone());
    // The missing rule belongs in one that has rules already, and that a patch can be printed for.
    policies.sort_by_key(|policy| (!is_standard(policy), rules(policy, direction).is_empty()));
    let (policy, key) = (policies[0], direction.key());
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
    claim(
        policy,
        direction,
        format!(
            "{} {}",
            title(policy),
            effect(connection, denial, "the pod")
        ),
    )
    .observed(
        format_args!("{key} is limited by"),
        list(policies.iter().map(|policy| policy.full_name())),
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
    .with_evidence(about_ranges(connection, &policies, direction))
    .fix(fix(inquiry, connection, denial, policy))
}

fn fix(inquiry: &Inquiry, connection: &Connection, denial: &Denial, policy: &Policy) -> Fix {
    let (object, key) = (object(inquiry, policy), denial.direction.key());
    let affects = if policy.namespace.is_some() {
        Affects::Pod
    } else {
        Affects::Cluster
    };
    let add = Fix::new(
        affects,
        format_args!("add an {key} rule for DNS, over UDP and TCP"),
    );
    match connection.to {
        _ if denial.is_by_rule => {
            Fix::new(affects, "narrow that rule so that it spares DNS").run(object.edit())
        }
        End::Node(_) if connection.engine == Engine::Cilium => Fix::new(
            affects,
            "allow port 53 with toEntities: [host], in a CiliumNetworkPolicy",
        ),
        _ if is_standard(policy) => {
            let rule = missing_rule(connection, denial.direction);
            add.run(object.append(key, rules(policy, denial.direction).len(), &rule))
        }
        _ => add.run(object.edit()),
    }
}
