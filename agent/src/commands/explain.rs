use super::{look, print, print_json};
use crate::{
    cli::{Explain, Format},
    report::{CATALOGUE, Entry},
};

pub fn run(options: &Explain) -> u8 {
    match (options.reason, options.output) {
        (Some(reason), Format::Json) => print_json(reason.entry()),
        (Some(reason), Format::Text) => print(&look().wrapped(&one(reason.entry()))),
        (None, Format::Json) => print_json(&CATALOGUE),
        (None, Format::Text) => print(&look().wrapped(&all())),
    }
}

fn one(entry: &Entry) -> String {
    let check = entry.check.map_or(String::new(), |check| format!(" (check {check})"));
    format!("{}{check}\n\n{}\n\nDetected: {}\n\nFix: {}\n", entry.reason, entry.meaning, entry.detection, entry.fix)
}

fn all() -> String {
    let mut text = String::new();
    for check in crate::report::CheckId::all().iter().copied().map(Some).chain([None]) {
        text += &check.map_or("any check\n".to_owned(), |check| format!("{check}: {}\n", check.question()));
        for entry in CATALOGUE.iter().filter(|entry| entry.check == check) {
            let first_sentence = entry.meaning.split_inclusive(". ").next().unwrap_or_default().trim_end();
            text += &format!("  {:<28} {first_sentence}\n", entry.reason);
        }
    }
    text
}
