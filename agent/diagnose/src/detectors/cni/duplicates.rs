//! Two pods with one address, as after host-local's leases were deleted under running pods.

use std::{collections::BTreeMap, net::IpAddr};

use node53_facts::{Pod, text::list};

use super::leases;
use crate::{
    detectors::steps::cluster::{BARE_PODS, recreate},
    hypothesis::{Effect, Hypothesis},
    model::Model,
    report::{Affects, Evidence, Fix, Reason},
};

entries! {
    PodAddressDuplicate =>
        "Two running pods have the same IP address. This happens when host-local's lease files are deleted under running pods.",
        "The container runtime lists one address for two ready pod sandboxes.",
        "Write the lost leases again, and then recreate the older pod.";
}

/// Oldest pod first. A runtime handler can have a network of its own.
pub(super) fn shared_addresses<'a>(model: &Model<'a>) -> Vec<(IpAddr, Vec<&'a Pod>)> {
    let mut holders: BTreeMap<IpAddr, Vec<&Pod>> = BTreeMap::new();
    for pod in model
        .networked_pods()
        .filter(|pod| pod.runtime_handler.is_empty())
    {
        pod.addresses
            .iter()
            .for_each(|&address| holders.entry(address).or_default().push(pod));
    }
    holders.retain(|_, pods| pods.iter().any(|pod| pod.uid != pods[0].uid));
    holders
        .values_mut()
        .for_each(|pods| pods.sort_by_key(|pod| pod.created_at));
    holders.into_iter().collect()
}

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let setup = super::setup(model)?;
    let shared = shared_addresses(model);
    let serves_dns = |pods: &[&Pod]| pods.iter().any(|pod| pod.dns_role.is_some());
    let (address, pods) = shared.iter().min_by_key(|(_, pods)| !serves_dns(pods))?;
    let names = |pods: &[&Pod]| list(pods.iter().map(|pod| pod.full_name()));
    let message = format!(
        "the pods {} have the same address, {address}, and get each other's packets",
        names(pods)
    );

    let claim = Hypothesis::new(
        Reason::PodAddressDuplicate,
        format_args!("address/{address}"),
        message,
    )
    .breaks(serves_dns(pods).then_some(Effect::PodNetwork));
    let evidence = shared
        .iter()
        .map(|(address, pods)| Evidence::observed(address, names(pods)));
    // Other allocators let a pod ask for an address.
    let finding = match setup
        .main_plugin()
        .and_then(|plugin| plugin.lease_dir.as_ref())
    {
        Some(folder) => claim.on_node_given(evidence).inferred(
            "likely cause",
            format_args!("leases were deleted from {folder}"),
        ),
        None => claim.with_evidence(evidence),
    };
    let older: Vec<&Pod> = shared
        .iter()
        .flat_map(|(_, pods)| &pods[..pods.len() - 1])
        .copied()
        .collect();
    let restore = leases::restore(model, setup);
    let first = if restore.is_some() {
        "write the lost leases again, so that no address is given out twice; then "
    } else {
        ""
    };
    let fix = Fix::new(
        Affects::Pod,
        format!("{first}recreate the older pod of each address"),
    )
    .run_all(restore)
    .run_all(recreate(model.facts, older))
    .risk(BARE_PODS);
    Some(finding.fix(fix))
}
