//! Where a lost probe ended and why, in words. The `path` and `network` checks share them.

use std::net::IpAddr;

use node53_facts::{
    DropCause, Link, MAIN_TABLE, Outcome, PolicyRule, Role, Route, RuleAction, Sighting, TcFilter,
    known::drops, text::list,
};

use crate::{
    model::{
        Model,
        path::Flow,
        trace::{Ending, Enforcement, Obstacle, Place, RouteFault, Traced},
    },
    report::Evidence,
};

pub fn link_name(model: &Model, pod_uid: Option<&String>, index: u32) -> String {
    let facts = model.facts;
    let in_pod = |uid: &String| {
        Some(
            &facts
                .datapath
                .get()?
                .pod(uid)?
                .links
                .iter()
                .find(|link| link.index == index)?
                .name,
        )
    };
    let name = pod_uid.map_or_else(|| Some(&facts.network.get()?.link_at(index)?.name), in_pod);
    name.cloned().unwrap_or_else(|| format!("link {index}"))
}

pub fn pod_name(model: &Model, uid: &str) -> String {
    model
        .facts
        .pod(uid)
        .map_or("a pod".to_owned(), |pod| format!("pod {}", pod.full_name()))
}

/// With the pod that it leads to, if it does.
fn titled(model: &Model, link: &Link) -> String {
    let mut pods = model.facts.datapath.each(|datapath| &datapath.pods);
    match pods.find(|pod| pod.links.iter().any(|own| own.peer == Some(link.index))) {
        Some(pod) => format!("{}, the link of {},", link.name, pod_name(model, &pod.uid)),
        None => link.name.clone(),
    }
}

/// The last place where the packet was seen.
pub fn place(model: &Model, traced: &Traced) -> Option<String> {
    let ending = traced.ending.as_ref()?;
    let (packet, role) = if ending.is_reply {
        ("the reply", Role::Reply)
    } else {
        ("the query", Role::Query)
    };
    let last = ending.last().filter(|last| last.packet.role == role);
    let server = ending
        .last()
        .and_then(|last| last.pod_uid.as_ref())
        .map_or("this node".to_owned(), |uid| pod_name(model, uid));
    let sentence = match (ending.place, last) {
        _ if ending.circle.is_some() => format!("{packet} passed the same links again and again"),
        (Place::InSender, _) => "the query never left the pod".to_owned(),
        (Place::BackInSender, _) => {
            "the reply came back to its sender, and did not reach the socket".to_owned()
        }
        (Place::AtServer, _) if ending.is_reply => {
            format!("{server} answered, and the reply never left it")
        }
        (Place::AtServer, _) => format!("the query reached {server}, which did not answer"),
        (Place::LeftNode, Some(last)) => return Some(departure(model, traced, ending, last)),
        (_, Some(last)) => format!("{packet} {}", last_seen(model, last)),
        (_, None) => match ending
            .dropped
            .and_then(|dropped| dropped.link)
            .filter(|_| ending.is_reply)
        {
            Some(link) => format!(
                "the reply was dropped on this node, at {}",
                link_name(model, None, link)
            ),
            None => format!("{packet} was dropped on this node, before any interface"),
        },
    };
    Some(sentence)
}

fn last_seen(model: &Model, last: &Sighting) -> String {
    let link = link_name(model, last.pod_uid.as_ref(), last.link);
    match (&last.pod_uid, last.outgoing) {
        (Some(uid), _) => format!(
            "left {} on {link}, and never reached the node",
            pod_name(model, uid)
        ),
        (None, false) => format!("was dropped on this node, after it came in on {link}"),
        (None, true) => format!("was dropped on this node, after it was sent to {link}"),
    }
}

fn departure(model: &Model, traced: &Traced, ending: &Ending, last: &Sighting) -> String {
    let (link, headers) = (
        link_name(model, last.pod_uid.as_ref(), last.link),
        &last.packet,
    );
    if ending.is_reply {
        return format!("the reply left this node on {link}, and not towards its pod");
    }
    let is_masqueraded = traced
        .probe
        .source
        .is_some_and(|source| source.ip() != headers.source.ip());
    let shape = match headers.tunnel {
        Some(outer) => format!("as {} to {}", outer.carrier, outer.destination),
        None if is_masqueraded => {
            format!("as {} to {}", headers.source.ip(), headers.destination.ip())
        }
        None => format!("towards {}", headers.destination.ip()),
    };
    let result = match ending.refused_by {
        Some(from) => format!("{from} refused it"),
        None if traced.probe.outcome == Outcome::Refused => "it was refused".to_owned(),
        None => "nothing came back".to_owned(),
    };
    format!("the query left this node on {link} {shape}, and {result}")
}

