use std::{
    fs::File,
    path::Path,
    time::{Duration, Instant},
};

use node53_diagnose::snapshot::Snapshot;
use node53_linux::view::Workers;

use super::{bad_usage, exit_code, logging, print_report};
use crate::{
    cli::{Check, Format},
    round::{Inspector, Settings, reporting::report_on},
};

const PAUSE: Duration = Duration::from_secs(1);

pub async fn run(options: Check) -> u8 {
    logging::start(Format::Text, options.logging.log_level);
    if let Some(path) = &options.from {
        return replay(path, &options).await;
    }
    let settings = Settings {
        observe: options.observe,
        ..options.inspection.into()
    };
    let give_up_at = Instant::now() + options.wait.unwrap_or_default();
    loop {
        // Each try starts afresh: a host that is being provisioned changes under it.
        let mut inspector = Inspector::new(settings.clone());
        let missing = inspector.missing_path().await;
        let facts = inspector.facts().await;
        let report = report_on(&Workers::default(), facts, settings.selection.clone()).await;
        let left = give_up_at.saturating_duration_since(Instant::now());
        if left.is_zero() || exit_code(report.status(), options.verdict.fail_on) == 0 {
            return missing.map_or_else(|| print_report(&report, &options.verdict), bad_usage);
        }
        tokio::time::sleep(left.min(PAUSE)).await;
    }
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
    let wanted = Settings::from(options.inspection.clone()).selection;
    selection.skip.extend(
        node53_diagnose::report::CheckId::all()
            .iter()
            .filter(|&&check| !wanted.includes(check)),
    );
    selection.ignore.extend(wanted.ignore);
    print_report(
        &report_on(&Workers::default(), facts, selection).await,
        &options.verdict,
    )
}
