use std::{fs::File, path::Path};

use node53_diagnose::{
    diagnose,
    report::{CheckId, Report, Selection},
    snapshot::Snapshot,
};

use super::{Failure, bad_usage, give_up, here, logging, print_report};
use crate::{
    cli::{Check, Format, Inspection},
    fleet::{Connection, remote::Visit},
};

pub async fn run(options: Check, for_node: &[String]) -> u8 {
    logging::start(Format::Text, options.logging.log_level);
    if let Some(path) = &options.from {
        return replay(path, &options).await;
    }
    match &options.of_node {
        Some(node) => of_node(node, &options, for_node)
            .await
            .unwrap_or_else(give_up),
        None => here::check(options).await,
    }
}

async fn of_node(node: &str, options: &Check, for_node: &[String]) -> Result<u8, Failure> {
    let connection = Connection::open(&options.context.with(&options.inspection.node))?;
    let time = options.observe.unwrap_or_default() + options.wait.unwrap_or_default();
    let report = Visit::new(&connection, node, &options.remote)
        .ask(for_node, time)
        .await?;
    Ok(print_report(&report, &options.verdict))
}

async fn replay(path: &Path, options: &Check) -> u8 {
    let read = match path.to_str() {
        Some("-") => Snapshot::read(std::io::stdin()),
        _ => File::open(path)
            .map_err(Into::into)
            .and_then(Snapshot::read),
    };
    let Snapshot {
        facts,
        mut selection,
        ..
    } = match read {
        Ok(snapshot) => snapshot,
        Err(cause) => return bad_usage(format_args!("{}: {cause}", path.display())),
    };
    // A check that did not run has no probes, so the flags can only narrow what the snapshot holds.
    let Inspection {
        only, skip, ignore, ..
    } = options.inspection.clone();
    let wanted = Selection { only, skip, ignore };
    selection.skip.extend(
        CheckId::all()
            .iter()
            .filter(|&&check| !wanted.includes(check)),
    );
    selection.ignore.extend(wanted.ignore);
    let crashed = Report::incomplete(
        &facts.node_name,
        facts.collected_at,
        "the diagnosis crashed, which is a bug in node53",
    );
    let report = tokio::task::spawn_blocking(move || diagnose(&facts, &selection)).await;
    print_report(&report.unwrap_or(crashed), &options.verdict)
}
