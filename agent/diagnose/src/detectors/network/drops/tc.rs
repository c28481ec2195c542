//! Fixes for a tc filter, an XDP program and a queue.

use node53_facts::{
    TcFilter,
    known::footprints::NetworkPart,
    text::{list, quote},
};

use super::Wording;
use crate::{
    detectors::{
        commands::in_node,
        steps::{Placed, only_if},
        trace_words,
    },
    model::{Model, trace::Obstacle},
    report::{Affects, Evidence, Fix, Need, Step},
};

pub fn word(model: &Model, obstacle: &Obstacle) -> Option<Wording> {
    let (link, look, removal) = match obstacle {
        Obstacle::Filters(link, filters) => {
            let (name, first) = (quote(&link.name), filters.first()?);
            let removal = first.priority.filter(|_| filters.len() == 1).map(|own| {
                let filter = format!("dev {name} {} pref {own}", hook(first));
                let command = only_if(
                    &format!("tc filter show {filter} | grep ."),
                    &format!("tc filter delete {filter}"),
                );
                (command, NetworkPart::Filter(link.index, (*first).clone()))
            });
            let look = if first.priority.is_some() {
                format!("tc -s filter show dev {name} {}", hook(first))
            } else {
                format!("bpftool net show dev {name}")
            };
            (link, look, removal)
        }
        Obstacle::Xdp(link, _) => (
            link,
            format!("ip -d link show dev {}", quote(&link.name)),
            None,
        ),
        Obstacle::Queue(link, queue) => {
            let name = quote(&link.name);
            let is_there = format!(
                "tc qdisc show dev {name} | grep {}",
                quote(format!("^qdisc {} .* root", queue.kind))
            );
            (
                link,
                format!("tc -s qdisc show dev {name}"),
                Some((
                    only_if(&is_there, &format!("tc qdisc delete dev {name} root")),
                    NetworkPart::Queue(link.index),
                )),
            )
        }
        _ => return None,
    };
    let remove = removal.map(|(command, part)| {
        Fix::new(Affects::Node, "remove it")
            .needs(Need::Unowned(part))
            .run(
                Step::irreversible(command, "add it again with tc, as the fix has printed it")
                    .in_node(model.facts),
            )
            .risk("Whatever else it was put there to do ends too.")
    });
    let look = Fix::new(
        Affects::Node,
        "see what it is, and change it where it is set up",
    )
    .read(in_node(model.facts, look));
    Some((
        format!("link/{}", link.name),
        Vec::new(),
        remove.into_iter().chain([look]).collect(),
    ))
}

fn hook(filter: &TcFilter) -> String {
    match filter.parent {
        Some(handle) => format!("parent {handle:x}:"),
        None if filter.ingress => "ingress".to_owned(),
        None => "egress".to_owned(),
    }
}

/// The programs on a link, which node53 cannot judge.
pub fn programs_on(model: &Model, link: u32) -> Option<Evidence> {
    let state = model.facts.datapath.get()?.link(link)?;
    let xdp = state.xdp_program.iter().map(|name| format!("XDP {name}"));
    let names: Vec<String> = xdp
        .chain(
            state
                .filters
                .iter()
                .map(|filter| format!("tc {}", trace_words::of_filter(filter))),
        )
        .collect();
    let name = trace_words::link_name(model, None, link);
    (!names.is_empty()).then(|| Evidence::observed(format_args!("programs on {name}"), list(names)))
}
