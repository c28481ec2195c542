//! The reference page of reasons.

use node53_diagnose::report::{CATALOGUE, CheckId, Entry};

use crate::examples::{self, Example};

const INTRODUCTION: &str = "# Reasons

<!-- Generated from the catalogue and tests/goldens by `cargo run --example generate`. -->

`node53 explain REASON` prints a reason's entry, and `node53 explain 'ERROR TEXT'` finds the \
                            reasons for a message from
a log or an event. In an error text, `...` stands for a part that varies. The same text can have \
                            other causes.

Each example is the start of a finding from a recorded node. For the whole report with its fixes, \
                            run
`node53 check --from tests/goldens/NAME/snapshot.json` in a checkout. In those named `edited-*`, \
                            some facts were edited
because the test lab cannot produce them. `why.txt.snap` holds the output of `node53 why` for \
                            simulated pods, and
`preview.txt.snap` that of `node53 preview`.
";

pub fn page() -> String {
    let (mut page, examples) = (INTRODUCTION.to_owned(), examples::by_reason());
    for check in CheckId::all().iter().copied().map(Some).chain([None]) {
        page += &check.map_or("\n## Any check\n".to_owned(), |check| {
            format!("\n## `{check}`: {}\n", check.question())
        });
        for entry in CATALOGUE.iter().filter(|entry| entry.check == check) {
            page += &section(entry, examples.get(&entry.reason.to_string()));
        }
    }
    page
}

fn section(entry: &Entry, example: Option<&Example>) -> String {
    let mut text = format!("\n### {}\n\n{}\n\n", entry.reason, entry.meaning);
    text.extend(
        entry
            .error_texts
            .iter()
            .map(|error| format!("- Error text ({}): `{}`\n", error.source, error.text)),
    );
    text += &format!("- Detected: {}\n- Fix: {}\n", entry.detection, entry.fix);
    if let Some(example) = example {
        text += &format!(
            "\nExample, from `{}`:\n\n```text\n{}\n```\n",
            example.golden,
            example.lines.join("\n")
        );
    }
    text
}