/// What stopped it there, if anything tells.
pub fn cause(model: &Model, flow: &Flow) -> Option<String> {
    let traced = flow.traced.as_ref()?;
    let walked = flow.walked.as_ref();
    let rule = walked.and_then(|walked| walked.blocking.first().or(walked.proxy_refusal.as_ref()));
    if let Some(hit) = rule {
        return Some(format!("{}: {}", hit.place(), hit.quoted()));
    } else if model.is_empty_in_ipvs(&traced.probe.question) {
        return Some("IPVS refuses it, since its service has no server".to_owned());
    } else if let Some((enforcer, enforcement)) = model.data_plane.enforcer.zip(traced.enforcement)
    {
        return Some(of_enforcement(enforcer.title, enforcement));
    } else if let Some(obstacle) = &traced.obstacle {
        return Some(of_obstacle(model, obstacle));
    } else if walked.is_some_and(|walked| walked.was_refused_earlier) {
        return Some(
            "a rule that is gone now, as when the Service has no ready DNS pod for a moment"
                .to_owned(),
        );
    } else if traced.may_have_left_encrypted(model) {
        return Some("IPsec may have sent it on, encrypted".to_owned());
    }
    let dropped = traced.ending.as_ref()?.dropped?;
    let there = dropped.pod_uid.as_ref().map_or(String::new(), |uid| {
        format!("in {}, ", pod_name(model, uid))
    });
    Some(format!("{there}{}", drops::meaning(&dropped.reason)?))
}

/// The place, the kernel's own word, and the counters.
pub fn evidence(model: &Model, flow: &Flow) -> Vec<Evidence> {
    let Some((traced, ending)) = flow
        .traced
        .as_ref()
        .and_then(|traced| Some((traced, traced.ending.as_ref()?)))
    else {
        return Vec::new();
    };
    let asked = &traced.probe.question;
    let probe = format!(
        "{} {} from {}, watched",
        asked.protocol,
        asked.target,
        flow.sender()
    );
    let mut evidence =
        Vec::from_iter(place(model, traced).map(|place| Evidence::observed(probe, place)));
    evidence.extend(
        ending
            .reason()
            .map(|reason| Evidence::observed("the kernel's drop reason", reason)),
    );
    let counters: Vec<&str> = ending.counters_there().collect();
    if ending.dropped.is_none() && !counters.is_empty() {
        evidence.push(Evidence::observed(
            "counters that rose meanwhile",
            list(counters),
        ));
    }
    evidence
}

pub fn of_obstacle(model: &Model, obstacle: &Obstacle) -> String {
    let name = |link| titled(model, link);
    let sentence = match obstacle {
        Obstacle::LinkDown(link) => format!("{} is down", name(link)),
        Obstacle::NoCarrier(link) => format!("{} has no carrier", name(link)),
        Obstacle::PortState(link, state) => {
            format!("the bridge port {} is in the state {state}", name(link))
        }
        Obstacle::PortLocked(link) => format!("the bridge port {} is locked", name(link)),
        Obstacle::Detached(link, bridge) => {
            format!("{} is no port of the bridge {}", name(link), bridge.name)
        }
        Obstacle::PortsIsolated(one, other) => format!(
            "the bridge ports {} and {} are isolated",
            one.name, other.name
        ),
        Obstacle::Route(fault) => of_route_fault(model, fault),
        Obstacle::ReversePath { link, source, back } => {
            let route = back.map_or("there is no route back".to_owned(), |back| {
                format!("its route leads to {}", back.name)
            });
            format!(
                "rp_filter drops what {source} sends in on {}, since {route}",
                link.name
            )
        }
        Obstacle::Unresolved { link, address } => {
            let asker = link.map_or("in the pod".to_owned(), |link| format!("on {}", link.name));
            format!("{address} does not answer {} {asker}", resolution(*address))
        }
        Obstacle::WrongNeighbor(link, neighbor, own) => {
            let pinned = neighbor.mac.as_deref().unwrap_or_default();
            format!(
                "a permanent neighbor entry on {} gives {} the MAC address {pinned}, and it has \
                 {own}",
                link.name, neighbor.address
            )
        }
        Obstacle::WrongPort(link, entry) => {
            format!(
                "a static fdb entry sends frames for {} to the wrong port, {}",
                entry.mac, link.name
            )
        }
        Obstacle::NoTunnelPeer(link, address) => {
            format!(
                "{} lacks the neighbor or fdb entry for the node behind {address}",
                link.name
            )
        }
        Obstacle::Filters(link, filters) => {
            let which = if filters.len() > 1 {
                "one of the tc filters"
            } else {
                "the tc filter"
            };
            let side = if filters.iter().all(|filter| filter.ingress) {
                "ingress"
            } else {
                "egress"
            };
            format!(
                "{which} {} on the {side} of {} stops it",
                list(filters.iter().map(|filter| of_filter(filter))),
                name(link)
            )
        }
        Obstacle::Xdp(link, program) => {
            format!("the XDP program {program} on {} drops it", name(link))
        }
        Obstacle::Queue(link, qdisc) => format!(
            "the qdisc {} on {} does not let it out",
            qdisc.kind,
            name(link)
        ),
        Obstacle::Circle(links) => format!(
            "the packets loop on this node, through {}",
            list(links.iter().map(|link| &link.name))
        ),
        Obstacle::Ipsec(counter) => {
            format!(
                "an IPsec policy drops it{}",
                counter.map_or(String::new(), |name| format!(" ({name})"))
            )
        }
    };
    sentence.trim_end_matches(',').to_owned()
}

