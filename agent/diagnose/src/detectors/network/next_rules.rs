//! Rules that cluster DNS works with now, and that a boot or a reload replaces.

use node53_facts::RuleFile;

use super::{
    firewall::{describe, in_short},
    firewall_fixes,
};
use crate::{
    detectors::commands,
    hypothesis::Hypothesis,
    model::Model,
    report::{Affects, Fix, Reason, Step},
};

entries! {
    BreaksAtReload =>
        "DNS works now, but firewalld lets it through only by runtime rules, which its next reload or the next boot removes.",
        "The addresses, interfaces and ports in firewalld's loaded rules are compared with its permanent zones and policies. The traffic that DNS needs is evaluated against the rules that would be left.",
        "Add the same source, interface or port with `firewall-cmd --permanent`.";
}

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let Some(next) = model
        .facts
        .next_boot
        .get()
        .filter(|next| next.loads_rules())
    else {
        return Vec::new();
    };
    let supposed = model.with_supposed_pod();
    let now = Model::new(&supposed);
    let by_files = next
        .rule_files
        .iter()
        .filter_map(|file| by_file(&now, file));
    by_files.chain(by_firewalld(&now)).collect()
}

fn by_file(now: &Model, file: &RuleFile) -> Option<Hypothesis> {
    let facts = now.after_loading(file);
    let then = Model::new(&facts);
    let (flow, hit) = now.flows_at_stake().into_iter().find_map(|flow| {
        let hit = then
            .rule_against(&flow)
            .filter(|hit| now.outlasts_cluster_rules(hit, &flow))?;
        Some((flow, hit))
    })?;
    let RuleFile { unit, path, .. } = file;
    let message = format!(
        "at the next boot, {unit} loads {path}, which stops {}: {}",
        flow.title,
        in_short(&hit)
    );
    let fix = Fix::new(
        Affects::Node,
        format_args!(
            "in {path}, accept that traffic in the chain {}, ahead of what stops it",
            hit.chain
        ),
    );
    Some(
        Hypothesis::new(Reason::BreaksAtReboot, path, message)
            .on_node(
                format_args!("{path}, table {}, chain {}", hit.table, hit.chain),
                hit.quoted(),
            )
            .observed(unit, "is enabled")
            .inferred("the packet", describe(&hit.packet))
            .rests_on(&now.facts.installation)
            .rests_on(&now.facts.cni)
            .rests_on(&now.facts.rules)
            .fix(fix),
    )
}

fn by_firewalld(now: &Model) -> Option<Hypothesis> {
    let facts = now.after_firewalld_reloads()?;
    let then = Model::new(&facts);
    let flows = now.flows_at_stake().into_iter();
    let (flows, hits): (Vec<_>, Vec<_>) = flows
        .filter_map(|flow| then.rule_against(&flow).map(|hit| (flow, hit)))
        .unzip();
    let message = format!(
        "only runtime rules of firewalld let through {}, and its next reload removes them",
        flows.first()?.title
    );
    let openings = firewall_fixes::fixes(&then, &Vec::from_iter(&hits))
        .into_iter()
        .take(1);
    let permanent = openings.map(|fix| {
        fix.keeping(|command| command.contains("--permanent"))
            .reworded("let it through in the permanent configuration too")
    });
    let keep_all = Fix::new(Affects::Node, "make every runtime rule permanent")
        .run(Step::irreversible(
            commands::in_node(now.facts, "firewall-cmd --runtime-to-permanent"),
            "take out what should not last, with firewall-cmd --permanent",
        ))
        .risk("It also keeps whatever else was opened for a while, and drops permanent changes that are not loaded yet.");
    Some(
        Hypothesis::new(Reason::BreaksAtReload, "firewalld", message)
            .on_node("what would stop it", in_short(&hits[0]))
            .inferred("the packet", describe(&hits[0].packet))
            .fixes(permanent.filter(|fix| !fix.commands.is_empty()))
            .fix(keep_all),
    )
}
