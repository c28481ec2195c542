use node53_diagnose::snapshot::Snapshot;
use node53_facts::text::span;

use super::{Failure, bad_usage, complain, give_up, logging, print_json};
use crate::{
    cli,
    fleet::{Connection, remote::logs::NodeLogs},
    incidents::{archive, archive::Disk},
    round::{Inspector, Settings},
};

pub async fn run(options: cli::Snapshot) -> u8 {
    logging::start(cli::Format::Text, options.logging.log_level);
    if options.of_node.is_some() || options.incident.is_some() {
        return stored(&options).await.unwrap_or_else(give_up);
    }
    let settings = Settings {
        observe: options.observe,
        ..options.inspection.into()
    };
    let selection = settings.selection.clone();
    let mut inspector = Inspector::new(settings);
    if let Some(missing) = inspector.missing_path().await {
        return bad_usage(missing);
    }
    print_json(&Snapshot::new(inspector.facts().await, selection))
}

async fn stored(options: &cli::Snapshot) -> Result<u8, Failure> {
    let (folder, incident) = (&options.files.state_dir, options.incident.as_ref());
    let snapshot = match &options.of_node {
        Some(node) => {
            let connection = Connection::open(&options.context.with(&options.inspection.node))?;
            archive::snapshot(
                &NodeLogs::open(&connection, node, folder, "snapshot").await?,
                incident,
            )
            .await?
        }
        None => archive::snapshot(&Disk(folder.clone()), incident).await?,
    };
    let at = snapshot.facts.collected_at;
    complain(format_args!(
        "the agent took this snapshot {} ago, at {at:.0}",
        span(jiff::Timestamp::now().duration_since(at))
    ));
    Ok(print_json(&snapshot))
}
