//! This node's data plane: what its distribution, each plugin of its chain and each running agent do, together.

use super::Setup;
use crate::{
    facts::Facts,
    known::{
        cni::{PROVIDERS, name_of},
        data_planes::DataPlane,
        distributions::KUBELET_NAMES,
    },
};

pub fn of(facts: &Facts, cni: Option<&Setup>) -> DataPlane {
    let mut names: Vec<&str> = Vec::new();
    if let Some(setup) = cni {
        names.push(name_of(setup.network));
        for plugin in setup.network.plugins.iter().skip(1) {
            let provider = PROVIDERS.iter().find(|provider| provider.plugins.contains(&plugin.kind.as_str()));
            names.push(provider.map_or(&plugin.kind, |provider| provider.name));
        }
    }
    // An agent may enforce policy, or replace kube-proxy, beside another plugin. k3s runs with its flannel off too.
    let agents = facts.cni.get().into_iter().flat_map(|cni| cni.agents.items());
    for agent in agents.filter(|agent| !KUBELET_NAMES.contains(&agent.as_str())) {
        names.extend(
            PROVIDERS.iter().find(|provider| provider.agents.contains(&agent.as_str())).map(|provider| provider.name),
        );
    }
    names.into_iter().map(DataPlane::of_provider).fold(DataPlane::of_distribution(facts.distribution()), DataPlane::and)
}
