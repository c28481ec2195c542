//! Writes the rounds down, on a thread of its own, so that no disk can hold a round up.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};

use super::{
    Folder,
    changes::{LOOKBACK, Tracker, change},
    ledger::Ledger,
    names,
    record::{self, Blips, Change, Incident},
};
use crate::{
    diagnose,
    facts::{Fact, Facts},
    own_process,
    rate_limit::Burst,
    report::{Finding, Report},
    snapshot::Snapshot,
    text::escaped,
};

/// How often an unchanged report is written again: while nothing counts or only a warning does, and while it fails.
pub const RESTING_REFRESH: Duration = Duration::from_secs(15 * 60);
const FAILING_REFRESH: Duration = Duration::from_secs(60);
/// After a burst of writes, there is at most one in each spacing. An incident's new evidence does not wait.
const BURST: u32 = 30;
const SPACING: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(5);
const HANG: Duration = Duration::from_secs(15);
/// A clock that is far ahead, as after a boot with no battery, must not age the records out before it is set right.
const CLOCK_TRIAL: Duration = Duration::from_secs(3600);
const SNAPSHOT_LIMIT: usize = 4 << 20;
/// What waits in memory while the disk takes nothing.
const BACKLOG_LIMIT: usize = 8 << 20;

/// One round, as the daemon shows it.
pub struct Observation {
    pub report: Arc<Report>,
    pub snapshot: Snapshot,
    /// The files that the verdict rests on, each with its last change. Empty while nothing is found.
    pub files: Vec<(String, Timestamp)>,
    /// Findings that went away while they were pending.
    pub blips: Vec<Finding>,
    /// The verdict is not yet to be believed, as after a start.
    pub settling: bool,
}

pub struct Keeper {
    path: PathBuf,
    rounds: Option<mpsc::SyncSender<Observation>>,
    stuck_since: Option<Instant>,
    has_complained: bool,
}

impl Keeper {
    pub fn start(path: PathBuf) -> Self {
        let (sender, rounds) = mpsc::sync_channel(1);
        let mut writer = Writer::new(path.clone());
        let started = std::thread::Builder::new()
            .spawn(move || rounds.into_iter().for_each(|own| writer.take(own, Instant::now())));
        let started = started.inspect_err(|error| complain(&path, error));
        Self { rounds: started.ok().map(|_| sender), path, stuck_since: None, has_complained: false }
    }

    /// While the disk is behind, a round is left out.
    pub fn keep(&mut self, observation: Observation) {
        let Some(rounds) = &self.rounds else { return };
        if rounds.try_send(observation).is_ok() {
            self.stuck_since = None;
        } else if self.stuck_since.get_or_insert_with(Instant::now).elapsed() >= HANG && !self.has_complained {
            self.has_complained = true;
            complain(&self.path, &"the disk does not answer");
        }
    }
}

fn complain(path: &std::path::Path, cause: &dyn std::fmt::Display) {
    let (path, cause) = (escaped(path.to_string_lossy()), escaped(cause.to_string()));
    tracing::warn!("cannot keep reports and incidents in {path}: {cause}; diagnosis and publishing go on");
}

struct Writer {
    path: PathBuf,
    folder: Option<Folder>,
    is_loaded: bool,
    ledger: Ledger,
    tracker: Tracker,
    /// The incidents whose records are behind.
    stale_records: BTreeSet<String>,
    has_new_blips: bool,
    /// Evidence that is not on disk yet, by file name.
    backlog: BTreeMap<String, Vec<u8>>,
    /// What the stored report says, and when it was written.
    stored: Option<(String, Instant)>,
    writes: Burst<BURST>,
    /// The last failure, until a write succeeds.
    failed_at: Option<Instant>,
    /// The first reading since the clock last jumped.
    clock: Option<(Instant, Timestamp)>,
}

impl Writer {
    fn new(path: PathBuf) -> Self {
        Self {
            path,
            folder: None,
            is_loaded: false,
            ledger: Ledger::default(),
            tracker: Tracker::default(),
            stale_records: BTreeSet::new(),
            has_new_blips: false,
            backlog: BTreeMap::new(),
            stored: None,
            writes: Burst::default(),
            failed_at: None,
            clock: None,
        }
    }

