//! Each folder in `tests/goldens` is a test: its snapshot must give its verdict and its stored
//! reports.
//!
//! `INSTA_UPDATE=always cargo test --test
//! goldens` writes the reports anew. It leaves `verdicts.tsv` alone, so a verdict changes only when
//! someone edits that file.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use libtest_mimic::{Arguments, Trial};
use node53::{Detail, Look, render};
use node53_diagnose::{
    diagnose,
    report::{AGENT_VERSION, Reason, Report, Scope, Status},
    scenario::verdict_of,
    snapshot::Snapshot,
};
use node53_facts::{ErrorKind, Fact, Facts, Hop, Unreadable};
use serde_json::Value;

/// It has a trace, symptoms and several fixes.
const SHOWN_IN_FULL: &str = "outage-after-partial-loss";

fn main() {
    let table = fs::read_to_string(goldens().join("verdicts.tsv"))
        .unwrap()
        .leak();
    let verdicts: Vec<(&str, &str)> = table
        .lines()
        .map(|line| line.split_once('\t').unwrap())
        .collect();
    let names = verdicts.iter().map(|(name, _)| name.to_string()).collect();
    let mut trials = vec![trial("every-folder-has-a-verdict", move || {
        assert_eq!(folders(), names)
    })];
    trials.extend(
        verdicts
            .into_iter()
            .map(|(name, verdict)| trial(name, || check(name, verdict))),
    );
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

fn trial(name: &str, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        test();
        Ok(())
    })
}

fn goldens() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/goldens")
}

fn folders() -> BTreeSet<String> {
    let entries = fs::read_dir(goldens())
        .unwrap()
        .map(Result::unwrap)
        .filter(|entry| entry.path().is_dir());
    entries
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect()
}

fn check(name: &str, verdict: &str) {
    let folder = goldens().join(name);
    let snapshot = Snapshot::read(fs::File::open(folder.join("snapshot.json")).unwrap()).unwrap();
    let report = diagnose(&snapshot.facts, &snapshot.selection);
    assert_eq!(verdict_of(&report), verdict, "{}", report.summary);
    insta::with_settings!({snapshot_path => folder, prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("report.txt", render(&report, Look::PLAIN, Detail::Brief));
        if name == SHOWN_IN_FULL {
            insta::assert_snapshot!("verbose.txt", render(&report, Look::PLAIN, Detail::Verbose));
        }
        insta::assert_snapshot!("report.json", in_lines(&report));
    });
    every_fix_has_an_undo_and_a_shell_can_parse_both(&report);
    ignoring_a_loss_silences_its_probes_and_no_outage(&snapshot, &report);
    if snapshot.facts.pods.get().is_some() {
        a_silent_runtime_neither_passes_for_health_nor_adds_blame(snapshot, &report);
    }
}

/// One line for each field, check and finding, so that a diff names what changed.
fn in_lines(report: &Report) -> String {
    let mut fields: serde_json::Map<String, Value> =
        serde_json::from_str(&serde_json::to_string(report).unwrap()).unwrap();
    assert_eq!(fields.remove("agentVersion").unwrap(), AGENT_VERSION);
    let lines = fields.iter().map(|(key, value)| match value.as_array() {
        Some(items) if !items.is_empty() => {
            format!(
                "{key:?}:[\n {}\n]",
                items
                    .iter()
                    .map(Value::to_string)
                    .collect::<Vec<_>>()
                    .join(",\n ")
            )
        }
        _ => format!("{key:?}:{value}"),
    });
    format!("{{\n{}\n}}\n", lines.collect::<Vec<_>>().join(",\n"))
}

fn every_fix_has_an_undo_and_a_shell_can_parse_both(report: &Report) {
    let mut script = String::new();
    for fix in report.findings.iter().flat_map(|finding| &finding.fixes) {
        assert_eq!(fix.commands.is_empty(), fix.undo.is_empty(), "{fix:?}");
        script.extend(
            fix.commands
                .iter()
                .chain(&fix.undo)
                .map(|command| format!("{command}\n")),
        );
    }
    let parsed = Command::new("sh")
        .args(["-n", "-c", &script])
        .output()
        .unwrap();
    assert!(parsed.status.success(), "{parsed:?}");
}

fn ignoring_a_loss_silences_its_probes_and_no_outage(snapshot: &Snapshot, report: &Report) {
    let mut selection = snapshot.selection.clone();
    selection.ignore.push(Reason::QueriesLost);
    let ignoring = diagnose(&snapshot.facts, &selection);
    match report.reason() {
        Some(Reason::QueriesLost) if report.status() == Status::Warning => {
            assert_eq!(ignoring.status(), Status::Ok, "{}", ignoring.summary);
            assert!(
                !ignoring.summary.contains("no pod could ask"),
                "{}",
                ignoring.summary
            );
        }
        Some(Reason::QueriesLost) => {}
        _ => assert_eq!(ignoring.status(), report.status(), "{}", ignoring.summary),
    }
}

fn a_silent_runtime_neither_passes_for_health_nor_adds_blame(
    mut snapshot: Snapshot,
    report: &Report,
) {
    silence_runtime(&mut snapshot.facts);
    let blind = diagnose(&snapshot.facts, &snapshot.selection);
    let adds_blame = blind.scope() == Some(Scope::Node) && report.scope() != Some(Scope::Node);
    let still_fails = blind.status() == Status::Failing && report.status() == Status::Failing;
    assert!(
        blind.status() == Status::Unknown || (still_fails && !adds_blame),
        "{}: {}",
        verdict_of(&blind),
        blind.summary
    );
}

/// The round as it would be if the runtime had not answered, and the daemon had probed from the
/// pods that it knew.
fn silence_runtime(facts: &mut Facts) {
    let silence = Unreadable::of_kind(ErrorKind::TimedOut, "the runtime", "no answer");
    facts.earlier_pods = facts.last_known_pods().to_vec();
    facts.runtime = silence.fact();
    facts.pods = silence.fact();
    facts.dns_pods = silence.fact();
    facts.lifecycles = silence.fact();
    facts.sync_errors = Fact::NotCollected;
    facts.pending_pods.clear();
    facts.waiting_dns_pods.clear();
    if let Fact::Read(probes) = &mut facts.probes {
        probes.retain(|probe| matches!(probe.question.hop, Hop::Service | Hop::Endpoint));
    }
}
