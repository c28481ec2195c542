//! A stray file that sorts before the configuration which this node really uses.

use ipnet::IpNet;
use node53_facts::{
    CniFile, CniNetwork,
    known::cni::provider_of,
    text::{file_name, list},
};

use super::config::set_aside;
use crate::{
    hypothesis::{Effect, Hypothesis},
    model::{Model, Setup, is_runtime_default, network_of},
    report::{Evidence, Fix, Reason},
};

entries! {
    CniConfigShadowed =>
        "An unwanted CNI config file, such as the runtime's default bridge, sorts before the one that this node should use. New pods get the wrong network, or none.",
        "The first file's subnet is outside the cluster's pod CIDRs, and a later file is in use: its agent is running, or pods have addresses from it.",
        "Move the unwanted file out of the directory. Running pods and the bridge are not affected.";
}

/// The CNI configuration that the node is meant to use, hidden by a file that sorts first.
pub struct Shadowed<'a> {
    pub real: &'a CniFile,
    /// What shows that the node uses it.
    sign: Evidence,
}

/// Once a pod has an address from the stray file, that pod is the finding.
pub fn detect(model: &Model) -> Option<Hypothesis> {
    let setup = super::setup(model)?;
    let mut addresses = model
        .networked_pods()
        .filter(|pod| pod.runtime_handler.is_empty())
        .flat_map(|pod| &pod.addresses);
    let shadowed =
        find(model, setup).filter(|_| !addresses.any(|&address| setup.holds(address)))?;
    Some(word(model, setup, &shadowed))
}

pub fn find<'a>(model: &Model, setup: &Setup<'a>) -> Option<Shadowed<'a>> {
    let subnets = setup.subnets();
    let cluster: Vec<IpNet> = setup
        .cluster_ranges(model.facts)
        .into_iter()
        .map(|(_, range)| range)
        .collect();
    let is_in_cluster = subnets
        .iter()
        .any(|subnet| cluster.iter().any(|range| range.contains(&subnet.addr())));
    let is_stock = subnets
        .iter()
        .any(|subnet| is_runtime_default(subnet.addr()));
    if subnets.is_empty()
        || setup.subnet_file().is_some()
        || is_in_cluster
        || (!is_stock && cluster.is_empty())
    {
        return None;
    }
    let mut later = setup
        .cni
        .files
        .iter()
        .skip_while(|file| file.path != setup.file.path)
        .skip(1);
    later.find_map(|real| {
        Some(Shadowed {
            real,
            sign: sign_of_use(model, setup, network_of(real)?)?,
        })
    })
}

fn sign_of_use(model: &Model, setup: &Setup, network: &CniNetwork) -> Option<Evidence> {
    let agents = &setup.cni.agents;
    if let Some(agent) = provider_of(network).and_then(|provider| {
        agents
            .iter()
            .find(|name| provider.agents.contains(&name.as_str()))
    }) {
        return Some(Evidence::observed(
            format_args!("its agent {agent}"),
            "runs",
        ));
    }
    let mut subnets: Vec<IpNet> = network
        .plugins
        .first()?
        .range_sets
        .iter()
        .flatten()
        .map(|range| range.subnet)
        .collect();
    if network.plugins.first()?.subnet_file.is_some() {
        subnets.extend(setup.cni.flannel.each(|flannel| &flannel.subnets));
    }
    subnets.retain(|subnet| !is_runtime_default(subnet.addr()));
    let pod = model.networked_pods().find(|pod| {
        pod.addresses
            .iter()
            .any(|own| subnets.iter().any(|subnet| subnet.contains(own)))
    })?;
    Some(Evidence::observed(
        format_args!("pod {}", pod.full_name()),
        format_args!("has {} from it", list(&pod.addresses)),
    ))
}

fn word(model: &Model, setup: &Setup, shadowed: &Shadowed) -> Hypothesis {
    let (path, real) = (&setup.file.path, &shadowed.real.path);
    let is_loaded = model
        .facts
        .runtime
        .get()
        .and_then(|runtime| runtime.loaded_network.as_ref())
        .is_none_or(|name| *name == setup.network.name);
    let when = if is_loaded {
        ""
    } else {
        " once the runtime restarts"
    };
    let message = format!(
        "{path} wins over {}, so new pods get no address in the cluster's network{when}",
        file_name(real)
    );
    Hypothesis::new(Reason::CniConfigShadowed, path, message)
        .breaks(is_loaded.then_some(Effect::NewPods))
        .on_node(path, format_args!("gives pods {}", list(setup.subnets())))
        .observed("sorts before", real)
        .with_evidence([shadowed.sign.clone()])
        .fix(uncover(model, setup, shadowed.real))
}

/// Moves aside every file that would still win over `real`.
pub fn uncover(model: &Model, setup: &Setup, real: &CniFile) -> Fix {
    let before = setup
        .cni
        .files
        .iter()
        .skip_while(|file| file.path != setup.file.path)
        .take_while(|file| file.path != real.path);
    set_aside(model.facts, &before.collect::<Vec<_>>(), real)
}
