//! A query that this node is seen to pass on with other addresses than it should have.

use std::net::{IpAddr, SocketAddr};

use node53_facts::{Backend, Headers, Hop, Outcome, Role};
use node53_netfilter::Hit;

use crate::{
    detectors::{
        commands::in_node,
        network::{
            failure,
            failure::{Failure, matching, victims},
        },
        steps::{Placed, kernel, netfilter},
        trace_words,
    },
    hypothesis::{Effect, Hypothesis, Rank},
    model::{Model, is_policy_chain, is_proxy_chain, trace::Place},
    report::{Affects, Evidence, Fix, Reason, Step},
};

enum Flaw {
    /// To this address, where no DNS pod is.
    Readdressed(SocketAddr),
    ForeignSource(SocketAddr),
    /// The DNS pod's address is also one of the node's.
    Shadowed,
    Untranslated,
    ReplyUntracked,
}

/// The rule that translates it, unless that is a policy engine's, or one that kube-proxy keeps up
/// to date.
pub fn foreign_rule<'m>(model: &Model, failure: &Failure<'m>) -> Option<&'m Hit<'m>> {
    let rule = failure.walked()?.walk.translated_by.as_ref();
    rule.filter(|hit| (!is_proxy_chain(hit) || is_left_over(model, hit)) && !is_policy_chain(hit))
}

/// kube-proxy has moved to another backend, where its rules lead to the DNS pods of today.
fn is_left_over(model: &Model, hit: &Hit) -> bool {
    let dumps = model.facts.rules.each(|rules| &rules.dumps);
    let mut rules = dumps
        .filter(|dump| dump.backend != hit.dump.backend)
        .flat_map(|dump| dump.text.lines());
    let targets: Vec<String> = model
        .endpoints
        .iter()
        .map(|endpoint| endpoint.address.to_string())
        .collect();
    let is_current = |rule: &str| {
        rule.split(' ')
            .any(|word| targets.iter().any(|target| target == word))
    };
    is_proxy_chain(hit)
        && rules.any(|rule| (rule.contains("DNAT") || rule.contains("dnat ")) && is_current(rule))
}

/// As the node last had it.
fn query<'m>(failure: &Failure<'m>) -> Option<&'m Headers> {
    let mut seen = failure.traced()?.ending.as_ref()?.sightings.iter();
    let on_node = seen.rfind(|own| own.pod_uid.is_none() && own.packet.role == Role::Query);
    on_node.map(|own| &own.packet)
}

fn flaw(model: &Model, failure: &Failure) -> Option<Flaw> {
    // Such a data plane redirects DNS on purpose.
    if model.data_plane.hides_nat {
        None
    } else if failure.went_astray {
        flaw_of_answered(model, failure)
    } else {
        flaw_of_lost(model, failure)
    }
}

fn flaw_of_answered(model: &Model, failure: &Failure) -> Option<Flaw> {
    if let Outcome::WrongSource(_) = failure.probe.outcome {
        return failure
            .walked()?
            .walk
            .exempted_by
            .as_ref()
            .map(|_| Flaw::ReplyUntracked);
    }
    let entry = failure
        .probe
        .tracked
        .get()
        .filter(|_| foreign_rule(model, failure).is_some())?;
    Some(Flaw::Readdressed(SocketAddr::new(
        entry.receiver,
        entry.receiver_port.unwrap_or(53),
    )))
}

fn flaw_of_lost(model: &Model, failure: &Failure) -> Option<Flaw> {
    let query = query(failure).filter(|_| {
        failure
            .traced()
            .is_some_and(|own| !own.was_changed_in_sender(model))
    })?;
    let (from, to, target) = (query.source.ip(), query.destination, failure.target.address);
    let is_endpoint = model.endpoints.iter().any(|own| own.address == to);
    let is_elsewhere = model
        .endpoint_at(to.ip())
        .and_then(|own| own.node.as_ref())
        .is_some_and(|node| *node != model.facts.node_name);
    match failure.hop() {
        Hop::Endpoint if to != target => Some(Flaw::Readdressed(to)),
        Hop::Endpoint if from != failure.source && !model.is_local(from) => {
            Some(Flaw::ForeignSource(query.source))
        }
        // An egress address need not be on a link, so the node's own query is the control.
        Hop::Upstream | Hop::Api if from != failure.source && !model.is_local(from) => {
            (failure.answers_the_node() == Some(true)).then_some(Flaw::ForeignSource(query.source))
        }
        Hop::Endpoint if is_elsewhere && model.is_local(to.ip()) => Some(Flaw::Shadowed),
        Hop::Service if failure.target.is_virtual && to != target && !is_endpoint => {
            foreign_rule(model, failure).map(|_| Flaw::Readdressed(to))
        }
        // The node's own answer shows that the Service exists, and has its rules.
        Hop::Service
            if to == target
                && failure.target.is_virtual
                && failure.answers_the_node() == Some(true) =>
        {
            (failure.traced()?.place() == Some(Place::LeftNode)).then_some(Flaw::Untranslated)
        }
        _ => None,
    }
}

