//! A file for each subcommand. They only wire the rest together.

mod check;
mod explain;
mod fleet;
#[cfg_attr(not(target_os = "linux"), path = "not_linux.rs")]
mod here;
mod history;
mod logging;
mod plugin;
mod preview;
mod rootless;

mod snapshot;
mod status;
mod top;
mod unpublish;
mod why;

use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
};

use node53_diagnose::report::{Report, Status};
use node53_facts::text::escaped;

use crate::{
    cli::{Cli, Command, FailOn, Output, VerdictOutput, config},
    publish::{terminal, terminal::page::Look},
};

/// Why a command gives up. It is only printed.
type Failure = Box<dyn std::error::Error>;

const FAILING: u8 = 1;
const UNKNOWN: u8 = 2;
const USAGE: u8 = 64;

pub fn main() -> ExitCode {
    let arguments = plugin::with_default_command(std::env::args_os().collect());
    if let Some(code) = here::prepare(&arguments) {
        return ExitCode::from(code);
    }
    let Cli { command, for_node } = match config::load(&arguments) {
        Ok(cli) => cli,
        Err(config::Error::Usage(error)) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { USAGE } else { 0 });
        }
        Err(error) => {
            error.to_string().lines().for_each(complain);
            return ExitCode::from(USAGE);
        }
    };

    let runtime = match tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
    {
        Ok(runtime) => runtime,
        Err(error) => return ExitCode::from(give_up(format_args!("cannot start: {error}"))),
    };
    let code = runtime.block_on(async {
        match command {
            Command::Check(options) => check::run(options, &for_node).await,
            Command::Why(options) => why::run(options, &for_node).await,
            Command::Preview(options) => preview::run(options).await,
            Command::Top(options) => top::run(options, &for_node).await,
            Command::Run(options) => here::run(options, arguments).await,
            Command::Status(options) => status::run(options, &for_node).await,
            Command::History(options) => history::run(options, &for_node).await,
            Command::Explain(options) => explain::run(&options),
            Command::Snapshot(options) => snapshot::run(options, &for_node).await,
            Command::Fleet(options) => fleet::run(options).await,
            Command::Rootless(options) => rootless::run(options).await,
            Command::Unpublish(options) => unpublish::run(options).await,
            Command::Idle => std::future::pending().await,
        }
    });
    // A read that hangs must not hold the exit up.
    runtime.shutdown_background();
    ExitCode::from(code)
}

/// Returns the exit code. A reader that has gone away, such as `head`, is no error; a full disk is.
fn print(text: &str) -> u8 {
    let mut stdout = std::io::stdout();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            give_up(format_args!("cannot write: {error}"))
        }
        _ => 0,
    }
}

fn print_json(value: &impl serde::Serialize) -> u8 {
    print(
        &(node53_facts::text::inert_json(&serde_json::to_string_pretty(value).unwrap_or_default())
            + "\n"),
    )
}

fn complain(message: impl std::fmt::Display) {
    let _ = writeln!(
        std::io::stderr(),
        "node53: {}",
        escaped(message.to_string())
    );
}

fn give_up(message: impl std::fmt::Display) -> u8 {
    complain(message);
    UNKNOWN
}

fn bad_usage(message: impl std::fmt::Display) -> u8 {
    complain(message);
    USAGE
}

fn look() -> Look {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let is_terminal = std::io::stdout().is_terminal();
    let columns =
        terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| usize::from(width.0));
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"]
        .into_iter()
        .find_map(variable);
    Look {
        colour: is_terminal
            && variable("NO_COLOR").is_none()
            && variable("TERM").is_none_or(|term| term != "dumb"),
        // A pipe with no locale, as from a unit or `kubectl exec`, says nothing about who reads it.
        ascii: locale.map_or(is_terminal, |name| {
            !name.to_lowercase().replace('-', "").contains("utf8")
        }),
        width: columns
            .or_else(|| variable("COLUMNS")?.parse().ok())
            .map_or(usize::MAX, |width| width.max(20)),
    }
}

/// As the person typed it, for the commands that are suggested to them.
fn own_name() -> &'static str {
    if std::env::args_os().next().is_some_and(plugin::is_plugin) {
        "kubectl node53"
    } else {
        "node53"
    }
}

fn exit_code(status: Status, fail_on: FailOn) -> u8 {
    match status {
        Status::Failing => FAILING,
        Status::Warning if fail_on == FailOn::Warning => FAILING,
        Status::Ok | Status::Warning => 0,
        Status::Unknown | Status::Skipped => UNKNOWN,
    }
}

fn print_report(report: &Report, options: &VerdictOutput) -> u8 {
    let written = match options.output {
        Output::Text => print(&terminal::render(
            report,
            look(),
            options.verbosity.detail(),
        )),
        Output::Json => print_json(report),
        // 80 bytes with the newline.
        Output::Line => print(
            &(node53_facts::text::clip(&look().spelled(&terminal::one_line(report)), 79) + "\n"),
        ),
    };
    written.max(exit_code(report.status(), options.fail_on))
}
