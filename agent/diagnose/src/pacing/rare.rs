//! The large packet and the wildcard names are sent hourly, and at once when they are new.

use std::time::{Duration, Instant};

use node53_facts::{Hop, NOERROR, Outcome, Probe, Question};

const SPACING: Duration = Duration::from_secs(3600);

/// The large-packet and wildcard probes that showed no fault within the last hour.
#[derive(Default)]
pub struct RareProbes {
    asked: Vec<(Instant, Hop, String)>,
}

impl RareProbes {
    pub fn due(&mut self, mut questions: Vec<Question>, now: Instant) -> Vec<Question> {
        self.asked
            .retain(|(at, ..)| now.duration_since(*at) < SPACING);
        questions.retain(|question| {
            !self
                .asked
                .iter()
                .any(|(_, hop, name)| (*hop, name) == (question.hop, &question.name))
        });
        questions
    }

    /// One that shows a fault stays due, so that its repair shows at once.
    pub fn record(&mut self, probes: &[Probe], now: Instant) {
        let shows_fault = |probe: &Probe| match probe.question.hop {
            Hop::LargePacket => probe.went_unanswered(),
            _ => matches!(probe.outcome, Outcome::Answered { code: NOERROR, .. }),
        };
        self.asked.extend(
            probes
                .iter()
                .filter(|probe| !shows_fault(probe))
                .map(|probe| (now, probe.question.hop, probe.question.name.clone())),
        );
    }
}
