//! The rule or policy that stops a failed probe.

use node53_facts::{Hop, Outcome, text::clip};
use node53_netfilter::{End, Hit, Hook, Packet, Side};

use super::{
    failure::{Failure, matching, senders, victims},
    firewall_fixes,
};
use crate::{
    detectors::{network::failure, trace_words},
    hypothesis::{Domain, Hypothesis, Rank},
    model::{Model, SenderClass, ShutOut, is_policy_chain, trace::Place},
    report::{Affects, Fix, Reason},
};

entries! {
    FirewallBlocks =>
        "A firewall rule or chain policy on this node drops or rejects packets that cluster DNS needs.",
        "The failed probe and its reply are evaluated against the nftables, iptables-nft and iptables-legacy rules. If a match cannot be evaluated, the finding lists the candidate rules, with domain `undetermined`.",
        "Accept the pods' traffic ahead of that rule, in the tool that owns it.",
        "CoreDNS": "read udp ...:53: read: no route to host",
        "CoreDNS": "dial tcp ...:443: connect: no route to host";
}

const RULES_SHOWN: usize = 8;

pub fn detect<'m>(model: &'m Model<'m>) -> Vec<Hypothesis> {
    let failures = failure::stopped_or_unhealthy(model);
    blocks(model, &failures)
        .into_iter()
        .chain(candidates(model, &failures))
        .collect()
}

/// One for all of them: a firewall that lacks a rule for pods is one fault, wherever it bites.
pub fn blocks<'m>(model: &Model<'m>, failures: &[Failure<'m>]) -> Option<Hypothesis> {
    let explained = matching(failures, |failure| failure.is_blocked());
    let mut hits: Vec<(Domain, &Hit)> = explained
        .iter()
        .flat_map(|failure| {
            failure
                .flow
                .blocking()
                .iter()
                .map(|hit| (domain(model, failure, hit), hit))
        })
        .collect();
    hits.sort_by_key(|&(domain, _)| domain);
    let &(domain, first) = hits.first()?;
    let hits: Vec<&Hit> = hits.into_iter().map(|(_, hit)| hit).collect();
    let who = if explained.iter().all(|failure| failure.hop() == Hop::Cache) {
        "NodeLocal DNSCache"
    } else {
        senders(&explained)
    };
    let message = format!(
        "{} blocks {who} from reaching {}: {}",
        owner_of(model, first),
        victims(&explained),
        in_short(first)
    );
    let claim = Hypothesis::new(Reason::FirewallBlocks, "firewall", message).stops(&explained);
    let finding = claim
        .in_domain(domain)
        .observed(first.place(), first.quoted());
    let mut finding = with_rules(finding, &hits);
    let watched = explained.iter().find(|failure| failure.place().is_some());
    finding = finding.with_evidence(
        watched
            .into_iter()
            .flat_map(|failure| trace_words::evidence(model, failure.flow)),
    );
    let mut accepted = explained
        .iter()
        .filter_map(Failure::walked)
        .flat_map(|walked| &walked.walk.accepted_by);
    if let Some(other) =
        accepted.find(|hit| hit.hook == first.hook && hit.dump.backend != first.dump.backend)
    {
        let why = format!(
            "{} accepts it, but {} gets its own say, and one drop is enough",
            other.dump.backend, first.dump.backend
        );
        finding = finding
            .observed(other.place(), other.quoted())
            .inferred("no help", why);
    }
    Some(finding.fixes(firewall_fixes::fixes(model, &hits)))
}

pub fn owner_of(model: &Model, hit: &Hit) -> String {
    match firewall_fixes::owner(model, hit) {
        firewall_fixes::Owner::Plain(_) => format!("a rule of {}", hit.dump.title()),
        owner => owner.to_string(),
    }
}

/// A rule that keeps other nodes' queries from the DNS pod here.
pub fn shuts_out(model: &Model, shut: &ShutOut) -> Option<Hypothesis> {
    let hits: Vec<&Hit> = shut.hits.iter().collect();
    let (first, whose) = (
        hits.first()?,
        if shut.is_total {
            "other nodes'"
        } else {
            "some of other nodes'"
        },
    );
    let message = format!(
        "{} blocks {whose} pods from reaching the DNS pod here: {}",
        owner_of(model, first),
        in_short(first)
    );
    let finding = Hypothesis::new(Reason::FirewallBlocks, "firewall/inbound", message);
    let finding = with_rules(finding.on_node(first.place(), first.quoted()), &hits);
    Some(
        finding
            .inferred("not tested", "no probe from this node takes that way")
            .fixes(firewall_fixes::fixes(model, &hits)),
    )
}