    /// `time`, once the clock has run steadily for a while.
    fn steady_time(&mut self, time: Timestamp, now: Instant) -> Option<Timestamp> {
        self.clock.take_if(|(at, then)| {
            let passed = SignedDuration::try_from(now.duration_since(*at)).unwrap_or_default();
            (time.duration_since(*then) - passed).unsigned_abs() > CLOCK_TRIAL
        });
        let (since, _) = *self.clock.get_or_insert((now, time));
        (now.duration_since(since) >= CLOCK_TRIAL).then_some(time)
    }

    fn take(&mut self, mut round: Observation, now: Instant) {
        let may_try = self.failed_at.is_none_or(|at| now.duration_since(at) >= RETRY);
        let opened = if may_try && self.folder.is_none() { self.open() } else { Ok(()) };
        let has_evidence = self.enter(&mut round);
        let time = self.steady_time(round.report.checked_at, now);
        self.has_new_blips |= time.is_some_and(|time| self.ledger.evict_blips(time));
        let refresh = if round.report.status.is_healthy() { RESTING_REFRESH } else { FAILING_REFRESH };
        let gist = gist(&round.report);
        let is_behind =
            self.stored.as_ref().is_none_or(|(stored, at)| *stored != gist || now.duration_since(*at) >= refresh);
        let has_work = is_behind || self.has_new_blips || !self.stale_records.is_empty() || !self.backlog.is_empty();
        if !may_try || !(has_evidence || (has_work && self.writes.next_allowed(now, SPACING) <= now)) {
            return;
        }
        match opened.and_then(|()| self.write(&mut round, is_behind, time)) {
            Ok(()) => {
                self.writes.record(now, SPACING);
                self.stored = if is_behind { Some((gist, now)) } else { self.stored.take() };
                self.failed_at.take().inspect(|_| tracing::info!("keeping reports and incidents again"));
            }
            Err(error) if self.failed_at.replace(now).is_some() => drop(error),
            Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => {
                complain(&self.path, &format_args!("{error}, or the unit's ReadWritePaths lacks it"))
            }
            Err(error) => complain(&self.path, &error),
        }
        drop(round);
        own_process::trim_heap();
    }

    /// Returns whether an incident has new evidence.
    fn enter(&mut self, round: &mut Observation) -> bool {
        let (report, facts) = (round.report.clone(), &round.snapshot.facts);
        self.tracker.observe(facts);
        self.has_new_blips |= self.ledger.add_blips(&round.blips, report.checked_at);
        if round.settling {
            return false;
        }
        let entries = self.ledger.enter(&report, |at| changes_before(at, &self.tracker, facts, &round.files));
        self.stale_records.extend(entries.changed);
        let Some((id, number)) = entries.evidence else { return false };
        for (kind, bytes) in encode(round) {
            if self.backlog.values().map(Vec::len).sum::<usize>() + bytes.len() <= BACKLOG_LIMIT {
                self.backlog.insert(names::evidence(&id, number, kind), bytes);
            }
        }
        true
    }

    /// A file that cannot be read is skipped, and ages out like the rest.
    fn open(&mut self) -> io::Result<()> {
        let folder = Folder::claim(&self.path)?;
        let mut names: Vec<String> = folder.entries()?.into_iter().map(|(name, _)| name).collect();
        names.retain(|name| names::is_record(name));
        let read = |name: &str| folder.read(name, record::SIZE_LIMIT).ok();
        if !std::mem::replace(&mut self.is_loaded, true) {
            let is_new = |own: &Incident| self.ledger.incidents.iter().all(|known| known.id != own.id);
            let load = |name: &String| {
                record::decode::<Incident>(&read(name)?).ok().filter(|own| names::record(&own.id) == *name)
            };
            let stored: Vec<Incident> = names.iter().filter_map(load).filter(is_new).collect();
            self.stale_records.extend(self.ledger.restore(stored));
            let blips = read(names::BLIPS).and_then(|bytes| record::decode::<Blips>(&bytes).ok());
            self.ledger.blips.splice(..0, blips.unwrap_or_default().blips);
            // So that a reboot, and what it changed, is seen. Where rounds came first, they are the later state.
            let last =
                folder.read(names::SNAPSHOT, SNAPSHOT_LIMIT).ok().and_then(|bytes| Snapshot::read(&bytes[..]).ok());
            last.filter(|_| self.failed_at.is_none()).iter().for_each(|own| self.tracker.observe(&own.facts));
        }
        self.folder = Some(folder);
        Ok(())
    }

