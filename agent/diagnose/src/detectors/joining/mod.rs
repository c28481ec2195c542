//! What would break cluster DNS on a host that has not joined. What its installer will put right is
//! left out.

pub mod firewall;
pub mod forwarding;
pub mod names;
pub mod upstreams;

use node53_facts::Hop;

use crate::model::{Model, lookup::Lookups};

/// What no check could try on this host, in a few words each.
pub fn untested(model: &Model) -> Vec<&'static str> {
    let facts = model.facts;
    let lookups = Lookups::new(model);
    let mut asked = lookups.required_before_joining();
    asked.retain(|name| !name.responses.is_empty());
    let gaps = [
        ("a pod's query", true),
        ("a CNI", model.cni.is_none()),
        ("a container runtime", facts.runtime.get().is_none()),
        ("forwarding", !model.is_about_to_join()),
        (
            "the firewall",
            facts
                .rules
                .get()
                .is_none_or(|rules| !rules.unread.is_empty()),
        ),
        (
            "the nameservers",
            model.probes(Hop::NodeResolver).next().is_none(),
        ),
        ("some of probe-names", asked.len() < facts.probe_names.len()),
    ];
    gaps.into_iter()
        .filter(|&(_, is_gap)| is_gap)
        .map(|(what, _)| what)
        .collect()
}
