//! What the daemon before this one left in the folder.

use std::io;

use jiff::Timestamp;
use node53_diagnose::snapshot::Snapshot;
use serde::de::DeserializeOwned;

use super::{
    Folder,
    coverage::Coverage,
    names,
    record::{self, Blip, Blips, Incident},
    unwritten::Unwritten,
};

pub const SNAPSHOT_LIMIT: usize = 4 << 20;

pub struct Stored {
    pub incidents: Vec<Incident>,
    pub blips: Vec<Blip>,
    pub reserve: Unwritten,
    /// With the gap since that daemon ended.
    pub coverage: Coverage,
    pub snapshot: Option<Snapshot>,
}

fn decoded<T: DeserializeOwned>(folder: &Folder, name: &str) -> Option<T> {
    record::decode(&folder.read(name, record::SIZE_LIMIT).ok()?).ok()
}

impl Stored {
    /// A file that cannot be read is skipped, and ages out like the rest.
    pub fn load(folder: &Folder, started_at: Timestamp) -> io::Result<Self> {
        let mut incidents = Vec::new();
        for (name, _) in folder
            .entries()?
            .iter()
            .filter(|(name, _)| names::is_record(name))
        {
            incidents.extend(
                decoded::<Incident>(folder, name).filter(|own| names::record(&own.id) == *name),
            );
        }
        let reserve = folder.read(names::RESERVE, record::SIZE_LIMIT).ok();
        let mut reserve = reserve
            .and_then(|bytes| Unwritten::from_reserve(&bytes).ok())
            .unwrap_or_default();
        reserve.incidents.retain(|own| names::is_id(&own.id));
        let report = folder.read(names::REPORT, SNAPSHOT_LIMIT).ok();
        let report =
            report.and_then(|bytes| record::json::<node53_diagnose::report::Report>(&bytes).ok());
        let last_known = reserve.complete_until.max(report.map(|own| own.checked_at));

        let stored = decoded::<Coverage>(folder, names::COVERAGE);
        let has_failed = reserve.error.is_some();
        let mut coverage = stored.clone().unwrap_or_default();
        reserve.add_gaps_to(&mut coverage.gaps);
        if stored.is_some() || has_failed {
            coverage.resume(coverage.gap_after(last_known, has_failed), started_at);
        } else if last_known.is_none() && incidents.is_empty() {
            coverage.since = Some(started_at);
        }
        let snapshot = folder.read(names::SNAPSHOT, SNAPSHOT_LIMIT).ok();
        Ok(Self {
            incidents,
            blips: decoded::<Blips>(folder, names::BLIPS)
                .unwrap_or_default()
                .blips,
            reserve,
            coverage,
            snapshot: snapshot.and_then(|bytes| Snapshot::read(&bytes[..]).ok()),
        })
    }
}
