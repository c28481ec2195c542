//! Queries that are lost, slow or refused in part, and DNS pods that are short of something.

pub mod loss;
pub mod memory;
pub mod overload;
pub mod replies;
pub mod stale;
pub mod words;

use node53_facts::Hop;

use crate::{
    hypothesis::Effect,
    model::{Model, traffic::Episode},
};

/// What fails outright on the way of an episode's queries, and so outranks a share.
fn outages(model: &Model, episode: &Episode) -> Vec<Effect> {
    let hops = [Hop::Upstream, Hop::Service, Hop::Endpoint, Hop::Cache];
    let on_way = hops
        .into_iter()
        .filter(|&hop| hop != Hop::Upstream || episode.goes_upstream());
    let failing = on_way.flat_map(|hop| model.path.failing(hop));
    let outright =
        failing.filter(|target| !model.is_lost_by_chance(target) && !model.is_merely_late(target));
    let mut effects: Vec<Effect> = outright.map(Effect::of).collect();
    effects.extend(episode.goes_upstream().then_some(Effect::Upstreams));
    effects.extend([Effect::Endpoints, Effect::Lookups]);
    effects
}
