//! The stored formats. Every later node53 reads them: add only fields that have a default, or raise
//! the version and migrate. `tests/incidents/v1` has an example.

use jiff::Timestamp;
use node53_diagnose::{
    model::traffic::Burst,
    report::{AGENT_VERSION, Finding, Reason, Scope, Status},
    snapshot::NotText,
};
use node53_facts::text::clip;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const VERSION: u64 = 1;
pub const SIZE_LIMIT: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Incident {
    pub id: String,
    /// The worst that it had, with the first reason that it had then.
    pub status: Status,
    /// A string, since a newer agent may know more reasons.
    pub reason: String,
    pub scope: Option<Scope>,
    pub summary: String,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// No agent ran or could tell when it ended, so `endedAt` is when that was found.
    pub ended_unseen: bool,
    /// The onset, and each change of cause.
    pub causes: Vec<Cause>,
    /// How often a flapping fault came back. It was gone between `startedAt` and `endedAt` as
    /// often.
    pub recurrences: u32,
    /// The latest of the times when it was gone.
    pub pauses: Vec<Pause>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cause {
    pub at: Timestamp,
    pub status: Status,
    pub reason: String,
    pub subject: String,
    pub summary: String,
    /// The number in the names of its report and snapshot.
    pub evidence: u32,
    pub changes: Vec<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub from: Timestamp,
    pub to: Timestamp,
}

/// Something that changed on the node shortly before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub at: Timestamp,
    /// `file`, `sysctl`, `rule`, `route`, `link`, `pod`, `process`, `setting` or `reboot`.
    pub kind: String,
    pub summary: String,
}

/// A finding that was still pending when it went away or the daemon stopped, or a burst of loss.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Blip {
    pub status: Status,
    pub reason: String,
    pub summary: String,
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
}

impl Blip {
    /// A symptom is left out beside its cause.
    pub fn of_finding(finding: &Finding, now: Timestamp) -> Option<Self> {
        (!finding.ignored && finding.caused_by().is_none()).then(|| Self {
            status: finding.severity().status(),
            reason: finding.reason.to_string(),
            summary: clip(&finding.message, 200),
            started_at: finding.since.unwrap_or(now),
            ended_at: now,
        })
    }

    pub fn of_burst(burst: &Burst) -> Self {
        Self {
            status: Status::Warning,
            reason: Reason::QueriesLost.to_string(),
            summary: clip(&burst.to_string(), 200),
            started_at: burst.started_at,
            ended_at: burst.ended_at,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Blips {
    pub blips: Vec<Blip>,
}

#[derive(Serialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    content: T,
}

pub fn encode(content: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned {
        version: VERSION,
        content,
    })
    .unwrap_or_default()
}

/// Why a file is of no use.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Encoding(#[from] NotText),
    #[error(
        "it has format version {0}, and node53 {AGENT_VERSION} reads {VERSION}: use a newer node53"
    )]
    OtherVersion(u64),
    #[error("it is damaged: it ends early")]
    Truncated,
    #[error("it is damaged, or a newer node53 wrote it: {}", clip(&.0.to_string(), 120))]
    Damaged(serde_json::Error),
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }
    match json::<Header>(bytes)?.version {
        VERSION => json(bytes),
        other => Err(Error::OtherVersion(other)),
    }
}

/// Also for a copy that has been through an editor or another system's shell.
pub fn json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    let text = node53_diagnose::snapshot::decode(bytes.to_vec())?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        if error.is_eof() {
            Error::Truncated
        } else {
            Error::Damaged(error)
        }
    })
}

impl Incident {
    pub fn last_active_at(&self, now: Timestamp) -> Timestamp {
        self.ended_at.unwrap_or(now)
    }
}
