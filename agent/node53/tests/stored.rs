//! What agents have stored must open in every later release. Never edit `tests/incidents`; add a
//! folder.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

fn example() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/incidents/v1")
}

fn node53(folder: &Path, arguments: &[&str], variables: &[(&str, &str)]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_node53"));
    command
        .env_clear()
        .envs(variables.iter().copied())
        .args(arguments)
        .args(["--config", "/dev/null", "--state-dir"]);
    let output = command.arg(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn json(folder: &Path, arguments: &[&str]) -> Value {
    serde_json::from_str(&node53(folder, arguments, &[])).unwrap()
}

fn stored(name: &str) -> Value {
    let mut value: Value =
        serde_json::from_slice(&std::fs::read(example().join(name)).unwrap()).unwrap();
    value.as_object_mut().unwrap().remove("version");
    value
}

/// A later release may add fields.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => then
            .iter()
            .all(|(key, own)| now.get(key).is_some_and(|now| holds(now, own))),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

#[test]
fn version_1_opens_whole() {
    let history = json(&example(), &["history", "-o", "json"]);
    let (incident, id) = (
        &history["incidents"][0],
        history["incidents"][0]["id"].as_str().unwrap(),
    );
    assert_eq!(
        (&incident["reason"], &history["unreadable"]),
        (&"FirewallBlocks".into(), &Value::Array(Vec::new()))
    );
    assert!(holds(incident, &stored(&format!("incident-{id}.json"))));
    assert!(holds(&history["blips"], &stored("blips.json")["blips"]));
    let report = json(&example(), &["history", "-o", "json", "--incident", id]);
    assert!(holds(
        &report,
        &stored(&format!("incident-{id}.1.report.json"))
    ));
    assert!(
        json(&example(), &["snapshot", "--incident", id])["facts"]["rules"]
            .to_string()
            .contains("night-shift")
    );
}

#[test]
fn what_a_daemon_left_on_a_full_disk_opens_whole() {
    let history = json(
        &example().with_file_name("v1-full-disk"),
        &["history", "-o", "json"],
    );
    let reserve = stored("../v1-full-disk/reserve.json");
    assert!(
        holds(&history["incidents"], &reserve["incidents"])
            && holds(&history["recordsError"], &reserve["error"])
    );
    assert!(holds(
        &history["gaps"][0],
        &stored("../v1-full-disk/coverage.json")["gaps"][0]
    ));
    assert_eq!(
        (&history["gaps"][1]["cause"], &history["incomplete"]),
        (&"writeFailed".into(), &false.into())
    );
}

#[test]
fn a_torn_or_newer_file_is_named_and_costs_only_itself() {
    let folder = tempfile::tempdir().unwrap();
    for entry in std::fs::read_dir(example()).unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    for (name, content) in [
        ("incident-1.json", ""),
        ("incident-2.json", "{\"version\": 9}"),
        ("report.json", "\0\0\0\0"),
    ] {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    let text = node53(folder.path(), &["history"], &[]);
    for part in [
        "1 incident",
        "night-shift",
        "incident-1.json: it is damaged",
        "version 9",
        "no current report",
    ] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
}

#[test]
fn a_stored_control_character_reaches_no_terminal() {
    let (folder, summary) = (tempfile::tempdir().unwrap(), "a\u{1b}b\u{9b}c\u{202e}");
    let mut blips = stored("blips.json");
    (blips["version"], blips["blips"][0]["summary"]) = (1.into(), summary.into());
    std::fs::write(folder.path().join("blips.json"), blips.to_string()).unwrap();
    for format in ["text", "json"] {
        assert!(
            !node53(folder.path(), &["history", "-o", format], &[])
                .contains(['\u{1b}', '\u{9b}', '\u{202e}'])
        );
    }
    assert_eq!(
        json(folder.path(), &["history", "-o", "json"])["blips"][0]["summary"],
        summary
    );
}

#[test]
fn the_text_fits_the_width_and_the_locale_and_its_commands_stay_whole() {
    let history = json(&example(), &["history", "-o", "json"]);
    let arguments = [
        "history",
        "--incident",
        history["incidents"][0]["id"].as_str().unwrap(),
    ];
    let fixes =
        json(&example(), &[&arguments[..], &["-o", "json"]].concat())["findings"][0]["fixes"]
            .to_string();
    let text = node53(
        &example(),
        &arguments,
        &[("COLUMNS", "50"), ("LANG", "en_US.UTF-8"), ("LC_ALL", "C")],
    );
    let long: Vec<&str> = text.lines().filter(|line| line.len() > 50).collect();
    assert!(text.is_ascii() && !long.is_empty(), "{text}");
    assert!(
        long.iter()
            .all(|line| fixes.contains(&Value::from(line.trim()).to_string())),
        "{long:#?}"
    );
    assert!(node53(&example(), &arguments, &[("LANG", "de_DE.utf8")]).contains('✗'));
}