    /// The records go first: they are small, and may still fit.
    fn write(&mut self, round: &mut Observation, with_current: bool, time: Option<Timestamp>) -> io::Result<()> {
        if self.folder.take_if(|folder| folder.was_removed()).is_some() {
            self.open()?;
        }
        let Some(folder) = &self.folder else { return Ok(()) };
        tidy(folder, &mut self.ledger, &mut self.backlog, time)?;
        for incident in self.ledger.incidents.iter().filter(|own| self.stale_records.contains(&own.id)) {
            folder.write(&names::record(&incident.id), &record::encode(incident))?;
        }
        self.stale_records.clear();
        while let Some(entry) = self.backlog.first_entry() {
            folder.write(entry.key(), entry.get())?;
            entry.remove();
        }
        if self.has_new_blips {
            folder.write(names::BLIPS, &record::encode(&Blips { blips: self.ledger.blips.clone() }))?;
            self.has_new_blips = false;
        }
        // The snapshot first, so that whoever sees the new report finds it.
        with_current
            .then(|| encode(round))
            .iter()
            .flatten()
            .rev()
            .try_for_each(|(name, bytes)| folder.write(name, bytes))
    }
}

/// What makes a report worth writing again. Pending findings are left out, or each blip would cost two writes.
fn gist(report: &Report) -> String {
    let counted: Vec<&str> = report.findings.iter().filter(|own| own.counts()).map(|own| own.id.as_str()).collect();
    let words =
        if report.reason.is_some() { report.summary.replace(|c: char| c.is_ascii_digit(), "") } else { String::new() };
    format!("{} {counted:?} {words}", report.status)
}

fn changes_before(at: Timestamp, tracker: &Tracker, facts: &Facts, files: &[(String, Timestamp)]) -> Vec<Change> {
    // A folder changes with each of its files.
    let is_told = |folder: &str| {
        files.iter().any(|(path, changed)| crate::text::parent(path) == folder && *changed >= at - LOOKBACK)
    };
    let files = files.iter().filter(|(path, _)| !is_told(path));
    let files = files.map(|(path, changed)| change(*changed, "file", format!("{path} was changed")));
    // Rules are listed only after a failure, so there is no earlier list to compare with.
    let rules = diagnose::rules_in_the_way(facts)
        .into_iter()
        .map(|rule| change(at, "rule", format!("first seen to stop DNS: {rule}")));
    tracker.since(at - LOOKBACK, files.chain(rules))
}

