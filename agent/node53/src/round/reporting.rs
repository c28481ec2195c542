//! Runs the diagnosis of a round's facts under a deadline.

use node53_diagnose::{
    diagnose,
    report::{Report, Selection},
};
use node53_facts::Facts;
use node53_linux::view::{READ_DEADLINE, Workers};

/// On a thread of its own: a large ruleset takes a moment, and HTTP must not wait for it.
pub async fn report_on(workers: &Workers, facts: Facts, selection: Selection) -> Report {
    report_with_facts(workers, facts, selection).await.0
}

/// Gives the facts back, unless the diagnosis hangs.
pub async fn report_with_facts(
    workers: &Workers,
    facts: Facts,
    selection: Selection,
) -> (Report, Facts) {
    let bare = Facts {
        node_name: facts.node_name.clone(),
        collected_at: facts.collected_at,
        ..Facts::default()
    };
    let work = move || (diagnose(&facts, &selection), facts);
    let done = workers.run_within(READ_DEADLINE, "a diagnosis", work).await;
    done.unwrap_or_else(|error| {
        (
            Report::incomplete(&bare.node_name, bare.collected_at, &error.to_string()),
            bare,
        )
    })
}
