use std::{ffi::OsString, io::IsTerminal};

use super::{USAGE, complain};
use crate::{
    cli::{Command, Format, Run},
    config, daemon,
};

pub async fn run(options: Run, arguments: Vec<OsString>) -> u8 {
    start_logging(options.log_format);
    let reload = move || match config::load(&arguments).map(|cli| cli.command) {
        Ok(Command::Run(options)) => Ok(options),
        Ok(_) => Err("the command has changed".to_owned()),
        Err(config::Error::File(faults)) => Err(faults.replace('\n', "; ")),
        Err(config::Error::Usage(error)) => Err(error.to_string()),
    };
    match daemon::run(options, reload).await {
        Ok(()) => 0,
        Err(error) => {
            complain(error);
            USAGE
        }
    }
}

fn start_logging(format: Format) {
    use tracing_subscriber::{filter::Targets, fmt, prelude::*};
    // The libraries log each failed request, and may quote what they sent.
    let own_lines = tracing_subscriber::registry().with(Targets::new().with_target("node53", tracing::Level::INFO));
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let in_journal = std::env::var_os("JOURNAL_STREAM").is_some() && !std::io::stderr().is_terminal();
    match format {
        Format::Json => own_lines.with(layer.json().flatten_event(true)).init(),
        Format::Text if in_journal => own_lines.with(layer.without_time()).init(),
        Format::Text => own_lines.with(layer).init(),
    }
}
