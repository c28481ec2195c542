//! What keeps the daemon's costly work rare from one round to the next. The time goes in.

mod confirmations;
mod dumps;
mod examinations;
mod isolated;
mod lookups;
mod rare;
pub mod rate_limit;

use std::collections::BTreeMap;

use node53_facts::Fact;

pub use self::{
    confirmations::Confirmations,
    dumps::{DataPlaneAnswers, FlowDumps, InboundDumps, NextBootReads, RuleDumps},
    examinations::Examinations,
    isolated::Isolated,
    lookups::LookupProbes,
    rare::RareProbes,
};
use crate::plan::Focus;

/// The rate limits and cached results that the daemon carries from one round to the next.
#[derive(Default)]
pub struct Pacing {
    pub turn: usize,
    pub focus: Focus,
    pub confirmations: Confirmations,
    pub examinations: Examinations,
    pub isolated: Isolated,
    pub lookups: LookupProbes,
    pub rare: RareProbes,
    pub rules: RuleDumps,
    pub inbound: InboundDumps,
    pub next_boot: NextBootReads,
    pub flows: FlowDumps,
    pub data_plane: DataPlaneAnswers,
    /// By the pod's UID.
    pub dns_policies: BTreeMap<String, Fact<String>>,
}

#[cfg(test)]
mod tests;
