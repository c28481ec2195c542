//! One answer of the API server, and when to ask for it again.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use node53_facts::Fact;

use super::{
    Api, ApiError,
    backoff::{Backoff, jittered},
    watch::{Event, Watch},
};

const MAX_AGE: Duration = Duration::from_secs(600);

pub struct Cached<T> {
    pub fact: Fact<T>,
    due: Option<Instant>,
    backoff: Backoff,
    watch: Option<(Watch, Arc<Changes>)>,
}

/// What a watch knows of the objects behind an answer.
#[derive(Default)]
struct Changes {
    are_seen: AtomicBool,
    /// There has been none since the answer was last asked for.
    are_none: AtomicBool,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self {
            fact: Fact::NotCollected,
            due: None,
            backoff: Backoff::new(Duration::from_secs(10), MAX_AGE),
            watch: None,
        }
    }
}

impl<T: Clone> Cached<T> {
    /// Watches this list, so that `doubt` costs no request while nothing in it changes.
    pub fn follow(&mut self, api: &Api, list: String) {
        if self.watch.is_some() || self.fact.error().is_some() {
            return;
        }
        let changes = Arc::new(Changes::default());
        let shared = changes.clone();
        let note = move |event: Event| {
            shared
                .are_seen
                .store(!matches!(event, Event::Closed), Relaxed);
            shared.are_none.store(false, Relaxed);
            Ok(())
        };
        self.watch = Some((Watch::start(api.clone(), list, note), changes));
    }

    pub fn unfollow(&mut self) {
        self.watch = None;
    }

    /// Asks again, unless a watch vouches for the answer.
    pub fn doubt(&mut self) {
        let vouches = |own: &Changes| own.are_seen.load(Relaxed) && own.are_none.load(Relaxed);
        if !self
            .watch
            .as_ref()
            .is_some_and(|(_, changes)| vouches(changes))
        {
            self.expire();
        }
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.due.is_none_or(|due| due <= now)
    }

    /// A failed request keeps its back-off.
    pub fn expire(&mut self) {
        self.due = self.due.filter(|_| self.fact.error().is_some());
    }

    pub async fn get(
        &mut self,
        what: &str,
        now: Instant,
        request: impl Future<Output = Result<T, ApiError>>,
    ) -> Fact<T> {
        if self.is_due(now) {
            if let Some((_, changes)) = &self.watch {
                changes.are_none.store(true, Relaxed);
            }
            let began = Instant::now();
            let answer = request.await;
            self.store(what, answer, now + began.elapsed());
        }
        self.fact.clone()
    }

    pub fn store(&mut self, what: &str, result: Result<T, ApiError>, now: Instant) {
        let wait = match &result {
            // kubelet may not read the Corefile of a pod that runs elsewhere, and that will stay
            // so.
            Err(error) if error.status == Some(http::StatusCode::FORBIDDEN) => jittered(MAX_AGE),
            Err(error) => self.backoff.next(error.retry_after),
            Ok(_) => {
                self.backoff.reset();
                jittered(MAX_AGE)
            }
        };
        self.due = Some(now + wait);
        self.fact = match result {
            Ok(value) => Fact::Read(value),
            Err(error) if error.is_not_found() => Fact::Absent,
            Err(error) => Fact::unreadable(format_args!("{what} from the API server"), error),
        };
    }
}
