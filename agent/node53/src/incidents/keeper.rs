//! The daemon's handle on the thread that writes the rounds down.

use std::{
    path::PathBuf,
    sync::mpsc::{self, SyncSender},
    time::Duration,
};

use node53_diagnose::report::WriteError;
use node53_facts::text::escaped;
use tokio::sync::{oneshot, watch};

use super::{
    unwritten::Unwritten,
    writer::{Observation, Writer},
};

/// The writer takes rounds in every two seconds even while the disk hangs, so this fills only if it
/// is starved.
const QUEUE: usize = 32;
/// Within the five seconds that the unit and the chart allow for a stop.
const FLUSH_DEADLINE: Duration = Duration::from_secs(3);

pub struct Keeper {
    rounds: SyncSender<Observation>,
    /// Closes when the writer has ended.
    ended: oneshot::Receiver<()>,
    unwritten: watch::Receiver<Unwritten>,
}

impl Keeper {
    /// One that is dropped still writes what is due, without being waited for.
    pub fn start(path: PathBuf) -> Self {
        let (rounds, inbox) = mpsc::sync_channel(QUEUE);
        let (running, ended) = oneshot::channel();
        let (shared, unwritten) = watch::channel(Unwritten::default());
        let writer = Writer::new(path.clone(), inbox, shared.clone());
        let started = std::thread::Builder::new().spawn(move || {
            writer.run();
            let _ = running.send(());
        });
        if let Err(error) = started {
            Writer::new(path, mpsc::channel().1, shared).fail(&error);
        }
        Self {
            rounds,
            ended,
            unwritten,
        }
    }

    /// Always up to date with what the disk has not taken.
    pub fn unwritten(&self) -> watch::Receiver<Unwritten> {
        self.unwritten.clone()
    }

    pub fn error(&self) -> Option<WriteError> {
        self.unwritten.borrow().error.clone()
    }

    /// Resolves when writing begins to fail, or works again.
    pub async fn error_changed(&mut self) -> Result<(), watch::error::RecvError> {
        self.unwritten.changed().await
    }

    pub fn keep(&self, observation: Observation) {
        let _ = self.rounds.try_send(observation);
    }

    /// Writes what is still in memory. If the disk does not take it in time, the log is its last
    /// trace.
    pub async fn flush(self) {
        drop(self.rounds);
        if tokio::time::timeout(FLUSH_DEADLINE, self.ended)
            .await
            .is_err()
        {
            tracing::warn!("stopping before the records are written: the disk does not answer");
        }
        for incident in &self.unwritten.borrow().incidents {
            let (id, reason, summary) = (
                &incident.id,
                escaped(&incident.reason),
                escaped(&incident.summary),
            );
            tracing::warn!(%id, %reason, "the record of this incident was not written: {summary}");
        }
    }
}
