//! Starts a round early when a file, link or route changes. Where the kernel refuses a watch, the
//! interval remains.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::OptionFuture;
use node53_diagnose::pacing::rate_limit::Burst;
use node53_facts::Facts;
use node53_linux::{
    view::{READ_DEADLINE, View, Workers},
    watch::{
        files::{self, FileWatch},
        links::LinkWatch,
    },
};

/// An edit is several events, and so is a link going down.
const SETTLE: Duration = Duration::from_millis(100);
/// After a burst of early rounds, there is at most one in each spacing.
const BURST: u32 = 10;
const SPACING: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Triggers {
    workers: Workers,
    files: Option<FileWatch>,
    links: Option<LinkWatch>,
    due: Option<Instant>,
    rounds: Burst<BURST>,
}

impl Triggers {
    /// Follows what this round has read.
    pub async fn watch(&mut self, view: Option<&Arc<View>>, facts: &Facts) {
        self.due = None;
        let Some(view) = view else {
            // A socket would keep the network of a node that is gone alive.
            return (self.files, self.links) = (None, None);
        };
        self.links = LinkWatch::follow(self.links.take(), &view.netns, facts.network.get());
        self.files = self.files.take().or_else(FileWatch::new);
        if let Some(files) = &mut self.files {
            files
                .follow(
                    &self.workers,
                    READ_DEADLINE / 4,
                    view.clone(),
                    files::paths(facts),
                )
                .await;
        }
    }

    /// When each of the watched files last changed.
    pub async fn changed_files(
        &self,
        view: Option<Arc<View>>,
        facts: &Facts,
    ) -> Vec<(String, jiff::Timestamp)> {
        let Some(view) = view else { return Vec::new() };
        let paths = files::paths(facts);
        let read = self
            .workers
            .run_within(READ_DEADLINE / 4, "the files' times", move || {
                files::times(&view, paths)
            });
        read.await.unwrap_or_default()
    }

    /// Returns when a round is due. A change that it has seen is not lost if it is cancelled.
    pub async fn next(&mut self) {
        loop {
            let due = self.due;
            let files = OptionFuture::from(self.files.as_ref().map(FileWatch::changed));
            let links = OptionFuture::from(self.links.as_ref().map(LinkWatch::changed));
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now).into()), if due.is_some() => break,
                Some(()) = files => {}
                Some(()) = links => {}
                else => std::future::pending().await,
            }
            self.due = due.or(Some(
                self.rounds.next_allowed(Instant::now() + SETTLE, SPACING),
            ));
        }
        // A round that is lost may never get to `watch`.
        self.due = None;
        self.rounds.record(Instant::now(), SPACING);
    }
}
