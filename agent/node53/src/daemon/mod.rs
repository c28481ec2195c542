//! `node53 run`: the schedule of rounds, and what happens to each report.

mod history;
mod runner;
mod settings;
mod triggers;

use std::{
    fmt::Display,
    sync::Arc,
    time::{Duration, Instant},
};

use hyper::body::Bytes;
use jiff::Timestamp;
use node53_diagnose::{
    debounce::{
        Change, Debouncer, Timers,
        readiness::{Gate, Showing},
    },
    plan::round::Pace,
    report::{Agent, Finding, Publish, Reason, Report, Selection, Status},
    snapshot::Snapshot,
};
use node53_facts::{Facts, text::escaped};
use node53_linux::{own_process, view::Workers};
use sd_notify::NotifyState;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
};

pub use self::settings::DaemonSettings;
use self::{
    history::History,
    runner::{LostRound, Runner},
    triggers::Triggers,
};
use crate::{
    cluster::Node,
    incidents::{Keeper, Observation, record::Blip},
    publish::{
        http,
        http::{Past, Served},
        metrics::Progress,
        node::{Publisher, Round, sign_off},
        terminal,
    },
    round::{Inspector, ROUND_LIMIT, reporting::report_with_facts},
};

/// As the packaged unit sets it. It also stands where there is no watchdog.
const USUAL_WATCHDOG: Duration = Duration::from_secs(90);

struct Inspected {
    report: Report,
    facts: Facts,
    files: Vec<(String, Timestamp)>,
}

