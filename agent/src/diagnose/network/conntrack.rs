//! A full connection tracking table, and entries that outlive a DNS pod.

use std::net::IpAddr;

use super::{Cause, Context, Failure};
use crate::{
    diagnose::{cni, commands},
    facts::{CONNTRACK_COUNT, CONNTRACK_MAX, Facts, Outcome},
    report::{Affects, Finding, Fix, Reason, Severity},
    text::list,
};

pub fn full<'f, 'a>(node: &Context, failures: &[&'f Failure<'a>]) -> Option<Cause<'f, 'a>> {
    let (&count, &limit) = (node.sysctls.get(CONNTRACK_COUNT).get()?, node.sysctls.get(CONNTRACK_MAX).get()?);
    let percent = count.saturating_mul(100).checked_div(limit).filter(|&percent| percent >= 90)?;
    // A full table hovers just under its limit, as entries expire and are taken again.
    let is_full = percent >= 99;
    let explained =
        failures.iter().copied().filter(|failure| is_full && failure.probe.outcome == Outcome::Timeout).collect();
    let message = format!("the conntrack table is {percent}% full, and new connections are dropped when it is full");
    let fix = Fix::new(
        Affects::Node,
        "double the limit; kube-proxy resets it when it starts, so raise its conntrack.min too",
    )
    .run_all(commands::set_sysctl_on_host(CONNTRACK_MAX, limit.saturating_mul(2)));
    let finding = Finding::new(Reason::ConntrackFull, Severity::failing_if(is_full), "conntrack", message);
    Some((finding.observed(CONNTRACK_COUNT, count).observed(CONNTRACK_MAX, limit).fix(fix), explained))
}

/// Whether an address is known to be no DNS pod's any more.
pub fn is_gone(facts: &Facts, address: IpAddr) -> bool {
    let is_dns_pod_here = facts.dns_pods.items().iter().any(|dns| dns.pod.addresses.contains(&address));
    let on_this_node = || {
        facts.dns_pods.get().is_some()
            && cni::setup(facts).is_some_and(|setup| setup.subnets().iter().any(|subnet| subnet.contains(&address)))
    };
    !is_dns_pod_here
        && facts
            .cluster
            .endpoints
            .get()
            .map_or_else(on_this_node, |endpoints| endpoints.iter().all(|endpoint| endpoint.address.ip() != address))
}

pub fn stale(facts: &Facts) -> Option<Finding> {
    let flows = facts.stale_flows.get().filter(|flows| !flows.is_empty())?;
    let message = format!(
        "conntrack still sends some clients' queries to {}, where no DNS pod is any more",
        list(flows.iter().map(|flow| flow.target))
    );
    let delete = flows.iter().map(|flow| {
        commands::in_node(facts, format!("conntrack -D -p udp --orig-dst {} --reply-src {}", flow.service, flow.target))
    });
    let finding = Finding::new(Reason::ConntrackStale, Severity::Warning, "conntrack", message)
        .fix(Fix::new(Affects::Node, "delete those entries").run_all(delete));
    Some(flows.iter().take(4).fold(finding, |finding, flow| {
        finding
            .observed(format_args!("udp {} to {}", flow.client, flow.service), format_args!("goes to {}", flow.target))
    }))
}
