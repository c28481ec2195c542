//! The finding for a share of queries that is lost: how much, where, and through what.

use std::collections::BTreeSet;

use node53_facts::{
    DropCounter, Names,
    text::{list, quote, thousands},
};
use node53_netfilter::Hit;

use super::words;
use crate::{
    detectors::{
        commands::in_node,
        network::{failure, firewall::in_short, firewall_fixes},
        trace_words::link_name,
    },
    hypothesis::{Domain, Effect, Hypothesis},
    model::{
        Model, is_policy_chain,
        path::Target,
        trace::Place,
        traffic::{Demand, Loss, Measured, Row, pressure::Rise, ranked, rate},
    },
    report::{Affects, Evidence, Fix, Reason, TrafficHop},
};

entries! {
    QueriesLost =>
        "Some queries get no reply, so lookups stall until the resolver retries, typically after 5 seconds.",
        "Pods' queries and node53's probes are counted over several capture windows. The last interface that saw each lost packet shows where it was dropped, and firewall rules and kernel counters show why.",
        "If the report names a cause, fix that. Otherwise check the interface or hop in the finding.",
        "dig": "communications error to ...#53: timed out";
}

const LINKS_NAMED: usize = 2;
const RISES_SHOWN: usize = 4;

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let measured = model.measured.as_ref()?;
    let loss = measured.loss.as_ref()?;
    let found = word(model, measured, loss);
    if loss.episode.tenant.is_some() && loss.suspects.culprit.is_none() && loss.witness.is_none() {
        return Some(found.in_domain(Domain::Tenant));
    }
    let failing = model.path.failing_targets();
    let by_chance: Vec<&Target> = failing
        .filter(|target| model.is_lost_by_chance(target))
        .collect();
    // With no cause here, it may yet turn out to be one tenant's, and so waits its whole time.
    let measured_for = measured.is_lost_on_node().then(|| loss.episode.length());
    let found = found
        .measured_for(measured_for.unwrap_or_default())
        .breaks([Effect::Loss])
        .breaks(by_chance.iter().copied().map(Effect::of))
        .breaks(takes_most(loss, &by_chance).then_some(Effect::MostQueries));
    // A rule that drops by chance is a fault of its own, unless a probe has met a rule too.
    let is_rules_own =
        loss.suspects.culprit.is_some() && failure::all(model).iter().all(|own| !own.is_blocked());
    Some(if is_rules_own {
        found
    } else {
        found
            .depends_on([Effect::Loss])
            .depends_on(super::outages(model, &loss.episode))
    })
}

fn word(model: &Model, measured: &Measured, loss: &Loss) -> Hypothesis {
    let (episode, culprit) = (&loss.episode, loss.suspects.culprit.as_ref());
    let witness = loss
        .witness
        .and_then(|index| loss.rises.get(index))
        .filter(|_| culprit.is_none());
    let demand = demand(measured, loss);
    let may_be_load = episode.goes_upstream() || loss.ending.place == Some(Place::AtServer);
    let flooder = demand
        .as_ref()
        .and_then(words::flooder)
        .filter(|_| may_be_load && culprit.is_none() && episode.tenant.is_none());
    let cause = match (culprit, witness) {
        (Some(hit), _) => format!(
            ", at this rule of {}: {}",
            firewall_fixes::owner(model, hit),
            in_short(hit)
        ),
        (_, Some(rise)) => format!(", while {} rises", counter(model, rise.counter)),
        _ => String::new(),
    };
    let message = format!(
        "{} of {} are lost{}{cause}{}",
        words::share(episode.count),
        words::queries(model, measured, episode),
        place(model, measured, loss),
        flooder.map_or(String::new(), |own| format!(
            "; {}",
            words::asker(measured, own)
        )),
    );
    let claim = Hypothesis::new(Reason::QueriesLost, "queries", message);
    let finding = match (culprit, witness) {
        (Some(hit), _) if is_policy_chain(hit) => claim.observed(hit.place(), rule(model, hit)),
        (Some(hit), _) => claim.on_node(hit.place(), rule(model, hit)),
        (_, Some(rise)) => claim.on_node_given([risen(model, rise)]),
        _ => claim,
    };
    let others = loss
        .rises
        .iter()
        .filter(|rise| witness.is_none_or(|own| own.counter != rise.counter));
    let candidates = loss
        .suspects
        .candidates
        .iter()
        .filter(|_| culprit.is_none());
    finding
        .with_evidence(words::evidence(model, measured, episode, "unanswered"))
        .with_evidence(sighting(model, loss))
        .with_evidence(rates(measured, loss))
        .with_evidence(
            demand
                .iter()
                .flat_map(|demand| words::askers(measured, demand)),
        )
        .with_evidence(candidates.map(|hit| {
            Evidence::inferred(format_args!("candidate: {}", hit.place()), rule(model, hit))
        }))
        .with_evidence(others.take(RISES_SHOWN).map(|rise| risen(model, rise)))
        .fixes(
            culprit
                .into_iter()
                .flat_map(|hit| firewall_fixes::fixes_on_every_hop(model, hit)),
        )
        .fixes(witness.map(|rise| for_counter(model, rise)))
        .leads((culprit.is_none() && witness.is_none()).then(|| for_place(model, measured, loss)))
        .leads(flooder.map(|own| words::ask_less(measured, own)))
}

