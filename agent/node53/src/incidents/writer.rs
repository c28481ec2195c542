//! Enters each round in the ledger, and brings the files up to it. What the disk does not take
//! waits in memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError, TryRecvError},
    },
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};
use node53_diagnose::{
    pacing::rate_limit::Burst,
    report::{Report, WriteError},
    rules_in_the_way,
    snapshot::Snapshot,
};
use node53_facts::{
    Fact, Facts,
    text::{clip, escaped},
};
use node53_linux::own_process;
use tokio::sync::watch;

use super::{
    Folder, RESTING_REFRESH,
    changes::{LOOKBACK, Tracker, change},
    coverage::Coverage,
    ledger::Ledger,
    names,
    record::{self, Blip, Blips, Change},
    stored::{SNAPSHOT_LIMIT, Stored},
    unwritten::Unwritten,
};

/// How often an unchanged report is written again while it fails.
const FAILING_REFRESH: Duration = Duration::from_secs(60);
/// After a burst of writes, there is at most one in each spacing. An incident's new evidence does
/// not wait.
const BURST: u32 = 30;
const SPACING: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(5);
/// How long rounds wait for a call to the disk, and when that call counts as failed.
const SLOW: Duration = Duration::from_secs(2);
const HANG: Duration = Duration::from_secs(15);
/// A clock that is far ahead, as after a boot with no battery, must not age the records out before
/// it is set right.
const CLOCK_TRIAL: Duration = Duration::from_secs(3600);
/// What waits in memory while the disk takes nothing.
const BACKLOG_LIMIT: usize = 8 << 20;

/// One round, as the daemon shows it.
pub struct Observation {
    pub report: Arc<Report>,
    pub snapshot: Snapshot,
    /// The files that the verdict rests on, each with its last change. Empty while nothing is
    /// found.
    pub files: Vec<(String, Timestamp)>,
    pub blips: Vec<Blip>,
    /// The verdict is not yet to be believed, as after a start.
    pub settling: bool,
}

pub struct Writer {
    path: PathBuf,
    /// Closes when the daemon stops, or goes on in another folder.
    rounds: Receiver<Observation>,
    unwritten: watch::Sender<Unwritten>,
    started_at: Timestamp,
    folder: Option<Arc<Folder>>,
    is_loaded: bool,
    ledger: Ledger,
    tracker: Tracker,
    coverage: Coverage,
    report: Option<Arc<Report>>,
    /// That report's, while it has yet to be written.
    snapshot: Option<Snapshot>,
    /// The incidents whose records are behind.
    stale_records: BTreeSet<String>,
    /// Evidence that is not on disk yet, by file name.
    backlog: BTreeMap<String, Arc<[u8]>>,
    has_new_evidence: bool,
    on_disk: OnDisk,
    writes: Burst<BURST>,
    /// Until a write succeeds.
    error: Option<WriteError>,
    failed_at: Option<Instant>,
    /// The first reading since the clock last jumped.
    clock: Option<(Instant, Timestamp)>,
}

/// What the files hold.
#[derive(Default)]
struct OnDisk {
    /// What the report says, and when it was written.
    gist: Option<(String, Instant)>,
    blips: Vec<Blip>,
    coverage: Option<Coverage>,
    has_empty_reserve: bool,
}

impl Writer {
    pub fn new(
        path: PathBuf,
        rounds: Receiver<Observation>,
        unwritten: watch::Sender<Unwritten>,
    ) -> Self {
        Self {
            path,
            rounds,
            unwritten,
            started_at: Timestamp::now(),
            folder: None,
            is_loaded: false,
            ledger: Ledger::default(),
            tracker: Tracker::default(),
            coverage: Coverage::default(),
            report: None,
            snapshot: None,
            stale_records: BTreeSet::new(),
            backlog: BTreeMap::new(),
            has_new_evidence: false,
            on_disk: OnDisk::default(),
            writes: Burst::default(),
            error: None,
            failed_at: None,
            clock: None,
        }
    }

