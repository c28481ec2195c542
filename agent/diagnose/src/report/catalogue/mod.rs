//! What each check and reason means. `explain`, the reference page and the metrics come from here.

mod check;
mod error_text;
mod reason;

use serde::Serialize;

pub use self::{
    check::CheckId,
    error_text::{ErrorText, reasons_with_error},
    reason::UnknownReason,
};
pub use crate::detectors::list::{CATALOGUE, Reason};

/// The manual's page for one reason.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub reason: Reason,
    pub check: Option<CheckId>,
    pub meaning: &'static str,
    pub detection: &'static str,
    pub fix: &'static str,
    pub error_texts: &'static [ErrorText],
}
