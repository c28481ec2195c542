use std::{
    borrow::Cow,
    io::{IsTerminal, Write},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use node53_diagnose::report::{CATALOGUE, Status};
use node53_facts::text::nearest;

use super::{Failure, USAGE, complain, exit_code, give_up, look, own_name, print, print_json};
use crate::{
    cli::{Fleet, FleetOutput},
    fleet::{Connection, Member, Overview, Roster, Screen, html, obstacles, screen},
    publish::terminal::page::Look,
};

const REDRAW: Duration = Duration::from_secs(1);
const WORKLOAD_LIFETIME: Duration = Duration::from_secs(10);

pub async fn run(options: Fleet) -> u8 {
    if options.watch && matches!(options.output, FleetOutput::Html | FleetOutput::Name) {
        complain("--watch goes with -o text or -o json");
        return USAGE;
    }
    let outcome = async {
        let connection = Connection::open(&(&options.kubectl).into())?;
        let roster = Roster::list(&connection).await?;
        if let Some(fault) = unknown_reason(&options, &roster.members(Timestamp::now())) {
            complain(fault);
            Ok(USAGE)
        } else if options.watch {
            watch(&connection, &roster, &options).await
        } else {
            Ok(show(&connection, &roster, &options).await)
        }
    };
    outcome.await.unwrap_or_else(give_up)
}

fn screen_for(options: &Fleet) -> Screen {
    let height = terminal_size::terminal_size_of(std::io::stdout())
        .map_or(40, |(_, height)| height.0.max(20));
    let width = if look().width == usize::MAX && !options.all {
        120
    } else {
        look().width
    };
    Screen {
        look: Look { width, ..look() },
        height: height.into(),
        all: options.all,
        now: (!options.watch || std::io::stdout().is_terminal()).then(Timestamp::now),
    }
}

/// A misspelt reason would match no node, and so look like good news.
fn unknown_reason(options: &Fleet, members: &[Member]) -> Option<String> {
    let seen = members
        .iter()
        .filter_map(Member::cause)
        .chain(Member::SILENCES)
        .map(str::to_owned);
    let known: Vec<String> = CATALOGUE
        .iter()
        .map(|entry| entry.reason.to_string())
        .chain(seen)
        .collect();
    let unknown = options
        .reason
        .iter()
        .find(|wanted| !known.iter().any(|own| own.eq_ignore_ascii_case(wanted)))?;
    Some(format!(
        "there is no reason {unknown}; the nearest is {}",
        nearest(unknown, known.clone())
    ))
}

fn chosen<'a>(members: &'a [Member], options: &Fleet) -> Cow<'a, [Member]> {
    if options.reason.is_empty() && options.status.is_empty() {
        return members.into();
    }
    let has_reason = |own: &Member| {
        own.cause().is_some_and(|cause| {
            options
                .reason
                .iter()
                .any(|wanted| wanted.eq_ignore_ascii_case(cause))
        })
    };
    let is_chosen = |own: &&Member| {
        (options.reason.is_empty() || has_reason(own))
            && (options.status.is_empty() || options.status.contains(&own.status))
    };
    members.iter().filter(is_chosen).cloned().collect()
}

/// A filter that no node matches has found nothing wrong.
fn overview<'a>(connection: &'a Connection, all: &[Member], chosen: &'a [Member]) -> Overview<'a> {
    let mut overview = Overview::of(&connection.context, chosen);
    overview.add_commands(own_name(), &connection.option_words());
    if chosen.is_empty() && !all.is_empty() {
        overview.status = Status::Ok;
    }
    overview
}

async fn show(connection: &Connection, roster: &Roster, options: &Fleet) -> u8 {
    let dns_workload = if options.output == FleetOutput::Name {
        Vec::new()
    } else {
        obstacles(connection, roster).await
    };
    let members = roster.members(Timestamp::now());
    let chosen = chosen(&members, options);
    let mut overview = overview(connection, &members, &chosen);
    overview.dns_workload = dns_workload;
    let written = match options.output {
        FleetOutput::Text => print(&screen::render(&overview, &screen_for(options))),
        FleetOutput::Json => print_json(&overview),
        FleetOutput::Html => print(&html::render(&overview, Timestamp::now())),
        // In a pipe, listing failing nodes is no failure.
        FleetOutput::Name => {
            return print(
                &chosen
                    .iter()
                    .map(|own| format!("{}\n", own.name))
                    .collect::<String>(),
            );
        }
    };
    written.max(exit_code(overview.status, options.fail_on))
}

/// Ends when the reader goes away, or the server refuses.
async fn watch(connection: &Connection, roster: &Roster, options: &Fleet) -> Result<u8, Failure> {
    let (mut dns_workload, mut read_at) = (Vec::new(), None::<Instant>);
    let mut current = async || {
        if read_at.is_none_or(|at| at.elapsed() >= WORKLOAD_LIFETIME) {
            (dns_workload, read_at) = (obstacles(connection, roster).await, Some(Instant::now()));
        }
        let members = roster.members(Timestamp::now());
        let chosen = chosen(&members, options);
        let mut overview = overview(connection, &members, &chosen);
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
            if view != shown
                && write!(stdout, "{lead}{view}")
                    .and_then(|()| stdout.flush())
                    .is_err()
            {
                return exit_code(status, options.fail_on);
            }
            shown = view;
            tokio::time::sleep(REDRAW).await;
        }
    };
    tokio::select! {
        code = redraw => Ok(code),
        refusal = roster.follow(connection, complain) => Err(refusal.into()),
    }
}
