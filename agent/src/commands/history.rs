use jiff::Timestamp;

use super::{give_up, look, own_name, print, print_json};
use crate::{
    cli::{Format, History},
    fleet::{Connection, remote::logs::NodeLogs},
    incidents::{
        DEFAULT_FOLDER,
        archive::{self, Disk, Source},
    },
    publish::terminal,
    text::quote,
};

pub async fn run(options: History) -> u8 {
    let folder = &options.files.state_dir;
    let outcome = async {
        let Some(node) = &options.node else { return show(&Disk(folder.clone()), &options, "").await };
        let connection = Connection::open(&(&options.cluster).into())?;
        let logs = NodeLogs::open(&connection, node, folder, "history").await?;
        show(&logs, &options, &format!(" {node}{}", connection.option_words())).await
    };
    outcome.await.unwrap_or_else(give_up)
}

/// `target` has the arguments that lead to the same node.
async fn show(source: &impl Source, options: &History, target: &str) -> Result<u8, String> {
    if let Some(incident) = &options.incident {
        let report = archive::report(source, Some(incident)).await?;
        let note =
            format!("\nThis is the report of {:.0}. Its fixes are for the node as it was then.\n", report.checked_at);
        return Ok(match options.output {
            Format::Text => print(&(terminal::render(&report, look()) + &look().wrapped(&note))),
            Format::Json => print_json(&report),
        });
    }
    let history = archive::history(source, options.since).await?;
    let folder = options.files.state_dir.to_string_lossy();
    let folder = if folder == DEFAULT_FOLDER { String::new() } else { format!(" --state-dir {}", quote(folder)) };
    let command = format!("{} history{target}{folder}", own_name());
    Ok(match options.output {
        Format::Text => print(&terminal::history::render(&history, &command, Timestamp::now(), look())),
        Format::Json => print_json(&history),
    })
}
