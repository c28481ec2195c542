use std::path::Path;

use jiff::Timestamp;
use node53_facts::text::quote;

use super::{Failure, UNKNOWN, give_up, local_daemon, look, own_name, print, print_json};
use crate::{
    cli::{Format, History},
    fleet::{Connection, remote::logs::NodeLogs},
    incidents::{
        DEFAULT_FOLDER, archive,
        archive::{Disk, Source},
        unwritten::Unwritten,
    },
    publish::{
        http::{Holder, holder_of},
        terminal,
    },
};

pub async fn run(options: History) -> u8 {
    let folder = &options.files.state_dir;
    let outcome = async {
        let Some(node) = &options.node else {
            return show(&Disk(folder.clone()), &options, "").await;
        };
        let connection = Connection::open(&(&options.cluster).into())?;
        let logs = NodeLogs::open(&connection, node, folder, "history").await?;
        show(
            &logs,
            &options,
            &format!(" {node}{}", connection.option_words()),
        )
        .await
    };
    outcome.await.unwrap_or_else(give_up)
}

/// `target` has the arguments that lead to the same node.
async fn show(source: &impl Source, options: &History, target: &str) -> Result<u8, Failure> {
    if let Some(incident) = &options.incident {
        let report = archive::report(source, Some(incident)).await?;
        let note = format!(
            "\nThis is the report of {:.0}. Its fixes are for the node as it was then.\n",
            report.checked_at
        );
        return Ok(match options.output {
            Format::Text => print(&(terminal::render(&report, look()) + &look().wrapped(&note))),
            Format::Json => print_json(&report),
        });
    }
    let mut history = archive::history(source, options.since, in_memory(options).await).await?;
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
    Ok(if history.incomplete { UNKNOWN } else { written })
}

/// What this machine's daemon cannot write to that folder.
async fn in_memory(options: &History) -> Option<Unwritten> {
    let address = local_daemon::reached_at(options.address);
    if options.node.is_some() || holder_of(address) == Holder::Nobody {
        return None;
    }
    let held: Unwritten = local_daemon::get(address, "/v1/unwritten").await.ok()?;
    (held.error.is_some() && Path::new(&held.state_dir) == options.files.state_dir).then_some(held)
}
