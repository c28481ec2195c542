//! A full connection tracking table.

use node53_facts::{CONNTRACK_COUNT, CONNTRACK_MAX, Outcome};

use super::failure::matching;
use crate::{
    detectors::{network::failure, steps::kernel},
    hypothesis::{Effect, Hypothesis},
    model::Model,
    report::{Affects, Fix, Reason},
};

entries! {
    ConntrackFull =>
        "The connection tracking table is full, or nearly, and the kernel then drops new connections.",
        "`nf_conntrack_count` is compared with `nf_conntrack_max`.",
        "Raise the limit, also in kube-proxy's settings, and find what opens so many connections.",
        "kernel": "nf_conntrack: table full, dropping packet";
}

pub fn detect<'m>(model: &'m Model<'m>) -> Option<Hypothesis> {
    let sysctls = model.facts.sysctls.get()?;
    let (&count, &limit) = (
        sysctls.get(CONNTRACK_COUNT).get()?,
        sysctls.get(CONNTRACK_MAX).get()?,
    );
    let percent = count
        .saturating_mul(100)
        .checked_div(limit)
        .filter(|&percent| percent >= 90)?;
    // A full table hovers just under its limit, as entries expire and are taken again.
    let is_full = percent >= 99;
    let explained = matching(&failure::stopped(model), |failure| {
        is_full && failure.probe.outcome == Outcome::Timeout
    });
    // The kernel makes room by evicting unanswered flows, so lookups can work in a full table.
    let effects = if is_full {
        vec![Effect::Lookups, Effect::Loss]
    } else {
        Vec::new()
    };
    let message = format!(
        "the conntrack table is {percent}% full, and new connections are dropped when it is full"
    );
    let doubled = limit.saturating_mul(2);
    let fix = Fix::new(
        Affects::Node,
        "double the limit; kube-proxy resets it when it starts, so raise its conntrack.min too",
    )
    .run_all([
        kernel::sysctl(CONNTRACK_MAX, doubled, limit),
        kernel::sysctl_file(CONNTRACK_MAX, doubled),
    ]);
    let finding = Hypothesis::new(Reason::ConntrackFull, "conntrack", message)
        .breaks(effects)
        .stops(&explained);
    Some(
        finding
            .on_node(CONNTRACK_COUNT, count)
            .observed(CONNTRACK_MAX, limit)
            .fix(fix),
    )
}