    pub fn run(mut self) {
        if let Err(error) = self.open() {
            self.fail(&error);
        }
        while let Ok(round) = self.rounds.recv() {
            self.take(round, Instant::now());
        }
        self.flush(Instant::now());
    }

    fn take(&mut self, round: Observation, now: Instant) {
        let checked_at = round.report.checked_at;
        self.enter(round);
        let time = self.steady_time(checked_at, now);
        if let Some(time) = time {
            self.ledger.evict_blips(time);
            self.coverage.evict(time);
        }
        let is_behind = self.report_is_behind(now);
        if !is_behind {
            self.snapshot = None;
        }
        let has_work = is_behind
            || self.error.is_some()
            || self.on_disk.blips != self.ledger.blips
            || !self.stale_records.is_empty()
            || !self.backlog.is_empty();
        let is_due =
            self.has_new_evidence || (has_work && self.writes.next_allowed(now, SPACING) <= now);
        if is_due
            && self
                .failed_at
                .is_none_or(|at| now.duration_since(at) >= RETRY)
        {
            self.write(is_behind, time, now);
            own_process::trim_heap();
        }
        self.share();
    }

    /// Whatever the limits on writes say.
    fn flush(&mut self, now: Instant) {
        if let Some(report) = &self.report {
            // The next daemon starts its wait anew, and may never see them.
            let pending = report.findings.iter().filter(|own| own.pending);
            self.ledger
                .add_blips(pending.filter_map(|own| Blip::of_finding(own, report.checked_at)));
        }
        // Before the folder is first read, its own coverage would replace this one.
        if self.is_loaded || self.open().is_ok() {
            self.coverage.stopped_at = Some(Timestamp::now());
        }
        self.write(true, None, now);
        self.share();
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

    fn report_is_behind(&self, now: Instant) -> bool {
        let Some(report) = &self.report else {
            return false;
        };
        let Some((stored, at)) = &self.on_disk.gist else {
            return true;
        };
        let refresh = if report.status().is_healthy() {
            RESTING_REFRESH
        } else {
            FAILING_REFRESH
        };
        self.error.is_some() || *stored != gist(report) || now.duration_since(*at) >= refresh
    }

    /// In memory alone.
    fn enter(&mut self, round: Observation) {
        let Observation {
            report,
            mut snapshot,
            files,
            blips,
            settling,
        } = round;
        self.tracker.observe(&snapshot.facts);
        self.ledger.add_blips(blips);
        if !settling {
            let entries = self.ledger.enter(&report, |at| {
                changes_before(at, &self.tracker, &snapshot.facts, &files)
            });
            self.stale_records.extend(entries.changed);
            if let Some((id, number)) = entries.evidence {
                self.hold(
                    names::evidence(&id, number, names::REPORT),
                    encode_report(&report),
                );
                self.hold(
                    names::evidence(&id, number, names::SNAPSHOT),
                    encode_snapshot(&mut snapshot),
                );
            }
        }
        (self.report, self.snapshot) = (Some(report), Some(snapshot));
    }

    fn hold(&mut self, name: String, evidence: Vec<u8>) {
        self.has_new_evidence = true;
        if self
            .backlog
            .values()
            .map(|bytes| bytes.len())
            .sum::<usize>()
            + evidence.len()
            <= BACKLOG_LIMIT
        {
            self.backlog.insert(name, evidence.into());
        }
    }

    /// Runs `work` on another thread, and goes on entering rounds for as long as it hangs.
    fn call<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, outcome) = mpsc::channel();
        std::thread::Builder::new().spawn(move || sender.send(work()).is_ok())?;
        let began = Instant::now();
        loop {
            match outcome.recv_timeout(SLOW) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(io::Error::other("the call to the disk panicked"));
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
            let is_stopping = self.enter_waiting_rounds();
            if is_stopping || began.elapsed() >= HANG {
                self.fail(&io::Error::other("the disk does not answer"));
            }
        }
    }

    /// Returns whether no more will come.
    fn enter_waiting_rounds(&mut self) -> bool {
        loop {
            match self.rounds.try_recv() {
                Ok(round) => self.enter(round),
                Err(error) => return error == TryRecvError::Disconnected,
            }
        }
    }

    fn in_folder<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Folder) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let folder = self.folder.clone().ok_or(io::ErrorKind::NotFound)?;
        self.call(move || work(&folder))
    }

    fn put(&mut self, name: &str, bytes: impl AsRef<[u8]> + Send + 'static) -> io::Result<()> {
        let name = name.to_owned();
        self.in_folder(move |folder| folder.write(&name, bytes.as_ref()))
    }

    fn open(&mut self) -> io::Result<()> {
        if self.is_loaded
            && self
                .in_folder(|folder| Ok(folder.was_removed()))
                .is_ok_and(|is_gone| !is_gone)
        {
            return Ok(());
        }
        let (path, started_at) = (self.path.clone(), self.started_at);
        (self.folder, self.on_disk) = (None, OnDisk::default());
        self.folder = Some(Arc::new(self.call(move || Folder::claim(&path))?));
        if !self.is_loaded {
            let stored = self.in_folder(move |folder| Stored::load(folder, started_at))?;
            self.restore(stored);
        }
        Ok(())
    }

    fn restore(&mut self, stored: Stored) {
        let Stored {
            mut incidents,
            mut blips,
            reserve,
            coverage,
            snapshot,
        } = stored;
        self.on_disk.blips = blips.clone();
        reserve.add_to(&mut incidents, &mut blips);
        self.stale_records
            .extend(reserve.incidents.into_iter().map(|own| own.id));
        incidents.retain(|own| self.ledger.incidents.iter().all(|known| known.id != own.id));
        self.stale_records.extend(self.ledger.restore(incidents));
        self.ledger.blips.splice(..0, blips);
        self.coverage = coverage;
        // So that a reboot, and what it changed, is seen. Where rounds came first, they are the
        // later state.
        if let (Some(last), None) = (snapshot, &self.report) {
            self.tracker.observe(&last.facts);
        }
        self.is_loaded = true;
    }

    fn write(&mut self, with_report: bool, time: Option<Timestamp>, now: Instant) {
        self.has_new_evidence = false;
        match self.write_files(with_report, time, now) {
            Ok(()) => {
                self.writes.record(now, SPACING);
                self.failed_at = None;
                if self.error.take().is_some() {
                    tracing::info!("keeping reports and incidents again");
                }
            }
            Err(error) => {
                self.failed_at = Some(now);
                self.fail(&error);
                self.fall_back_on_reserve();
            }
        }
    }

    /// The records go first: they are small, and may still fit.
    fn write_files(
        &mut self,
        with_report: bool,
        time: Option<Timestamp>,
        now: Instant,
    ) -> io::Result<()> {
        self.open()?;
        self.tidy(time)?;
        self.write_records()?;
        if self.on_disk.blips != self.ledger.blips {
            let blips = Blips {
                blips: self.ledger.blips.clone(),
            };
            self.put(names::BLIPS, record::encode(&blips))?;
            self.on_disk.blips = blips.blips;
        }
        if self.on_disk.coverage.as_ref() != Some(&self.coverage) {
            self.put(names::COVERAGE, record::encode(&self.coverage))?;
            self.on_disk.coverage = Some(self.coverage.clone());
        }
        while let Some((name, bytes)) = self.backlog.first_key_value() {
            let (name, bytes) = (name.clone(), bytes.clone());
            self.put(&name, bytes)?;
            self.backlog.remove(&name);
        }
        if with_report {
            self.write_report(now)?;
        }
        if !self.on_disk.has_empty_reserve {
            self.put(names::RESERVE, Unwritten::default().into_reserve())?;
            self.on_disk.has_empty_reserve = true;
        }
        Ok(())
    }

    fn write_records(&mut self) -> io::Result<()> {
        while let Some(id) = self.stale_records.first().cloned() {
            let incident = self
                .ledger
                .incidents
                .iter()
                .find(|own| own.id == id)
                .cloned();
            if let Some(incident) = &incident {
                self.put(&names::record(&id), record::encode(incident))?;
            }
            // A round may have changed it meanwhile.
            if incident.is_none_or(|written| self.ledger.incidents.contains(&written)) {
                self.stale_records.remove(&id);
            }
        }
        Ok(())
    }

    fn write_report(&mut self, now: Instant) -> io::Result<()> {
        let Some(report) = self.report.clone() else {
            return Ok(());
        };
        // The snapshot first, so that whoever sees the new report finds it.
        if let Some(mut snapshot) = self.snapshot.take() {
            self.put(names::SNAPSHOT, encode_snapshot(&mut snapshot))?;
        }
        self.put(names::REPORT, encode_report(&report))?;
        self.on_disk.gist = Some((gist(&report), now));
        Ok(())
    }

    /// Removes what is past the limits.
    fn tidy(&mut self, time: Option<Timestamp>) -> io::Result<()> {
        let mut files = self.in_folder(Folder::entries)?;
        files.extend(
            self.backlog
                .iter()
                .map(|(name, bytes)| (name.clone(), bytes.len() as u64)),
        );
        let mut bytes: BTreeMap<String, u64> = BTreeMap::new();
        for (id, size) in files
            .iter()
            .filter_map(|(name, size)| Some((names::incident_of(name)?, size)))
        {
            *bytes.entry(id.to_owned()).or_default() += size;
        }
        let evicted = self.ledger.evict(&bytes, time);
        for (name, _) in files {
            if names::incident_of(&name).is_some_and(|id| evicted.iter().any(|own| own == id)) {
                self.backlog.remove(&name);
                self.in_folder(move |folder| folder.remove(&name))?;
            }
        }
        Ok(())
    }

    fn fall_back_on_reserve(&mut self) {
        // Until the folder has been read, its reserve may hold the records of the daemon before.
        if self.is_loaded {
            let bytes = self.held().into_reserve();
            self.on_disk.has_empty_reserve = false;
            // The failure that led here has been reported.
            let _ = self.in_folder(move |folder| folder.overwrite(names::RESERVE, &bytes));
        }
    }

    /// One log line for an outage, however long it lasts.
    pub fn fail(&mut self, error: &io::Error) {
        let hint = match error.kind() {
            io::ErrorKind::ReadOnlyFilesystem => ", or the unit's ReadWritePaths lacks it",
            _ => "",
        };
        let cause = clip(
            &escaped(format!("{}: {error}{hint}", self.path.display())),
            300,
        );
        if self.error.is_none() {
            tracing::warn!(
                "cannot keep reports and incidents in {cause}; diagnosis and publishing go on"
            );
        }
        let since = self
            .error
            .take()
            .map_or_else(|| Some(Timestamp::now()), |earlier| earlier.since);
        self.error = Some(WriteError { since, cause });
        self.share();
    }

    fn held(&self) -> Unwritten {
        if self.error.is_none() {
            return Unwritten::default();
        }
        let incidents = self
            .ledger
            .incidents
            .iter()
            .filter(|own| self.stale_records.contains(&own.id));
        Unwritten {
            state_dir: self.path.to_string_lossy().into_owned(),
            error: self.error.clone(),
            complete_until: self.report.as_ref().map(|report| report.checked_at),
            incidents: incidents.cloned().collect(),
            blips: self
                .ledger
                .blips
                .iter()
                .filter(|own| !self.on_disk.blips.contains(own))
                .cloned()
                .collect(),
            gaps: self.coverage.gaps.clone(),
        }
    }

    fn share(&self) {
        let held = self.held();
        self.unwritten.send_if_modified(|shared| {
            let is_news = shared.error != held.error;
            *shared = held;
            is_news
        });
    }
}

