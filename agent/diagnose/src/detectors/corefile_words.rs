//! Words for the Corefile's lines that come before a name's own plugin.

use node53_facts::{Effect, Override, text::list};

use crate::report::Evidence;

/// As a clause about `name`.
pub fn blame(overrides: &[&Override], name: &str) -> String {
    let lines = list(
        overrides
            .iter()
            .map(|own| format!("{} on line {}", own.directive, own.line)),
    );
    match overrides {
        [only] if only.effect == Effect::TakesAll => {
            format!("the Corefile's {lines} takes every name of its zone, {name} too")
        }
        [_] => format!("the Corefile's {lines} is likely what keeps {name} from resolving"),
        _ => format!("one of the Corefile's {lines} likely keeps {name} from resolving"),
    }
}

pub fn evidence(overrides: &[&Override]) -> Vec<Evidence> {
    let describe = |own: &&Override| {
        let effect = match own.effect {
            Effect::TakesAll => "runs before kubernetes and forward, and has no fallthrough",
            Effect::TakesSome => "runs before kubernetes and forward, on the names that it matches",
            Effect::Denies => "turns away the queries that it matches",
            Effect::Hides => "limits what the kubernetes plugin serves",
        };
        Evidence::observed(
            format_args!("Corefile:{}", own.line),
            format_args!("{} {effect}", own.directive),
        )
    };
    overrides.iter().map(describe).collect()
}

pub fn remedy(overrides: &[&Override]) -> String {
    match overrides {
        [only] if only.effect == Effect::TakesAll => {
            format!("give {} a fallthrough, or a narrower zone", only.directive)
        }
        _ => format!(
            "correct {} in the Corefile",
            list(overrides.iter().map(|own| &own.directive))
        ),
    }
}
