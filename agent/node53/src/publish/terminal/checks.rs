//! The end of a report: what kind of node it is, and how each check came out.

use node53_diagnose::report::{Check, Report, Rootless, Status};

use super::{
    Detail,
    page::{Page, Style, mark},
};

/// Whoever asks for so few checks wants what they found.
const FEW_CHECKS: usize = 2;

pub fn write(page: &mut Page, report: &Report, detail: Detail) {
    write_platform(page, report);
    let has_run = |check: &&Check| check.status != Status::Skipped;
    if detail == Detail::Verbose {
        report
            .checks
            .iter()
            .for_each(|check| write_one(page, report, check));
    } else if report.checks.iter().filter(has_run).count() <= FEW_CHECKS {
        report
            .checks
            .iter()
            .filter(has_run)
            .for_each(|check| write_one(page, report, check));
    } else {
        write_briefly(page, report);
    }
}

fn write_platform(page: &mut Page, report: &Report) {
    let node = &report.node;
    let Some(distribution) = node.distribution.filter(|_| node.member == Some(true)) else {
        return;
    };
    let rootless = match node.rootless {
        Rootless::Rootless => Some("rootless"),
        Rootless::Rootful => Some("not rootless"),
        Rootless::Mixed => Some("only partly rootless"),
        _ => None,
    };
    let kernel = node
        .kernel
        .as_ref()
        .map(|release| format!("Linux {release}"));
    let parts = [
        Some(distribution.layout().title),
        node.runtime.as_deref(),
        kernel.as_deref(),
        rootless,
    ];
    let parts: Vec<&str> = parts.into_iter().flatten().collect();
    page.line(&[(Style::Dim, &format!("  {}", parts.join(", ")))]);
}

fn names<'c>(checks: impl Iterator<Item = &'c Check>) -> String {
    Vec::from_iter(checks.map(|check| check.id.to_string())).join(", ")
}

/// The checks that warn or fail have their findings above.
fn write_briefly(page: &mut Page, report: &Report) {
    let with = |status| {
        report
            .checks
            .iter()
            .filter(move |check| check.status == status)
    };
    if with(Status::Ok).next().is_some() {
        page.line(&[
            mark(Status::Ok),
            (
                Style::Plain,
                &format!("checks passed: {}", names(with(Status::Ok))),
            ),
        ]);
    }
    let mut told: Vec<&str> = Vec::new();
    for cause in with(Status::Unknown).map(|check| check.summary.as_str()) {
        if told.contains(&cause) {
            continue;
        }
        told.push(cause);
        let checks = names(with(Status::Unknown).filter(|check| check.summary == cause));
        let cause = if cause == report.summary {
            String::new()
        } else {
            format!(": {cause}")
        };
        page.line(&[
            mark(Status::Unknown),
            (Style::Plain, &format!("no verdict from {checks}{cause}")),
        ]);
    }
    let unverified = Vec::from_iter(report.checks.iter().flat_map(unverified)).join("; ");
    if !unverified.is_empty() {
        page.line(&[(Style::Dim, &format!("  not verified: {unverified}"))]);
    }
}

/// Without each one's cause, which stands in brackets and is for the JSON.
fn unverified(check: &Check) -> impl Iterator<Item = &str> {
    let all = check
        .unverified
        .iter()
        .filter(|_| check.status != Status::Unknown);
    all.filter_map(|what| what.split(" (").next())
}

fn write_one(page: &mut Page, report: &Report, check: &Check) {
    let widths = report.checks.iter().map(|check| check.id.to_string().len());
    let width = widths.max().unwrap_or_default();
    let summary = match report
        .findings
        .iter()
        .find(|finding| finding.message == check.summary)
    {
        Some(finding) => format!("{}, above", finding.reason),
        None if check.summary == report.summary => "see above".to_owned(),
        None => check.summary.clone(),
    };
    page.line(&[
        mark(check.status),
        (Style::Plain, &format!("{:width$}  {summary}", check.id)),
    ]);
    for what in unverified(check) {
        page.line(&[(
            Style::Dim,
            &format!("  {:width$}  not verified: {what}", ""),
        )]);
    }
}
