use std::{io::IsTerminal, time::Duration};

use node53_diagnose::report;

use super::{Failure, give_up, here, logging, look, print, print_json};
use crate::{
    cli::{Format, Top},
    fleet::{
        Connection,
        remote::{self, Visit},
    },
    publish::terminal,
};

const DEFAULT_TIME: Duration = Duration::from_secs(5);
/// A live view of another node is a series of such watches, so that none outlasts its viewer.
const REMOTE_STEP: Duration = Duration::from_secs(2);

pub async fn run(options: Top, for_node: &[String]) -> u8 {
    logging::start(Format::Text, options.logging.log_level);
    match &options.of_node {
        Some(node) => of_node(node, &options, for_node)
            .await
            .unwrap_or_else(give_up),
        None => here::top(options).await,
    }
}

/// How long to watch; `None` for a live view.
pub fn time(options: &Top) -> Option<Duration> {
    let may_be_live = options.output == Format::Text && std::io::stdout().is_terminal();
    options.time.or((!may_be_live).then_some(DEFAULT_TIME))
}

pub fn show(top: &report::Top, options: &Top) -> u8 {
    match options.output {
        Format::Json => print_json(top),
        Format::Text if time(options).is_none() => {
            let screen = terminal_size::terminal_size()
                .map(|(width, height)| (width.0.into(), height.0.into()));
            print(&format!(
                "\x1b[H\x1b[2J{}",
                terminal::top::render(top, look(), screen)
            ))
        }
        Format::Text => print(&terminal::top::render(top, look(), None)),
    }
}

async fn of_node(node: &str, options: &Top, for_node: &[String]) -> Result<u8, Failure> {
    let connection = Connection::open(&options.context.with(&options.node))?;
    let (is_live, step) = (
        time(options).is_none(),
        time(options).unwrap_or(REMOTE_STEP),
    );
    let mut arguments = for_node.to_vec();
    arguments.extend(
        options
            .time
            .is_none()
            .then(|| format!("--for={}s", step.as_secs())),
    );
    let watched = Visit::new(&connection, node, &options.remote)
        .run(async |pod| {
            loop {
                let code = show(&pod.ask(&arguments, step).await?, options);
                if !is_live || code != 0 {
                    return Ok(code);
                }
            }
        })
        .await;
    match watched {
        Err(remote::Error::Interrupted) if is_live => Ok(0),
        other => Ok(other?),
    }
}
