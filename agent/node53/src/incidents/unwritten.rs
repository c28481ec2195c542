//! The records that the disk has not taken. The daemon serves them, and keeps a copy in its reserve
//! file.

use jiff::Timestamp;
use node53_diagnose::report::WriteError;
use serde::{Deserialize, Serialize};

use super::{
    coverage::Gap,
    record::{self, Blip, Incident},
};

const RESERVE_SIZE: usize = 64 << 10;

/// Empty while writing works.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Unwritten {
    pub state_dir: String,
    pub error: Option<WriteError>,
    /// Nothing before this is missing. `None` if some of it was left out.
    pub complete_until: Option<Timestamp>,
    pub incidents: Vec<Incident>,
    pub blips: Vec<Blip>,
    pub gaps: Vec<Gap>,
}

impl Unwritten {
    /// Always of one length, so that it fits the blocks of the one before. The oldest records are
    /// left out if need be.
    pub fn into_reserve(mut self) -> Vec<u8> {
        let mut bytes = record::encode(&self);
        while bytes.len() > RESERVE_SIZE {
            if !self.blips.is_empty() {
                self.blips.remove(0);
            } else if !self.incidents.is_empty() {
                self.incidents.remove(0);
            } else {
                break;
            }
            self.complete_until = None;
            bytes = record::encode(&self);
        }
        bytes.resize(RESERVE_SIZE, b' ');
        bytes
    }

    pub fn from_reserve(bytes: &[u8]) -> Result<Self, record::Error> {
        if bytes.is_empty() {
            // A disk that was full from the start had room for the name alone.
            let error = WriteError {
                since: None,
                cause: "the disk was full".to_owned(),
            };
            return Ok(Self {
                error: Some(error),
                ..Self::default()
            });
        }
        record::decode(bytes)
    }

    /// For any local user: what changed on the node is for root alone, and the report has shown the
    /// rest.
    pub fn without_changes(mut self) -> Self {
        for cause in self
            .incidents
            .iter_mut()
            .flat_map(|incident| &mut incident.causes)
        {
            cause.changes.clear();
        }
        self
    }

    /// Adds it to what the files hold. Its record of an incident is the later one.
    pub fn add_to(&self, incidents: &mut Vec<Incident>, blips: &mut Vec<Blip>) {
        incidents.retain(|stored| self.incidents.iter().all(|own| own.id != stored.id));
        incidents.extend_from_slice(&self.incidents);
        blips.retain(|stored| !self.blips.contains(stored));
        blips.extend_from_slice(&self.blips);
    }

    pub fn add_gaps_to(&self, gaps: &mut Vec<Gap>) {
        gaps.retain(|stored| !self.gaps.contains(stored));
        gaps.extend_from_slice(&self.gaps);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserve_that_overflows_keeps_the_latest_and_is_not_called_complete() {
        let stored = include_bytes!("../../../../tests/incidents/v1/incident-20261229-215737.json");
        let incident: Incident = record::decode(stored).unwrap();
        for (number, fits) in [(3, true), (100, false)] {
            let incidents = (1..=number)
                .map(|id| Incident {
                    id: id.to_string(),
                    ..incident.clone()
                })
                .collect();
            let held = Unwritten {
                complete_until: Some(incident.started_at),
                incidents,
                ..Unwritten::default()
            };
            let bytes = held.into_reserve();
            let read = Unwritten::from_reserve(&bytes).unwrap();
            assert_eq!(
                (bytes.len(), read.complete_until.is_some()),
                (RESERVE_SIZE, fits)
            );
            assert_eq!(read.incidents.last().unwrap().id, number.to_string());
        }
    }
}
