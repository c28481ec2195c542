//! An example of each reason, from the stored reports in `tests/goldens`.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::Value;

const EVIDENCE_LINES: usize = 3;
/// The answers of `why` and of `preview`, as text.
const ANSWERS: [&str; 2] = ["why.txt.snap", "preview.txt.snap"];

pub struct Example {
    reason: String,
    pub golden: String,
    pub lines: Vec<String>,
    is_headline: bool,
}

impl Example {
    /// The lowest is taken. A fault in its usual form is named after its reason, or more briefly
    /// than its variants.
    fn rank(&self) -> impl Ord + use<> {
        let name = &self.golden;
        let is_namesake = name.replace('-', "").eq_ignore_ascii_case(&self.reason);
        (
            ANSWERS.iter().position(|own| own == name),
            !self.is_headline,
            !is_namesake,
            name.starts_with("edited-"),
            name.len(),
            name.clone(),
        )
    }
}

pub fn by_reason() -> BTreeMap<String, Example> {
    let goldens = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/goldens");
    let read = |path: &str| {
        fs::read_to_string(goldens.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    };
    let mut all: Vec<Example> = ANSWERS
        .iter()
        .flat_map(|name| in_answers(name, without_header(&read(name))))
        .collect();
    for (name, _) in read("verdicts.tsv")
        .lines()
        .filter_map(|line| line.split_once('\t'))
    {
        all.extend(in_report(
            name,
            &serde_json::from_str(without_header(&read(&format!("{name}/report.json.snap"))))
                .expect(name),
        ));
    }
    all.sort_by_cached_key(Example::rank);
    let mut best = BTreeMap::new();
    for example in all {
        best.entry(example.reason.clone()).or_insert(example);
    }
    best
}

fn without_header(snap: &str) -> &str {
    snap.split_once("\n---\n")
        .map_or(snap, |(_, content)| content)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn in_report(golden: &str, report: &Value) -> Vec<Example> {
    let example = |reason: &Value, lines| Example {
        reason: text(reason).to_owned(),
        golden: golden.to_owned(),
        lines,
        is_headline: *reason == report["reason"],
    };
    // This verdict has no finding.
    if report["status"] == "unknown" {
        let line = format!(
            "{}: could not tell: {}",
            text(&report["nodeName"]),
            text(&report["summary"])
        );
        return vec![example(&report["reason"], vec![line])];
    }
    let findings = report["findings"].as_array().into_iter().flatten();
    findings
        .map(|finding| example(&finding["reason"], lines_of(finding)))
        .collect()
}

fn lines_of(finding: &Value) -> Vec<String> {
    let mut lines = vec![
        format!(
            "{}  {}",
            text(&finding["reason"]),
            text(&finding["subject"])
        ),
        format!("    {}", text(&finding["message"])),
    ];
    let evidence = finding["evidence"]
        .as_array()
        .into_iter()
        .flatten()
        .take(EVIDENCE_LINES);
    lines.extend(
        evidence.map(|item| format!("    {}: {}", text(&item["source"]), text(&item["value"]))),
    );
    lines
}

/// Each answer is a headline and then indented lines, among which a finding starts with its mark.
fn in_answers(golden: &str, answers: &str) -> Vec<Example> {
    let (lines, mut headline, mut examples) = (Vec::from_iter(answers.lines()), "", Vec::new());
    for (at, line) in lines.iter().enumerate() {
        if let Some(heading) = line.strip_prefix(['✗', '!', '·']).map(str::trim_start) {
            let evidence = lines[at + 1..]
                .iter()
                .take_while(|line| line.starts_with("    "))
                .take(EVIDENCE_LINES);
            examples.push(Example {
                reason: heading.split(' ').next().unwrap_or_default().to_owned(),
                golden: golden.to_owned(),
                lines: [headline, heading]
                    .into_iter()
                    .chain(evidence.copied())
                    .map(str::to_owned)
                    .collect(),
                is_headline: true,
            });
        } else if let Some((reason, _)) = line
            .strip_prefix("    and so ")
            .and_then(|rest| rest.split_once(':'))
        {
            let lines = vec![headline.to_owned(), (*line).to_owned()];
            examples.push(Example {
                reason: reason.to_owned(),
                golden: golden.to_owned(),
                lines,
                is_headline: false,
            });
        } else if line.starts_with(char::is_alphanumeric) {
            headline = line;
        }
    }
    examples
}
