//! The hops that fail, and the report's account of the probes.

pub mod isolated;
mod outline;
pub mod symptoms;
mod traces;

use node53_facts::text::list;

pub use self::outline::describe;
use super::joining;
use crate::{
    model::{Model, SenderClass},
    report::{CheckId, Selection},
};

/// A healthy node's summary. It has no counts or names, since each change is a write to the Node.
pub fn all_clear(model: &Model, selection: &Selection) -> String {
    if !selection.includes(CheckId::Path) {
        "the chosen checks pass; whether pods can resolve was not checked".to_owned()
    } else if model.is_member() {
        format!("nothing here breaks cluster DNS{}", tested_on_node(model))
    } else {
        format!(
            "nothing here would break cluster DNS once this host joins; not tested yet: {}",
            list(joining::untested(model))
        )
    }
}

fn tested_on_node(model: &Model) -> &'static str {
    match model.path.tested_by() {
        Some(SenderClass::Tenant) => ": a pod's query was answered",
        Some(SenderClass::System) => {
            ": a system pod's query was answered, and no other pod could ask"
        }
        Some(SenderClass::DnsPod) => {
            ": a DNS pod's own query was answered, and no other pod could ask"
        }
        Some(SenderClass::Node) => ": the node's own query was answered, and no pod could ask",
        None if model.path.resolves().is_some() => ", apart from what is ignored",
        None if model.facts.probes.is_collected() => ", but no pod could ask",
        None => ", but no probe was sent",
    }
}
