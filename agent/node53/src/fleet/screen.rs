//! The fleet on one screen.

use jiff::Timestamp;
use node53_facts::text::{count, list, span, thousands};

use super::{
    group::Group,
    member::{Agent, Member},
    overview::Overview,
};
use crate::publish::terminal::page::{Look, Page, Style, mark};

const UNREACHED_SHOWN: usize = 2;

pub struct Screen {
    pub look: Look,
    pub height: usize,
    /// Leave nothing out, however long it gets.
    pub all: bool,
    /// For the verdicts' ages; `None` for a view that is printed again whenever it changes.
    pub now: Option<Timestamp>,
}

pub fn render(overview: &Overview, screen: &Screen) -> String {
    if screen.all {
        let mut page = summarise(
            overview,
            Page::new(screen.look),
            screen.now,
            usize::MAX,
            usize::MAX,
        );
        write_nodes(&mut page, overview, screen.now);
        return page.text;
    }
    let with = |(groups, oddities)| {
        summarise(
            overview,
            Page::cutting(screen.look),
            screen.now,
            groups,
            oddities,
        )
    };
    let (most, few) = (overview.groups.len().min(screen.height), screen.height / 12);
    let sizes =
        std::iter::once((most, usize::MAX)).chain((2..=most).rev().map(|groups| (groups, few)));
    sizes
        .map(with)
        .find(|page| page.height() < screen.height)
        .unwrap_or_else(|| with((1, few)))
        .text
}

/// Only the first `groups` causes and `oddities` settings are spelled out.
fn summarise(
    overview: &Overview,
    mut page: Page,
    now: Option<Timestamp>,
    groups: usize,
    oddities: usize,
) -> Page {
    let present = overview
        .counts
        .by_status()
        .into_iter()
        .filter(|&(_, nodes)| nodes > 0);
    let counts: Vec<_> = present
        .map(|(status, nodes)| (mark(status), format!("{} {status}  ", thousands(nodes))))
        .collect();
    let title = format!(
        "{}: {}  ",
        overview.context,
        count(overview.counts.total, "node")
    );
    let mut headline = vec![(Style::Bold, title.as_str())];
    headline.extend(
        counts
            .iter()
            .flat_map(|(mark, text)| [*mark, (Style::Plain, text.as_str())]),
    );
    headline
        .last_mut()
        .into_iter()
        .for_each(|part| part.1 = part.1.trim_end());
    let reporting = overview
        .nodes
        .iter()
        .filter(|own| own.agent == Agent::Reporting);
    let age = ages(reporting, now).map(|age| format!("  checked {age} ago"));
    headline.extend(age.as_deref().map(|age| (Style::Dim, age)));
    page.line(&headline);
    if overview.counts.not_ready > 0 {
        let names = list(
            overview
                .nodes
                .iter()
                .filter(|own| !own.ready)
                .take(3)
                .map(|own| own.name.as_str()),
        );
        let others = if overview.counts.not_ready > 3 {
            ", among others"
        } else {
            ""
        };
        let number = count(overview.counts.not_ready, "node");
        page.line(&[
            (Style::Yellow, "NotReady"),
            (Style::Plain, &format!("  {number}: {names}{others}")),
        ]);
    }

    if !overview.unreached.is_empty() || !overview.dns_workload.is_empty() {
        page.line(&[]);
    }
    for obstacle in &overview.dns_workload {
        page.paragraph((Style::Plain, "  "), &obstacle.message);
        obstacle
            .command
            .iter()
            .for_each(|command| page.command((Style::Cyan, "    fix: "), Style::Plain, command));
    }
    for unreached in overview.unreached.iter().take(if groups == usize::MAX {
        groups
    } else {
        UNREACHED_SHOWN
    }) {
        page.paragraph((Style::Plain, "  "), &unreached.to_string());
    }

    let (causes, silent): (Vec<&Group>, Vec<&Group>) = overview
        .groups
        .iter()
        .partition(|group| group.agent == Agent::Reporting);
    let (shown, rest) = causes.split_at(groups.min(causes.len()));
    for group in shown {
        page.line(&[]);
        write_heading(&mut page, group);
        write_example(&mut page, group, now);
        page.paragraph((Style::Cyan, "    fix: "), group.fix);
        write_command(&mut page, group);
    }
    if !rest.is_empty() {
        let nodes = count(rest.iter().map(|group| group.nodes.len()).sum(), "node");
        let (lead, reasons) = (
            count(rest.len(), "more cause"),
            list(rest.iter().map(|group| group.reason)),
        );
        page.line(&[]);
        page.line(&[(
            Style::Dim,
            &format!("  {lead} on {nodes}, which --all shows: {reasons}"),
        )]);
    }
    if !silent.is_empty() {
        page.line(&[]);
    }
    for group in silent {
        write_heading(&mut page, group);
        match group.agent {
            Agent::Unreadable => write_example(&mut page, group, now),
            _ => page.line(&[(Style::Cyan, "    fix: "), (Style::Plain, group.fix)]),
        }
        write_command(&mut page, group);
    }
    if !overview.odd_ones_out.is_empty() {
        page.line(&[]);
        page.line(&[(Style::Bold, "Odd ones out")]);
    }
    for oddity in overview.odd_ones_out.iter().take(oddities) {
        page.line(&[(Style::Plain, &format!("    {oddity}"))]);
    }
    if let Some(rest) = overview
        .odd_ones_out
        .get(oddities..)
        .filter(|rest| !rest.is_empty())
    {
        let settings = list(rest.iter().map(|oddity| oddity.setting));
        page.line(&[(
            Style::Dim,
            &format!("    {} more, which --all shows: {settings}", rest.len()),
        )]);
    }
    page
}

