//! Reads an agent's files, from this machine's disk or from wherever else they can be had.

use futures_util::future::join_all;
use jiff::Timestamp;
use node53_diagnose::{
    report::{Report, SCHEMA_VERSION, WriteError},
    snapshot::Snapshot,
};
use node53_facts::text::escaped;
use serde::{Deserialize, Serialize};

use super::{
    coverage::{Coverage, Gap},
    names,
    record::{self, Blip, Blips, Incident},
    unwritten::Unwritten,
};

const FILE_LIMIT: usize = 16 << 20;
/// Well above what an agent keeps.
const RECORD_LIMIT: usize = 2_000;
const AT_ONCE: usize = 8;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{place} does not exist, so no daemon has run here; for another node, give its name")]
    NoFolder { place: String },
    #[error("{place} is empty: the daemon has not run, or its log says why it cannot write there")]
    EmptyFolder { place: String },
    #[error("{place} has more than the limit of {RECORD_LIMIT} incidents")]
    TooManyIncidents { place: String },
    #[error(
        "{place} has no {name}: the daemon has only just started, or its log says why it cannot \
         write there"
    )]
    NotWrittenYet { place: String, name: String },
    #[error(
        "no evidence of the incident {id} is kept ({place} has no {name}); `node53 history` lists \
         the incidents"
    )]
    NoSuchIncident {
        place: String,
        name: String,
        id: String,
    },
    #[error("cannot read {path}, which is for root alone: run node53 with sudo")]
    NeedsRoot { path: String },
    #[error("cannot read {path}: {cause}")]
    Io { path: String, cause: std::io::Error },
    #[error("{name}: {cause}")]
    BadRecord { name: String, cause: record::Error },
    #[error("{name} in {place}: {cause}")]
    BadDocument {
        place: String,
        name: String,
        cause: Cause,
    },
    #[error(transparent)]
    Unreachable(Cause),
}

pub trait Source {
    /// The folder, for messages.
    fn place(&self) -> String;
    async fn names(&self) -> Result<Vec<String>, Error>;
    /// `None` for a file that is not there.
    async fn read(&self, name: &str, limit: usize) -> Result<Option<Vec<u8>>, Error>;
    /// What shows, apart from the files, that the daemon cannot write them.
    async fn write_error(&self) -> Option<WriteError>;
    /// Whether it is known that no daemon keeps the folder now.
    async fn is_abandoned(&self) -> bool {
        false
    }
}

/// What `history -o json` gives.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct History {
    schema_version: u32,
    pub node_name: Option<String>,
    /// When the agent last wrote its report. Nothing later is known, unless it is among
    /// `unwritten`.
    pub checked_at: Option<Timestamp>,
    /// Nothing earlier was recorded.
    pub recorded_since: Option<Timestamp>,
    /// Oldest first.
    pub incidents: Vec<Incident>,
    pub blips: Vec<Blip>,
    pub gaps: Vec<Gap>,
    /// Why the daemon cannot write its files.
    pub records_error: Option<WriteError>,
    /// The IDs of the incidents that come from its memory or its reserve file.
    pub unwritten: Vec<String>,
    /// What the daemon could not write is not to be had from here either.
    pub incomplete: bool,
    /// The files that were skipped, each with the cause.
    pub unreadable: Vec<String>,
}

impl History {
    fn skip_if_unreadable<T>(&mut self, read: Result<Option<T>, Error>) -> Option<T> {
        read.unwrap_or_else(|cause| {
            self.unreadable.push(escaped(cause.to_string()));
            None
        })
    }

    fn add(&mut self, held: &Unwritten) {
        held.add_to(&mut self.incidents, &mut self.blips);
        held.add_gaps_to(&mut self.gaps);
        self.unwritten = held.incidents.iter().map(|own| own.id.clone()).collect();
        self.records_error = held.error.clone();
        self.incomplete = held.complete_until.is_none();
    }

    /// Sorts it, and leaves out what had ended by `since`.
    fn narrow(&mut self, since: Timestamp) {
        self.incidents
            .retain(|own| own.last_active_at(Timestamp::MAX) >= since);
        self.incidents
            .sort_by(|one, other| (one.started_at, &one.id).cmp(&(other.started_at, &other.id)));
        self.blips.retain(|own| own.ended_at >= since);
        self.gaps
            .retain(|own| own.to.is_none_or(|end| end >= since));
        self.recorded_since.take_if(|start| *start < since);
        self.unreadable.sort();
    }
}

/// `in_memory` is what the daemon itself has said that it cannot write.
pub async fn history(
    source: &impl Source,
    since: Option<Timestamp>,
    in_memory: Option<Unwritten>,
) -> Result<History, Error> {
    let mut history = History {
        schema_version: SCHEMA_VERSION,
        ..History::default()
    };
    let read = read_files(source, &mut history).await;
    if let Some(held) = &in_memory {
        history.gaps.retain(|gap| gap.to.is_some());
        history.add(held);
    } else if history.records_error.is_none() {
        history.records_error = write_error_since(source, history.checked_at).await;
        history.incomplete = history.records_error.is_some();
    }
    if history.records_error.is_none() {
        read?;
    } else if let Err(cause) = read {
        history.unreadable.push(escaped(cause.to_string()));
    }
    history.narrow(since.unwrap_or(Timestamp::MIN));
    Ok(history)
}

