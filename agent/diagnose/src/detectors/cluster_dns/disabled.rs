//! kubelet, the runtime or kube-proxy runs now, and the next boot does not start it.

use node53_facts::Unit;

use crate::{
    detectors::steps,
    hypothesis::Hypothesis,
    model::Model,
    report::{Affects, Fix, Reason},
};

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let facts = model.facts;
    let units = facts.next_boot.each(|next| &next.disabled_units);
    if facts.distribution().layout().starts_own_units {
        return Vec::new();
    }
    units.map(|unit| word(model, unit)).collect()
}

fn word(model: &Model, unit: &Unit) -> Hypothesis {
    let message = format!(
        "{} runs now, but is not enabled, so the next boot does not start it",
        unit.name
    );
    Hypothesis::new(
        Reason::BreaksAtReboot,
        format_args!("unit/{}", unit.name),
        message,
    )
    .on_node(&unit.name, "is not enabled, and no enabled unit wants it")
    .rests_on(&model.facts.installation)
    .fix(Fix::new(Affects::Node, "enable it").run(steps::units::enable_at_boot(model.facts, unit)))
}
