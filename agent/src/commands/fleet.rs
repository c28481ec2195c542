use std::{
    io::{IsTerminal, Write},
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{USAGE, complain, exit_code, give_up, print, print_json, use_colour};
use crate::{
    cli::{Fleet, FleetOutput},
    fleet::{Connection, Overview, Roster, Screen, html, obstacles, screen},
};

const REDRAW: Duration = Duration::from_secs(1);
const WORKLOAD_LIFETIME: Duration = Duration::from_secs(10);

pub async fn run(options: Fleet) -> u8 {
    if options.watch && options.output == FleetOutput::Html {
        complain("--watch goes with -o text or -o json");
        return USAGE;
    }
    let outcome = async {
        let connection = Connection::open(&(&options.kubectl).into())?;
        let roster = Roster::list(&connection).await?;
        if options.watch {
            watch(&connection, &roster, &options).await
        } else {
            Ok(show(&connection, &roster, &options).await)
        }
    };
    outcome.await.unwrap_or_else(give_up)
}

fn screen_for(options: &Fleet) -> Screen {
    let size = terminal_size::terminal_size_of(std::io::stdout()).map(|(width, height)| (width.0, height.0));
    let (width, height) = size.unwrap_or((120, 40));
    Screen { width: width.max(60).into(), height: height.max(20).into(), colour: use_colour(), all: options.all }
}

async fn show(connection: &Connection, roster: &Roster, options: &Fleet) -> u8 {
    let dns_workload = obstacles(connection, roster).await;
    let members = roster.members(Timestamp::now());
    let mut overview = Overview::of(&connection.context, &members);
    overview.dns_workload = dns_workload;
    let written = match options.output {
        FleetOutput::Text => print(&screen::render(&overview, &screen_for(options))),
        FleetOutput::Json => print_json(&overview),
        FleetOutput::Html => print(&html::render(&overview, Timestamp::now())),
    };
    written.max(exit_code(overview.status, options.fail_on))
}

/// Ends when the reader goes away, or the server refuses.
async fn watch(connection: &Connection, roster: &Roster, options: &Fleet) -> Result<u8, String> {
    let (mut dns_workload, mut read_at) = (Vec::new(), None::<Instant>);
    let mut current = async || {
        if read_at.is_none_or(|at| at.elapsed() >= WORKLOAD_LIFETIME) {
            (dns_workload, read_at) = (obstacles(connection, roster).await, Some(Instant::now()));
        }
        let members = roster.members(Timestamp::now());
        let mut overview = Overview::of(&connection.context, &members);
        overview.dns_workload = dns_workload.clone();
        let view = match options.output {
            FleetOutput::Json => serde_json::to_string(&overview).unwrap_or_default() + "\n",
            _ => screen::render(&overview, &screen_for(options)),
        };
        (view, overview.status)
    };
    let redraw = async {
        let (mut shown, mut stdout) = (String::new(), std::io::stdout());
        loop {
            let (view, status) = current().await;
            let lead = match options.output {
                FleetOutput::Text if stdout.is_terminal() => "\x1b[H\x1b[2J",
                FleetOutput::Text if !shown.is_empty() => "\n",
                _ => "",
            };
            if view != shown && write!(stdout, "{lead}{view}").and_then(|()| stdout.flush()).is_err() {
                return exit_code(status, options.fail_on);
            }
            shown = view;
            tokio::time::sleep(REDRAW).await;
        }
    };
    tokio::select! {
        code = redraw => Ok(code),
        refusal = roster.follow(connection, complain) => Err(refusal),
    }
}
