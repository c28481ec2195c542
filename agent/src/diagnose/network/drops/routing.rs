//! Evidence and fixes for a routing rule or a route.

use std::{collections::BTreeSet, net::IpAddr};

use super::Wording;
use crate::{
    diagnose::{commands::in_node, trace_words},
    facts::{PolicyRule, Routed},
    model::{
        Model,
        trace::{Obstacle, RouteFault},
    },
    report::{Affects, Evidence, Fix},
    text::quote,
};

const UNTIL_SET_AGAIN: &str =
    "Whatever made it, such as a VPN client, may make it again: exclude the pods' range there too.";

pub fn word(model: &Model, obstacles: &[&Obstacle]) -> Option<Wording> {
    let faults: Vec<&RouteFault> =
        obstacles.iter().filter_map(|own| if let Obstacle::Route(fault) = own { Some(fault) } else { None }).collect();
    let first = *faults.first()?;
    let rule = first.rule.filter(|_| first.is_by_policy());
    let mut evidence = Vec::from_iter(rule.map(|rule| Evidence::observed("ip rule", trace_words::of_rule(rule))));
    evidence.extend(first.route.map(|route| {
        let table = if route.is_main() { "the main table".to_owned() } else { format!("table {}", route.table) };
        Evidence::observed(table, trace_words::of_route(model, route))
    }));
    evidence.push(Evidence::observed("the kernel's route lookup", answer(model, first.answer)));
    let fixes = match rule {
        Some(rule) => go_round(model, rule, &faults).into_iter().chain([delete_rule(model, rule)]).collect(),
        None => vec![mend_main_table(model, first)],
    };
    Some((rule.map_or("routes".to_owned(), |rule| format!("ip-rule/{}", rule.priority)), evidence, fixes))
}

fn answer(model: &Model, routed: &Routed) -> String {
    match routed {
        Routed::Local => "local".to_owned(),
        Routed::Via { link, .. } => format!("dev {}", trace_words::link_name(model, None, *link)),
        Routed::Refused(words) => format!("fails: {words}"),
    }
}

fn ip(ipv6: bool) -> &'static str {
    if ipv6 { "ip -6" } else { "ip" }
}

/// Rules just ahead of it, for the lost flows both ways. `None` if there is no room ahead.
fn go_round(model: &Model, rule: &PolicyRule, faults: &[&RouteFault]) -> Option<Fix> {
    let priority = rule.priority.checked_sub(1).filter(|&own| own > 0)?;
    let range = |address: IpAddr| {
        let route = model.facts.network.get().and_then(|network| network.route_in(crate::facts::MAIN_TABLE, address));
        // The route to another node's pods covers those that will take this one's place.
        let to_pods = route.filter(|route| route.destination.prefix_len() > 0 && model.endpoint_at(address).is_some());
        [model.pod_range_of(address)]
            .into_iter()
            .chain(to_pods.map(|route| route.destination))
            .min_by_key(|own| own.prefix_len())
    };
    let mut selectors = BTreeSet::new();
    for question in faults.iter().filter(|fault| fault.rule == Some(rule)).map(|fault| fault.question) {
        let to = range(question.destination)?;
        match question.source.and_then(range) {
            Some(from) => selectors.extend([format!("from {from} to {to}"), format!("from {to} to {from}")]),
            None => selectors.extend([format!("to {to}")]),
        }
    }
    let add = |selector| {
        in_node(model.facts, format!("{} rule add priority {priority} {selector} lookup main", ip(rule.ipv6)))
    };
    let fix = Fix::new(Affects::Node, "send this traffic to the main table, just ahead of that rule");
    Some(
        fix.run_all(selectors.into_iter().map(add))
            .risk("It then goes round the VPN, if that is one. The rules last until the next boot."),
    )
}

fn delete_rule(model: &Model, rule: &PolicyRule) -> Fix {
    Fix::new(Affects::Node, "delete the rule")
        .run(in_node(model.facts, format!("{} rule delete priority {}", ip(rule.ipv6), rule.priority)))
        .risk(UNTIL_SET_AGAIN)
}

fn mend_main_table(model: &Model, fault: &RouteFault) -> Fix {
    let ip = ip(fault.question.destination.is_ipv6());
    let Some(route) = fault.route.filter(|route| route.destination.prefix_len() > 0) else {
        return Fix::new(Affects::Node, format!("restore the route to {}", fault.question.destination))
            .run(in_node(model.facts, format!("{ip} route show table all")));
    };
    let words: Vec<String> = trace_words::of_route(model, route).split(' ').map(quote).collect();
    Fix::new(Affects::Node, "delete the route")
        .run(in_node(model.facts, format!("{ip} route delete {}", words.join(" "))))
        .risk(UNTIL_SET_AGAIN)
}
