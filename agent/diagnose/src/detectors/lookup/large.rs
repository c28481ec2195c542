//! An answer that is too large for UDP does not come over TCP.

use node53_facts::text::list;

use super::names::{in_corefile, logged};
use crate::{
    hypothesis::{Effect, Hypothesis},
    model::{Model, lookup::Lookups},
    report::{Affects, Evidence, Fix, Reason},
};

entries! {
    LargeAnswersFail =>
        "A name whose answer does not fit a UDP packet does not resolve. The resolver asks again over TCP, and that fails, most often between CoreDNS and its upstream.",
        "A truncated answer is asked for over TCP, from cluster DNS and then from each upstream. The root zone's keys serve as a large answer.",
        "Open TCP port 53 from the DNS pods to the upstream, or use an upstream that takes TCP.",
        "CoreDNS": "plugin/errors: ... dial tcp ...:53: i/o timeout";
}

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let lookups = Lookups::new(model);
    let oversize = lookups.oversize()?;
    let (probe, upstreams) = (oversize.by_cluster.probe, &oversize.upstreams);
    let (name, servers) = (
        &probe.question.name,
        list(upstreams.iter().map(|own| own.server().ip())),
    );
    let lead = match name.as_str() {
        "." => "outside names whose answer is too large for UDP do not resolve".to_owned(),
        _ => format!("the answer for {name} is too large for UDP"),
    };
    let (message, fix) = match upstreams.first() {
        Some(first) => (
            format!(
                "{lead}: the upstream {servers} gives none over TCP: {}",
                first.probe.outcome
            ),
            Fix::new(
                Affects::Cluster,
                format_args!(
                    "open TCP port 53 from the DNS pods to {servers}, on that server and on the way to it"
                ),
            ),
        ),
        None => (
            format!("{lead}: cluster DNS gives none over TCP: {}", probe.outcome),
            in_corefile(
                &lookups,
                "see that the DNS pods reach their upstreams over TCP",
            ),
        ),
    };
    let told = [&oversize.by_cluster]
        .into_iter()
        .chain(upstreams)
        .map(|own| Evidence::observed(format_args!("tcp {}", own.server()), &own.probe.outcome));
    let is_required = model
        .facts
        .probe_names
        .iter()
        .any(|own| own.trim_end_matches('.').eq_ignore_ascii_case(name));
    Some(
        Hypothesis::new(Reason::LargeAnswersFail, "upstream", message)
            .breaks(is_required.then_some(Effect::RequiredName))
            .observed(
                format_args!("{} {name} over UDP", probe.question.kind),
                "truncated",
            )
            .with_evidence(told)
            .with_evidence(logged(&lookups, name))
            .fix(fix),
    )
}