/// Resolvers ask twice or more, so lookups fail only once most queries are lost. As with probes, a
/// count of dead endpoints shows that sooner than the draws among them.
fn takes_most(loss: &Loss, lost_probes: &[&Target]) -> bool {
    let clients = ranked(&loss.episode.rows, |row| row.stream.client);
    let failing = clients
        .iter()
        .filter(|(_, count)| count.is_majority())
        .count();
    let is_own_lookups = loss.episode.hop == TrafficHop::Service && !loss.episode.goes_upstream();
    let is_majority =
        loss.episode.server.is_none() && failing >= 2 && loss.episode.count.is_majority();
    (is_own_lookups && is_majority)
        || lost_probes
            .iter()
            .any(|target| target.is_lookup() && target.draws_mostly_dead)
}

/// Who asks, where the loss lies beyond this node's rules and so could be a limit on the rate.
fn demand(measured: &Measured, loss: &Loss) -> Option<Demand> {
    let episode = &loss.episode;
    let is_beyond = !loss.ending.is_on_node() || loss.witness.is_some();
    let has_part = |row: &Row| !episode.goes_upstream() || row.stream.names != Names::Cluster;
    is_beyond.then(|| Demand::of(measured, episode.since(), has_part))
}

fn links(model: &Model, indexes: &BTreeSet<u32>) -> String {
    let names = indexes.iter().map(|&index| link_name(model, None, index));
    if indexes.len() > LINKS_NAMED {
        "the pods' links".to_owned()
    } else {
        names.collect::<Vec<_>>().join(" or ")
    }
}

fn place(model: &Model, measured: &Measured, loss: &Loss) -> String {
    let ending = &loss.ending;
    let (last, next) = (
        links(model, &ending.last),
        links(model, &(&ending.next - &ending.last)),
    );
    let between = match !ending.is_next_known || ending.next.is_subset(&ending.last) {
        true => format!("on this node, after {last}"),
        false => format!("between {last} and {next}"),
    };
    let server = ending
        .example
        .and_then(|(row, _)| row.destination())
        .map(|own| words::server(model, measured, own));
    match ending.place {
        Some(Place::OnNode) if ending.is_reply => format!(" as replies, {between}"),
        Some(Place::OnNode) => format!(" {between}"),
        Some(Place::AtServer) if loss.suspects.culprit.is_some() => {
            format!(" between {last} and {}", server.unwrap_or_default())
        }
        Some(Place::AtServer) => format!(
            " inside the server {}, which gets them",
            server.unwrap_or_default()
        ),
        Some(Place::LeftNode) => format!(" after they leave this node by {last}"),
        _ => String::new(),
    }
}

fn sighting(model: &Model, loss: &Loss) -> Option<Evidence> {
    let (there, watched) = loss.ending.lost;
    let what = if loss.ending.is_reply {
        "the reply"
    } else {
        "the query"
    };
    let seen = format!(
        "on {}, for {there} of the {watched} that were watched",
        links(model, &loss.ending.last)
    );
    (there > 0).then(|| Evidence::observed(format_args!("{what} was last seen"), seen))
}

/// A limit on the rate shows as answers that stay level, whatever is sent.
fn rates(measured: &Measured, loss: &Loss) -> Option<Evidence> {
    let (episode, windows) = (&loss.episode, measured.watched.windows);
    let sent = rate(
        windows,
        episode.since(),
        episode
            .rows
            .iter()
            .map(|(row, _)| (row, row.tally.queries())),
    );
    let answered = rate(
        windows,
        episode.since(),
        episode
            .rows
            .iter()
            .map(|(row, _)| (row, row.tally.replies())),
    );
    let text = format!(
        "{} are sent, and {answered:.0} answered",
        words::queries_a_second(sent)
    );
    (!episode.is_of_probes && !loss.ending.is_on_node()).then(|| Evidence::observed("rate", text))
}

