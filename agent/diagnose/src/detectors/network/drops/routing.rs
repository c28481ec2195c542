//! Evidence and fixes for a routing rule or a route.

use std::{cmp::Reverse, collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use node53_facts::{Link, PolicyRule, Route, Routed, known::footprints::NetworkPart};

use super::Wording;
use crate::{
    detectors::{
        commands::in_node,
        steps::{Placed, kernel, words},
        trace_words,
    },
    model::{
        Model,
        trace::{Obstacle, RouteFault},
    },
    report::{Affects, Evidence, Fix, Need},
};

pub const HOST_ONLY: &str = "a bridge that has no pod, and no port to another host";
const UNTIL_SET_AGAIN: &str =
    "Whatever made it, such as a VPN client, may make it again: exclude the pods' range there too.";

pub fn word(model: &Model, obstacles: &[&Obstacle]) -> Option<Wording> {
    let faults: Vec<&RouteFault> = obstacles
        .iter()
        .filter_map(|own| {
            if let Obstacle::Route(fault) = own {
                Some(fault)
            } else {
                None
            }
        })
        .collect();
    let first = *faults.first()?;
    let rule = first.rule.filter(|_| first.is_by_policy());
    let mut evidence =
        Vec::from_iter(rule.map(|rule| Evidence::observed("ip rule", trace_words::of_rule(rule))));
    evidence.extend(first.route.map(|route| {
        let table = if route.is_main() {
            "the main table".to_owned()
        } else {
            format!("table {}", route.table)
        };
        Evidence::observed(table, trace_words::of_route(model, route))
    }));
    evidence.push(Evidence::observed(
        "the kernel's route lookup",
        answer(model, first.answer),
    ));
    let bridge = first.route.and_then(|route| host_only_bridge(model, route));
    evidence.extend(bridge.map(|link| Evidence::observed(&link.name, HOST_ONLY)));
    let fixes = match rule {
        Some(rule) => go_round(model, rule, &faults)
            .into_iter()
            .chain([delete_rule(model, rule)])
            .collect(),
        None if let Some(bridge) = bridge => leave_bridge(model, first, bridge),
        None => vec![fix_main_table(model, first)],
    };
    Some((
        rule.map_or("routes".to_owned(), |rule| {
            format!("ip-rule/{}", rule.priority)
        }),
        evidence,
        fixes,
    ))
}

pub fn host_only_bridge<'a>(model: &Model<'a>, route: &Route) -> Option<&'a Link> {
    model
        .link_at(route.device?)
        .filter(|link| model.is_host_only_bridge(link))
}

fn leave_bridge(model: &Model, fault: &RouteFault, bridge: &Link) -> Vec<Fix> {
    let (address, mut fixes) = (fault.question.destination, Vec::new());
    let is_pods = model.is_pod_here(address) || model.endpoint_at(address).is_some();
    match fault.route {
        Some(route) if !is_pods && let Some(fix) = route_past(model, route, address) => {
            fixes.push(fix)
        }
        Some(route) => fixes.push(delete_bridges_route(model, route, bridge)),
        None => {}
    }
    fixes.push(move_bridge(bridge));
    if !is_pods {
        let summary = format!(
            "if a container or a guest on {} should have {address}, start it",
            bridge.name
        );
        fixes.push(Fix::new(Affects::Node, summary));
    }
    fixes
}

pub fn delete_bridges_route(model: &Model, route: &Route, bridge: &Link) -> Fix {
    delete_route(model, route).risk(format_args!(
        "Whatever runs on {} is cut off until that bridge has another subnet.",
        bridge.name
    ))
}

pub fn move_bridge(bridge: &Link) -> Fix {
    let summary = format!(
        "give {} a subnet that nothing else uses; in Docker, set bip or default-address-pools",
        bridge.name
    );
    Fix::new(Affects::Node, summary)
}