fn write_heading(page: &mut Page, group: &Group) {
    let remark = group
        .remark()
        .map_or(String::new(), |remark| format!(", {remark}"));
    let nodes = format!(
        "  {}{remark}: {}",
        count(group.nodes.len(), "node"),
        list(group.nodes.iter().take(3).map(ToString::to_string).chain(
            (group.nodes.len() > 3).then(|| format!("{} more", thousands(group.nodes.len() - 3))),
        ))
    );
    page.line(&[
        mark(group.status),
        (Style::Bold, group.reason),
        (Style::Plain, &nodes),
    ]);
}

fn write_command(page: &mut Page, group: &Group) {
    group
        .evidence_command
        .iter()
        .for_each(|command| page.command((Style::Cyan, "    evidence: "), Style::Bold, command));
}

/// "12s", or "12s to 9m".
fn ages<'a>(
    members: impl IntoIterator<Item = &'a Member>,
    now: Option<Timestamp>,
) -> Option<String> {
    let ages: Vec<_> = members
        .into_iter()
        .filter_map(|own| own.age(now?))
        .collect();
    let (least, most) = (span(*ages.iter().min()?), span(*ages.iter().max()?));
    Some(if least == most {
        least
    } else {
        format!("{least} to {most}")
    })
}

fn write_example(page: &mut Page, group: &Group, now: Option<Timestamp>) {
    let age = ages([group.members[0]], now).map_or(String::new(), |age| format!(", {age} ago"));
    if !group.summary.is_empty() {
        // Wrapped, since a summary often ends with the rule or the file.
        page.paragraph(
            (Style::Dim, &format!("    {}{age}: ", group.nodes[0])),
            group.summary,
        );
    }
}

fn write_nodes(page: &mut Page, overview: &Overview, now: Option<Timestamp>) {
    let mut rows = vec![(
        Style::Bold,
        ["NODE", "STATUS", "REASON", "SCOPE", "AGE", "SUMMARY"].map(str::to_owned),
    )];
    rows.extend(overview.nodes.iter().map(|member| {
        let cells = [
            member.name.clone(),
            member.status.to_string(),
            member.cause().unwrap_or("-").to_owned(),
            member
                .scope
                .map_or("-".to_owned(), |scope| scope.to_string()),
            ages([member], now).unwrap_or("-".to_owned()),
            (!member.ready)
                .then_some("NotReady")
                .into_iter()
                .chain(member.summary.as_deref())
                .collect::<Vec<_>>()
                .join("; "),
        ];
        (
            if member.cause().is_some() {
                mark(member.status).0
            } else {
                Style::Plain
            },
            cells,
        )
    }));
    page.line(&[]);
    page.table("", &rows);
}
