//! host-local's leases, against its range.

use std::{
    collections::{BTreeMap, HashSet},
    net::IpAddr,
};

use node53_facts::{AddressRange, Facts, Lease, Pod, text::quote};

use crate::{
    detectors::steps::{Backup, Placed, files, only_if},
    hypothesis::{Effect, Hypothesis},
    model::{Model, Setup},
    report::{Affects, Fix, Reason, Step},
};

entries! {
    CniAddressesExhausted =>
        "The host-local IPAM plugin has no IP address left for a new pod, or leaked leases have almost used up the range.",
        "Lease files are counted against the size of the range. A lease is leaked if no ready pod sandbox has its address or ID.",
        "Remove the leaked leases, or give the node a larger pod CIDR.",
        "pod event": "no IP addresses available in range set";
}

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let setup = super::setup(model)?;
    let usage = usage(model.facts, setup).filter(is_running_out)?;
    Some(word(model, setup.main_plugin()?.lease_dir.as_ref()?, usage))
}

/// How many addresses of a host-local range set are leased, and which leases have leaked.
pub struct Usage<'a> {
    pub leased: u64,
    pub total: u64,
    leaked: Vec<&'a Lease>,
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn holds(range: &AddressRange, address: IpAddr) -> bool {
    (range.first..=range.last).contains(&address)
}

fn size(range: &AddressRange) -> u64 {
    let span = number(range.last)
        .checked_sub(number(range.first))
        .map_or(0, |span| span.saturating_add(1));
    u64::try_from(span.saturating_sub(holds(range, range.gateway).into())).unwrap_or(u64::MAX)
}

/// The range set with the fewest addresses left: a pod needs one from each.
pub fn usage<'a>(facts: &Facts, setup: &Setup<'a>) -> Option<Usage<'a>> {
    let leases = setup
        .cni
        .leases
        .get(setup.main_plugin()?.lease_dir.as_ref()?)?
        .known()
        .ok()?;
    let live: Option<HashSet<&str>> = facts
        .pods
        .get()
        .map(|pods| pods.iter().map(|pod| pod.sandbox.as_str()).collect());
    let mut usages = Vec::new();
    for set in setup.range_sets() {
        let mut own: Vec<&Lease> = leases.into_iter().flatten().collect();
        own.retain(|lease| {
            set.iter()
                .any(|range| holds(range, lease.address) && lease.address != range.gateway)
        });
        let leased = own.len() as u64;
        own.retain(|lease| {
            live.as_ref()
                .zip(lease.sandbox.as_deref())
                .is_some_and(|(live, id)| !live.contains(id))
        });
        usages.push(Usage {
            leased,
            total: set.iter().map(size).fold(0, u64::saturating_add),
            leaked: own,
        });
    }
    usages
        .into_iter()
        .min_by_key(|usage| usage.total.saturating_sub(usage.leased))
}

fn is_running_out(usage: &Usage) -> bool {
    let left = usage.total.saturating_sub(usage.leased);
    // A few leases always belong to sandboxes that are starting or stopping.
    left == 0 || (left <= usage.total / 10 && usage.leaked.len() as u64 > (usage.total / 10).max(4))
}

fn word(model: &Model, folder: &str, usage: Usage) -> Hypothesis {
    let (leased, total, mut leaked) = (usage.leased, usage.total, usage.leaked);
    let (facts, left) = (model.facts, total.saturating_sub(leased));
    let state = if left == 0 {
        "no new pod can get an address".to_owned()
    } else {
        format!("only {left} addresses are left")
    };
    let leaks = if leaked.is_empty() {
        String::new()
    } else {
        format!(", {} of them leaked", leaked.len())
    };
    let message = format!("{state}: {leased} of host-local's {total} addresses are leased{leaks}");
    leaked.sort_by_key(|lease| lease.address);
    let fix = match leaked.is_empty() {
        true => Fix::new(
            Affects::Node,
            "give the node a larger pod range, or lower kubelet's maxPods",
        ),
        false => Fix::new(Affects::Node, "remove the leases that no sandbox owns")
            .run(remove(folder, &leaked).in_runtime(facts)),
    };
    Hypothesis::new(Reason::CniAddressesExhausted, folder, message)
        .breaks((left == 0).then_some(Effect::NewPods))
        .on_node(folder, format_args!("{leased} leases"))
        .observed_if(
            "pods with an address",
            facts.pods.get().map(|_| model.networked_pods().count()),
        )
        .fix(fix)
}

