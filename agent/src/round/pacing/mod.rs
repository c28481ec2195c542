//! What keeps the daemon's costly work rare from one round to the next. Pure: the time goes in.

mod confirmations;
mod dumps;
mod examinations;
mod isolated;
mod lookups;
mod rare;

pub use self::{
    confirmations::Confirmations,
    dumps::{FlowDumps, InboundDumps, RuleDumps},
    examinations::Examinations,
    isolated::Isolated,
    lookups::LookupProbes,
    rare::RareProbes,
};
use crate::probe::plan::Focus;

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
    pub flows: FlowDumps,
    /// Whether the node's own query was answered, when it last stood in for the pods.
    pub stand_in: Option<bool>,
}

impl Default for Pacing {
    fn default() -> Self {
        Self {
            // Agents start at different endpoints.
            turn: fastrand::usize(..1 << 16),
            focus: Focus::default(),
            confirmations: Confirmations::default(),
            examinations: Examinations::default(),
            isolated: Isolated::default(),
            lookups: LookupProbes::default(),
            rare: RareProbes::default(),
            rules: RuleDumps::default(),
            inbound: InboundDumps::default(),
            flows: FlowDumps::default(),
            stand_in: None,
        }
    }
}

#[cfg(test)]
mod tests;
