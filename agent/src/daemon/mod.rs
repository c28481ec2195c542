//! `node53 run`: the schedule of rounds, and what happens to each report.

mod debounce;
mod history;
mod triggers;

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use hyper::body::Bytes;
use jiff::Timestamp;
use sd_notify::NotifyState;
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
};

use self::{
    debounce::{Change, Debouncer, Timers},
    history::History,
    triggers::Triggers,
};
use crate::{
    cli::Run,
    cluster::Node,
    own_process,
    publish::{
        http::{self, Progress, Served},
        node::{Publisher, Round},
        terminal,
    },
    report::{AGENT_VERSION, Agent, Finding, Publish, Report, Status},
    round::{Inspected, Inspector, Pace, ROUND_LIMIT},
    text::inert,
};

struct Daemon {
    options: Run,
    inspector: Inspector,
    triggers: Triggers,
    debouncer: Debouncer,
    history: History,
    history_json: Bytes,
    progress: Progress,
    started: Instant,
    stale_at: Instant,
    served: watch::Sender<Arc<Served>>,
    to_publish: watch::Sender<Option<Round>>,
    publishing: watch::Receiver<Publish>,
    node: watch::Receiver<Option<Node>>,
}

/// Returns at SIGTERM or SIGINT, or when it cannot start.
pub async fn run(options: Run, reload: impl Fn() -> Result<Run, String>) -> Result<(), String> {
    let handle = |kind| signal(kind).map_err(|error| format!("cannot handle signals: {error}"));
    let (mut terminate, mut interrupt) = (handle(SignalKind::terminate())?, handle(SignalKind::interrupt())?);
    let hangup = handle(SignalKind::hangup())?;
    let daemon = Daemon::start(options).await?;
    tokio::select! {
        () = daemon.keep_inspecting(hangup, reload) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    notify(&[NotifyState::Stopping]);
    Ok(())
}

fn notify(states: &[NotifyState]) {
    let _ = sd_notify::notify(states);
}

async fn listen(address: SocketAddr) -> Result<TcpListener, String> {
    let listener = TcpListener::bind(address).await.map_err(|error| format!("cannot listen on {address}: {error}"))?;
    tracing::info!(version = AGENT_VERSION, address = %listener.local_addr().unwrap_or(address), "listening");
    Ok(listener)
}

impl Daemon {
    async fn start(options: Run) -> Result<Self, String> {
        let inspector = Inspector::new(options.inspection.clone());
        let mut first =
            Report::incomplete(&inspector.node_name(), Timestamp::now(), "the first round has not finished");
        first.agent = Some(Agent::default());
        let (started, history) = (Instant::now(), History::default());
        let stale_at = started + options.interval * 3 + ROUND_LIMIT;
        let (served, latest) =
            watch::channel(Served::new(Arc::new(first), Progress::default(), history.json(), stale_at));
        tokio::spawn(http::serve(listen(options.listen).await?, http::all_routes(latest.clone())));
        if let Some(address) = options.metrics_listen {
            tokio::spawn(http::serve(listen(address).await?, http::metrics_routes(latest)));
        }
        let (to_publish, rounds) = watch::channel(None);
        let (state, publishing) = watch::channel(Publish::default());
        let (node_sender, node) = watch::channel(None);
        tokio::spawn(Publisher::new(node_sender, state).run(rounds));
        notify(&[NotifyState::Ready]);
        Ok(Self {
            options,
            inspector,
            triggers: Triggers::default(),
            debouncer: Debouncer::default(),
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

    async fn keep_inspecting(mut self, mut hangup: Signal, reload: impl Fn() -> Result<Run, String>) {
        // The watchdog is fed by rounds alone, so a long interval is cut to what it allows.
        let longest = sd_notify::watchdog_enabled().map_or(Duration::MAX, |limit| limit / 2);
        let mut pace = Pace::Full;
        loop {
            let began = Instant::now();
            let inspected = self.inspect(pace).await;
            self.conclude(inspected, began);
            own_process::trim_heap();
            // By the second round, the first write to the Node is done too.
            if self.progress.rounds <= 2 {
                own_process::forget_start_up_pages();
            }
            let next = tokio::time::sleep_until((began + self.options.interval.min(longest)).into());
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
                }
            };
        }
    }

    async fn inspect(&mut self, mut pace: Pace) -> Inspected {
        loop {
            self.node.borrow().iter().for_each(|node| self.inspector.watched(node.facts()));
            let collected = self.inspector.begin().await;
            self.triggers.watch(collected.view(), &collected.facts).await;
            let inspected = self.inspector.finish(collected, pace).await;
            if !inspected.was_cut_short {
                return inspected;
            }
            // Shown while a full round decides, and neither logged nor counted.
            let preview = with_pending(&self.served.borrow().report, inspected.report.findings);
            self.serve(preview);
            pace = Pace::Full;
        }
    }

    fn conclude(&mut self, inspected: Inspected, began: Instant) {
        let (mut report, options) = (inspected.report, &self.options);
        let age =
            inspected.node_started_at.and_then(|at| Duration::try_from(report.checked_at.duration_since(at)).ok());
        let timers = Timers {
            fail_after: options.fail_after,
            clear_after: options.clear_after,
            node_is_starting: age.is_some_and(|age| age < options.startup_grace),
        };
        let running_for = began.duration_since(self.started);
        for (change, finding) in self.debouncer.apply(&mut report, running_for, timers) {
            log_change(change, &finding);
        }
        let before = self.served.borrow().report.clone();
        let is_unknown = |report: &Report| report.status == Status::Unknown;
        if self.progress.rounds == 0 || is_unknown(&before) != is_unknown(&report) {
            tracing::info!("{}", terminal::one_line(&report));
        }
        if self.history.record(&report) {
            self.history_json = self.history.json();
        }
        // After a restart of the agent or the node, a fault that is still there is pending once more.
        let just_started = timers.node_is_starting || running_for < options.fail_after;
        let in_doubt = is_unknown(&report) || report.findings.iter().any(|finding| finding.pending);
        let settling = (just_started && in_doubt) || self.debouncer.holds_unknown();

        self.progress = Progress { rounds: self.progress.rounds + 1, last_round: began.elapsed() };
        self.stale_at = began + options.interval * 3 + ROUND_LIMIT;
        notify(&[NotifyState::Watchdog, NotifyState::Status(&terminal::one_line(&report))]);
        let report = self.serve(report);
        self.to_publish.send_replace((!self.options.inspection.offline).then(|| Round {
            report,
            api: self.inspector.api().clone(),
            settling,
            heartbeat: self.options.heartbeat,
            label_key: self.options.label_rootless.then(|| self.options.rootless_label.clone()),
        }));
    }

    fn serve(&mut self, mut report: Report) -> Arc<Report> {
        report.agent = Some(Agent { publish: self.publishing.borrow_and_update().clone() });
        let report = Arc::new(report);
        self.served.send_replace(Served::new(report.clone(), self.progress, self.history_json.clone(), self.stale_at));
        report
    }

    fn reload(&mut self, loaded: Result<Run, String>) {
        let options = match loaded {
            Ok(options) => options,
            Err(faults) => return tracing::error!(error = %inert(faults), "keeping the old configuration"),
        };
        let fixed = |options: &Run| (options.listen, options.metrics_listen, options.log_format);
        if fixed(&options) != fixed(&self.options) {
            tracing::warn!("listen, metrics-listen and log-format change only at a restart");
        }
        if options.inspection != self.options.inspection {
            self.debouncer.reselect(&options.inspection.selection());
            self.inspector.reconfigure(options.inspection.clone());
        }
        self.options = options;
        tracing::info!("reloaded the configuration");
    }
}

/// The same verdict, with the findings that it lacks as pending ones.
fn with_pending(report: &Report, found: Vec<Finding>) -> Report {
    let is_new =
        |finding: &Finding| finding.counts() && report.findings.iter().all(|known| known.reason != finding.reason);
    let pending = found.into_iter().filter(is_new).map(|finding| Finding {
        pending: true,
        since: Some(Timestamp::now()),
        ..finding
    });
    Report { findings: report.findings.iter().cloned().chain(pending).collect(), ..report.clone() }
}

fn log_change(change: Change, finding: &Finding) {
    let Finding { reason, severity, subject, message, .. } = finding;
    match change {
        Change::Counted if finding.counts() => tracing::warn!(%reason, %severity, %subject, "counted: {message}"),
        Change::Counted => tracing::info!(%reason, %severity, %subject, "noted: {message}"),
        Change::Pending => tracing::info!(%reason, %severity, %subject, "pending: {message}"),
        Change::Cleared => tracing::info!(%reason, %severity, %subject, "cleared"),
    }
}