pub fn in_short(hit: &Hit) -> String {
    format!(
        "{} in chain {}",
        clip(
            hit.quoted().split(" # handle ").next().unwrap_or_default(),
            120
        ),
        hit.chain
    )
}

/// The finding has the first of them already.
fn with_rules(mut finding: Hypothesis, hits: &[&Hit]) -> Hypothesis {
    let mut shown: Vec<String> = Vec::new();
    for hit in hits {
        if shown.contains(&hit.place()) || shown.len() == RULES_SHOWN {
            continue;
        } else if !shown.is_empty() {
            finding = finding.observed(hit.place(), hit.quoted());
        }
        finding = finding.inferred("the packet", describe(&hit.packet));
        shown.push(hit.place());
    }
    finding
}

/// A policy follows its pod to any node, so draining this one would not help.
fn domain<'m>(model: &Model<'m>, failure: &Failure, hit: &Hit<'m>) -> Domain {
    let picks_out = |side| {
        let pod = hit
            .packet
            .end(side)
            .address
            .filter(|&address| model.is_pod_here(address));
        model
            .firewall
            .as_ref()
            .zip(pod)
            .is_some_and(|(firewall, pod)| firewall.selector(hit, side, pod).is_some())
    };
    let admits_some = failure
        .target
        .best_answered()
        .is_some_and(|best| best <= SenderClass::System);
    match is_policy_chain(hit) {
        true if picks_out(Side::Server) || picks_out(Side::Client) => Domain::Cluster,
        true => Domain::Unknown,
        false if admits_some && picks_out(Side::Server) => Domain::Cluster,
        false => Domain::Node,
    }
}

fn possible_rules<'m>(failure: &Failure<'m>) -> impl Iterator<Item = &'m Hit<'m>> {
    // If the node gets no answer either, only a rule that its own packets meet could be the cause.
    let died_here = failure.place() == Some(Place::OnNode);
    let is_silent = !died_here
        && failure.answers_the_node() == Some(false)
        && failure.target.best_answered().is_none();
    let fits = move |hit: &&Hit| {
        // A refusal is not the work of a rule that drops.
        let acts_so = failure.probe.outcome == Outcome::Timeout || hit.rejects();
        acts_so && (!is_silent || matches!(hit.hook, Hook::Input | Hook::Output))
    };
    failure
        .walked()
        .into_iter()
        .flat_map(|walked| &walked.candidates)
        .filter(fits)
}

pub fn candidates<'m>(model: &Model, failures: &[Failure<'m>]) -> Option<Hypothesis> {
    let explained = matching(failures, |failure| possible_rules(failure).next().is_some());

    let mut rules: Vec<(String, String)> = explained
        .iter()
        .flat_map(possible_rules)
        .map(|hit| (hit.place(), hit.quoted()))
        .collect();
    rules.sort();
    rules.dedup();
    let message = format!(
        "a firewall rule may block {} from reaching {}; it depends on a match that node53 cannot \
         judge",
        senders(&explained),
        victims(&explained)
    );
    let mut finding = Hypothesis::new(Reason::FirewallBlocks, "firewall/undecided", message)
        .stops(&explained)
        .ranked(Rank::LastResort);
    finding = finding.with_evidence(trace_words::evidence(model, explained.first()?.flow));
    for (place, rule) in rules.iter().take(RULES_SHOWN) {
        finding = finding.inferred(format_args!("candidate: {place}"), rule);
    }
    let fix = Fix::new(
        Affects::Node,
        "run node53 check again, and see which candidate's counter rises",
    );
    Some(finding.fix(fix))
}

pub fn describe(packet: &Packet) -> String {
    let end = |end: End| {
        end.address
            .map_or("another node".to_owned(), |address| address.to_string())
    };
    let service = packet.end(Side::Server);
    let links = [("in", packet.input), ("out", packet.output)]
        .into_iter()
        .filter_map(|(way, link)| {
            Some(format!(", {way} {}", link.filter(|name| !name.is_empty())?))
        });
    format!(
        "{}{} port {} from {} to {}{}",
        if packet.is_reply { "the reply on " } else { "" },
        packet.protocol,
        service.port.unwrap_or_default(),
        end(packet.source),
        end(packet.destination),
        links.collect::<String>()
    )
}
