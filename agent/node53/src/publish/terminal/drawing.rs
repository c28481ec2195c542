//! The way from a pod to DNS, hop by hop, and a lost packet's way, link by link.

use node53_diagnose::report::{HopState, PacketKind, PacketTrace, Path, PathHop, TraceStep};
use node53_facts::Hop;

use crate::publish::terminal::page::{Page, Style, padded, width_of};

/// Nothing, unless a hop is broken.
pub fn write_break(page: &mut Page, path: &Path) {
    if path.hops.iter().any(|hop| hop.state == HopState::Broken) {
        write_all(page, path);
    }
}

pub fn write_all(page: &mut Page, path: &Path) {
    write_hops(page, path);
    let trace = path
        .traces
        .first()
        .filter(|_| path.hops.iter().any(|hop| hop.state == HopState::Broken));
    if let Some(trace) = trace {
        write_trace(page, trace);
    }
    if path.hops.iter().any(|hop| hop.state != HopState::Ok) {
        let seen = if trace.is_none() {
            ""
        } else {
            "   │ seen on this link"
        };
        page.line(&[]);
        page.line(&[(
            Style::Dim,
            &format!("  ──> answers   ✗ ends here   ··· not tested{seen}"),
        )]);
    }
}

fn write_hops(page: &mut Page, path: &Path) {
    let arrow = |hop: &PathHop| match hop.state {
        HopState::Ok => (Style::Green, " ──> "),
        HopState::Broken => (Style::Red, " ──✗ "),
        HopState::Unprobed => (Style::Dim, " ··· "),
    };
    let (trunk, branches): (Vec<&PathHop>, Vec<&PathHop>) = path
        .hops
        .iter()
        .partition(|hop| matches!(hop.hop, Hop::Service | Hop::Cache | Hop::Endpoint));
    let mut line = vec![(Style::Plain, "  pod")];
    line.extend(
        trunk
            .iter()
            .flat_map(|hop| [arrow(hop), (Style::Plain, hop.label.as_str())]),
    );
    let indent = " ".repeat(line.iter().map(|part| width_of(part.1)).sum());
    page.line(&[]);
    let longest = branches
        .iter()
        .map(|hop| width_of(arrow(hop).1) + width_of(&hop.label))
        .max();
    if indent.len() + longest.unwrap_or_default() > page.width() {
        page.line(&line[..1]);
        for (lead, hop) in trunk
            .iter()
            .map(|hop| ("  ", hop))
            .chain(branches.iter().map(|hop| ("      ", hop)))
        {
            page.line(&[(Style::Plain, lead), arrow(hop), (Style::Plain, &hop.label)]);
        }
        return;
    }
    for hop in &branches {
        line.extend([arrow(hop), (Style::Plain, hop.label.as_str())]);
        page.line(&std::mem::replace(
            &mut line,
            vec![(Style::Plain, indent.as_str())],
        ));
    }
    if branches.is_empty() {
        page.line(&line);
    }
}

fn write_trace(page: &mut Page, trace: &PacketTrace) {
    let sender = trace
        .pod
        .as_ref()
        .map_or("the node".to_owned(), |pod| format!("pod {pod}"));
    page.line(&[]);
    page.line(&[(
        Style::Plain,
        &format!("  {} {} from {sender}", trace.protocol, trace.target),
    )]);
    let width = trace
        .steps
        .iter()
        .map(|step| width_of(&site(step)))
        .max()
        .unwrap_or_default();
    let mut before: Option<&TraceStep> = None;
    for step in &trace.steps {
        let line = format!(
            "{} {:3} {}  {}",
            step.packet,
            step.direction,
            padded(&site(step), width),
            news(before, step)
        );
        page.line(&[(Style::Green, "    │ "), (Style::Plain, line.trim_end())]);
        before = Some(step);
    }
    page.line(&[(Style::Red, "    ✗ "), (Style::Bold, &trace.summary)]);
    if let Some(cause) = &trace.cause {
        page.line(&[(Style::Plain, &format!("      {cause}"))]);
    }
}

fn site(step: &TraceStep) -> String {
    step.pod
        .as_ref()
        .map_or(step.link.clone(), |pod| format!("{} of {pod}", step.link))
}

/// The addresses, where they differ from the link before. A client's port says nothing.
fn news(before: Option<&TraceStep>, step: &TraceStep) -> String {
    if before.is_some_and(|old| {
        (old.source, old.destination, &old.tunnel) == (step.source, step.destination, &step.tunnel)
    }) {
        return String::new();
    }
    match (&step.tunnel, step.packet) {
        (Some(tunnel), _) => format!("inside {tunnel}"),
        (None, PacketKind::Query) => format!("{} to {}", step.source.ip(), step.destination),
        (None, PacketKind::Reply) => format!("{} to {}", step.source, step.destination.ip()),
    }
}
