use serde::{Deserialize, Serialize};

use super::{CheckId, Reason};

/// Which checks run, and which reasons stay out of the verdict.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub only: Vec<CheckId>,
    pub skip: Vec<CheckId>,
    pub ignore: Vec<Reason>,
}

impl Selection {
    pub fn includes(&self, check: CheckId) -> bool {
        (self.only.is_empty() || self.only.contains(&check)) && !self.skip.contains(&check)
    }
}
