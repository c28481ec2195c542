//! Do outside names resolve for pods, and do the pods' resolver files still fit?

pub mod autopath;
pub mod large;
pub mod names;
pub mod pods;
pub mod records;
pub mod search;

use node53_facts::Hop;

use crate::{
    hypothesis::{Effect, Hypothesis},
    model::{
        Model,
        lookup::{Fault, Lookups, Name, Purpose},
    },
    report::Reason,
};

entries! {
    CorefileForwardMissing =>
        "The Corefile has no `forward` for external names, although the node has a working nameserver.",
        "Cluster DNS returns an error for the root zone, and no `forward` in the Corefile covers that zone.",
        "Add `forward . /etc/resolv.conf` to the Corefile. If the distribution manages the Corefile, make the change where the report says.",
        "CoreDNS": "no next plugin found";

    OutsideNamesFail =>
        "Cluster DNS, or one of its upstreams, returns SERVFAIL or times out for external names.",
        "The root zone and the node's search domains are queried through cluster DNS, and then at each upstream.",
        "Fix the upstream in the finding, or forward to another.",
        "Go": "lookup ... on ...:53: server misbehaving";

    ForwardedZoneFails =>
        "The server for a stub domain in the Corefile times out, or returns SERVFAIL or REFUSED.",
        "The zone's name is queried through cluster DNS, and at each of its servers from inside the DNS pod.",
        "Fix that server, or remove it from the `forward`.",
        "CoreDNS": "plugin/errors: ... read udp ...:53: i/o timeout";

    UpstreamsDisagree =>
        "Only some of the upstreams resolve a name. A host tries its nameservers in order, but CoreDNS picks one at random, so lookups from pods fail intermittently.",
        "Each upstream is queried for the root zone, the search domains and `probe-names`.",
        "Set `policy sequential` in `forward`, or give the zone its own server block.";

    NameResolvesOnNodeOnly =>
        "The node resolves a name that pods do not.",
        "A name that fails through cluster DNS is queried at the node's own nameservers.",
        "Forward its zone to the node's nameserver, or let the upstream answer the pods' addresses.";

    ProbeNameFails =>
        "A name listed in node53's `probe-names` setting does not resolve for pods.",
        "Its A and AAAA records are queried from inside a pod, also under the search domains that all pods share.",
        "If the report names a cause, fix that. Otherwise create the record, or correct the setting.";

    AirGapped =>
        "Public names do not resolve, and the cluster appears to be air-gapped. It is only `info`.",
        "Cluster DNS returns REFUSED or NXDOMAIN for the root zone, and the node's own nameservers do not resolve it either.",
        "Nothing, if the cluster is meant to be air-gapped. List the names that must resolve in `probe-names`.";
}

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let lookups = Lookups::new(model);
    let (names, mut found) = (lookups.judged_names(), Vec::new());
    for name in &names {
        found.extend(of_name(&lookups, name, &found));
    }
    found.extend(
        names
            .first()
            .into_iter()
            .flat_map(|root| search::stops_musl(&lookups, root, &found))
            .collect::<Vec<_>>(),
    );
    found
}

/// The cause first. A fault that the root zone shows already is not reported again for each name
/// below it.
fn of_name(lookups: &Lookups, name: &Name, known: &[Hypothesis]) -> Vec<Hypothesis> {
    let Some(fault) = name.fault() else {
        return Vec::new();
    };
    let mut cause = match fault {
        Fault::Unknown if name.purpose == Purpose::Root => Some(names::air_gap(name)),
        Fault::Unknown => None,
        _ => Some(names::word(lookups, name, &fault)),
    };
    cause = cause.map(|own| {
        known
            .iter()
            .find(|other| is_same_fault(&own, other))
            .cloned()
            .unwrap_or(own)
    });
    let is_lottery = matches!(fault, Fault::UpstreamsDisagree { .. });
    let has_failed = is_lottery
        || name
            .by_cluster
            .is_some_and(|response| !name.works() && response.is_repeated());
    if name.purpose != Purpose::Host || !has_failed {
        return Vec::from_iter(cause);
    }
    let effect = Effect::Name(name.text.clone());
    let symptom = names::probe_name_fails(name, is_lottery).depends_on([
        effect.clone(),
        Effect::Hop(Hop::Upstream),
        Effect::PodNetwork,
    ]);
    cause
        .map(|own| own.breaks([effect]))
        .into_iter()
        .chain([symptom])
        .collect()
}

fn is_same_fault(one: &Hypothesis, other: &Hypothesis) -> bool {
    one.reason == other.reason
        && (one.reason != Reason::ForwardedZoneFails || one.subject == other.subject)
}
