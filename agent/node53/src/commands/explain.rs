use node53_diagnose::report::{CATALOGUE, CheckId, Entry, Reason};

use super::{look, print, print_json};
use crate::cli::{Explain, Format, Topic};

pub fn run(options: &Explain) -> u8 {
    match (&options.topic, options.output) {
        (Some(Topic::Reason(reason)), Format::Json) => print_json(reason.entry()),
        (Some(Topic::Reason(reason)), Format::Text) => print(&look().wrapped(&one(reason.entry()))),
        (Some(Topic::Error(reasons)), Format::Json) => print_json(
            &reasons
                .iter()
                .map(|reason| reason.entry())
                .collect::<Vec<_>>(),
        ),
        (Some(Topic::Error(reasons)), Format::Text) => print(&look().wrapped(&candidates(reasons))),
        (None, Format::Json) => print_json(&CATALOGUE),
        (None, Format::Text) => print(&look().wrapped(&all())),
    }
}

fn one(entry: &Entry) -> String {
    let check = entry
        .check
        .map_or(String::new(), |check| format!(" (check {check})"));
    let mut text = format!("{}{check}\n\n{}\n\n", entry.reason, entry.meaning);
    if !entry.error_texts.is_empty() {
        text += "Error text:\n";
        text.extend(
            entry
                .error_texts
                .iter()
                .map(|error| format!("  {}: {}\n", error.source, error.text)),
        );
        text += "\n";
    }
    text + &format!("Detected: {}\n\nFix: {}\n", entry.detection, entry.fix)
}

fn candidates(reasons: &[Reason]) -> String {
    let found = match reasons {
        [only] => one(only.entry()),
        several => several
            .iter()
            .map(|reason| summary(reason.entry()))
            .collect(),
    };
    format!(
        "{found}\nAn error text can have other causes. To find the real one, run `node53 why \
         NAMESPACE/POD NAME` for a program's failed lookup, or else `node53 check` on the node.\n"
    )
}

fn all() -> String {
    let mut text = String::new();
    for check in CheckId::all().iter().copied().map(Some).chain([None]) {
        text += &check.map_or("any check\n".to_owned(), |check| {
            format!("{check}: {}\n", check.question())
        });
        for entry in CATALOGUE.iter().filter(|entry| entry.check == check) {
            text += &format!("  {}", summary(entry));
        }
    }
    text
}

fn summary(entry: &Entry) -> String {
    let first_sentence = entry
        .meaning
        .split_inclusive(". ")
        .next()
        .unwrap_or_default()
        .trim_end();
    format!("{:<28} {first_sentence}\n", entry.reason)
}
