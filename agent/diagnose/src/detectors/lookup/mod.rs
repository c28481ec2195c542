//! Do outside names resolve for pods, and do the pods' resolver files still fit?

pub(super) mod names;
pub mod pods;
pub mod search;

use node53_facts::{Hop, text::list};

use super::{Notes, Outcome, Verdict};
use crate::{
    model::{
        Model,
        lookup::{BELOW_ROOT, Fault, Lookups, Name, Purpose},
    },
    report::{Finding, Reason},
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

pub(super) fn check(model: &Model, notes: &mut Notes) -> Outcome {
    let skipped = |why: &str| Ok(Verdict::Skipped(why.to_owned()));
    if !model.is_member() {
        return skipped("this host has joined no cluster");
    }
    notes.add_all(search::line_too_long(model));
    if let Some(error) = model.facts.probes.error() {
        return Err(error.clone());
    }
    let lookups = Lookups::new(model);
    if !model
        .facts
        .probes
        .items()
        .iter()
        .any(|probe| probe.question.hop == Hop::Lookup)
    {
        let is_cut_off = model.path.resolves() == Some(false)
            || model.path.failing(Hop::Upstream).next().is_some();
        return skipped(if is_cut_off {
            "the path has to work first"
        } else {
            "no outside name was asked for"
        });
    }
    let mut names = lookups.names();
    if names[0].text == "." && !names[0].works() && lookups.drops_root_alone() {
        notes.unverified("the root zone, for which an upstream drops queries");
        names[0] = lookups.name(BELOW_ROOT, Purpose::Root, Vec::new());
    }
    for name in &names {
        notes.add_all(of_name(&lookups, name, &notes.findings));
    }
    notes.add_all(search::stops_musl(&lookups, &names[0], &notes.findings));
    pods::note(model, notes);
    if lookups.forwarding.is_none() && model.uses_dns_service() {
        notes.unverified(
            "stub zones and single upstreams (only a DNS pod's node can read the Corefile)",
        );
    }
    for name in names
        .iter()
        .filter(|name| name.by_cluster.is_none() && name.purpose == Purpose::Host)
    {
        notes.unverified(format!("{}, for which no answer is at hand", name.text));
    }
    let working = names.iter().filter(|name| name.works());
    let working: Vec<&str> = working
        .map(|name| {
            if name.purpose == Purpose::Root {
                "public names"
            } else {
                &name.text
            }
        })
        .collect();
    let is_air_gapped = notes
        .findings
        .iter()
        .any(|finding| finding.reason == Reason::AirGapped);
    Ok(match (working.is_empty(), is_air_gapped) {
        (true, false) => {
            Verdict::Skipped("no answer for an outside name can be believed".to_owned())
        }
        (true, true) => {
            Verdict::Verified("public names do not resolve, as in an air gap".to_owned())
        }
        (false, _) => Verdict::Verified(format!("cluster DNS answers for {}", list(working))),
    })
}

/// The cause first. A fault that the root zone shows already is not reported again for each name
/// below it.
fn of_name(lookups: &Lookups, name: &Name, known: &[Finding]) -> Vec<Finding> {
    let Some(fault) = name.fault() else {
        return Vec::new();
    };
    let mut cause = match fault {
        Fault::Unknown if name.purpose == Purpose::Root => Some(names::air_gap(name)),
        Fault::Unknown => None,
        _ => Some(names::word(lookups, name, &fault)),
    };
    let is_same = |own: &Finding, other: &&Finding| {
        other.id == own.id
            || (other.reason == own.reason && own.reason != Reason::ForwardedZoneFails)
    };
    cause = cause.map(|own| {
        known
            .iter()
            .find(|other| is_same(&own, other))
            .cloned()
            .unwrap_or(own)
    });
    let is_lottery = matches!(fault, Fault::UpstreamsDisagree { .. });
    let has_failed = is_lottery
        || name
            .by_cluster
            .is_some_and(|heard| !name.works() && heard.is_repeated());
    if name.purpose != Purpose::Host || !has_failed {
        return Vec::from_iter(cause);
    }
    let mut symptom = names::probe_name_fails(name, is_lottery);
    symptom.caused_by = cause.as_ref().map(|cause| cause.id.clone());
    cause.into_iter().chain([symptom]).collect()
}