fn of_enforcement(enforcer: &str, enforcement: Enforcement) -> String {
    let why = match enforcement {
        Enforcement::Policy(denial) => {
            let direction = if denial.is_ingress {
                "ingress to"
            } else {
                "egress from"
            };
            let policies = if denial.policies.is_empty() {
                "a network policy".to_owned()
            } else {
                list(denial.policies)
            };
            return format!(
                "{enforcer} denies the {direction} pod {}, under {policies}",
                denial.pod.full_name()
            );
        }
        Enforcement::DnsProxy => {
            return format!(
                "their policy sends their queries to {enforcer}'s DNS proxy, whose agent is down"
            );
        }
        Enforcement::Unexplained => "most often for a network policy",
        Enforcement::Fault(DropCause::Policy) => "for a network policy",
        Enforcement::Fault(DropCause::NoBackend) => "as it has no backend for the Service",
        Enforcement::Fault(DropCause::NotLoaded) => "as a part of it is not loaded",
        Enforcement::Fault(DropCause::TableFull) => "as its connection or NAT table is full",
        Enforcement::Fault(DropCause::WrongSource) => {
            "as it does not take the source address for the pod's"
        }
        Enforcement::Fault(DropCause::NoRoute) => "as it knows no way to the destination",
        Enforcement::Fault(DropCause::Other(code)) => &format!("with the reason {code}"),
    };
    format!("{enforcer}'s program drops the packets, {why}")
}

fn resolution(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "ARP" } else { "NDP" }
}

pub fn of_filter(filter: &TcFilter) -> String {
    let name = filter
        .name
        .as_ref()
        .map_or(String::new(), |name| format!(" {name}"));
    let priority = filter
        .priority
        .map_or(String::new(), |priority| format!(" pref {priority}"));
    format!("{}{name}{priority}", filter.kind)
}

fn of_route_fault(model: &Model, fault: &RouteFault) -> String {
    let to = fault.question.destination;
    let effect = |route: &Route| match route.device {
        None => format!("discards packets for {to}"),
        Some(link) => format!(
            "wrongly sends packets for {to} to {}",
            link_name(model, None, link)
        ),
    };
    match (fault.rule, fault.route) {
        (Some(rule), Some(route)) if fault.is_by_policy() => {
            format!(
                "the ip rule \"{}\" leads to table {}, which {}",
                of_rule(rule),
                route.table,
                effect(route)
            )
        }
        (_, Some(route)) => format!("the route \"{}\" {}", of_route(model, route), effect(route)),
        (Some(rule), None) => format!(
            "the ip rule \"{}\" discards packets for {to}",
            of_rule(rule)
        ),
        (None, None) => format!("no routing table has a route to {to}"),
    }
}

/// As `ip rule` prints it.
pub fn of_rule(rule: &PolicyRule) -> String {
    let ports = |(low, high): (u16, u16)| {
        if low == high {
            low.to_string()
        } else {
            format!("{low}-{high}")
        }
    };
    let words = [
        rule.inverted.then(|| "not".to_owned()),
        Some(
            rule.from
                .map_or("from all".to_owned(), |range| format!("from {range}")),
        ),
        rule.to.map(|range| format!("to {range}")),
        rule.mark.map(|(mark, mask)| {
            if mask == u32::MAX {
                format!("fwmark {mark:#x}")
            } else {
                format!("fwmark {mark:#x}/{mask:#x}")
            }
        }),
        rule.input.as_ref().map(|link| format!("iif {link}")),
        rule.protocol.map(|protocol| format!("ipproto {protocol}")),
        rule.source_ports
            .map(|range| format!("sport {}", ports(range))),
        rule.destination_ports
            .map(|range| format!("dport {}", ports(range))),
        Some(match &rule.action {
            RuleAction::Lookup(MAIN_TABLE) => "lookup main".to_owned(),
            RuleAction::Lookup(table) => format!("lookup {table}"),
            RuleAction::Goto(priority) => format!("goto {priority}"),
            RuleAction::Discard(how) => how.clone(),
            RuleAction::Nop => "nop".to_owned(),
        }),
    ];
    format!(
        "{}: {}",
        rule.priority,
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    )
}

/// As `ip route` prints it.
pub fn of_route(model: &Model, route: &Route) -> String {
    let range = if route.destination.prefix_len() == 0 {
        "default".to_owned()
    } else {
        route.destination.to_string()
    };
    let via = route
        .gateway
        .map_or(String::new(), |gateway| format!(" via {gateway}"));
    match route.device {
        Some(link) => format!("{range}{via} dev {}", link_name(model, None, link)),
        None => format!(
            "{} {range}",
            route.discards_as.as_deref().unwrap_or("blackhole")
        ),
    }
}
