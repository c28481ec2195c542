//! The rollout for a person.

use node53_diagnose::report::{Rootless, Status};
use node53_facts::text::{count, list};

use super::{
    canary::Canary,
    stock::Stock,
    survey::{Standing, Survey},
};
use crate::{
    fleet::member::Agent,
    publish::terminal::page::{Look, Page, Style, mark},
};

pub fn render_survey(survey: &Survey, look: Look) -> String {
    let mut page = Page::new(look);
    write_standings(&mut page, "", &survey.nodes);
    let rootless = survey
        .nodes
        .iter()
        .filter(|node| node.rootless == Rootless::Rootless)
        .count();
    let disagreeing = survey
        .nodes
        .iter()
        .filter(|node| !node.disagreements.is_empty())
        .count();
    let total = count(survey.nodes.len(), "node");
    page.line(&[]);
    page.line(&[(
        Style::Plain,
        &format!(
            "{total}: {rootless} rootless, {disagreeing} with a disagreement. The key is {}.",
            survey.key
        ),
    )]);
    page.line(&[(
        Style::Dim,
        "Before you taint a node, take stock with `node53 rootless NODE`.",
    )]);
    page.text
}

fn write_standings(page: &mut Page, indent: &str, nodes: &[Standing]) {
    let mut rows = vec![(
        Style::Bold,
        [
            "NODE",
            "KUBELET",
            "IN-USER-NS",
            "AGENT",
            "LABEL",
            "TAINT",
            "",
        ]
        .map(str::to_owned),
    )];
    rows.extend(nodes.iter().map(|node| {
        let or_dash = |value: &Option<String>| value.clone().unwrap_or_else(|| "-".to_owned());
        let verdict = match node.agent {
            Agent::Reporting => node.rootless.to_string(),
            Agent::Stale => "unknown (stale)".to_owned(),
            Agent::Unreadable => "unknown (unreadable)".to_owned(),
            Agent::Missing | Agent::Unsupported => "unknown (no agent)".to_owned(),
        };
        let (style, sign) = if node.disagreements.is_empty() {
            (Style::Plain, "")
        } else {
            mark(Status::Warning)
        };
        let cells = [
            node.name.clone(),
            node.kubelet_version.clone(),
            node.running_in_user_namespace.clone(),
            verdict,
            or_dash(&node.label),
            or_dash(&node.taint),
            format!("{sign}{}", node.disagreements.join("; ")),
        ];
        (style, cells)
    }));
    page.table(indent, &rows);
}

pub fn render_stock(stock: &Stock, look: Look) -> String {
    let mut page = Page::new(look);
    let (status, verdict) = if stock.verified {
        (Status::Ok, "is rootless")
    } else {
        (Status::Failing, "is not verified as rootless")
    };
    page.line(&[
        mark(status),
        (Style::Bold, &format!("{} {verdict}", stock.node.name)),
    ]);
    write_standings(&mut page, "    ", std::slice::from_ref(&stock.node));

    let workloads = stock
        .may_need_root
        .iter()
        .map(|workload| format!("{}: {}", workload.pod, workload.needs.join("; ")));
    let unverified = stock
        .unverified
        .iter()
        .map(|cause| format!("not verified: {cause}"));
    write_section(
        &mut page,
        "Pods that may need real root",
        &workloads.chain(unverified).collect::<Vec<_>>(),
    );
    write_section(
        &mut page,
        "DaemonSets that the taint would keep out, once their pods are replaced",
        &stock.daemon_sets_kept_out,
    );
    write_section(
        &mut page,
        "Pods with hostUsers: false, which does not make a node rootless",
        &stock.user_namespace_pods,
    );
    write_canary(&mut page, &stock.canary);

    let is_left = |index: usize| stock.commands_left.contains(&stock.commands[index]);
    let advice = match (is_left(0), is_left(1)) {
        _ if stock.dns_verdict.is_some() && (stock.verified || stock.commands_left.is_empty()) => {
            "See to its DNS first: `node53 check NODE` inspects it."
        }
        (false, false) if stock.canary.dns_answers == Some(false) => {
            "It has the label and the taint, and its pods have no DNS."
        }
        (false, false) => "It has the label and the taint: no step is left.",
        _ if !stock.verified => "Only once the agent says rootless:",
        (true, true) => "Label it first. Taint it once the lists above hold nothing that it needs.",
        (true, false) => "It has the taint, and lacks the label.",
        (false, true) => {
            "It has the label. Taint it once the lists above hold nothing that it needs."
        }
    };
    page.line(&[]);
    if let Some(verdict) = &stock.dns_verdict {
        page.line(&[
            mark(Status::Warning),
            (Style::Plain, &format!("its DNS is {verdict}")),
        ]);
    }
    page.line(&[(Style::Cyan, advice)]);
    let lead = if stock.verified { "    " } else { "    # " };
    stock
        .commands_left
        .iter()
        .for_each(|command| page.command((Style::Plain, lead), Style::Bold, command));
    page.text
}

fn write_section(page: &mut Page, title: &str, lines: &[String]) {
    page.line(&[]);
    page.line(&[(Style::Bold, title)]);
    if lines.is_empty() {
        page.line(&[(Style::Dim, "    none")]);
    }
    lines
        .iter()
        .for_each(|line| page.line(&[(Style::Plain, "    "), (Style::Plain, line)]));
}

fn write_canary(page: &mut Page, canary: &Canary) {
    let title = match canary.since {
        Some(at) if canary.since_is_boot => format!("Shown since its boot at {at:.0}"),
        Some(at) => format!("Shown since it became Ready at {at:.0}"),
        None => "Shown since its boot, whose time is not known".to_owned(),
    };
    let seen = |is_seen| if is_seen { Status::Ok } else { Status::Unknown };
    let at = canary
        .dns_checked_at
        .map_or(String::new(), |at| format!(" at {at:.0}"));
    let volumes = list(
        canary
            .volumes_mounted
            .iter()
            .map(|(kind, number)| format!("{number} {kind}")),
    );
    let mut lines = vec![
        (
            seen(canary.pods_created > 0),
            format!("{} created and started", count(canary.pods_created, "pod")),
        ),
        match canary.dns_answers {
            Some(true) => (Status::Ok, format!("cluster DNS answered a pod{at}")),
            Some(false) => (
                Status::Failing,
                format!("cluster DNS did not answer a pod{at}"),
            ),
            None => (
                Status::Unknown,
                format!("no query from a pod to cluster DNS was reported{at}"),
            ),
        },
        (
            seen(!canary.volumes_mounted.is_empty()),
            format!("volumes mounted: {volumes}"),
        ),
    ];
    lines.extend(
        canary
            .pods_stuck
            .iter()
            .map(|pod| (Status::Warning, format!("not running: {pod}"))),
    );
    page.line(&[]);
    page.line(&[(Style::Bold, &title)]);
    lines.iter().for_each(|(status, text)| {
        page.line(&[(Style::Plain, "  "), mark(*status), (Style::Plain, text)])
    });
}
