//! A watch that is renewed for as long as it is wanted, at a few requests an hour.

use std::time::{Duration, Instant};

use tokio::task::JoinHandle;

use super::{
    Api, ApiError,
    backoff::{Backoff, jittered},
};

const LIFETIME: Duration = Duration::from_secs(900);

/// Stops when dropped.
pub struct Watch(JoinHandle<()>);

pub enum Event<'l> {
    /// A request goes out. Its first lines will have each object as it is.
    Opening,
    Line(&'l [u8]),
    /// Changes go unseen until the next request.
    Closed,
}

impl Watch {
    /// `list` is the path of a list, with a selector.
    pub fn start(
        api: Api,
        list: String,
        mut on_event: impl FnMut(Event) -> Result<(), ApiError> + Send + 'static,
    ) -> Self {
        Self(tokio::spawn(async move {
            let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(300));
            loop {
                let (started, lifetime) = (Instant::now(), jittered(LIFETIME));
                // Version 0 starts from the server's cache. Without it, each watch waits for etcd,
                // and can time out.
                let seconds = lifetime.as_secs();
                let path = format!("{list}&watch=true&resourceVersion=0&timeoutSeconds={seconds}");
                let _ = on_event(Event::Opening);
                let watch = api.watch(&path, |line| on_event(Event::Line(line)));
                let ended = tokio::time::timeout(lifetime + Duration::from_secs(30), watch).await;
                let _ = on_event(Event::Closed);
                if started.elapsed() > Duration::from_secs(60) {
                    backoff.reset();
                }
                let error = ended.ok().and_then(Result::err);
                tokio::time::sleep(backoff.next(error.and_then(|error| error.retry_after))).await;
            }
        }))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.abort();
    }
}
