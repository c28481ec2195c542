//! Words for the Corefile's lines that come before a name's own plugin.

use node53_facts::{Effect, Outcome, Override, text::list};

use crate::report::Evidence;

/// As evidence names a line.
pub fn place(file: &Option<String>, line: usize) -> String {
    format!("{}:{line}", file.as_deref().unwrap_or("Corefile"))
}

/// Each directive with its line.
pub fn lines(overrides: &[&Override]) -> String {
    list(overrides.iter().map(|own| {
        let file = own
            .file
            .as_ref()
            .map_or(String::new(), |file| format!(" of {file}"));
        format!("{} on line {}{file}", own.directive, own.line)
    }))
}

/// As a clause about `name`.
pub fn blame(overrides: &[&Override], name: &str) -> String {
    let lines = lines(overrides);
    match overrides {
        [only] if only.effect == Effect::TakesAll => {
            format!("the Corefile's {lines} takes every name of its zone, {name} too")
        }
        [only] if only.is_sure => format!("the Corefile's {lines} keeps {name} from resolving"),
        [_] => format!("the Corefile's {lines} is likely what keeps {name} from resolving"),
        _ => format!("one of the Corefile's {lines} likely keeps {name} from resolving"),
    }
}

/// As a clause that follows the line's directive.
pub fn effect(line: &Override) -> String {
    match &line.effect {
        Effect::TakesAll => "runs before kubernetes and forward, and has no fallthrough".to_owned(),
        &Effect::Answers(code) => {
            format!(
                "answers {} for the names that it matches",
                Outcome::Answered { code, records: 0 }
            )
        }
        Effect::Renames { to, .. } => format!("turns the name into {to}"),
        Effect::TakesSome => "can answer in place of kubernetes or forward".to_owned(),
        Effect::Denies => "turns away the queries that it matches".to_owned(),
        Effect::Hides => "limits what the kubernetes plugin serves".to_owned(),
        Effect::Unknown => "is unknown: CoreDNS 1.8 to 1.14 does not have it".to_owned(),
    }
}

pub fn evidence(overrides: &[&Override]) -> Vec<Evidence> {
    let lines = overrides.iter();
    lines
        .map(|own| {
            Evidence::observed(
                place(&own.file, own.line),
                format_args!("{} {}", own.directive, effect(own)),
            )
        })
        .collect()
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