/// It goes by the sandbox that a lease names, since a freed address is soon another pod's.
fn remove(folder: &str, leaked: &[&Lease]) -> Step {
    const SHORT_ID: usize = 12;
    let owner = |id: &str| match id.get(..SHORT_ID) {
        Some(start) => files::pattern(start),
        None => format!(r"{}\s*$", files::pattern(id)),
    };
    let ids = leaked
        .iter()
        .filter_map(|lease| lease.sandbox.as_deref())
        .filter(|id| !id.is_empty());
    let owners: Vec<String> = ids.map(owner).collect();
    let blank = leaked
        .iter()
        .filter(|lease| lease.sandbox.as_deref() == Some(""));
    let blank: Vec<String> = blank
        .map(|lease| format!("-name {}", lease.address))
        .collect();
    let (folder, backup) = (quote(folder), Backup::on_node("leases"));
    let finds = [
        (!owners.is_empty()).then(|| {
            format!(
                "grep -rlE {} {folder}",
                quote(format!("^({})", owners.join("|")))
            )
        }),
        (!blank.is_empty())
            .then(|| format!(r"find {folder} -size -3c \( {} \)", blank.join(" -o "))),
    ];
    let (find, kept) = (
        finds
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" || true; "),
        backup.path(),
    );
    Step::change(
        format!(r"mkdir -p {kept} && {{ {find}; }} | xargs -rd '\n' mv -t {kept}"),
        only_if(
            &format!("[ -e {kept} ]"),
            &format!("cp -an {kept}/. {folder}; rm -r {kept}"),
        ),
    )
}

/// Gives each running pod's address a lease, where it has none. Of two pods with one address, the
/// newer gets it.
///
/// A lease holds only the sandbox's id, which every version of host-local can release.
pub fn restore(model: &Model, setup: &Setup) -> Option<Step> {
    let folder = setup.main_plugin()?.lease_dir.as_ref()?;
    let mut pods: Vec<&Pod> = model.networked_pods().collect();
    pods.sort_by_key(|pod| pod.created_at);
    let mut lost: BTreeMap<IpAddr, &str> = BTreeMap::new();
    for pod in pods {
        lost.extend(
            pod.addresses
                .iter()
                .map(|&address| (address, pod.sandbox.as_str())),
        );
    }
    // Calico takes host-local's range from the Node, and its file names none.
    lost.retain(|&address, _| setup.holds(address) || setup.subnets().is_empty());
    for lease in setup
        .cni
        .leases
        .get(folder)
        .into_iter()
        .flat_map(|leases| leases.iter())
    {
        lost.remove(&lease.address);
    }
    if lost.is_empty() {
        return None;
    }
    let leases: Vec<String> = lost
        .iter()
        .map(|(address, sandbox)| quote(format!("{address}={sandbox}")))
        .collect();
    let folder = quote(folder);
    let each = format!(
        "for lease in {}; do file={folder}/${{lease%=*}}",
        leases.join(" ")
    );
    let write = format!(
        r#"mkdir -p {folder} && {each}; [ -e "$file" ] || printf %s "${{lease#*=}}" > "$file"; done"#
    );
    let remove =
        format!(r#"{each}; if grep -qsxF "${{lease#*=}}" "$file"; then rm "$file"; fi; done"#);
    Some(Step::change(write, remove).in_runtime(model.facts))
}
