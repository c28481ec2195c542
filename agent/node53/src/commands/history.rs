use std::time::Duration;

use jiff::Timestamp;
use node53_diagnose::report::Report;
use node53_facts::text::quote;

use super::{Failure, UNKNOWN, give_up, here, look, own_name, print, print_json};
use crate::{
    cli::{Format, History},
    fleet::{
        Connection,
        remote::{Visit, logs::NodeLogs},
    },
    incidents::{DEFAULT_FOLDER, archive, archive::Source, unwritten::Unwritten},
    progress::waiting,
    publish::terminal,
};

/// What the options ask for.
pub enum Past {
    Incident(Box<Report>),
    All(Box<archive::History>),
}

pub async fn run(options: History, for_node: &[String]) -> u8 {
    let shown = match &options.node {
        Some(node) => of_node(node, &options, for_node).await,
        None => here::history(&options).await,
    };
    shown.unwrap_or_else(give_up)
}

async fn of_node(node: &str, options: &History, for_node: &[String]) -> Result<u8, Failure> {
    let (connection, folder) = (
        Connection::open(&(&options.cluster).into())?,
        &options.files.state_dir,
    );
    let logs = waiting(
        "asking the API server",
        NodeLogs::open(&connection, node, folder, "history"),
    )
    .await?;
    let past = match waiting("fetching the records", read(&logs, options, None)).await {
        Err(cause) if logs.may_show_in_a_pod(&cause) => {
            let visit = Visit::new(&connection, node, &options.remote).with_folder(folder);
            let past = match options.incident {
                Some(_) => visit
                    .ask(for_node, Duration::ZERO)
                    .await
                    .map(Past::Incident),
                None => visit.ask(for_node, Duration::ZERO).await.map(Past::All),
            };
            past.map_err(|error| error.besides(&cause))?
        }
        past => past?,
    };
    Ok(show(
        past,
        options,
        &format!(" {node}{}", connection.option_words()),
    ))
}

pub async fn read(
    source: &impl Source,
    options: &History,
    in_memory: Option<Unwritten>,
) -> Result<Past, archive::Error> {
    Ok(match &options.incident {
        Some(incident) => Past::Incident(archive::report(source, Some(incident)).await?.into()),
        None => Past::All(
            archive::history(source, options.since, in_memory)
                .await?
                .into(),
        ),
    })
}

/// `target` has the arguments that lead to the same node.
pub fn show(past: Past, options: &History, target: &str) -> u8 {
    let mut history = match (past, options.output) {
        (Past::All(history), _) => history,
        (Past::Incident(report), Format::Json) => return print_json(&report),
        (Past::Incident(report), Format::Text) => {
            let note = format!(
                "\nThis is the report of {:.0}. Its fixes are for the node as it was then.\n",
                report.checked_at
            );
            return print(
                &(terminal::render(&report, look(), options.verbosity.detail())
                    + &look().wrapped(&note)),
            );
        }
    };
    history.node_name = history.node_name.or_else(|| options.node.clone());
    let folder = options.files.state_dir.to_string_lossy();
    let folder = if folder == DEFAULT_FOLDER {
        String::new()
    } else {
        format!(" --state-dir {}", quote(folder))
    };
    let command = format!("{} history{target}{folder}", own_name());
    let written = match options.output {
        Format::Text => print(&terminal::history::render(
            &history,
            &command,
            Timestamp::now(),
            look(),
        )),
        Format::Json => print_json(&history),
    };
    if history.incomplete { UNKNOWN } else { written }
}
