//! One finding: its evidence, its symptoms and its fixes.

use node53_diagnose::report::{Finding, Fix, Severity};
use node53_facts::text::{count, list};

use super::{
    Detail,
    page::{Page, Style, mark},
};

/// A detector gives what decides its finding first.
const BRIEF_EVIDENCE: usize = 4;

pub fn write_heading(page: &mut Page, summary: &str, finding: &Finding) {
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

/// Its symptoms are among `all`. `node` is where its commands run.
pub fn write_details(
    page: &mut Page,
    all: &[Finding],
    finding: &Finding,
    node: &str,
    detail: Detail,
) {
    let (evidence_shown, fixes_shown) = match detail {
        Detail::Brief => (BRIEF_EVIDENCE, 1),
        Detail::Verbose => (usize::MAX, usize::MAX),
    };
    for evidence in finding.evidence.iter().take(evidence_shown) {
        page.line(&[
            (Style::Dim, &format!("    {}: ", evidence.source)),
            (Style::Plain, &evidence.value),
        ]);
    }
    let symptoms = symptoms_of(finding, all);
    if detail == Detail::Verbose {
        for symptom in symptoms {
            page.line(&[
                (Style::Dim, &format!("    and so {}: ", symptom.reason)),
                (Style::Plain, &symptom.message),
            ]);
        }
    } else if !symptoms.is_empty() {
        let reasons = list(symptoms.iter().map(|symptom| symptom.reason));
        page.line(&[(Style::Dim, &format!("    it explains {reasons}"))]);
    }
    for (index, fix) in finding.fixes.iter().take(fixes_shown).enumerate() {
        write_fix(
            page,
            if index == 0 { "  fix: " } else { "  or: " },
            fix,
            node,
        );
    }
    let left_out = [
        (finding.evidence.len() > evidence_shown).then(|| "more evidence".to_owned()),
        (finding.fixes.len() > fixes_shown)
            .then(|| count(finding.fixes.len() - fixes_shown, "other option")),
    ];
    if left_out.iter().any(Option::is_some) {
        let left_out = list(left_out.into_iter().flatten());
        page.line(&[(Style::Dim, &format!("  --verbose has {left_out}"))]);
    }
}

/// Each after its own cause. A report from a socket could link its findings in a ring.
fn symptoms_of<'f>(root: &'f Finding, all: &'f [Finding]) -> Vec<&'f Finding> {
    let mut chain = vec![root];
    while root.counts()
        && let Some(symptom) = all.iter().find(|other| {
            chain
                .iter()
                .any(|cause| other.caused_by() == Some(&cause.id))
                && chain.iter().all(|known| known.id != other.id)
        })
    {
        chain.push(symptom);
    }
    chain.split_off(1)
}

fn write_fix(page: &mut Page, lead: &str, fix: &Fix, node: &str) {
    page.line(&[(Style::Cyan, lead), (Style::Plain, &fix.summary)]);
    for edit in &fix.edits {
        page.line(&[(Style::Plain, "    "), (Style::Plain, &edit.place)]);
        for (style, sign, lines) in [
            (Style::Red, "    - ", &edit.before),
            (Style::Green, "    + ", &edit.after),
        ] {
            lines
                .iter()
                .for_each(|line| page.line(&[(style, sign), (style, line)]));
        }
    }
    if let Some(risk) = &fix.risk {
        page.line(&[(Style::Yellow, "    risk: "), (Style::Plain, risk)]);
    }
    write_commands(page, &fix.commands, Style::Bold, node);
    if let Some(words) = fix.needs_no_undo() {
        page.line(&[(Style::Dim, &format!("  {words}"))]);
    } else if !fix.undo.is_empty() {
        page.line(&[(Style::Cyan, "  undo:")]);
        write_commands(page, &fix.undo, Style::Dim, node);
    }
}

/// Where they run stands in a comment, so that a block can be pasted whole.
fn write_commands(page: &mut Page, commands: &[String], style: Style, node: &str) {
    for run in commands.chunk_by(|one, other| needs_only_kubectl(one) == needs_only_kubectl(other))
    {
        let place = if needs_only_kubectl(&run[0]) {
            "# with kubectl".to_owned()
        } else {
            format!("# as root on {node}")
        };
        page.command((Style::Plain, "    "), Style::Dim, &place);
        run.iter()
            .for_each(|command| page.command((Style::Plain, "    "), style, command));
    }
}

/// A command of the node's may ask kubectl for one of its arguments. What is quoted is only data.
fn needs_only_kubectl(command: &str) -> bool {
    let unquoted: String = command.split('\'').step_by(2).collect();
    unquoted.contains("kubectl ") && !unquoted.contains("$(")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_needs_the_node_unless_it_only_calls_kubectl() {
        for (command, expected) in [
            ("kubectl -n kube-system delete pod coredns", true),
            ("echo '{\"a\":\"$(b)\"}' | k3s kubectl apply -f -", true),
            (
                "iptables -I FORWARD -m comment --comment 'by kubectl apply' -j ACCEPT",
                false,
            ),
            (
                "ip route add 10.244.1.0/24 via \"$(kubectl get node a -o name)\"",
                false,
            ),
        ] {
            assert_eq!(needs_only_kubectl(command), expected, "{command}");
        }
    }
}
