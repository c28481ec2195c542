//! The snapshot file: a node's facts, from which any later node53 makes the report.

mod version1;

use std::io::Read;

use node53_facts::Facts;
use serde::{Deserialize, Serialize};

use crate::report::{AGENT_VERSION, Selection};

const VERSION: u64 = 2;
const SIZE_LIMIT: u64 = 128 << 20;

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

impl Snapshot {
    pub fn new(facts: Facts, selection: Selection) -> Self {
        Self { snapshot_version: VERSION, agent_version: AGENT_VERSION.to_owned(), selection, facts }
    }

    pub fn read(input: impl Read) -> Result<Self, String> {
        let mut bytes = Vec::new();
        input.take(SIZE_LIMIT + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
        if bytes.len() as u64 > SIZE_LIMIT {
            return Err("it is larger than the limit of 128 MiB".to_owned());
        }
        let text = decode(bytes)?;
        let json = text.trim_start_matches('\u{feff}');
        let damaged = |error: serde_json::Error| match error.is_eof() {
            true => format!("it is damaged: it ends early, at line {}", error.line()),
            false => format!("it is damaged: {}", node53_facts::text::clip(&error.to_string(), 300)),
        };
        if !json.trim_start().starts_with('{') {
            return Err("it is not a snapshot; `node53 snapshot > FILE` writes one".to_owned());
        }
        match serde_json::from_str::<Header>(json).map_err(damaged)?.snapshot_version {
            Some(VERSION) => serde_json::from_str(json).map_err(damaged),
            Some(1) => {
                serde_json::from_str(json).map(version1::migrate).and_then(serde_json::from_value).map_err(damaged)
            }
            Some(newer) if newer > VERSION => Err(format!(
                "it has format version {newer}, and node53 {AGENT_VERSION} reads up to {VERSION}: use a newer node53"
            )),
            _ => {
                Err("it is not a snapshot, for it has no snapshotVersion; `node53 snapshot > FILE` writes one"
                    .to_owned())
            }
        }
    }
}

/// PowerShell's `>` saves the output of `ssh` or `kubectl exec` as UTF-16.
pub fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        [0xff, 0xfe, ..] | [b'{', 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, b'{', ..] => u16::from_be_bytes,
        [0x1f, 0x8b, ..] | [b'P', b'K', ..] => return Err("it is compressed; unpack it first".to_owned()),
        _ => return String::from_utf8(bytes).map_err(|_| "it is damaged: it is not UTF-8".to_owned()),
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16(&units).map_err(|_| "it is damaged: it is not valid UTF-16".to_owned())
}
