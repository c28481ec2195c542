//! A query that this node is seen to pass on with other addresses than it should have.

use crate::{
    diagnose::{
        commands::in_node,
        network::failure::{Cause, Failure, matching, victims, worst},
        trace_words,
    },
    facts::{Headers, Hop, Role},
    firewall::Hit,
    model::{Model, is_policy_chain, trace::Place},
    report::{Affects, Claim, Evidence, Fix, Reason},
};

/// The rule that translates it, unless that is kube-proxy's or a policy engine's.
pub fn foreign_rule<'m>(failure: &Failure<'m>) -> Option<&'m Hit<'m>> {
    let rule = failure.walked()?.walk.translated_by.as_ref();
    rule.filter(|hit| hit.table != "kube-proxy" && !hit.chain.starts_with("KUBE-") && !is_policy_chain(hit))
}

/// As the node last had it.
fn query<'m>(failure: &Failure<'m>) -> Option<&'m Headers> {
    let mut seen = failure.traced()?.ending.as_ref()?.sightings.iter();
    let on_node = seen.rfind(|own| own.pod_uid.is_none() && own.packet.role == Role::Query);
    on_node.map(|own| &own.packet)
}

fn flaw(model: &Model, failure: &Failure) -> Option<String> {
    // Such a data plane redirects DNS on purpose.
    let query = query(failure).filter(|_| {
        !model.data_plane.hides_nat && failure.traced().is_some_and(|own| !own.was_changed_in_sender(model))
    })?;
    let (from, to, target) = (query.source.ip(), query.destination, failure.target.address);
    let is_endpoint = model.endpoints.iter().any(|own| own.address == to);
    let is_elsewhere =
        model.endpoint_at(to.ip()).and_then(|own| own.node.as_ref()).is_some_and(|node| *node != model.facts.node_name);
    match failure.hop() {
        Hop::Endpoint if to != target => Some(format!("this node readdresses queries for {target} to {to}")),
        Hop::Endpoint if from != failure.source && !model.is_local(from) => {
            Some(format!("this node gives the queries the source address {from}, which is not its own"))
        }
        Hop::Endpoint if is_elsewhere && model.is_local(to.ip()) => {
            Some(format!("the DNS pod's address, {}, is also one of this node's", to.ip()))
        }
        Hop::Service
            if failure.target.is_virtual && to != target && !is_endpoint && foreign_rule(failure).is_some() =>
        {
            Some(format!("this node readdresses queries for {target} to {to}, which is no DNS pod"))
        }
        // The node's own answer shows that the Service exists, and has its rules.
        Hop::Service if to == target && failure.target.is_virtual && failure.answers_the_node() == Some(true) => {
            let has_left = failure.traced()?.place() == Some(Place::LeftNode);
            has_left
                .then(|| format!("their queries for {target} pass kube-proxy's rules untranslated, as under NOTRACK"))
        }
        _ => None,
    }
}

pub fn detect<'m>(model: &Model, failures: &[Failure<'m>]) -> Option<Cause<'m>> {
    let explained = matching(failures, |failure| flaw(model, failure).is_some());
    let first = explained.first()?;
    let message = format!("pods do not reach {}: {}", victims(&explained), flaw(model, first)?);
    let mut evidence = Vec::from_iter(foreign_rule(first).map(|hit| Evidence::observed(hit.place(), hit.quoted())));
    evidence.extend(trace_words::evidence(model, first.attempt));
    let look = if query(first)
        .is_some_and(|own| own.destination == first.target.address && model.is_local(own.destination.ip()))
    {
        Fix::new(Affects::Node, "take that address off the node's link")
            .run(in_node(model.facts, format!("ip addr show to {}", first.address())))
    } else {
        Fix::new(Affects::Node, "remove the rule that does it, or exempt the pods' queries from it").run_all(
            ["iptables -t raw -S", "iptables -t nat -S", "nft list tables"].map(|own| in_node(model.facts, own)),
        )
    };
    let claim = Claim::new(Reason::PacketDropped, worst(&explained), "addresses", message);
    Some((claim.on_node_given(evidence).fix(look), explained))
}
