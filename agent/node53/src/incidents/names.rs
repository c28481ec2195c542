//! The names of the files.

pub const REPORT: &str = "report.json";
pub const SNAPSHOT: &str = "snapshot.json";
pub const BLIPS: &str = "blips.json";
pub const COVERAGE: &str = "coverage.json";
/// Room that is set aside for the records, for when the disk is full.
pub const RESERVE: &str = "reserve.json";
/// Every file is written under this name, and then renamed.
pub const UNFINISHED: &str = "unfinished.tmp";

const PREFIX: &str = "incident-";

pub fn is_id(text: &str) -> bool {
    (1..=32).contains(&text.len()) && text.chars().all(|c| c.is_ascii_digit() || c == '-')
}

pub fn record(id: &str) -> String {
    format!("{PREFIX}{id}.json")
}

/// `kind` is `REPORT` or `SNAPSHOT`, and the onset has the number 1.
pub fn evidence(id: &str, number: u32, kind: &str) -> String {
    format!("{PREFIX}{id}.{number}.{kind}")
}

/// The incident that a record or a piece of evidence belongs to.
pub fn incident_of(name: &str) -> Option<&str> {
    let (id, _) = name
        .strip_prefix(PREFIX)
        .filter(|_| name.ends_with(".json"))?
        .split_once('.')?;
    Some(id).filter(|id| is_id(id))
}

pub fn is_record(name: &str) -> bool {
    incident_of(name).is_some_and(|id| record(id) == name)
}

pub fn is_ours(name: &str) -> bool {
    [REPORT, SNAPSHOT, BLIPS, COVERAGE, RESERVE, UNFINISHED].contains(&name)
        || incident_of(name).is_some()
}
