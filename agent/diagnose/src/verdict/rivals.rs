//! Of several hypotheses about the same effects, those that say most are kept.

use crate::{
    hypothesis::{Domain, Effect, Hypothesis, Rank},
    report::CheckId,
};

/// Drops the hypotheses that add nothing. The order that they come in has no part in it.
pub fn sift(mut hypotheses: Vec<Hypothesis>) -> Vec<Hypothesis> {
    hypotheses.sort_by(|a, b| {
        (a.rank, a.reason, &a.subject, &a.message).cmp(&(b.rank, b.reason, &b.subject, &b.message))
    });
    let mut kept: Vec<Hypothesis> = Vec::new();
    for hypothesis in hypotheses {
        match kept.iter().position(|known| takes_in(known, &hypothesis)) {
            Some(known) => kept[known].breaks.extend(hypothesis.breaks),
            None if !is_explained(&hypothesis, &kept) => kept.push(hypothesis),
            None => {}
        }
    }
    kept
}

/// Whether they are one fault. A loss whose own cause does not show is taken for part of a fault of
/// this node's network that does.
fn takes_in(known: &Hypothesis, other: &Hypothesis) -> bool {
    let stops_probes = known
        .breaks
        .iter()
        .any(|effect| matches!(effect, Effect::Flows(..)));
    let is_named_drop =
        stops_probes && known.check == CheckId::Network && known.domain == Domain::Node;
    (known.reason, &known.subject) == (other.reason, &other.subject)
        || (other.rank == Rank::LastResort && is_named_drop)
}

fn is_explained(hypothesis: &Hypothesis, kept: &[Hypothesis]) -> bool {
    let mut effects = hypothesis
        .breaks
        .iter()
        .map(|effect| match (hypothesis.rank, effect) {
            (Rank::LastResort, &Effect::Flows(hop, _)) => Effect::Hop(hop),
            _ => effect.clone(),
        });
    hypothesis.rank != Rank::Independent
        && !hypothesis.breaks.is_empty()
        && effects.all(|effect| kept.iter().any(|known| known.explains(&effect)))
}
