//! Keeps rounds off the thread that serves HTTP, so that a panic or an overrun costs one round.

use std::{sync::Arc, thread, time::Duration};

use tokio::{
    runtime::Handle,
    sync::{Semaphore, oneshot},
};

/// The current round's, and one that is stuck. With both stuck no round starts, so the watchdog or
/// the liveness probe restarts the daemon.
const THREADS: usize = 2;

/// Why a round has no result.
#[derive(Debug, thiserror::Error)]
pub enum LostRound {
    #[error("the round crashed, which is a bug in node53")]
    Panicked,
    #[error("the round did not finish within {}", humantime::format_duration(*.0))]
    Overran(Duration),
    #[error("the round could not start a thread: {0}")]
    NoThread(std::io::Error),
}

/// Runs each piece of work on a new thread, under a deadline.
pub struct Runner {
    deadline: Duration,
    threads: Arc<Semaphore>,
}

impl Runner {
    /// `deadline` is for each call of `run`.
    pub fn new(deadline: Duration) -> Self {
        Self {
            deadline,
            threads: Arc::new(Semaphore::new(THREADS)),
        }
    }

    /// The caller's runtime drives the timers and sockets of `work`, so there is no second one.
    /// Work that nobody waits for any more is dropped at its next `await`.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce() -> T + Send + 'static,
    ) -> Result<T, LostRound> {
        let permit = self.threads.clone().acquire_owned().await;
        let runtime = Handle::current();
        let (mut sender, result) = oneshot::channel();
        thread::Builder::new()
            .name("round".to_owned())
            .spawn(move || {
                let _permit = permit;
                runtime.block_on(async {
                    tokio::select! {
                        biased;
                        () = sender.closed() => {}
                        value = work() => drop(sender.send(value)),
                    }
                });
            })
            .map_err(LostRound::NoThread)?;
        match tokio::time::timeout(self.deadline, result).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(_)) => Err(LostRound::Panicked),
            Err(_) => Err(LostRound::Overran(self.deadline)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, sync::mpsc};

    use super::*;

    const SHORT: Duration = Duration::from_millis(20);
    const LONG: Duration = Duration::from_secs(60);

    #[tokio::test]
    async fn a_panic_costs_one_round() {
        let runner = Runner::new(LONG);
        for _ in 0..=THREADS {
            let lost = runner.run::<()>(async || panic!("broken")).await;
            assert!(matches!(lost, Err(LostRound::Panicked)));
        }
        let sleep = async || tokio::time::sleep(SHORT).await;
        assert!(runner.run(sleep).await.is_ok());
    }

    #[tokio::test]
    async fn an_overrun_that_awaits_gives_its_thread_back() {
        let runner = Runner::new(SHORT);
        for _ in 0..=THREADS {
            let lost = runner.run(async || pending::<()>().await).await;
            assert_eq!(
                lost.unwrap_err().to_string(),
                "the round did not finish within 20ms"
            );
        }
    }

    #[tokio::test]
    async fn stuck_threads_do_not_pile_up() {
        let runner = Runner::new(LONG);
        let mut releases = Vec::new();
        for _ in 0..THREADS {
            let (release, blocked) = mpsc::channel::<()>();
            let (started, has_started) = oneshot::channel();
            releases.push(release);
            tokio::select! {
                _ = runner.run(async move || (started.send(()), blocked.recv())) => unreachable!(),
                _ = has_started => {}
            }
        }
        let third = tokio::time::timeout(SHORT, runner.run(async || ())).await;
        assert!(third.is_err());
        releases.pop();
        assert!(runner.run(async || ()).await.is_ok());
    }
}
