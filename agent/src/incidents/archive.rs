//! Reads an agent's files, from this machine's disk or from wherever else they can be had.

use std::path::PathBuf;

use futures_util::future::join_all;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    Folder, names,
    record::{self, Blip, Blips, Incident},
};
use crate::{
    report::{Report, SCHEMA_VERSION},
    snapshot::Snapshot,
    text::escaped,
    view::Workers,
};

const FILE_LIMIT: usize = 16 << 20;
/// Well above what an agent keeps.
const RECORD_LIMIT: usize = 2_000;
const AT_ONCE: usize = 8;
const DISK_DEADLINE: std::time::Duration = std::time::Duration::from_secs(10);

pub trait Source {
    /// The folder, for messages.
    fn place(&self) -> String;
    async fn names(&self) -> Result<Vec<String>, String>;
    /// `None` for a file that is not there.
    async fn read(&self, name: &str, limit: usize) -> Result<Option<Vec<u8>>, String>;
}

pub struct Disk(pub PathBuf);

impl Disk {
    async fn within<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(Folder) -> std::io::Result<T> + Send + 'static,
    ) -> Result<Option<T>, String> {
        let (path, what) = (self.0.clone(), self.0.join(name).display().to_string());
        let done =
            Workers::default().run_within(DISK_DEADLINE, &what, move || Folder::open(&path).and_then(work)).await;
        match done.map_err(|error| error.to_string())? {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                Err(format!("cannot read {what}, which is for root alone: run node53 with sudo"))
            }
            Err(error) => Err(format!("cannot read {what}: {error}")),
        }
    }
}

impl Source for Disk {
    fn place(&self) -> String {
        self.0.display().to_string()
    }

    async fn names(&self) -> Result<Vec<String>, String> {
        let entries = self.within("", |folder| folder.entries()).await?;
        let missing =
            || format!("{} does not exist, so no daemon has run here; for another node, give its name", self.place());
        Ok(entries.ok_or_else(missing)?.into_iter().map(|(name, _)| name).collect())
    }

    async fn read(&self, name: &str, limit: usize) -> Result<Option<Vec<u8>>, String> {
        let own = name.to_owned();
        self.within(name, move |folder| folder.read(&own, limit)).await
    }
}

/// What `history -o json` gives.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    schema_version: u32,
    pub node_name: Option<String>,
    /// When the agent last wrote its report. Nothing later is known.
    pub checked_at: Option<Timestamp>,
    /// Oldest first.
    pub incidents: Vec<Incident>,
    pub blips: Vec<Blip>,
    /// The files that were skipped, each with the cause.
    pub unreadable: Vec<String>,
}

pub async fn history(source: &impl Source, since: Option<Timestamp>) -> Result<History, String> {
    let mut names = source.names().await?;
    let has_blips = names.iter().any(|name| name == names::BLIPS);
    if !names.iter().any(|name| names::is_ours(name)) {
        return Err(format!(
            "{} is empty: the daemon has not run, or its log says why it cannot write there",
            source.place()
        ));
    }
    names.retain(|name| names::is_record(name));
    if names.len() > RECORD_LIMIT {
        return Err(format!("{} has more than the limit of {RECORD_LIMIT} incidents", source.place()));
    }
    let current = report(source, None).await.ok();
    let mut history = History {
        schema_version: SCHEMA_VERSION,
        node_name: current.as_ref().map(|own| own.node_name.clone()),
        checked_at: current.map(|own| own.checked_at),
        incidents: Vec::new(),
        blips: Vec::new(),
        unreadable: Vec::new(),
    };
    for batch in names.chunks(AT_ONCE) {
        for read in join_all(batch.iter().map(|name| stored::<Incident>(source, name))).await {
            history.incidents.extend(read.map_err(|cause| history.unreadable.push(escaped(cause))).ok().flatten());
        }
    }
    if has_blips {
        let blips =
            stored::<Blips>(source, names::BLIPS).await.map_err(|cause| history.unreadable.push(escaped(cause)));
        history.blips = blips.ok().flatten().unwrap_or_default().blips;
    }
    if !history.unreadable.is_empty() {
        // The fault may be the source's, as when a node goes down meanwhile.
        source.names().await?;
    }
    let since = since.unwrap_or(Timestamp::MIN);
    history.incidents.retain(|own| own.last_active_at(Timestamp::MAX) >= since);
    history.incidents.sort_by(|one, other| (one.started_at, &one.id).cmp(&(other.started_at, &other.id)));
    history.blips.retain(|own| own.ended_at >= since);
    history.unreadable.sort();
    Ok(history)
}

/// `None` for one that was evicted after it was listed.
async fn stored<T: serde::de::DeserializeOwned>(source: &impl Source, name: &str) -> Result<Option<T>, String> {
    let bytes = source.read(name, record::SIZE_LIMIT).await?;
    bytes.map(|bytes| record::decode(&bytes).map_err(|cause| format!("{name}: {cause}"))).transpose()
}

/// An incident's ID, and the number of one of its causes.
pub type Evidence<'a> = Option<&'a (String, u32)>;

async fn document<T>(
    source: &impl Source,
    of: Evidence<'_>,
    kind: &str,
    parse: impl Fn(&[u8]) -> Result<T, String>,
) -> Result<T, String> {
    let (name, place) = (of.map_or(kind.to_owned(), |(id, number)| names::evidence(id, *number, kind)), source.place());
    let Some(bytes) = source.read(&name, FILE_LIMIT).await? else {
        // Its error says more, if the whole folder is missing.
        source.names().await?;
        return Err(match of {
            Some((id, _)) => {
                format!("{place} has no {name}: `history` lists the incidents, and {id} may not be among them")
            }
            None => format!(
                "{place} has no {name}: the daemon has only just started, or its log says why it cannot write there"
            ),
        });
    };
    parse(&bytes).map_err(|cause| format!("{name} in {place}: {cause}"))
}

/// The current one, or an incident's.
pub async fn report(source: &impl Source, of: Evidence<'_>) -> Result<Report, String> {
    document(source, of, names::REPORT, record::json).await
}

pub async fn snapshot(source: &impl Source, of: Evidence<'_>) -> Result<Snapshot, String> {
    document(source, of, names::SNAPSHOT, |bytes| Snapshot::read(bytes)).await
}
