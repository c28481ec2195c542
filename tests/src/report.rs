use std::{fmt, ops::Deref};

use serde_json::Value;

/// Prints the daemon's findings, as `Report::remarks` chooses them.
pub const REMARKS: &str =
    r#"curl -s localhost:10530/v1/report | jq '.findings | map(select(.reason != "AirGapped"))'"#;

/// A report as a script would read it: by the names in its JSON.
pub struct Report(Value);

impl Deref for Report {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.verdict(), self["summary"])?;
        self.findings()
            .iter()
            .try_for_each(|finding| writeln!(f, "  {finding}"))?;
        self["checks"]
            .as_array()
            .into_iter()
            .flatten()
            .try_for_each(|check| writeln!(f, "  {check}"))
    }
}

impl Report {
    pub fn parse(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok().map(Self)
    }

    pub fn status(&self) -> &str {
        self["status"].as_str().unwrap()
    }

    /// Status, reason and scope.
    pub fn verdict(&self) -> String {
        ["status", "reason", "scope"]
            .iter()
            .filter_map(|key| self[key].as_str())
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn findings(&self) -> &[Value] {
        self["findings"].as_array().unwrap()
    }

    /// Its findings, but for the one that every lab node has: the router knows no public name.
    pub fn remarks(&self) -> impl Iterator<Item = &Value> {
        self.findings()
            .iter()
            .filter(|finding| finding["reason"] != "AirGapped")
    }

    pub fn is_quiet(&self) -> bool {
        self.remarks().next().is_none()
    }

    /// The reasons of the findings that matter and that nothing explains.
    pub fn roots(&self) -> Vec<&str> {
        let is_root = |finding: &&Value| {
            finding["causedBy"].is_null()
                && finding["severity"] != "info"
                && finding["ignored"] == false
        };
        self.findings()
            .iter()
            .filter(is_root)
            .map(|finding| finding["reason"].as_str().unwrap())
            .collect()
    }

    /// One fault has one root: every other check is quiet or points at it.
    pub fn says(&self, verdict: &str) -> Result<(), String> {
        let matches =
            self.verdict() == verdict && (self.roots().len() <= 1 || self.status() == "unknown");
        matches
            .then_some(())
            .ok_or_else(|| format!("wanted {verdict} alone, got {self}"))
    }

    #[track_caller]
    pub fn assert(self, verdict: &str) -> Self {
        self.says(verdict).unwrap_or_else(|error| panic!("{error}"));
        self
    }

    #[track_caller]
    pub fn finding(&self, reason: &str) -> &Value {
        self.findings()
            .iter()
            .find(|finding| finding["reason"] == reason)
            .unwrap_or_else(|| panic!("no {reason} in {self}"))
    }

    #[track_caller]
    pub fn check(&self, id: &str) -> &Value {
        self["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|check| check["id"] == id)
            .unwrap()
    }

    /// Asserts that the first finding holds each of these texts.
    #[track_caller]
    pub fn mentions(self, texts: &[&str]) -> Self {
        let finding = self["findings"][0].to_string();
        for text in texts {
            assert!(finding.contains(text), "{text:?} is not in {finding}");
        }
        self
    }

    pub fn first_fix(&self) -> Vec<&str> {
        self.of_first_fix("commands")
    }

    pub fn first_undo(&self) -> Vec<&str> {
        self.of_first_fix("undo")
    }

    fn of_first_fix(&self, key: &str) -> Vec<&str> {
        self["findings"][0]["fixes"][0][key]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect()
    }

    /// Each socket on port 53 as `PROTOCOL ADDRESS PROCESS,...`, sorted.
    pub fn port53(&self) -> Vec<String> {
        let line = |socket: &Value| {
            let holders = socket["holders"]
                .as_array()
                .unwrap()
                .iter()
                .map(|holder| holder["process"].as_str().unwrap());
            format!(
                "{} {} {}",
                socket["protocol"].as_str().unwrap(),
                socket["address"].as_str().unwrap(),
                holders.collect::<Vec<_>>().join(",")
            )
        };
        let mut lines: Vec<String> = self["node"]["port53"]
            .as_array()
            .unwrap()
            .iter()
            .map(line)
            .collect();
        lines.sort();
        lines
    }
}