/// What makes a report worth writing again. Pending findings are left out, or each blip would cost
/// two writes.
fn gist(report: &Report) -> String {
    let counted: Vec<&str> = report
        .findings
        .iter()
        .filter(|own| own.counts())
        .map(|own| own.id.as_str())
        .collect();
    let words = if report.reason().is_some() {
        report.summary.replace(|c: char| c.is_ascii_digit(), "")
    } else {
        String::new()
    };
    format!("{} {counted:?} {words}", report.status())
}

fn changes_before(
    at: Timestamp,
    tracker: &Tracker,
    facts: &Facts,
    files: &[(String, Timestamp)],
) -> Vec<Change> {
    // A folder changes with each of its files.
    let is_told = |folder: &str| {
        files.iter().any(|(path, changed)| {
            node53_facts::text::parent(path) == folder && *changed >= at - LOOKBACK
        })
    };
    let files = files.iter().filter(|(path, _)| !is_told(path));
    let files =
        files.map(|(path, changed)| change(*changed, "file", format!("{path} was changed")));
    // Rules are listed only after a failure, so there is no earlier list to compare with.
    let rules = rules_in_the_way(facts)
        .into_iter()
        .map(|rule| change(at, "rule", format!("first seen to stop DNS: {rule}")));
    tracker.since(at - LOOKBACK, files.chain(rules))
}

