//! The graph of causes. One hypothesis explains another if it breaks what that one depends on.

use crate::{hypothesis::Hypothesis, report::Reason};

/// Which of some hypotheses explain which, by their indexes. It has no cycle.
pub struct Causes {
    /// For each hypothesis, all that could explain it, likeliest first.
    candidates: Vec<Vec<usize>>,
    has_ignored_reason: Vec<bool>,
}

impl Causes {
    /// The hypotheses are in order of precedence. Of two that could explain each other, the earlier
    /// is the cause.
    pub fn among(hypotheses: &[Hypothesis], ignore: &[Reason]) -> Self {
        let mut graph = Self {
            candidates: vec![Vec::new(); hypotheses.len()],
            has_ignored_reason: hypotheses
                .iter()
                .map(|own| ignore.contains(&own.reason))
                .collect(),
        };
        for symptom in (0..hypotheses.len()).rev() {
            for effect in &hypotheses[symptom].depends_on {
                for cause in
                    (0..hypotheses.len()).filter(|&cause| hypotheses[cause].explains(effect))
                {
                    if !graph.leads_to(cause, symptom)
                        && !graph.candidates[symptom].contains(&cause)
                    {
                        graph.candidates[symptom].push(cause);
                    }
                }
            }
        }
        graph
    }

    /// The likeliest cause that is not ignored, if there is one.
    pub fn of(&self, symptom: usize) -> Option<usize> {
        self.candidates[symptom]
            .iter()
            .copied()
            .min_by_key(|&cause| self.is_ignored(cause))
    }

    /// Ignoring a cause ignores what nothing else explains.
    pub fn is_ignored(&self, index: usize) -> bool {
        let candidates = &self.candidates[index];
        self.has_ignored_reason[index]
            || (!candidates.is_empty() && candidates.iter().all(|&cause| self.is_ignored(cause)))
    }

    fn leads_to(&self, from: usize, to: usize) -> bool {
        from == to
            || self.candidates[from]
                .iter()
                .any(|&next| self.leads_to(next, to))
    }
}
