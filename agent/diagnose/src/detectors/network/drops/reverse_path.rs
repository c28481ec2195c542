//! Evidence and the fix for `rp_filter`. A link goes by the higher of its own value and that of
//! `all`.

use node53_facts::{Datapath, Link, text::quote};

use super::Wording;
use crate::{
    detectors::steps::{Placed, kernel},
    model::{Model, trace::Obstacle},
    report::{Affects, Evidence, Fix, Step},
};

const LOOSE: u8 = 2;

fn key(name: &str) -> String {
    format!("net.ipv4.conf.{}.rp_filter", name.replace('.', "/"))
}

pub fn word(model: &Model, obstacles: &[&Obstacle]) -> Option<Wording> {
    let datapath = model.facts.datapath.get()?;
    let mut links: Vec<&Link> = Vec::new();
    let mut loose_will_do = true;
    for obstacle in obstacles {
        if let Obstacle::ReversePath { link, back, .. } = obstacle {
            loose_will_do &=
                back.is_some() && link.addresses.iter().any(|own| own.addr().is_ipv4());
            if links.iter().all(|known| known.index != link.index) {
                links.push(link);
            }
        }
    }
    let first = links.first()?;
    let set: Vec<(&str, u8)> = ["all", &first.name]
        .into_iter()
        .filter_map(|name| {
            Some((
                name,
                *datapath.rp_filter.get(name).filter(|&&mode| mode != 0)?,
            ))
        })
        .collect();
    let mut evidence = Vec::new();
    for &(name, mode) in &set {
        evidence.push(Evidence::observed(key(name), mode));
        evidence.extend(file_that_sets(datapath, name, mode));
    }
    let fix = if loose_will_do {
        loosen(model, datapath, &links)
    } else {
        turn_off(model, datapath, &links)
    };
    Some((
        format!("sysctl/{}", key(set.first()?.0)),
        evidence,
        vec![fix],
    ))
}

/// A new link takes its value from `default`, and udev then applies a pattern.
fn file_that_sets(datapath: &Datapath, name: &str, mode: u8) -> Option<Evidence> {
    let names: &[&str] = if name == "all" {
        &["all", "*"]
    } else {
        &[name, "*", "default"]
    };
    let mut settings = names
        .iter()
        .filter_map(|name| Some((name, datapath.rp_filter_at_boot.get(*name)?)));
    let (name, setting) = settings.find(|(_, setting)| setting.value == u64::from(mode))?;
    Some(Evidence::observed(
        format_args!("{}:{}", setting.file, setting.line),
        format_args!("{} = {mode}", key(name)),
    ))
}

fn is_set(datapath: &Datapath, name: &str) -> bool {
    datapath.rp_filter.get(name).is_some_and(|&mode| mode != 0)
}

fn set(model: &Model, datapath: &Datapath, name: &str, mode: u8) -> Vec<Step> {
    kernel::set_sysctl(
        model.facts,
        &key(name),
        mode,
        datapath.rp_filter.get(name).copied().unwrap_or_default(),
    )
}

fn loosen(model: &Model, datapath: &Datapath, links: &[&Link]) -> Fix {
    // Pods' links come and go, and the reply may meet the same filter on another link.
    let others = datapath
        .rp_filter
        .iter()
        .filter(|&(name, &mode)| mode != 0 && links.iter().all(|link| link.name != *name));
    let needs_all = others.count() > 0 || links.iter().any(|link| model.is_pods_link(link.index));
    let names: Vec<&str> = if needs_all {
        vec!["all"]
    } else {
        links.iter().map(|link| link.name.as_str()).collect()
    };
    Fix::new(Affects::Node, "make the filter loose, now and at boot")
        .run_all(
            names
                .into_iter()
                .flat_map(|name| set(model, datapath, name, LOOSE)),
        )
        .risk("A packet is then dropped only if no link at all has a route back to its source.")
}

/// Loose mode still drops such a packet on a link without an address, or with no route back.
fn turn_off(model: &Model, datapath: &Datapath, links: &[&Link]) -> Fix {
    let facts = model.facts;
    let mut steps = if is_set(datapath, "all") {
        set(model, datapath, "all", 0)
    } else {
        Vec::new()
    };
    for link in links.iter().filter(|link| is_set(datapath, &link.name)) {
        let stem = link.name.trim_end_matches(|c: char| c.is_ascii_hexdigit());
        let is_one_of_many = model.is_pods_link(link.index)
            && stem.len() > 1
            && stem.chars().all(|c| c.is_ascii_alphanumeric());
        if !is_one_of_many {
            steps.extend(set(model, datapath, &link.name, 0));
            continue;
        }
        let old = datapath.rp_filter[&link.name];
        let [now, undo] = [0, old].map(|mode| {
            format!(
                "echo {mode} | tee /proc/sys/net/ipv4/conf/{}*/rp_filter",
                quote(stem)
            )
        });
        steps.push(Step::change(now, undo).in_node(facts));
        steps.extend(kernel::sysctl_at_boot(facts, &key(&format!("{stem}*")), 0));
        steps.extend(kernel::set_sysctl(
            facts,
            &key("default"),
            0,
            datapath.default_rp_filter.unwrap_or(old),
        ));
    }
    Fix::new(
        Affects::Node,
        "turn the filter off for those links, now and at boot",
    )
    .run_all(steps)
    .risk("The kernel then no longer checks the source addresses that come in on them.")
}
