//! When the files of the next boot are read.

use node53_facts::Unit;

use super::{Context, Request};
use crate::report::CheckId;

pub(super) fn if_due(cx: &mut Context) -> Option<Request> {
    if !cx.selects(CheckId::Network) && !cx.selects(CheckId::ClusterDns) {
        return None;
    }
    let now = cx.now;
    if let Some(kept) = cx.pacing.next_boot.kept(now) {
        cx.facts.next_boot = kept;
        return None;
    }
    let facts = &*cx.facts;
    let processes = [
        &facts.kubelet_process,
        &facts.runtime_process,
        &facts.proxy_process,
    ];
    let mut units: Vec<Unit> = processes
        .iter()
        .filter_map(|own| own.get()?.unit.clone())
        .collect();
    units.retain(|unit| unit.user.is_none());
    units.dedup();
    cx.then(move |cx| {
        cx.pacing.next_boot.record(cx.facts.next_boot.clone(), now);
        None
    });
    Some(Request::ReadNextBoot(units))
}