fn rule(model: &Model, hit: &Hit) -> String {
    match model
        .firewall
        .as_ref()
        .and_then(|firewall| firewall.total(&hit.rule_place()))
    {
        Some(packets) => format!(
            "{} (its counter: {} packets)",
            hit.quoted(),
            thousands(packets as usize)
        ),
        None => hit.quoted(),
    }
}

fn counter(model: &Model, counter: &DropCounter) -> String {
    match counter {
        DropCounter::Conntrack(name) => format!("conntrack's {name}"),
        DropCounter::Allowance { link, name } => {
            format!("{name} on {}", link_name(model, None, *link))
        }
        DropCounter::Link(link) => format!("the error count of {}", link_name(model, None, *link)),
        DropCounter::Queue { link, kind } => {
            format!(
                "the drop count of the {kind} qdisc on {}",
                link_name(model, None, *link)
            )
        }
    }
}

fn risen(model: &Model, rise: &Rise) -> Evidence {
    let by = format!(
        "rose by {}, {:.1} a second",
        thousands(rise.by as usize),
        rise.per_second
    );
    Evidence::observed(counter(model, rise.counter), by)
}

fn for_counter(model: &Model, rise: &Rise) -> Fix {
    let look = |summary: &str, command: &str, link: u32| {
        let command = format!("{command} {}", quote(link_name(model, None, link)));
        Fix::new(Affects::Node, summary).read(in_node(model.facts, command))
    };
    match rise.counter {
        DropCounter::Conntrack(_) if rise.is_telling() => Fix::new(
            Affects::Cluster,
            "a lookup's A and AAAA queries race in conntrack: deploy NodeLocal DNSCache, or give \
             glibc pods the dnsConfig option single-request-reopen",
        ),
        DropCounter::Conntrack(_) => Fix::new(
            Affects::Node,
            "see whether the table fills up at times, or source NAT runs out of ports",
        )
        .read(in_node(model.facts, "conntrack -S")),
        DropCounter::Allowance { .. } if rise.is_telling() => Fix::new(
            Affects::Cluster,
            "EC2 lets 1,024 packets a second through to its resolver from each interface: spread \
             the DNS pods over more nodes, or cache longer",
        ),
        DropCounter::Allowance { link, .. } => look(
            "the instance is at a limit of its type: move load off it, or use a larger one",
            "ethtool -S",
            *link,
        ),
        DropCounter::Link(link) => look(
            "see which errors the link counts",
            "ip -s -s link show dev",
            *link,
        ),
        DropCounter::Queue { link, .. } => look(
            "see what it is, and change it where it is set up",
            "tc -s qdisc show dev",
            *link,
        ),
    }
}

fn for_place(model: &Model, measured: &Measured, loss: &Loss) -> Fix {
    let servers = list(
        words::servers(&loss.episode)
            .into_iter()
            .map(|own| words::server(model, measured, own)),
    );
    let (affects, summary) = match loss.ending.place {
        _ if !loss.suspects.candidates.is_empty() => (
            Affects::Node,
            "see which candidate's counter rises with the losses".to_owned(),
        ),
        Some(Place::OnNode) => (
            Affects::Node,
            "no rule that node53 read explains it: look at the tc and eBPF programs on those links"
                .to_owned(),
        ),
        _ if loss.episode.hop == TrafficHop::Upstream => (
            Affects::Cluster,
            format!(
                "see whether {servers}, or the network on the way, limits the rate; a longer \
                 cache in the Corefile sends it less"
            ),
        ),
        place if loss.episode.goes_upstream() && place != Some(Place::AtServer) => (
            Affects::Cluster,
            "run node53 check --observe 30s on a DNS pod's node, which sees the upstreams"
                .to_owned(),
        ),
        Some(Place::AtServer) => (
            Affects::Cluster,
            format!("look at the log of {servers}, and at the rules inside its pod"),
        ),
        Some(Place::LeftNode) => (
            Affects::Cluster,
            format!(
                "run node53 check --observe 30s on the node of {servers}; if that is ok, the \
                 network between loses them"
            ),
        ),
        _ => (
            Affects::Cluster,
            "compare with another node: if it loses queries too, the cause is not this node"
                .to_owned(),
        ),
    };
    Fix::new(affects, summary)
}
