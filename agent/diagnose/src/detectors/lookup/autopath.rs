//! An `autopath` whose block cannot resolve the names that it tries.

use super::names::in_corefile;
use crate::{
    detectors::corefile_words,
    hypothesis::{Effect, Hypothesis},
    model::{Model, lookup::Lookups},
    report::Reason,
};

/// In the block for every name, a missing `forward` shows in the lookups themselves.
pub fn detect(model: &Model) -> Option<Hypothesis> {
    let lookups = Lookups::new(model);
    let blocks = lookups
        .forwarding
        .as_ref()
        .filter(|own| !own.corefile.incomplete)?
        .corefile
        .reachable_blocks();
    let mut narrow = blocks.filter(|(zone, _)| *zone != "." && lookups.is_in_cluster(zone));
    let (zone, line) = narrow.find_map(|(zone, block)| {
        Some((
            zone,
            block
                .overrides
                .iter()
                .find(|own| own.directive == "autopath")?,
        ))
    })?;
    let message = format!(
        "the Corefile's {} tries a pod's whole search list in the block for {zone}, which has no forward, so short names outside the cluster get SERVFAIL",
        corefile_words::lines(&[line])
    );
    Some(
        Hypothesis::new(
            Reason::CorefileForwardMissing,
            format_args!("zone/{zone}"),
            message,
        )
        .breaks([Effect::Errors])
        .in_cluster()
        .observed(corefile_words::place(&line.file, line.line), "autopath")
        .inferred(
            "who is affected",
            "musl gives up at that error; glibc and Go go on to the next name",
        )
        .fix(in_corefile(
            &lookups,
            format_args!("add a forward to the block for {zone}, or remove autopath"),
        )),
    )
}