async fn read_files(source: &impl Source, history: &mut History) -> Result<(), Error> {
    let mut names = source.names().await?;
    if !names.iter().any(|name| names::is_ours(name)) {
        return Err(Error::EmptyFolder {
            place: source.place(),
        });
    }
    names.retain(|name| names::is_record(name));
    if names.len() > RECORD_LIMIT {
        return Err(Error::TooManyIncidents {
            place: source.place(),
        });
    }
    if let Ok(current) = report(source, None).await {
        (history.node_name, history.checked_at) =
            (Some(current.node_name), Some(current.checked_at));
    }
    for batch in names.chunks(AT_ONCE) {
        for read in join_all(batch.iter().map(|name| stored::<Incident>(source, name))).await {
            let incident = history.skip_if_unreadable(read);
            history.incidents.extend(incident);
        }
    }
    history.blips = history
        .skip_if_unreadable(stored::<Blips>(source, names::BLIPS).await)
        .unwrap_or_default()
        .blips;
    let reserve = history
        .skip_if_unreadable(reserve(source).await)
        .unwrap_or_default();
    let coverage = history.skip_if_unreadable(stored::<Coverage>(source, names::COVERAGE).await);
    let has_failed = reserve.error.is_some();
    if let Some(coverage) = &coverage {
        (history.recorded_since, history.gaps) = (coverage.since, coverage.gaps.clone());
    }
    if has_failed {
        history.add(&reserve);
    }
    // A daemon that cannot write does not take back the stop of the one before.
    if let Some(coverage) = coverage
        && ((coverage.stopped_at.is_some() && !has_failed) || source.is_abandoned().await)
    {
        history
            .gaps
            .push(coverage.gap_after(reserve.complete_until.max(history.checked_at), has_failed));
    }
    if !history.unreadable.is_empty() {
        // The fault may be the source's, as when a node goes down meanwhile.
        source.names().await?;
    }
    Ok(())
}

async fn reserve(source: &impl Source) -> Result<Option<Unwritten>, Error> {
    let bytes = source.read(names::RESERVE, record::SIZE_LIMIT).await?;
    let read = bytes.map(|bytes| Unwritten::from_reserve(&bytes));
    read.transpose().map_err(|cause| Error::BadRecord {
        name: names::RESERVE.to_owned(),
        cause,
    })
}

/// A report that was written after the failure began shows that it is over.
async fn write_error_since(
    source: &impl Source,
    written_at: Option<Timestamp>,
) -> Option<WriteError> {
    source
        .write_error()
        .await
        .filter(|error| error.since.is_none() || error.since > written_at)
}

/// Why the daemon could not write after its report of that time, as far as the source shows.
pub async fn write_error(
    source: &impl Source,
    written_at: Option<Timestamp>,
) -> Option<WriteError> {
    match write_error_since(source, written_at).await {
        Some(error) => Some(error),
        None => reserve(source).await.ok()??.error,
    }
}

/// `None` for one that was never written, or was evicted after it was listed.
async fn stored<T: serde::de::DeserializeOwned>(
    source: &impl Source,
    name: &str,
) -> Result<Option<T>, Error> {
    let bytes = source.read(name, record::SIZE_LIMIT).await?;
    bytes
        .map(|bytes| {
            record::decode(&bytes).map_err(|cause| Error::BadRecord {
                name: name.to_owned(),
                cause,
            })
        })
        .transpose()
}

/// An incident's ID, and the number of one of its causes.
pub type Evidence<'a> = Option<&'a (String, u32)>;

async fn document<T, E: Into<Cause>>(
    source: &impl Source,
    of: Evidence<'_>,
    kind: &str,
    parse: impl Fn(&[u8]) -> Result<T, E>,
) -> Result<T, Error> {
    let (name, place) = (
        of.map_or(kind.to_owned(), |(id, number)| {
            names::evidence(id, *number, kind)
        }),
        source.place(),
    );
    let Some(bytes) = source.read(&name, FILE_LIMIT).await? else {
        // Its error says more, if the whole folder is missing.
        source.names().await?;
        return Err(match of {
            Some((id, _)) => Error::NoSuchIncident {
                place,
                name,
                id: id.clone(),
            },
            None => Error::NotWrittenYet { place, name },
        });
    };
    parse(&bytes).map_err(|cause| Error::BadDocument {
        place,
        name,
        cause: cause.into(),
    })
}

/// The current one, or an incident's.
pub async fn report(source: &impl Source, of: Evidence<'_>) -> Result<Report, Error> {
    document(source, of, names::REPORT, record::json).await
}

pub async fn snapshot(source: &impl Source, of: Evidence<'_>) -> Result<Snapshot, Error> {
    document(source, of, names::SNAPSHOT, |bytes| Snapshot::read(bytes)).await
}
