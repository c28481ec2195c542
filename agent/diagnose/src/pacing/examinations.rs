//! When the pods and units that cluster DNS depends on are examined.

use std::time::{Duration, Instant};

use crate::model::Suspicion;

/// kube-proxy can be cut off from the API server for long before a probe fails.
const WHILE_WELL: Duration = Duration::from_secs(300);
/// A tenant's pod can stay pending for ever.
const WHILE_PENDING: Duration = Duration::from_secs(30);

/// The schedule for examining the pods and units that cluster DNS depends on.
#[derive(Default)]
pub struct Examinations {
    last: Option<Instant>,
    pub has_finding: bool,
}

impl Examinations {
    pub fn take_turn(&mut self, suspicion: Suspicion, now: Instant) -> bool {
        let spacing = match suspicion {
            _ if self.has_finding => Duration::ZERO,
            Suspicion::Unwell => Duration::ZERO,
            Suspicion::PendingPod => WHILE_PENDING,
            Suspicion::None => WHILE_WELL,
        };
        let is_due = self.last.is_none_or(|at| now.duration_since(at) >= spacing);
        self.last = if is_due { Some(now) } else { self.last };
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_healthy_node_is_examined_rarely_and_a_broken_one_in_every_round() {
        let in_an_hour = |suspicion, has_finding| {
            let (mut examinations, start) = (
                Examinations {
                    last: None,
                    has_finding,
                },
                Instant::now(),
            );
            (0..360)
                .filter(|round| {
                    examinations.take_turn(suspicion, start + Duration::from_secs(round * 10))
                })
                .count()
        };
        assert_eq!(in_an_hour(Suspicion::None, false), 12);
        assert_eq!(in_an_hour(Suspicion::PendingPod, false), 120);
        assert_eq!(
            (
                in_an_hour(Suspicion::Unwell, false),
                in_an_hour(Suspicion::None, true)
            ),
            (360, 360)
        );
    }
}
