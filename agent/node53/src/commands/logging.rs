use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::cli::{Format, LogLevel};

pub fn start(format: Format, level: LogLevel) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // The libraries log each failed request, and may quote what they sent.
    let own_lines =
        tracing_subscriber::registry().with(Targets::new().with_target("node53", level));
    let layer = fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let in_journal =
        std::env::var_os("JOURNAL_STREAM").is_some() && !std::io::stderr().is_terminal();
    match format {
        Format::Json => own_lines.with(layer.json().flatten_event(true)).init(),
        Format::Text if in_journal => own_lines.with(layer.without_time()).init(),
        Format::Text => own_lines.with(layer).init(),
    }
}