struct Daemon {
    workers: Workers,
    options: DaemonSettings,
    inspector: Inspector,
    runner: Runner,
    triggers: Triggers,
    debouncer: Debouncer,
    gate: Gate,
    history: History,
    history_json: Bytes,
    keeper: Keeper,
    progress: Progress,
    started: Instant,
    stale_at: Instant,
    served: watch::Sender<Arc<Served>>,
    to_publish: watch::Sender<Option<Round>>,
    publishing: watch::Receiver<Publish>,
    node: watch::Receiver<Option<Node>>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot handle signals: {0}")]
    Signals(std::io::Error),
    #[error(transparent)]
    Listen(#[from] http::ListenError),
}

/// Returns at SIGTERM or SIGINT, or when it cannot start.
pub async fn run<E: Display>(
    options: DaemonSettings,
    reload: impl Fn() -> Result<DaemonSettings, E>,
) -> Result<(), StartError> {
    let handle = |kind| signal(kind).map_err(StartError::Signals);
    let (mut terminate, mut interrupt) = (
        handle(SignalKind::terminate())?,
        handle(SignalKind::interrupt())?,
    );
    let hangup = handle(SignalKind::hangup())?;
    let mut daemon = Daemon::start(options).await?;
    tokio::select! {
        () = daemon.keep_inspecting(hangup, reload) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    notify(&[NotifyState::Stopping]);
    let (last_round, node) = (
        daemon.to_publish.send_replace(None),
        daemon.node.borrow().clone(),
    );
    tokio::join!(daemon.keeper.flush(), sign_off(last_round, node));
    Ok(())
}

fn notify(states: &[NotifyState]) {
    let _ = sd_notify::notify(states);
}

/// For each half of a round. It is long, since a starved node needs its verdict most, and ends
/// before the watchdog would end the daemon.
fn round_deadline() -> Duration {
    sd_notify::watchdog_enabled().unwrap_or(USUAL_WATCHDOG) * 5 / 6
}

impl Daemon {
    async fn start(options: DaemonSettings) -> Result<Self, http::ListenError> {
        let inspector = Inspector::new(options.round.clone());
        let mut first = Report::incomplete(
            &inspector.node_name(),
            Timestamp::now(),
            "the first round has not finished",
        );
        first.agent = Some(Agent::default());
        let (started, history) = (Instant::now(), History::default());
        let stale_at = started + options.interval * 3 + ROUND_LIMIT;
        let past = Past {
            changes: history.json(),
            unwritten: watch::channel(Default::default()).1,
        };
        let (served, latest) = watch::channel(Served::new(
            Arc::new(first),
            Progress::default(),
            past,
            stale_at,
        ));
        http::start(options.listen, http::all_routes(latest.clone())).await?;
        if let Some(address) = options.metrics_listen {
            http::start(address, http::metrics_routes(latest)).await?;
        }
        let (to_publish, rounds) = watch::channel(None);
        let (state, publishing) = watch::channel(Publish::default());
        let (node_sender, node) = watch::channel(None);
        tokio::spawn(Publisher::new(node_sender, state).run(rounds));
        notify(&[NotifyState::Ready]);
        Ok(Self {
            workers: Workers::default(),
            keeper: Keeper::start(options.state_dir.clone()),
            options,
            inspector,
            runner: Runner::new(round_deadline()),
            triggers: Triggers::default(),
            debouncer: Debouncer::default(),
            gate: Gate::default(),
            history_json: history.json(),
            history,
            progress: Progress::default(),
            started,
            stale_at,
            served,
            to_publish,
            publishing,
            node,
        })
    }

    async fn keep_inspecting<E: Display>(
        &mut self,
        mut hangup: Signal,
        reload: impl Fn() -> Result<DaemonSettings, E>,
    ) {
        // The watchdog is fed by rounds alone, so a long interval is cut to what it allows.
        let longest = sd_notify::watchdog_enabled().map_or(Duration::MAX, |limit| limit / 2);
        let mut pace = Pace::Full;
        loop {
            let began = Instant::now();
            let inspected = self.inspect(pace).await;
            let inspected = inspected.unwrap_or_else(|lost| self.without_verdict(&lost));
            self.conclude(inspected, began);
            own_process::trim_heap();
            let next =
                tokio::time::sleep_until((began + self.options.interval.min(longest)).into());
            tokio::pin!(next);
            pace = loop {
                tokio::select! {
                    () = &mut next => break Pace::Full,
                    () = self.triggers.next() => break Pace::Hurried,
                    _ = hangup.recv() => {
                        self.reload(reload());
                        break Pace::Full;
                    }
                    Ok(()) = self.publishing.changed() => {
                        let report = Report::clone(&self.served.borrow().report);
                        self.serve(report);
                    }
                    Ok(()) = self.keeper.error_changed() => {
                        let report = Report::clone(&self.served.borrow().report);
                        self.serve(report);
                    }
                }
            };
        }
    }

    /// Lends the inspector to a thread. If it does not come back, a replacement takes over.
    async fn off_thread<T: Send + 'static>(
        &mut self,
        work: impl AsyncFnOnce(&mut Inspector) -> T + Send + 'static,
    ) -> Result<T, LostRound> {
        let replacement = self.inspector.replacement();
        let mut lent = std::mem::replace(&mut self.inspector, replacement);
        let (value, returned) = self
            .runner
            .run(async move || (work(&mut lent).await, lent))
            .await?;
        self.inspector = returned;
        Ok(value)
    }

    fn without_verdict(&self, lost: &LostRound) -> Inspected {
        tracing::error!("{lost}");
        let facts = Facts {
            node_name: self.inspector.node_name(),
            collected_at: Timestamp::now(),
            ..Facts::default()
        };
        Inspected {
            report: Report::incomplete(&facts.node_name, facts.collected_at, &lost.to_string()),
            facts,
            files: Vec::new(),
        }
    }

    async fn inspect(&mut self, mut pace: Pace) -> Result<Inspected, LostRound> {
        loop {
            self.node
                .borrow()
                .iter()
                .for_each(|node| self.inspector.watched(node.facts()));
            let collected = self
                .off_thread(async |inspector| inspector.begin().await)
                .await?;
            // On a starved node, a whole round can take longer than the watchdog allows.
            notify(&[NotifyState::Watchdog]);
            self.triggers
                .watch(collected.view(), &collected.facts)
                .await;
            let view = collected.view().cloned();
            let facts = self
                .off_thread(async move |inspector| inspector.finish(collected, pace).await)
                .await?;
            let was_cut_short = pace.has_cut_short(&facts);
            let (report, facts) =
                report_with_facts(&self.workers, facts, self.options.round.selection.clone()).await;
            if !was_cut_short {
                self.inspector.heed(&report);
                let view = view.filter(|_| report.findings.iter().any(Finding::counts));
                return Ok(Inspected {
                    files: self.triggers.changed_files(view, &facts).await,
                    report,
                    facts,
                });
            }
            // Shown while a full round decides, and neither logged nor counted.
            let preview = with_pending(&self.served.borrow().report, report.findings);
            self.serve(preview);
            pace = Pace::Full;
        }
    }

    fn conclude(&mut self, inspected: Inspected, began: Instant) {
        let (
            Inspected {
                mut report,
                facts,
                files,
            },
            options,
        ) = (inspected, &self.options);
        let node_started_at = facts.booted_at.max(facts.joined_at.get().copied());
        let age = node_started_at
            .and_then(|at| Duration::try_from(report.checked_at.duration_since(at)).ok());
        let timers = Timers {
            fail_after: options.fail_after,
            clear_after: options.clear_after,
            node_is_starting: age.is_some_and(|age| age < options.startup_grace),
        };
        let running_for = began.duration_since(self.started);
        let showing = Showing::of(&report);
        let mut blips = Vec::new();
        for (change, finding) in self.debouncer.apply(&mut report, running_for, timers) {
            log_change(change, &finding);
            if change == Change::Cleared
                && finding.pending
                && report.findings.iter().all(|own| own.id != finding.id)
            {
                blips.extend(Blip::of_finding(&finding, report.checked_at));
            }
        }
        let bursts = self.inspector.take_bursts();
        if wants_bursts(&report, &options.round.selection) {
            blips.extend(bursts.iter().map(Blip::of_burst));
        }
        let readiness = self
            .gate
            .apply(showing, report.status(), running_for, timers);
        let before = self.served.borrow().report.clone();
        let is_unknown = |report: &Report| report.status() == Status::Unknown;
        if self.progress.rounds == 0 || is_unknown(&before) != is_unknown(&report) {
            tracing::info!("{}", terminal::one_line(&report));
        }
        if self.history.record(&report) {
            self.history_json = self.history.json();
        }
        // After a restart of the agent or the node, a fault that is still there is pending once
        // more.
        let is_new_daemon = running_for < options.fail_after;
        let just_started = timers.node_is_starting || is_new_daemon;
        let in_doubt = is_unknown(&report) || report.findings.iter().any(|finding| finding.pending);
        let settling = (just_started && in_doubt) || self.debouncer.holds_unknown();

        let traffic = Arc::new(self.inspector.traffic_totals());
        self.progress = Progress {
            rounds: self.progress.rounds + 1,
            last_round: began.elapsed(),
            traffic,
        };
        self.stale_at = began + options.interval * 3 + ROUND_LIMIT;
        notify(&[
            NotifyState::Watchdog,
            NotifyState::Status(&terminal::one_line(&report)),
        ]);
        let repeats_summary = before.summary == report.summary;
        let report = self.serve(report);
        let snapshot = Snapshot::new(facts, self.options.round.selection.clone());
        // A verdict that stands needs no settling, whatever else is still pending.
        let is_unsettled = settling && matches!(report.status(), Status::Ok | Status::Unknown);
        self.keeper.keep(Observation {
            report: report.clone(),
            snapshot,
            files,
            blips,
            settling: is_unsettled,
        });
        self.to_publish
            .send_replace((!self.options.round.offline).then(|| Round {
                report,
                readiness,
                api: self.inspector.api().clone(),
                settling,
                is_new_daemon,
                has_seen_health: self.debouncer.has_seen_health(),
                repeats_summary,
                heartbeat: self.options.heartbeat,
                label_key: self.options.label_key.clone(),
            }));
    }

    fn serve(&mut self, mut report: Report) -> Arc<Report> {
        let publish = self.publishing.borrow_and_update().clone();
        report.agent = Some(Agent {
            publish,
            records_error: self.keeper.error(),
        });
        let report = Arc::new(report);
        self.served.send_replace(Served::new(
            report.clone(),
            self.progress.clone(),
            Past {
                changes: self.history_json.clone(),
                unwritten: self.keeper.unwritten(),
            },
            self.stale_at,
        ));
        report
    }

    fn reload(&mut self, loaded: Result<DaemonSettings, impl Display>) {
        let options = match loaded {
            Ok(options) => options,
            Err(faults) => {
                return tracing::error!(error = %escaped(faults.to_string().replace('\n', "; ")), "keeping the old configuration");
            }
        };
        let fixed = |options: &DaemonSettings| (options.listen, options.metrics_listen);
        if fixed(&options) != fixed(&self.options) {
            tracing::warn!("listen and metrics-listen change only at a restart");
        }
        if options.state_dir != self.options.state_dir {
            self.keeper = Keeper::start(options.state_dir.clone());
        }
        if options.round != self.options.round {
            self.debouncer.reselect(&options.round.selection);
            self.inspector.reconfigure(options.round.clone());
        }
        self.options = options;
        tracing::info!("reloaded the configuration");
    }
}

/// A loss that has a finding, or is part of an outage, has its record already.
fn wants_bursts(report: &Report, selection: &Selection) -> bool {
    report.status() != Status::Failing
        && !selection.ignore.contains(&Reason::QueriesLost)
        && (report.findings.iter()).all(|finding| finding.reason != Reason::QueriesLost)
}

/// The same verdict, with the findings that it lacks as pending ones.
fn with_pending(report: &Report, found: Vec<Finding>) -> Report {
    let is_new = |finding: &Finding| {
        finding.counts()
            && report
                .findings
                .iter()
                .all(|known| known.reason != finding.reason)
    };
    let pending = found.into_iter().filter(is_new).map(|mut finding| {
        (finding.pending, finding.since) = (true, Some(Timestamp::now()));
        finding
    });
    let mut extended = report.clone();
    extended.findings.extend(pending);
    extended
}

fn log_change(change: Change, finding: &Finding) {
    let Finding {
        reason,
        subject,
        message,
        ..
    } = finding;
    let (severity, caused_by) = (finding.severity(), finding.caused_by());
    match change {
        Change::Counted if finding.counts() => {
            tracing::warn!(%reason, %severity, %subject, caused_by, "counted: {message}")
        }
        Change::Counted => tracing::info!(%reason, %severity, %subject, "noted: {message}"),
        Change::Pending => tracing::info!(%reason, %severity, %subject, "pending: {message}"),
        Change::Cleared => tracing::info!(%reason, %severity, %subject, "cleared"),
    }
}
