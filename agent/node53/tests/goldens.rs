//! Each snapshot in `tests/goldens` must give its stored report, as JSON and as text.
//!
//! `UPDATE_EXPECT=1 cargo test --test goldens` writes the reports anew. It leaves `verdicts.tsv` alone, so a
//! verdict changes only when someone edits that file.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use node53_diagnose::report::{AGENT_VERSION, CATALOGUE, Reason};
use serde_json::{Value, json};

fn goldens() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/goldens")
}

fn verdicts() -> Vec<(String, String)> {
    let table = fs::read_to_string(goldens().join("verdicts.tsv")).unwrap();
    table
        .lines()
        .map(|line| line.split_once('\t').unwrap())
        .map(|(name, verdict)| (name.into(), verdict.into()))
        .collect()
}

fn replay(name: &str, format: &str) -> String {
    replay_with(name, &["-o", format])
}

fn replay_with(name: &str, flags: &[&str]) -> String {
    replay_file(&goldens().join(name).join("snapshot.json"), flags)
}

fn replay_file(snapshot: &Path, flags: &[&str]) -> String {
    let binary = std::env::var_os("AGENT_BINARY").unwrap_or(env!("CARGO_BIN_EXE_node53").into());
    let output =
        Command::new(binary).env_clear().arg("check").args(flags).arg("--from").arg(snapshot).output().unwrap();
    assert!(output.stderr.is_empty(), "{snapshot:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn report(name: &str) -> Value {
    serde_json::from_str(&replay(name, "json")).unwrap()
}

/// One line for each field, check and finding, so that a diff names what changed.
fn in_lines(mut report: Value) -> String {
    assert_eq!(report.as_object_mut().unwrap().remove("agentVersion").unwrap(), AGENT_VERSION);
    let fields = report.as_object().unwrap().iter().map(|(key, value)| match value.as_array() {
        Some(items) if !items.is_empty() => {
            format!("{key:?}:[\n {}\n]", items.iter().map(Value::to_string).collect::<Vec<_>>().join(",\n "))
        }
        _ => format!("{key:?}:{value}"),
    });
    format!("{{\n{}\n}}\n", fields.collect::<Vec<_>>().join(",\n"))
}

#[test]
fn every_snapshot_gives_its_stored_report() {
    let mut changed = Vec::new();
    for (name, _) in verdicts() {
        for (file, actual) in [("report.txt", replay(&name, "text")), ("report.json", in_lines(report(&name)))] {
            let path = goldens().join(&name).join(file);
            if std::panic::catch_unwind(|| expect_test::expect_file![path].assert_eq(&actual)).is_err() {
                changed.push(format!("{name}/{file}"));
            }
        }
    }
    assert!(changed.is_empty(), "these differ: {changed:#?}");
}

#[test]
fn every_snapshot_gives_its_verdict() {
    let mut wrong = Vec::new();
    for (name, wanted) in verdicts() {
        let report = report(&name);
        let verdict = ["status", "reason", "scope"].iter().filter_map(|key| report[key].as_str()).collect::<Vec<_>>();
        if verdict.join(" ") != wanted {
            wrong.push(format!("{name}: {}, and not {wanted}", verdict.join(" ")));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn to_ignore_a_loss_silences_the_probes_that_it_took_and_no_outage() {
    let headline = |name: &str| replay_with(name, &["--ignore", "QueriesLost"]).lines().next().unwrap().to_owned();
    for (name, _) in verdicts().iter().filter(|(_, verdict)| verdict.starts_with("warning QueriesLost")) {
        let headline = headline(name);
        assert!(headline.contains(": ok: ") && !headline.contains("no pod could ask"), "{name}: {headline}");
    }
    assert!(headline("outage-after-partial-loss").contains("cluster DNS is failing"));
}

/// The round as it would be if the runtime had not answered, and the daemon had probed from the pods that it knew.
fn silence_runtime(facts: &mut Value) {
    facts["earlierPods"] = facts["pods"]["read"].take();
    for fact in ["runtime", "pods", "dnsPods", "lifecycles"] {
        facts[fact] = json!({"unreadable": {"what": "the runtime", "cause": "no answer", "kind": "timedOut"}});
    }
    (facts["pendingPods"], facts["waitingDnsPods"], facts["syncErrors"]) = (json!([]), json!([]), Value::Null);
    if let Some(probes) = facts.pointer_mut("/probes/read").and_then(Value::as_array_mut) {
        probes.retain(|probe| probe["question"]["hop"] == "service" || probe["question"]["hop"] == "endpoint");
    }
}

#[test]
fn a_silent_runtime_neither_passes_for_health_nor_adds_blame() {
    let (file, mut tried, mut wrong) = (tempfile::NamedTempFile::new().unwrap(), 0, Vec::new());
    for (name, verdict) in verdicts() {
        let mut snapshot: Value =
            serde_json::from_slice(&fs::read(goldens().join(&name).join("snapshot.json")).unwrap()).unwrap();
        if snapshot["snapshotVersion"] != 2 || !snapshot["facts"]["pods"]["read"].is_array() {
            continue;
        }
        silence_runtime(&mut snapshot["facts"]);
        fs::write(&file, snapshot.to_string()).unwrap();
        let report: Value = serde_json::from_str(&replay_file(file.path(), &["-o", "json"])).unwrap();
        let is_earned = verdict.starts_with("failing") && (report["scope"] != "node" || verdict.ends_with("node"));
        if report["status"] != "unknown" && !(report["status"] == "failing" && is_earned) {
            wrong.push(format!("{name}: {} {} {}", report["status"], report["reason"], report["scope"]));
        }
        tried += 1;
    }
    assert!(tried > 100 && wrong.is_empty(), "of {tried}: {wrong:#?}");
}

#[test]
fn every_folder_has_a_verdict() {
    let entries = fs::read_dir(goldens()).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir());
    let folders: BTreeSet<String> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    assert_eq!(folders, verdicts().into_iter().map(|(name, _)| name).collect());
}

#[test]
fn every_reason_has_a_golden() {
    let mut missing: BTreeSet<String> = CATALOGUE.iter().map(|entry| entry.reason.to_string()).collect();
    let of_why = fs::read_to_string(goldens().join("why.txt")).unwrap();
    missing.retain(|reason| !(reason.parse::<Reason>().unwrap().is_only_of_why() && of_why.contains(reason)));
    for (name, _) in verdicts() {
        let report = report(&name);
        for holder in report["findings"].as_array().unwrap().iter().chain([&report]) {
            missing.remove(holder["reason"].as_str().unwrap_or_default());
        }
    }
    assert!(missing.is_empty(), "no golden shows {missing:?}; scripts/add-golden adds one");
}

#[test]
fn every_fix_with_commands_has_an_undo_and_a_shell_can_parse_both() {
    let mut script = String::new();
    for (name, _) in verdicts() {
        let stored: Value =
            serde_json::from_slice(&fs::read(goldens().join(&name).join("report.json")).unwrap()).unwrap();
        for fix in
            stored["findings"].as_array().unwrap().iter().flat_map(|finding| finding["fixes"].as_array().unwrap())
        {
            let [commands, undo] = ["commands", "undo"].map(|key| fix[key].as_array().unwrap());
            assert_eq!(commands.is_empty(), undo.is_empty(), "{name}: {fix}");
            script.extend(commands.iter().chain(undo).map(|command| format!("{}\n", command.as_str().unwrap())));
        }
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, script).unwrap();
    let parsed = Command::new("sh").arg("-n").arg(file.path()).output().unwrap();
    assert!(parsed.status.success(), "{parsed:?}");
}
