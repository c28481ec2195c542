//! Runs each piece of reading on a thread of its own, so that a hang or a panic costs only that
//! piece.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use node53_facts::{ErrorKind, Unreadable, text::escaped};
use tokio::sync::oneshot;

/// Long enough for a starved machine, which is when a verdict is needed most. Only what hangs waits
/// this long.
pub const READ_DEADLINE: Duration = Duration::from_secs(10);
/// For the runtime or a program that a collector asks. It is shorter, so that silence leaves no
/// thread behind.
pub const ANSWER_DEADLINE: Duration = Duration::from_secs(8);

#[derive(Clone, Default)]
pub struct Workers {
    running: Arc<Mutex<HashSet<String>>>,
}

/// Frees the name when the work ends, by a panic too.
struct Claim(Workers, String);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0
            .running
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .remove(&self.1);
    }
}

impl Workers {
    /// Work that outlives its deadline is abandoned, and `what` is not started again until it has
    /// ended.
    pub async fn run_within<T: Send + 'static>(
        &self,
        deadline: Duration,
        what: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Unreadable> {
        let hung = || {
            Unreadable::of_kind(
                ErrorKind::TimedOut,
                what,
                format_args!("no answer within {}", humantime::format_duration(deadline)),
            )
        };
        if !self
            .running
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(what.to_owned())
        {
            return Err(hung());
        }
        let claim = Claim(self.clone(), what.to_owned());
        let (sender, result) = oneshot::channel();
        thread::Builder::new()
            .spawn(move || {
                let value = work();
                drop(claim);
                let _ = sender.send(value);
            })
            .map_err(|error| Unreadable::new(what, format_args!("no thread to be had: {error}")))?;
        let started = Instant::now();
        let result = tokio::time::timeout(deadline, result).await;
        tracing::debug!(what = %escaped(what), ms = started.elapsed().as_millis() as u64, in_time = result.is_ok(), "collected");
        match result {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(_)) => Err(Unreadable::new(
                what,
                "the reader crashed, which is a bug in node53",
            )),
            Err(_) => Err(hung()),
        }
    }
}

/// Drives async I/O from a worker thread, inside whatever namespace that thread is in.
pub fn block_on<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(work))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn hung_work_is_abandoned_and_not_started_twice() {
        let workers = Workers::default();
        let (_release, blocked) = std::sync::mpsc::channel::<()>();
        let first = workers
            .run_within(Duration::from_millis(20), "disk", move || blocked.recv())
            .await;
        assert_eq!(
            first.unwrap_err().to_string(),
            "cannot read disk: no answer within 20ms"
        );
        assert!(
            workers
                .run_within(READ_DEADLINE, "disk", || 1)
                .await
                .is_err()
        );
        assert_eq!(
            workers.run_within(READ_DEADLINE, "other", || 1).await,
            Ok(1)
        );
    }

    #[tokio::test]
    async fn a_panic_costs_one_fact() {
        let workers = Workers::default();
        assert!(
            workers
                .run_within::<()>(READ_DEADLINE, "disk", || panic!("broken"))
                .await
                .unwrap_err()
                .cause
                .contains("crashed")
        );
        assert_eq!(workers.run_within(READ_DEADLINE, "disk", || 1).await, Ok(1));
    }
}
