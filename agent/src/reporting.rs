//! Runs the diagnosis of a round's facts under a deadline.

use crate::{
    diagnose::diagnose,
    facts::Facts,
    report::{Report, Selection},
    view::{READ_DEADLINE, Workers},
};

/// On a thread of its own: a large ruleset takes a moment, and HTTP must not wait for it.
pub async fn report_on(workers: &Workers, facts: Facts, selection: Selection) -> Report {
    let (name, at) = (facts.node_name.clone(), facts.collected_at);
    let report = workers.run_within(READ_DEADLINE * 2, "a diagnosis", move || diagnose(&facts, &selection)).await;
    report.unwrap_or_else(|error| Report::incomplete(&name, at, &error.to_string()))
}
