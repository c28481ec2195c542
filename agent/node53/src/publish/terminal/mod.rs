//! Results as text for a person: the conclusion, the evidence, then what to do.

pub mod answer;
#[cfg(test)]
mod answer_tests;
mod checks;
mod drawing;
mod finding;
pub mod history;
pub mod page;
pub mod preview;
mod report;
pub mod top;

pub use self::report::{one_line, render};

/// How much of a report is shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// The causes, what decides them, and their first fixes.
    Brief,
    Verbose,
}
