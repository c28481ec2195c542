//! The answers for outside names stand for several rounds, since a round has room for few of them.

use node53_facts::{Hop, NOERROR, NXDOMAIN, Outcome, Probe, Question, REFUSED, RecordKind};

/// A minute, at the default interval.
const ROUNDS_KEPT: usize = 6;
/// For the records that are compared with the truth, which take what room the names leave.
const ROUNDS_KEPT_OF_RECORD: usize = 18;
/// For the types that few programs ask for.
const ROUNDS_KEPT_OF_RARE: usize = 360;
/// So that a repair shows soon.
const ROUNDS_KEPT_OF_ERROR: usize = 2;

/// Recent probes for outside names, kept so that their answers serve several rounds.
#[derive(Default)]
pub struct LookupProbes {
    /// The last round's, with the turn in which each was sent.
    earlier: Vec<(usize, Probe)>,
    current: Vec<(usize, Probe)>,
}

impl LookupProbes {
    /// Forgets the answers that the last round had no use for.
    pub fn begin_round(&mut self) {
        self.earlier = std::mem::take(&mut self.current);
    }

    /// Splits what this round still lacks of `wanted` into at most `room` to send, and earlier
    /// probes for the rest.
    pub fn ration(
        &mut self,
        wanted: Vec<Question>,
        room: impl FnOnce(usize) -> usize,
        turn: usize,
    ) -> (Vec<Question>, Vec<Probe>) {
        let mut settled: Vec<&Question> = self
            .current
            .iter()
            .map(|(_, probe)| &probe.question)
            .collect();
        let mut paired: Vec<(Question, Option<(usize, Probe)>)> = Vec::new();
        for question in wanted {
            if let Some(at) = settled.iter().position(|known| **known == question) {
                settled.swap_remove(at);
                continue;
            }
            let earlier = self
                .earlier
                .iter()
                .position(|(_, probe)| probe.question == question);
            paired.push((question, earlier.map(|at| self.earlier.remove(at))));
        }
        paired.sort_by_key(|(question, earlier)| {
            let due = earlier.as_ref().map(due_at);
            let grace = if is_record(question) {
                ROUNDS_KEPT_OF_RECORD
            } else {
                0
            };
            (due > Some(turn), due.map(|due| due + grace), grace)
        });
        let due = paired
            .iter()
            .filter(|(_, earlier)| earlier.as_ref().is_none_or(|own| due_at(own) <= turn))
            .count();
        let kept: Vec<(usize, Probe)> = paired
            .split_off(room(due).min(due))
            .into_iter()
            .filter_map(|(_, earlier)| earlier)
            .collect();
        let carried = kept
            .iter()
            .map(|(_, probe)| Probe {
                carried_over: true,
                ..probe.clone()
            })
            .collect();
        self.current.extend(kept);
        (
            paired.into_iter().map(|(question, _)| question).collect(),
            carried,
        )
    }

    pub fn record(&mut self, probes: &[Probe], turn: usize) {
        let own = probes.iter().filter(|probe| {
            matches!(probe.question.hop, Hop::Lookup | Hop::Forwarder) || is_record(&probe.question)
        });
        self.current.extend(own.map(|probe| (turn, probe.clone())));
    }
}

/// Answers of one kind fall due together, so that most rounds send none.
fn due_at((turn, probe): &(usize, Probe)) -> usize {
    let is_answer = matches!(
        probe.outcome,
        Outcome::Answered {
            code: NOERROR | NXDOMAIN | REFUSED,
            ..
        }
    );
    (turn + 1).next_multiple_of(match probe.question.kind {
        _ if !is_answer => ROUNDS_KEPT_OF_ERROR,
        RecordKind::Srv | RecordKind::Ptr | RecordKind::Dnskey => ROUNDS_KEPT_OF_RARE,
        _ if is_record(&probe.question) => ROUNDS_KEPT_OF_RECORD,
        _ => ROUNDS_KEPT,
    })
}

fn is_record(question: &Question) -> bool {
    matches!(question.hop, Hop::Record | Hop::NodeResolver)
}
