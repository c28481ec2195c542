//! The lines of a Corefile's block that can have given a name its bad answer.

use node53_facts::{
    Effect, NOERROR, NXDOMAIN, Outcome, Override, REFUSED, ServerBlock, text::is_in_zone,
};

/// A line that is sure to take the name stands alone.
pub fn overrides_behind<'a>(
    block: &'a ServerBlock,
    name: &str,
    answer: &Outcome,
) -> Vec<&'a Override> {
    let code = match answer {
        Outcome::Answered { code, .. } => *code,
        Outcome::NoAddress => NOERROR,
        // A rewrite that does not put the name back.
        Outcome::BadReply(_) => {
            return block
                .overrides
                .iter()
                .filter(|own| own.directive == "rewrite")
                .collect();
        }
        _ => return Vec::new(),
    };
    let holds_name = |own: &&Override| {
        own.zones.is_empty() || own.zones.iter().any(|zone| is_in_zone(name, zone))
    };
    let fits = |own: &&Override| match own.effect {
        Effect::TakesAll => true,
        Effect::TakesSome => [NOERROR, NXDOMAIN].contains(&code),
        Effect::Denies => [NOERROR, REFUSED].contains(&code),
        Effect::Hides => {
            code == NXDOMAIN
                && block
                    .cluster_zones
                    .iter()
                    .any(|zone| is_in_zone(name, zone))
        }
    };
    let mut found: Vec<&Override> = block
        .overrides
        .iter()
        .filter(holds_name)
        .filter(fits)
        .collect();
    if found.iter().any(|own| own.effect == Effect::TakesAll) {
        // An acl runs before it.
        found.retain(|own| matches!(own.effect, Effect::TakesAll | Effect::Denies));
    }
    found
}
