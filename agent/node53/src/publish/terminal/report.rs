//! A node's report.

use node53_diagnose::report::{CheckId, Finding, Impact, Report, Scope, Severity, Status};
use node53_facts::text::{escaped, list};

use super::{
    Detail, checks, drawing,
    finding::{write_details, write_heading},
    page::{Look, Page, Style, mark},
};

/// Status, reason and summary.
pub fn one_line(report: &Report) -> String {
    let reason = report
        .reason()
        .map_or(String::new(), |reason| format!(" {reason}"));
    escaped(format!("{}{reason}: {}", report.status(), report.summary))
}

pub fn render(report: &Report, look: Look, detail: Detail) -> String {
    let mut page = Page::new(look);
    let findings = report.findings.iter();
    let roots: Vec<&Finding> = findings.filter(|finding| report.is_root(finding)).collect();
    write_headline(&mut page, report, &roots);
    if let Some(path) = &report.path {
        match detail {
            Detail::Verbose => drawing::write_all(&mut page, path),
            Detail::Brief if roots.first().is_some_and(|root| lacks_a_cause(root)) => {
                drawing::write_break(&mut page, path);
            }
            Detail::Brief => {}
        }
    }
    for finding in roots {
        page.line(&[]);
        write_heading(&mut page, &report.summary, finding);
        if finding.severity() != Severity::Info || detail == Detail::Verbose {
            write_details(
                &mut page,
                &report.findings,
                finding,
                &report.node_name,
                detail,
            );
        }
    }
    page.line(&[]);
    checks::write(&mut page, report, detail);
    write_notes(&mut page, report);
    page.text
}

/// Where node53 can name no more than a place, the drawing shows that place best.
fn lacks_a_cause(root: &Finding) -> bool {
    use node53_diagnose::report::Reason::{DataPlaneDrops, PacketDropped};
    root.counts()
        && (root.check == CheckId::Path || [PacketDropped, DataPlaneDrops].contains(&root.reason))
}

fn write_headline(page: &mut Page, report: &Report, roots: &[&Finding]) {
    let status = report.status();
    let mut causes = roots
        .iter()
        .filter(|root| root.counts() && root.severity().status() == status);
    let first = causes.next();
    let others: Vec<&&Finding> = causes.collect();
    let who = match status {
        Status::Failing => who_fails(report, first.and_then(|root| root.impact())),
        Status::Warning => "warning: ".to_owned(),
        Status::Ok => "ok: ".to_owned(),
        Status::Unknown | Status::Skipped => "could not tell: ".to_owned(),
    };
    let reasons = list(others.iter().map(|root| match first {
        Some(first) if first.reason == root.reason => format!("{} {}", root.reason, root.subject),
        _ => root.reason.to_string(),
    }));
    let more = match others.len() {
        0 => String::new(),
        1 => format!("; there is a second cause too, {reasons}"),
        many => format!("; there are {many} more causes too: {reasons}"),
    };
    page.line(&[
        (Style::Bold, &report.node_name),
        (Style::Plain, ": "),
        (mark(status).0, &who),
        (
            if who.is_empty() {
                mark(status).0
            } else {
                Style::Bold
            },
            &report.summary,
        ),
        (mark(status).0, &more),
    ]);
}

/// Empty where the summary begins by saying so itself.
fn who_fails(report: &Report, impact: Option<Impact>) -> String {
    let is_said = ["pods ", "no pod ", "no new pod "]
        .iter()
        .any(|start| report.summary.starts_with(start));
    let who = match impact {
        Some(Impact::Lookups) | None => "pods cannot resolve",
        Some(Impact::MostQueries) => "most lookups fail",
        Some(Impact::OutsideNames) => "pods cannot resolve outside names",
        Some(Impact::RequiredName) => "pods cannot resolve a name in probe-names",
        Some(Impact::NewPods) => "new pods cannot start or get a network",
    };
    match (is_said, report.scope() == Some(Scope::Cluster)) {
        (true, true) => "this node is not the cause: ".to_owned(),
        (true, false) => String::new(),
        (false, true) => format!("{who}, and this node is not the cause: "),
        (false, false) => format!("{who}: "),
    }
}

fn write_notes(page: &mut Page, report: &Report) {
    let agent = report.agent.as_ref();
    let publishing = agent.and_then(|agent| agent.publish.last_error.as_ref());
    let records = agent.and_then(|agent| agent.records_error.as_ref());
    let notes = [
        records.map(|error| format!("the agent {error}")),
        publishing.map(|error| format!("not published on the Node: {error}")),
        report.hint.as_ref().map(|hint| format!("hint: {hint}")),
    ];
    for note in notes.iter().flatten() {
        page.line(&[]);
        page.line(&[(Style::Cyan, note)]);
    }
}
