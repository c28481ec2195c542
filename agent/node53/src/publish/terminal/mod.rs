//! The report for a person: the conclusion, the evidence, then what to do.

pub mod answer;
#[cfg(test)]
mod answer_tests;
mod drawing;
pub mod history;
pub mod page;
pub mod preview;
pub mod top;

use node53_diagnose::report::{Check, Finding, Fix, Report, Scope, Severity, Status};
use node53_facts::text::escaped;

use crate::publish::terminal::page::{Look, Page, Style, mark};

/// Status, reason and summary.
pub fn one_line(report: &Report) -> String {
    let reason = report
        .reason()
        .map_or(String::new(), |reason| format!(" {reason}"));
    escaped(format!("{}{reason}: {}", report.status(), report.summary))
}

pub fn render(report: &Report, look: Look) -> String {
    let mut page = Page::new(look);
    let verdict = match (report.status(), report.scope()) {
        (Status::Failing, Some(Scope::Cluster)) => {
            "cluster DNS is failing, and not through this node"
        }
        (Status::Failing, _) => "cluster DNS is failing",
        (Status::Warning, _) => "warning",
        (Status::Ok, _) => "ok",
        (Status::Unknown | Status::Skipped, _) => "could not tell",
    };
    page.line(&[
        (Style::Bold, &report.node_name),
        (Style::Plain, ": "),
        (mark(report.status()).0, verdict),
        (Style::Plain, ": "),
        (Style::Bold, &report.summary),
    ]);
    report
        .path
        .iter()
        .for_each(|path| drawing::write(&mut page, path));
    for finding in report
        .findings
        .iter()
        .filter(|finding| report.is_root(finding))
    {
        page.line(&[]);
        write_heading(&mut page, &report.summary, finding);
        if finding.severity() != Severity::Info {
            write_details(&mut page, &report.findings, finding);
        }
    }
    page.line(&[]);
    let node = &report.node;
    if let Some(distribution) = node.distribution.filter(|_| node.member == Some(true)) {
        let kernel = node
            .kernel
            .as_ref()
            .map(|release| format!("Linux {release}"));
        let parts: Vec<&str> = [
            Some(distribution.layout().title),
            node.runtime.as_deref(),
            kernel.as_deref(),
        ]
        .into_iter()
        .flatten()
        .collect();
        page.line(&[(Style::Dim, &format!("  {}", parts.join(", ")))]);
    }
    report
        .checks
        .iter()
        .for_each(|check| write_check(&mut page, report, check));
    let publishing = report
        .agent
        .as_ref()
        .and_then(|agent| agent.publish.last_error.as_ref());
    let records = report
        .agent
        .as_ref()
        .and_then(|agent| agent.records_error.as_ref());
    let notes = [
        records.map(|error| format!("the agent {error}")),
        publishing.map(|error| format!("not published on the Node: {error}")),
        report.hint.as_ref().map(|hint| format!("hint: {hint}")),
    ];
    for note in notes.iter().flatten() {
        page.line(&[]);
        page.line(&[(Style::Cyan, note)]);
    }
    page.text
}

fn write_heading(page: &mut Page, summary: &str, finding: &Finding) {
    let (style, sign) = if finding.counts() {
        mark(finding.severity().status())
    } else {
        (Style::Dim, "· ")
    };
    let state = match (finding.ignored, finding.pending, finding.severity()) {
        (true, ..) => "  (ignored)",
        (_, true, _) => "  (pending)",
        (.., Severity::Info) => "  (info)",
        _ => "",
    };
    page.line(&[
        (style, sign),
        (Style::Bold, &finding.reason.to_string()),
        (Style::Plain, "  "),
        (Style::Plain, &finding.subject),
        (Style::Dim, state),
    ]);
    if finding.message != summary {
        page.line(&[(Style::Plain, "    "), (Style::Plain, &finding.message)]);
    }
}

/// Its evidence, its symptoms among `findings`, and its fixes.
fn write_details(page: &mut Page, findings: &[Finding], finding: &Finding) {
    for evidence in &finding.evidence {
        page.line(&[
            (Style::Dim, &format!("    {}: ", evidence.source)),
            (Style::Plain, &evidence.value),
        ]);
    }
    let mut causes = vec![finding.id.as_str()];
    // Bounded, since a report from a socket could link its findings in a ring.
    for _ in 0..findings.len() {
        let is_new_symptom = |other: &&Finding| {
            other.caused_by().is_some_and(|id| causes.contains(&id))
                && !causes.contains(&other.id.as_str())
        };
        let Some(symptom) = findings
            .iter()
            .find(is_new_symptom)
            .filter(|_| finding.counts())
        else {
            break;
        };
        page.line(&[
            (Style::Dim, &format!("    and so {}: ", symptom.reason)),
            (Style::Plain, &symptom.message),
        ]);
        causes.push(&symptom.id);
    }
    for (index, fix) in finding.fixes.iter().enumerate() {
        write_fix(page, if index == 0 { "  fix: " } else { "  or: " }, fix);
    }
}

fn write_fix(page: &mut Page, lead: &str, fix: &Fix) {
    page.line(&[(Style::Cyan, lead), (Style::Plain, &fix.summary)]);
    if let Some(risk) = &fix.risk {
        page.line(&[(Style::Yellow, "    risk: "), (Style::Plain, risk)]);
    }
    fix.commands
        .iter()
        .for_each(|command| page.command((Style::Plain, "    "), Style::Bold, command));
    if let Some(words) = fix.needs_no_undo() {
        page.line(&[(Style::Dim, &format!("  {words}"))]);
    } else if !fix.undo.is_empty() {
        page.line(&[(Style::Cyan, "  undo:")]);
        fix.undo
            .iter()
            .for_each(|command| page.command((Style::Plain, "    "), Style::Dim, command));
    }
}

fn write_check(page: &mut Page, report: &Report, check: &Check) {
    let width = report
        .checks
        .iter()
        .map(|check| check.id.to_string().len())
        .max()
        .unwrap_or_default();
    // A finding's message stands above already.
    let summary = match report
        .findings
        .iter()
        .find(|finding| finding.message == check.summary)
    {
        Some(finding) => format!("{}, above", finding.reason),
        None => check.summary.clone(),
    };
    page.line(&[
        mark(check.status),
        (Style::Plain, &format!("{:width$}  {summary}", check.id)),
    ]);
    for unverified in check
        .unverified
        .iter()
        .filter(|_| check.status != Status::Unknown)
    {
        // The cause, in brackets, is for the JSON.
        let what = unverified.split(" (").next().unwrap_or(unverified);
        page.line(&[(
            Style::Dim,
            &format!("  {:width$}  not verified: {what}", ""),
        )]);
    }
}
