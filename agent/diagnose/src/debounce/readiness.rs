//! Whether pods may be let onto the node. It opens on the first proof, and closes on a confirmed
//! fault.

use std::time::Duration;

use super::{Timers, has_passed};
use crate::report::{Report, Status};

/// What the rounds say of `NodeDNSReady`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readiness {
    /// A pod's query was answered in this round, and nothing fails.
    Proven,
    /// Nothing has shown it either way, so it stays as it is.
    Unchanged,
    Lost,
}

/// What a round itself showed, before any debouncing.
#[derive(Clone, Copy)]
pub struct Showing {
    pub status: Status,
    /// Whether a query from a pod's network was answered; `None` if no pod asked.
    pub pods_resolve: Option<bool>,
}

/// The daemon's memory of that across rounds.
#[derive(Default)]
pub struct Gate {
    unanswered_since: Option<Duration>,
    /// It was opened ahead of the status, which has been `failing` ever since.
    has_opened_early: bool,
    /// And then the fault came back.
    has_relapsed: bool,
}

impl Showing {
    /// From a report that has not been debounced.
    pub fn of(report: &Report) -> Self {
        Self {
            status: report.status(),
            pods_resolve: report.pods_resolve,
        }
    }
}

impl Gate {
    /// `status` is the debounced one.
    pub fn apply(
        &mut self,
        round: Showing,
        status: Status,
        now: Duration,
        timers: Timers,
    ) -> Readiness {
        let is_proof = round.pods_resolve == Some(true) && round.status != Status::Failing;
        let is_failing = status == Status::Failing;
        self.unanswered_since =
            (round.pods_resolve == Some(false)).then(|| self.unanswered_since.unwrap_or(now));
        self.has_relapsed =
            is_failing && (self.has_relapsed || (self.has_opened_early && !is_proof));
        self.has_opened_early = is_failing && (self.has_opened_early || is_proof);
        // The only pods here may be one tenant's, whose silence changes no status.
        let is_silent = self
            .unanswered_since
            .is_some_and(|since| has_passed(timers.fail_after, since, now));
        if is_proof && !self.has_relapsed {
            Readiness::Proven
        } else if is_silent || !status.is_healthy() {
            Readiness::Lost
        } else {
            Readiness::Unchanged
        }
    }
}

#[cfg(test)]
mod tests {
    use Status::{Failing, Ok, Unknown};

    use super::{Readiness::*, *};

    /// Each round, 10 s after the last, is its own status, whether pods resolve, and the debounced status.
    fn through(rounds: &[(Status, Option<bool>, Status)]) -> Vec<Readiness> {
        let timers = Timers {
            fail_after: Duration::from_secs(20),
            clear_after: Duration::from_secs(20),
            node_is_starting: false,
        };
        let mut gate = Gate::default();
        let timed = (0..).step_by(10).zip(rounds);
        timed
            .map(|(at, &(status, pods_resolve, debounced))| {
                gate.apply(
                    Showing {
                        status,
                        pods_resolve,
                    },
                    debounced,
                    Duration::from_secs(at),
                    timers,
                )
            })
            .collect()
    }

    #[test]
    fn a_blip_does_not_close_it_and_a_repair_opens_it_at_once() {
        let (good, bad) = ((Ok, Some(true), Ok), (Failing, Some(false), Ok));
        assert_eq!(through(&[good, bad, good]), [Proven, Unchanged, Proven]);
        assert_eq!(
            through(&[(Failing, Some(false), Failing), (Ok, Some(true), Failing)]),
            [Lost, Proven]
        );
    }

    #[test]
    fn a_fault_that_comes_back_keeps_it_closed_until_the_status_clears() {
        let (bad, better) = ((Failing, Some(false), Failing), (Ok, Some(true), Failing));
        assert_eq!(
            through(&[bad, better, bad, better, (Ok, Some(true), Ok)]),
            [Lost, Proven, Lost, Lost, Proven]
        );
    }

    #[test]
    fn it_takes_a_pods_answer_and_closes_on_lasting_silence_or_doubt() {
        assert_eq!(
            through(&[(Ok, None, Ok), (Unknown, None, Unknown)]),
            [Unchanged, Lost]
        );
        assert_eq!(
            through(&[(Ok, Some(false), Ok); 3]),
            [Unchanged, Unchanged, Lost]
        );
        assert_eq!(through(&[(Failing, Some(true), Failing)]), [Lost]);
    }
}
