//! A full connection tracking table, and entries that outlive a DNS pod.

use node53_facts::{CONNTRACK_COUNT, CONNTRACK_MAX, Outcome, Sysctls, text::list};

use super::failure::{Cause, Failure, matching};
use crate::{
    detectors::steps::kernel,
    model::Model,
    report::{Affects, Claim, Evidence, Finding, Fix, Reason, Severity},
};

entries! {
    ConntrackFull =>
        "The connection tracking table is full, or nearly, and the kernel then drops new connections.",
        "`nf_conntrack_count` is compared with `nf_conntrack_max`.",
        "Raise the limit, also in kube-proxy's settings, and find what opens so many connections.",
        "kernel": "nf_conntrack: table full, dropping packet";
}

pub fn full<'m>(model: &Model, sysctls: &Sysctls, failures: &[Failure<'m>]) -> Option<Cause<'m>> {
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
    let explained = matching(failures, |failure| {
        is_full && failure.probe.outcome == Outcome::Timeout
    });
    // The kernel makes room by evicting unanswered flows, so lookups can work in a full table.
    let severity = Severity::failing_if(is_full && model.path.resolves() != Some(true));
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
    let finding = Claim::new(Reason::ConntrackFull, severity, "conntrack", message);
    Some((
        finding
            .on_node(CONNTRACK_COUNT, count)
            .observed(CONNTRACK_MAX, limit)
            .fix(fix),
        explained,
    ))
}

pub fn stale(model: &Model) -> Option<Finding> {
    let flows = Some(model.stale_flows()).filter(|flows| !flows.is_empty())?;
    let pod_of = |client| {
        model
            .networked_pods()
            .find(|pod| pod.addresses.contains(&client))
    };
    let pods: Option<Vec<String>> = flows
        .iter()
        .map(|flow| Some(pod_of(flow.client)?.full_name()))
        .collect();
    let message = format!(
        "conntrack still sends the queries of {} to {}, where no DNS pod is any more",
        pods.map_or("some clients".to_owned(), list),
        list(flows.iter().map(|flow| flow.target))
    );
    let delete = flows
        .iter()
        .map(|flow| kernel::delete_flows(model.facts, flow.service, flow.target));
    let evidence = flows.iter().take(4).map(|flow| {
        Evidence::observed(
            format_args!("udp {} to {}", flow.client, flow.service),
            format_args!("goes to {}", flow.target),
        )
    });
    let fix = Fix::new(Affects::Node, "delete those entries").run_all(delete);
    Some(
        Claim::new(
            Reason::ConntrackStale,
            Severity::Warning,
            "conntrack",
            message,
        )
        .on_node_given(evidence)
        .fix(fix),
    )
}