fn describe(flaw: &Flaw, target: SocketAddr) -> String {
    match flaw {
        Flaw::Readdressed(to) => {
            format!("a NAT rule here sends queries for {target} to {to}, which is no DNS pod")
        }
        Flaw::ForeignSource(from) => {
            format!(
                "this node gives the queries the source address {}, which is not its own",
                from.ip()
            )
        }
        Flaw::Shadowed => format!(
            "the DNS pod's address, {}, is also one of this node's",
            target.ip()
        ),
        Flaw::Untranslated => {
            format!(
                "their queries for {target} bypass kube-proxy's rules, and leave \
                 untranslated"
            )
        }
        Flaw::ReplyUntracked => format!(
            "the replies bypass conntrack, and so do not come from {}",
            target.ip()
        ),
    }
}

fn rule<'m>(model: &Model, failure: &Failure<'m>) -> Option<&'m Hit<'m>> {
    let walk = &failure.walked()?.walk;
    match flaw(model, failure)? {
        Flaw::Readdressed(_) => foreign_rule(model, failure),
        Flaw::ForeignSource(_) => walk.masqueraded_by.as_ref(),
        Flaw::Untranslated | Flaw::ReplyUntracked => walk.exempted_by.as_ref(),
        Flaw::Shadowed => None,
    }
}

/// Of kube-proxy's chains, the jump into them goes, since every Service's rules are there.
fn delete(hit: &Hit) -> Option<Step> {
    match (hit.dump.backend, is_proxy_chain(hit)) {
        (Backend::Nftables, true) => Some(netfilter::delete_nft_table(hit)),
        (Backend::Nftables, false) => netfilter::delete_nft(hit),
        (_, true) => netfilter::delete_iptables(hit, hit.trail().next()?),
        (_, false) => netfilter::delete_iptables(hit, hit.trail().last()?),
    }
}

fn remove_address(model: &Model, address: IpAddr) -> Fix {
    let links = model.links();
    let held = links.flat_map(|link| {
        link.addresses
            .iter()
            .filter(|own| own.addr() == address)
            .map(move |own| (link, own))
    });
    Fix::new(Affects::Node, "take that address off the node's link")
        .run_all(held.map(|(link, own)| kernel::delete_address(link, *own).in_node(model.facts)))
        .risk("Whatever on this node uses that address loses it.")
}

fn fix(model: &Model, explained: &[Failure], flaw: &Flaw) -> Fix {
    if let (Flaw::Shadowed, Some(first)) = (flaw, explained.first()) {
        return remove_address(model, first.address());
    }
    let mut hits: Vec<&Hit> = explained
        .iter()
        .filter_map(|failure| rule(model, failure))
        .collect();
    // From the bottom up, so that the undo puts each rule back in its place.
    hits.sort_by_key(|hit| std::cmp::Reverse(hit.rule.map(|(position, _)| position)));
    let mut steps: Vec<Step> = hits
        .iter()
        .filter_map(|hit| delete(hit))
        .map(|own| own.in_node(model.facts))
        .collect();
    if let (Flaw::Readdressed(to), Some(first), false) = (flaw, explained.first(), steps.is_empty())
    {
        // Clients that keep their port would go on to the old address.
        steps.push(kernel::delete_flows(model.facts, first.address(), to.ip()));
    }
    match hits.first().filter(|_| !steps.is_empty()) {
        Some(hit) if is_proxy_chain(hit) => Fix::new(
            Affects::Node,
            format!(
                "unhook the rules that an earlier kube-proxy left in {}",
                hit.dump.backend
            ),
        )
        .run_all(steps),
        Some(_) => Fix::new(
            Affects::Node,
            "delete the rule, and exempt the pods' DNS in whatever wrote it",
        )
        .run_all(steps)
        .risk("The rule stops acting on all other traffic too, until it is written again."),
        None => Fix::new(
            Affects::Node,
            "remove the rule that does it, or exempt the pods' queries from it",
        )
        .read_all(
            [
                "iptables -t raw -S",
                "iptables -t nat -S",
                "nft list tables",
            ]
            .map(|own| in_node(model.facts, own)),
        ),
    }
}

pub fn detect<'m>(model: &'m Model<'m>) -> Option<Hypothesis> {
    let explained = matching(&failure::all(model), |failure| {
        (failure.probe.outcome.was_stopped() || failure.went_astray)
            && flaw(model, failure).is_some()
    });
    let first = explained.first()?;
    let flaw = flaw(model, first)?;
    let message = format!(
        "pods cannot reach {}: {}",
        victims(&explained),
        describe(&flaw, first.target.address)
    );
    let mut evidence =
        Vec::from_iter(rule(model, first).map(|hit| Evidence::observed(hit.place(), hit.quoted())));
    evidence.extend(trace_words::evidence(model, first.flow));
    let claim = Hypothesis::new(Reason::PacketDropped, "addresses", message).stops(&explained);
    // A server that the node puts in between may only be passing on an error of cluster DNS.
    let lacks_control = first.probe.outcome.arrived() && first.target.best_answered().is_none();
    let egress = match flaw {
        Flaw::ForeignSource(from)
            if explained
                .iter()
                .all(|failure| failure.hop() != Hop::Endpoint) =>
        {
            Some(from.ip())
        }
        _ => None,
    };
    let finding = claim
        .ranked(Rank::Fallback)
        .depends_on([Effect::PodNetwork])
        .with_evidence(evidence)
        .on_node_if(!lacks_control && egress.is_none());
    let admit = egress.map(|address| {
        let summary = format!(
            "if {address} is meant as an egress address, have the network route it and the server \
             admit it"
        );
        Fix::new(Affects::Cluster, summary)
    });
    Some(finding.fix(fix(model, &explained, &flaw)).fixes(admit))
}
