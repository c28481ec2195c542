use std::time::Duration;

use node53_diagnose::snapshot::Snapshot;
use node53_facts::text::span;

use super::{Failure, complain, give_up, here, logging, print_json};
use crate::{
    cli,
    fleet::{
        Connection,
        remote::{Visit, logs::NodeLogs},
    },
    incidents::archive,
    progress::waiting,
};

pub async fn run(options: cli::Snapshot, for_node: &[String]) -> u8 {
    logging::start(cli::Format::Text, options.logging.log_level);
    let stored = match &options.of_node {
        Some(node) => of_node(node, &options, for_node).await,
        None if options.incident.is_some() => here::stored_snapshot(&options).await,
        None => return here::snapshot(options).await,
    };
    stored.unwrap_or_else(give_up)
}

async fn of_node(node: &str, options: &cli::Snapshot, for_node: &[String]) -> Result<u8, Failure> {
    let connection = Connection::open(&options.context.with(&options.inspection.node))?;
    let folder = &options.files.state_dir;
    let logs = waiting(
        "asking the API server",
        NodeLogs::open(&connection, node, folder, "snapshot"),
    )
    .await?;
    let stored = archive::snapshot(&logs, options.incident.as_ref());
    let snapshot = match waiting("fetching the snapshot", stored).await {
        Err(cause) if logs.may_show_in_a_pod(&cause) => {
            let visit = Visit::new(&connection, node, &options.remote).with_folder(folder);
            let taken = visit
                .run(async |pod| pod.output(for_node, Duration::ZERO).await)
                .await;
            Snapshot::read(&taken.map_err(|error| error.besides(&cause))?[..])?
        }
        stored => stored?,
    };
    Ok(show(&snapshot))
}

pub fn show(snapshot: &Snapshot) -> u8 {
    let at = snapshot.facts.collected_at;
    complain(format_args!(
        "the agent took this snapshot {} ago, at {at:.0}",
        span(jiff::Timestamp::now().duration_since(at))
    ));
    print_json(snapshot)
}
