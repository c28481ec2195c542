//! What on this node stops the probes. A probe that succeeds overrules all of this.

pub mod boot;
pub mod bridge_filter;
pub mod claimed;
pub mod conntrack;
pub mod drops;
pub mod enforcer;
pub mod failure;
pub mod firewall;
pub mod firewall_fixes;
pub mod forwarding;
pub mod ignored;
pub mod inbound;
mod ipvs;
pub mod mtu;
pub mod next_rules;
pub mod ranges;
pub mod routes;
pub mod service_table;
pub mod services;
pub mod stale_conntrack;
pub mod stale_endpoint;
pub mod unrouted;

use self::failure::Failure;
use crate::{
    hypothesis::Hypothesis,
    model::{Model, path::Target},
};

/// What on this node stops the one pod that `why` has asked from.
pub(super) fn cause_for_one_pod<'m>(
    model: &'m Model<'m>,
    target: &'m Target<'m>,
) -> Option<Hypothesis> {
    let failures = [Failure::of(model, target, target.flows.first()?)?];
    let pod = failures[0].pod;
    firewall::blocks(model, &failures)
        .or_else(|| unrouted::among(model, pod.as_slice()))
        .or_else(|| drops::obstacles(model, &failures).into_iter().next())
        .or_else(|| enforcer::among(model, &failures).into_iter().next())
        .or_else(|| firewall::candidates(model, &failures))
}
