use std::time::Duration;

use jiff::Timestamp;
use node53_diagnose::report::Report;
use node53_facts::text::span;

use super::{Failure, UNKNOWN, complain, give_up, here, look, print, print_report};
use crate::{
    cli::{Output, Status},
    fleet::{
        Connection,
        remote::{Visit, logs::NodeLogs},
    },
    incidents::{RESTING_REFRESH, archive},
    progress::waiting,
};

pub async fn run(options: Status, for_node: &[String]) -> u8 {
    if let Some(node) = &options.node {
        return of_node(node, &options, for_node)
            .await
            .unwrap_or_else(give_up);
    }
    here::status(&options).await
}

async fn of_node(node: &str, options: &Status, for_node: &[String]) -> Result<u8, Failure> {
    let connection = Connection::open(&(&options.cluster).into())?;
    let logs = NodeLogs::open(&connection, node, &options.files.state_dir, "status");
    let logs = waiting("asking the API server", logs).await?;
    let stored = waiting("fetching the report", archive::report(&logs, None)).await;
    let records_error =
        archive::write_error(&logs, stored.as_ref().ok().map(|own| own.checked_at)).await;
    let mut report = match stored {
        Ok(report) => report,
        Err(cause) if logs.may_show_in_a_pod(&cause) => {
            let asked = Visit::new(&connection, node, &options.remote)
                .ask(for_node, Duration::ZERO)
                .await;
            return Ok(print_report(
                &asked.map_err(|error| error.besides(&cause))?,
                &options.verdict,
            ));
        }
        Err(cause) if records_error.is_none() => return Err(cause.into()),
        Err(_) => {
            let summary = format!("the agent has stored no report.{}", logs.last_published());
            let mut report = Report::incomplete(node, Timestamp::now(), &summary);
            report.agent.get_or_insert_default().records_error = records_error;
            return Ok(print_report(&report, &options.verdict));
        }
    };
    report.agent.get_or_insert_default().records_error = records_error;
    let age = Timestamp::now().duration_since(report.checked_at);
    let outdated = why_outdated(&logs, &report, age);
    let note = format!(
        "This report is {} old, from {:.0}. {}.",
        span(age),
        report.checked_at,
        outdated
            .as_deref()
            .unwrap_or("The agent writes a new one when its verdict changes")
    );
    let code = print_report(&report, &options.verdict);
    match options.verdict.output {
        Output::Text => _ = print(&look().wrapped(&format!("\n{note}"))),
        Output::Json | Output::Line => complain(note),
    }
    Ok(if outdated.is_some() { UNKNOWN } else { code })
}

fn why_outdated(logs: &NodeLogs, report: &Report, age: jiff::SignedDuration) -> Option<String> {
    if let Some(contradiction) = logs.contradiction(report) {
        Some(contradiction)
    } else if report
        .agent
        .as_ref()
        .is_some_and(|agent| agent.records_error.is_some())
    {
        Some("It may be out of date: the agent could not write a newer one".to_owned())
    } else if age.as_secs() > (RESTING_REFRESH * 2).as_secs().cast_signed() {
        Some("The agent has stopped, or cannot write to its disk".to_owned())
    } else {
        None
    }
}