/// Once it is on disk, it would be wrong to say that it could not be written.
fn encode_report(report: &Report) -> Vec<u8> {
    let mut report = report.clone();
    if let Some(agent) = &mut report.agent {
        agent.records_error = None;
    }
    serde_json::to_vec(&report).unwrap_or_default()
}

fn encode_snapshot(snapshot: &mut Snapshot) -> Vec<u8> {
    let rules = snapshot.facts.rules.get();
    if rules.is_some_and(|rules| {
        rules
            .dumps
            .iter()
            .map(|dump| dump.text.len())
            .sum::<usize>()
            > SNAPSHOT_LIMIT / 2
    }) {
        snapshot.facts.rules = Fact::unreadable("the rules", "they were too many to keep on disk");
    }
    serde_json::to_vec(snapshot).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use node53_diagnose::scenario::{healthy, report_of};

    use super::*;
    use crate::incidents::{coverage::GapCause, record::Incident};

    fn round(second: u64, is_broken: bool) -> Observation {
        let mut facts = healthy();
        facts.collected_at += Duration::from_secs(second);
        if is_broken {
            facts.kubelet_process = Fact::Absent;
        }
        let (report, snapshot) = (
            Arc::new(report_of(&facts)),
            Snapshot::new(facts, Default::default()),
        );
        Observation {
            report,
            snapshot,
            files: Vec::new(),
            blips: Vec::new(),
            settling: false,
        }
    }

    fn start_in(path: &std::path::Path) -> Writer {
        let mut writer = Writer::new(path.to_owned(), mpsc::channel().1, watch::Sender::default());
        if let Err(error) = writer.open() {
            writer.fail(&error);
        }
        writer
    }

    fn records(path: &std::path::Path) -> Vec<Result<Incident, record::Error>> {
        let folder = Folder::open(path).unwrap();
        let mut names: Vec<String> = folder
            .entries()
            .unwrap()
            .into_iter()
            .map(|own| own.0)
            .filter(|own| names::is_record(own))
            .collect();
        names.sort();
        names
            .iter()
            .map(|name| record::decode(&folder.read(name, record::SIZE_LIMIT).unwrap()))
            .collect()
    }

    #[test]
    fn a_healthy_node_writes_four_times_an_hour() {
        let (folder, start) = (tempfile::tempdir().unwrap(), Instant::now());
        let (mut writer, mut versions) = (start_in(folder.path()), BTreeSet::new());
        for second in (0..3600).step_by(10) {
            writer.take(round(second, false), start + Duration::from_secs(second));
            versions.insert(std::fs::read(folder.path().join(names::REPORT)).unwrap());
        }
        assert_eq!(versions.len(), 4);
    }

    #[test]
    fn a_torn_record_costs_only_itself_and_ages_out() {
        let (folder, start) = (tempfile::tempdir().unwrap(), Instant::now());
        let mut writer = start_in(folder.path());
        [true, false, true]
            .into_iter()
            .zip(0..)
            .for_each(|(is_broken, second)| writer.take(round(second, is_broken), start));
        let first = writer.ledger.incidents[0].id.clone();
        drop(writer);
        std::fs::write(
            folder.path().join(names::record(&first)),
            "{\"version\": 1, \"id",
        )
        .unwrap();
        let mut writer = start_in(folder.path());
        writer.take(round(60, false), start);
        let [torn, whole] = &records(folder.path())[..] else {
            panic!("{:?}", records(folder.path()))
        };
        assert!(
            torn.as_ref()
                .unwrap_err()
                .to_string()
                .contains("ends early")
                && whole.as_ref().unwrap().ended_unseen
        );
        writer.take(round(40 * 86_400, false), start + RESTING_REFRESH);
        assert_eq!(records(folder.path()).len(), 2, "the clock may be wrong");
        writer.take(
            round(40 * 86_400 + 3600, false),
            start + RESTING_REFRESH + CLOCK_TRIAL,
        );
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 4);
    }

    #[test]
    fn an_incident_waits_in_memory_for_the_disk() {
        let (parent, start) = (tempfile::tempdir().unwrap(), Instant::now());
        let path = parent.path().join("state");
        std::fs::write(&path, "in the way").unwrap();
        let mut writer = start_in(&path);
        writer.take(round(0, true), start);
        std::fs::remove_file(&path).unwrap();
        writer.take(round(10, false), start + RETRY);
        let incident = records(&path).remove(0).unwrap();
        assert_eq!(
            (incident.reason.as_str(), incident.ended_at.is_some()),
            ("KubeletDown", true)
        );
        assert!(
            path.join(names::evidence(&incident.id, 1, names::SNAPSHOT))
                .exists()
        );
    }

    #[test]
    fn a_stop_writes_what_the_limit_on_writes_held_back() {
        let (folder, start) = (tempfile::tempdir().unwrap(), Instant::now());
        let mut writer = start_in(folder.path());
        (0..80).for_each(|second| writer.take(round(second, second % 2 == 0), start));
        let last = writer.ledger.incidents.last().cloned();
        assert_ne!(records(folder.path()).pop().unwrap().ok(), last);
        writer.flush(start);
        assert_eq!(records(folder.path()).pop().unwrap().ok(), last);
    }

    #[test]
    fn only_an_orderly_and_quick_restart_leaves_no_gap() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = start_in(folder.path());
        writer.take(round(0, false), Instant::now());
        writer.flush(Instant::now());
        let stopped_at = writer.coverage.stopped_at.unwrap();
        drop(writer);
        let gaps_at = |later: u64| {
            let stored = Stored::load(
                &Folder::open(folder.path()).unwrap(),
                stopped_at + Duration::from_secs(later),
            );
            stored
                .unwrap()
                .coverage
                .gaps
                .iter()
                .map(|gap| gap.cause)
                .collect::<Vec<_>>()
        };
        assert_eq!((gaps_at(1), gaps_at(60)), (vec![], vec![GapCause::Stopped]));
        let mut killed = start_in(folder.path());
        killed.take(round(10, false), Instant::now());
        assert_eq!(gaps_at(1).last(), Some(&GapCause::Interrupted));
    }
}
