//! `preview` for a person: the conclusion, each finding at its line, then what was not verified.

use node53_diagnose::report::{Preview, Severity, Status};
use node53_facts::text::count;

use super::{
    Detail,
    finding::{write_details, write_heading},
    page::{Look, Page, Style, mark},
};

pub fn render(preview: &Preview, look: Look) -> String {
    let mut page = Page::new(look);
    let verdict = match preview.status {
        Status::Failing => "this would break DNS",
        Status::Warning => "warning",
        Status::Ok => "ok",
        Status::Unknown | Status::Skipped => "could not tell",
    };
    page.line(&[
        (mark(preview.status).0, verdict),
        (Style::Plain, ": "),
        (Style::Bold, &preview.summary),
    ]);
    for finding in &preview.findings {
        page.line(&[]);
        let in_summary = preview
            .summary
            .strip_prefix(&format!("{}: ", finding.subject));
        write_heading(&mut page, in_summary.unwrap_or_default(), finding);
        if finding.severity() != Severity::Info {
            write_details(&mut page, &[], finding, "a node", Detail::Verbose);
        }
    }
    page.line(&[]);
    for what in &preview.unverified {
        page.line(&[(Style::Dim, &format!("  not verified: {what}"))]);
    }
    let basis = match &preview.context {
        Some(context) => format!("against {context}"),
        None => "without a cluster".to_owned(),
    };
    let passed_over = match preview.passed_over {
        0 => String::new(),
        others => format!(", and passed over {}", count(others, "other")),
    };
    page.line(&[(
        Style::Dim,
        &format!(
            "  judged {} {basis}{passed_over}",
            count(preview.judged, "document")
        ),
    )]);
    page.text
}
