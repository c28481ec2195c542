//! A running pod whose address host-local takes for free.

use std::net::IpAddr;

use node53_facts::{Pod, RuntimeKind, text::list};

use super::{duplicates::shared_addresses, leases};
use crate::{
    hypothesis::Hypothesis,
    model::Model,
    report::{Affects, Fix, Reason},
};

entries! {
    PodLeaseMissing =>
        "host-local has no lease for a running pod's address, so it can give that address to a new pod.",
        "Under containerd, the address of each pod in host-local's range is looked up among the lease files.",
        "Write the leases again, or recreate those pods.";
}

/// Once an address has been given twice, that is the finding.
pub fn detect(model: &Model) -> Option<Hypothesis> {
    let setup = super::setup(model).filter(|_| shared_addresses(model).is_empty())?;
    // Docker and CRI-O release a lease while the sandbox still runs.
    if setup.config.kind != RuntimeKind::Containerd {
        return None;
    }
    let folder = setup.main_plugin()?.lease_dir.as_ref()?;
    // A network that has yet to make its folder has given no pod its address.
    setup.cni.leases.get(folder)?.get()?;
    let ranges = setup.range_sets().concat();
    // A pod from before a change of the config has its lease in the other network's folder.
    let is_free = |address: IpAddr| {
        ranges
            .iter()
            .any(|range| (range.first..=range.last).contains(&address))
            && setup
                .cni
                .leases
                .values()
                .all(|leases| leases.lacks(|lease| lease.address == address))
    };
    let unleased = |pod: &&Pod| pod.addresses.iter().any(|&own| is_free(own));
    let pods: Vec<&Pod> = model.networked_pods().filter(unleased).collect();
    let names = list(pods.iter().map(|pod| pod.full_name()));
    let message = format!(
        "host-local has no lease for the pod {names}, and can give a new pod the same address"
    );
    let addresses = pods.first().map(|_| {
        list(
            pods.iter()
                .flat_map(|pod| &pod.addresses)
                .filter(|&&own| is_free(own)),
        )
    })?;
    let fix = Fix::new(Affects::Node, "write the lost leases again")
        .run_all(leases::restore(model, setup));
    Some(
        Hypothesis::new(Reason::PodLeaseMissing, folder, message)
            .on_node(folder, format_args!("has no file for {addresses}"))
            .fix(fix),
    )
}
