//! What a fix changes in a file or an object, for a person to review.

use std::fmt::Display;

use node53_facts::text::escaped;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The lines that a fix takes out and puts in. They show the setting, and may be spelt otherwise in
/// the file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Edit {
    /// A file's path, or an object's kind, namespace and name.
    #[serde(rename = "where")]
    pub place: String,
    /// Empty where lines are only added, or node53 has not read the old ones.
    pub before: Vec<String>,
    pub after: Vec<String>,
}

impl Edit {
    /// An edit that only adds these lines.
    pub fn adding(place: impl Display, lines: impl IntoIterator<Item = impl Display>) -> Self {
        Self {
            place: escaped(place.to_string()),
            before: Vec::new(),
            after: as_text(lines),
        }
    }

    /// The same, in place of these lines.
    pub fn replacing(self, lines: impl IntoIterator<Item = impl Display>) -> Self {
        Self {
            before: as_text(lines),
            ..self
        }
    }
}

fn as_text(lines: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    lines
        .into_iter()
        .map(|line| escaped(line.to_string()))
        .collect()
}