/// Sends one address the way that it would go without this route.
fn route_past(model: &Model, route: &Route, address: IpAddr) -> Option<Fix> {
    let routes = model.facts.network.get()?.routes.iter();
    let others = routes.filter(|own| {
        own.is_main() && own.destination.contains(&address) && own.device != route.device
    });
    let next = others
        .min_by_key(|own| Reverse(own.destination.prefix_len()))
        .filter(|own| own.device.is_some())?;
    let host = Some(IpNet::from(address)).filter(|&host| host != route.destination)?;
    let spelled = trace_words::of_route(
        model,
        &Route {
            destination: host,
            ..next.clone()
        },
    );
    let step = kernel::add(
        &format!("{} route", ip(address.is_ipv6())),
        &words(&spelled),
    );
    let fix = Fix::new(Affects::Node, format!("route {address} past that bridge"));
    Some(fix.run(step.in_node(model.facts)).risk(
        "This lasts until the next boot. It is wrong if a stopped container on that bridge should \
         have the address.",
    ))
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

fn unowned(rule: &PolicyRule) -> Need {
    Need::Unowned(NetworkPart::RoutingRule(rule.clone()))
}

/// Rules just ahead of it, for the lost flows both ways. `None` if there is no room ahead.
fn go_round(model: &Model, rule: &PolicyRule, faults: &[&RouteFault]) -> Option<Fix> {
    let priority = rule.priority.checked_sub(1).filter(|&own| own > 0)?;
    let mut selectors = BTreeSet::new();
    for question in faults
        .iter()
        .filter(|fault| fault.rule == Some(rule))
        .map(|fault| fault.question)
    {
        let to = model.lasting_range_of(question.destination);
        match question.source.map(|source| model.lasting_range_of(source)) {
            Some(from) => selectors.extend([
                format!("from {from} to {to}"),
                format!("from {to} to {from}"),
            ]),
            None => selectors.extend([format!("to {to}")]),
        }
    }
    let add = |selector| {
        kernel::add_rule(
            ip(rule.ipv6),
            &format!("priority {priority} {selector} lookup main"),
        )
        .in_node(model.facts)
    };
    let fix = Fix::new(
        Affects::Node,
        "send this traffic to the main table, just ahead of that rule",
    )
    .needs(unowned(rule));
    Some(
        fix.run_all(selectors.into_iter().map(add)).risk(
            "It then goes round the VPN, if that is one. The rules last until the next boot.",
        ),
    )
}

fn delete_rule(model: &Model, rule: &PolicyRule) -> Fix {
    let (ip, fix) = (
        ip(rule.ipv6),
        Fix::new(Affects::Node, "delete the rule")
            .needs(unowned(rule))
            .risk(UNTIL_SET_AGAIN),
    );
    // A rule that cannot be spelled in full could not be put back.
    if rule.has_other_selector {
        return fix.read(in_node(
            model.facts,
            format!("{ip} rule show priority {}", rule.priority),
        ));
    }
    let suppress = rule.suppress_prefix_length.map_or(String::new(), |length| {
        format!(" suppress_prefixlength {length}")
    });
    let spelled = format!(
        "priority {}{suppress}",
        trace_words::of_rule(rule).replacen(':', "", 1)
    );
    fix.run(kernel::delete_rule(ip, &words(&spelled)).in_node(model.facts))
}

fn fix_main_table(model: &Model, fault: &RouteFault) -> Fix {
    let ip = ip(fault.question.destination.is_ipv6());
    let Some(route) = fault
        .route
        .filter(|route| route.destination.prefix_len() > 0)
    else {
        return Fix::new(
            Affects::Node,
            format!("restore the route to {}", fault.question.destination),
        )
        .read(in_node(model.facts, format!("{ip} route show table all")));
    };
    delete_route(model, route)
}

pub fn delete_route(model: &Model, route: &Route) -> Fix {
    let ip = ip(route.destination.addr().is_ipv6());
    Fix::new(Affects::Node, "delete the route")
        .needs(Need::Unowned(NetworkPart::Route(route.clone())))
        .run(
            kernel::delete_route(
                ip,
                &trace_words::of_route(model, route),
                route.device.is_none(),
            )
            .in_node(model.facts),
        )
        .risk(UNTIL_SET_AGAIN)
}
