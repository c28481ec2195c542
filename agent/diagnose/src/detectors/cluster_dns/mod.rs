//! Do kubelet, the Service and the DNS pods agree, and do the pods run?

pub mod address;
pub mod backend;
pub mod cache;
pub mod components;
pub mod disabled;
pub mod domain;
pub mod endpoints;
pub mod killed;
pub mod reload;
pub mod sandboxes;
pub mod service;
pub mod workload;
pub mod zone;

use node53_facts::{Kubelet, Outcome};

use crate::{hypothesis::Effect, model::Model};

const OLD_PODS: &str = "Running pods keep the old setting until they are recreated.";

fn configured_kubelet<'m>(model: &'m Model) -> Option<&'m Kubelet> {
    model.kubelet.get().filter(|kubelet| kubelet.configured)
}

fn resolves(answer: Option<&Outcome>) -> bool {
    matches!(answer, Some(Outcome::Answered { code: 0, .. }))
}

/// Whether the cluster was changed under a running kubelet, whose setting may then be every node's.
fn changed_after_kubelet(model: &Model, changed_at: Option<jiff::Timestamp>) -> bool {
    let started_at = model
        .facts
        .kubelet_process
        .get()
        .and_then(|kubelet| kubelet.started_at);
    changed_at
        .zip(started_at)
        .is_some_and(|(changed, started)| changed > started)
}

/// A setting that kubelet has yet to read breaks nothing until it restarts.
fn unless_unapplied(kubelet: &Kubelet) -> Option<Effect> {
    kubelet
        .changed_since_start
        .is_none()
        .then_some(Effect::Lookups)
}
