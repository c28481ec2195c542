//! The times that the records do not cover, so that "no incident" is never claimed for them. A
//! stored format.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::ledger::MAX_AGE;

const MAX_GAPS: usize = 50;
/// An orderly restart that is quicker hides nothing.
const RESTART: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Coverage {
    /// When the folder was first written; `None` if it is older than this file.
    pub since: Option<Timestamp>,
    /// Oldest first.
    pub gaps: Vec<Gap>,
    /// Set when the daemon stops with everything written.
    pub stopped_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    /// `None` if nothing earlier was written.
    pub from: Option<Timestamp>,
    /// `None` while it lasts.
    pub to: Option<Timestamp>,
    pub cause: GapCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GapCause {
    Stopped,
    /// The daemon could not write, and ended before it could again.
    WriteFailed,
    /// It left no word: it was killed, or could not write even that.
    #[serde(other)]
    Interrupted,
}

impl Coverage {
    /// The gap that began when the last daemon ended. `last_known` is its last round that was
    /// written down.
    pub fn gap_after(&self, last_known: Option<Timestamp>, has_failed: bool) -> Gap {
        let (from, cause) = match (has_failed, self.stopped_at) {
            (true, _) => (last_known.max(self.stopped_at), GapCause::WriteFailed),
            (false, Some(at)) => (Some(at), GapCause::Stopped),
            (false, None) => (last_known, GapCause::Interrupted),
        };
        Gap {
            from,
            to: None,
            cause,
        }
    }

    /// Ends that gap, as a daemon starts.
    pub fn resume(&mut self, gap: Gap, now: Timestamp) {
        self.stopped_at = None;
        if gap.cause == GapCause::Stopped
            && gap
                .from
                .is_some_and(|from| now.duration_since(from) < RESTART)
        {
            return;
        }
        self.gaps.push(Gap {
            to: Some(now),
            ..gap
        });
        self.gaps.drain(..self.gaps.len().saturating_sub(MAX_GAPS));
    }

    pub fn evict(&mut self, now: Timestamp) {
        self.gaps
            .retain(|gap| gap.to.is_none_or(|end| now.duration_since(end) <= MAX_AGE));
        self.since
            .take_if(|since| now.duration_since(*since) > MAX_AGE);
    }
}