fn encode(round: &mut Observation) -> [(&'static str, Vec<u8>); 2] {
    let rules = round.snapshot.facts.rules.get();
    if rules.is_some_and(|rules| rules.dumps.iter().map(|dump| dump.text.len()).sum::<usize>() > SNAPSHOT_LIMIT / 2) {
        round.snapshot.facts.rules = Fact::unreadable("the rules", "they were too many to keep on disk");
    }
    let (report, snapshot) = (serde_json::to_vec(&*round.report), serde_json::to_vec(&round.snapshot));
    [(names::REPORT, report.unwrap_or_default()), (names::SNAPSHOT, snapshot.unwrap_or_default())]
}

/// Removes what is past the limits.
fn tidy(
    folder: &Folder,
    ledger: &mut Ledger,
    backlog: &mut BTreeMap<String, Vec<u8>>,
    now: Option<Timestamp>,
) -> io::Result<()> {
    let mut files = folder.entries()?;
    files.extend(backlog.iter().map(|(name, bytes)| (name.clone(), bytes.len() as u64)));
    let mut bytes: BTreeMap<String, u64> = BTreeMap::new();
    for (id, size) in files.iter().filter_map(|(name, size)| Some((names::incident_of(name)?, size))) {
        *bytes.entry(id.to_owned()).or_default() += size;
    }
    let evicted = ledger.evict(&bytes, now);
    for (name, _) in &files {
        if names::incident_of(name).is_some_and(|id| evicted.iter().any(|own| own == id)) {
            backlog.remove(name);
            folder.remove(name)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{diagnose::tests::report_of, fixtures::healthy};

    fn round(second: u64, is_broken: bool) -> Observation {
        let mut facts = healthy();
        facts.collected_at += Duration::from_secs(second);
        if is_broken {
            facts.kubelet_process = Fact::Absent;
        }
        let (report, snapshot) = (Arc::new(report_of(&facts)), Snapshot::new(facts, Default::default()));
        Observation { report, snapshot, files: Vec::new(), blips: Vec::new(), settling: false }
    }

    fn records(path: &std::path::Path) -> Vec<Result<Incident, String>> {
        let folder = Folder::open(path).unwrap();
        let mut names: Vec<String> =
            folder.entries().unwrap().into_iter().map(|own| own.0).filter(|own| names::is_record(own)).collect();
        names.sort();
        names.iter().map(|name| record::decode(&folder.read(name, record::SIZE_LIMIT).unwrap())).collect()
    }

    #[test]
    fn a_healthy_node_writes_four_times_an_hour() {
        let (folder, start) = (tempfile::tempdir().unwrap(), Instant::now());
        let (mut writer, mut versions) = (Writer::new(folder.path().to_owned()), BTreeSet::new());
        for second in (0..3600).step_by(10) {
            writer.take(round(second, false), start + Duration::from_secs(second));
            versions.insert(std::fs::read(folder.path().join(names::REPORT)).unwrap());
        }
        assert_eq!(versions.len(), 4);
    }

    #[test]
    fn a_torn_record_costs_only_itself_and_ages_out() {
        let (folder, start) = (tempfile::tempdir().unwrap(), Instant::now());
        let mut writer = Writer::new(folder.path().to_owned());
        [true, false, true]
            .into_iter()
            .zip(0..)
            .for_each(|(is_broken, second)| writer.take(round(second, is_broken), start));
        let first = writer.ledger.incidents[0].id.clone();
        drop(writer);
        std::fs::write(folder.path().join(names::record(&first)), "{\"version\": 1, \"id").unwrap();
        let mut writer = Writer::new(folder.path().to_owned());
        writer.take(round(60, false), start);
        let [torn, whole] = &records(folder.path())[..] else { panic!("{:?}", records(folder.path())) };
        assert!(torn.as_ref().unwrap_err().contains("ends early") && whole.as_ref().unwrap().ended_unseen);
        writer.take(round(40 * 86_400, false), start + RESTING_REFRESH);
        assert_eq!(records(folder.path()).len(), 2, "the clock may be wrong");
        writer.take(round(40 * 86_400 + 3600, false), start + RESTING_REFRESH + CLOCK_TRIAL);
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 2);
    }

    #[test]
    fn an_incident_waits_in_memory_for_the_disk() {
        let (parent, start) = (tempfile::tempdir().unwrap(), Instant::now());
        let path = parent.path().join("state");
        std::fs::write(&path, "in the way").unwrap();
        let mut writer = Writer::new(path.clone());
        writer.take(round(0, true), start);
        std::fs::remove_file(&path).unwrap();
        writer.take(round(10, false), start + RETRY);
        let incident = records(&path).remove(0).unwrap();
        assert_eq!((incident.reason.as_str(), incident.ended_at.is_some()), ("KubeletDown", true));
        assert!(path.join(names::evidence(&incident.id, 1, names::SNAPSHOT)).exists());
    }
}
