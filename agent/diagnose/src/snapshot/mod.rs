//! The snapshot file: a node's facts, from which any later node53 makes the report.

pub(crate) mod lifecycles;
mod version1;
mod version2;

use std::io::Read;

use node53_facts::{Facts, text::clip};
use serde::{Deserialize, Serialize};

use crate::report::{AGENT_VERSION, Selection};

const VERSION: u64 = 3;
const SIZE_LIMIT: u64 = 128 << 20;

/// A node's facts as saved to a file, from which the report can be made again.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    snapshot_version: u64,
    agent_version: String,
    /// The checks that ran decided which probes were sent.
    pub selection: Selection,
    pub facts: Facts,
}

/// Read first, so that a newer file is refused as newer and not as damaged.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    snapshot_version: Option<u64>,
}

/// Why a snapshot file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it is larger than the limit of 128 MiB")]
    TooLarge,
    #[error(transparent)]
    Encoding(#[from] NotText),
    #[error("it is not a snapshot; `node53 snapshot > FILE` writes one")]
    NotJson,
    #[error(
        "it is not a snapshot, for it has no snapshotVersion; `node53 snapshot > FILE` writes one"
    )]
    NoVersion,
    #[error(
        "it has format version {0}, and node53 {AGENT_VERSION} reads up to {VERSION}: use a newer \
         node53"
    )]
    Newer(u64),
    #[error("it is damaged: it ends early, at line {line}")]
    Truncated { line: usize },
    #[error("it is damaged: {}", clip(&.0.to_string(), 300))]
    Damaged(serde_json::Error),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        if error.is_eof() {
            Self::Truncated { line: error.line() }
        } else {
            Self::Damaged(error)
        }
    }
}

/// Why a file's bytes cannot be decoded as text.
#[derive(Debug, thiserror::Error)]
pub enum NotText {
    #[error("it is compressed; unpack it first")]
    Compressed,
    #[error("it is damaged: it is not UTF-8")]
    NotUtf8,
    #[error("it is damaged: it is not valid UTF-16")]
    NotUtf16,
}

impl Snapshot {
    pub fn new(facts: Facts, selection: Selection) -> Self {
        Self {
            snapshot_version: VERSION,
            agent_version: AGENT_VERSION.to_owned(),
            selection,
            facts,
        }
    }

    pub fn read(input: impl Read) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        input.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > SIZE_LIMIT {
            return Err(Error::TooLarge);
        }
        let text = decode(bytes)?;
        let json = text.trim_start_matches('\u{feff}');
        if !json.trim_start().starts_with('{') {
            return Err(Error::NotJson);
        }
        // Through text: a second reader of all the facts would add half a megabyte to the binary.
        let from_version2 = |old| serde_json::from_str(&version2::migrate(old).to_string());
        let mut snapshot: Self = match serde_json::from_str::<Header>(json)?.snapshot_version {
            Some(VERSION) => serde_json::from_str(json)?,
            Some(2) => from_version2(serde_json::from_str(json)?)?,
            Some(1) => from_version2(version1::migrate(serde_json::from_str(json)?))?,
            Some(newer) if newer > VERSION => return Err(Error::Newer(newer)),
            _ => return Err(Error::NoVersion),
        };
        lifecycles::fill_in(&mut snapshot.facts);
        Ok(snapshot)
    }
}

/// PowerShell's `>` saves the output of `ssh` or `kubectl exec` as UTF-16.
pub fn decode(bytes: Vec<u8>) -> Result<String, NotText> {
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        [0xff, 0xfe, ..] | [b'{', 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, b'{', ..] => u16::from_be_bytes,
        [0x1f, 0x8b, ..] | [b'P', b'K', ..] => return Err(NotText::Compressed),
        _ => return String::from_utf8(bytes).map_err(|_| NotText::NotUtf8),
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16(&units).map_err(|_| NotText::NotUtf16)
}
