//! The local HTTP endpoint. It serves the last report and never starts a round.

mod listener;
mod port;
mod routes;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, OnceLock},
    time::Instant,
};

use hyper::body::Bytes;
use node53_diagnose::report::{Report, Status};

pub use self::{
    port::{Holder, ListenError, holder_of, start},
    routes::{all_routes, metrics_routes},
};
use super::metrics::Progress;
use crate::incidents::unwritten::Unwritten;

/// A report with its renderings, each made when it is first asked for.
pub struct Served {
    pub report: Arc<Report>,
    progress: Progress,
    past: Past,
    /// When three rounds will have been missed.
    stale_at: Instant,
    json: OnceLock<(Bytes, String)>,
    line: OnceLock<Bytes>,
    metrics: OnceLock<Bytes>,
}

#[derive(Clone)]
pub struct Past {
    /// As JSON.
    pub changes: Bytes,
    pub unwritten: tokio::sync::watch::Receiver<Unwritten>,
}

pub type Latest = tokio::sync::watch::Receiver<Arc<Served>>;

impl Served {
    pub fn new(
        report: Arc<Report>,
        progress: Progress,
        past: Past,
        stale_at: Instant,
    ) -> Arc<Self> {
        Arc::new(Self {
            report,
            progress,
            past,
            stale_at,
            json: OnceLock::new(),
            line: OnceLock::new(),
            metrics: OnceLock::new(),
        })
    }

    fn is_stale(&self) -> bool {
        self.stale_at <= Instant::now()
    }

    /// Itself, or no verdict at all once it is too old to stand for the node.
    fn or_unknown(self: Arc<Self>) -> Arc<Self> {
        if !self.is_stale() {
            return self;
        }
        let summary = "the agent has missed three rounds";
        let mut report =
            Report::incomplete(&self.report.node_name, self.report.checked_at, summary);
        report.agent = self.report.agent.clone();
        report.checks = self.report.checks.clone();
        for check in &mut report.checks {
            (check.status, check.summary) = (Status::Unknown, summary.to_owned());
        }
        Self::new(
            Arc::new(report),
            self.progress.clone(),
            self.past.clone(),
            Instant::now(),
        )
    }

    /// With its ETag.
    fn json(&self) -> &(Bytes, String) {
        self.json.get_or_init(|| {
            let json = serde_json::to_vec(&*self.report).unwrap_or_default();
            let mut hasher = DefaultHasher::new();
            json.hash(&mut hasher);
            (json.into(), format!("\"{:016x}\"", hasher.finish()))
        })
    }

    fn line(&self) -> Bytes {
        self.line
            .get_or_init(|| (super::terminal::one_line(&self.report) + "\n").into())
            .clone()
    }

    fn metrics(&self) -> Bytes {
        self.metrics
            .get_or_init(|| super::metrics::render(&self.report, &self.progress).into())
            .clone()
    }
}
