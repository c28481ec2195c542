//! What systemd-sysctl ignores in its files.

use crate::{detectors::remarks, hypothesis::Hypothesis, model::Model};

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    remarks::word(
        model
            .facts
            .sysctls
            .get()
            .into_iter()
            .flat_map(|sysctls| sysctls.remarks.clone()),
    )
}
