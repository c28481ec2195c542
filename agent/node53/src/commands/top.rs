use std::{
    io::{IsTerminal, Write},
    ops::ControlFlow,
    time::Duration,
};

use node53_facts::text::escaped;

use super::{Failure, UNKNOWN, bad_usage, complain, give_up, logging, look, print, print_json};
use crate::{
    cli::{Format, Top},
    fleet::{Connection, remote::Runner},
    publish::terminal,
    round::{Inspector, Settings},
};

const DEFAULT_TIME: Duration = Duration::from_secs(5);

pub async fn run(options: Top) -> u8 {
    logging::start(Format::Text, options.logging.log_level);
    if let Some(node) = &options.of_node {
        return on_node(node, &options).await.unwrap_or_else(give_up);
    }
    if !nix::unistd::geteuid().is_root() {
        return give_up(
            "top shows the names that pods look up, so it takes root: run it with sudo",
        );
    }
    let is_live =
        options.time.is_none() && options.output == Format::Text && std::io::stdout().is_terminal();
    let mut inspector = Inspector::new(Settings {
        offline: options.offline,
        node: options.node.into(),
        ..Settings::default()
    });
    if let Some(missing) = inspector.missing_path().await {
        return bad_usage(missing);
    }
    let mut code = 0;
    let show = |top| {
        let screen = terminal_size::terminal_size()
            .filter(|_| is_live)
            .map(|(width, height)| (width.0.into(), height.0.into()));
        code = match options.output {
            Format::Json => print_json(&top),
            Format::Text if is_live => print(&format!(
                "\x1b[H\x1b[2J{}",
                terminal::top::render(&top, look(), screen)
            )),
            Format::Text => print(&terminal::top::render(&top, look(), None)),
        };
        if is_live && code == 0 {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    };
    match inspector
        .top(
            (!is_live).then(|| options.time.unwrap_or(DEFAULT_TIME)),
            show,
        )
        .await
    {
        Ok(()) => code,
        Err(error) => give_up(format_args!("cannot watch: {error}")),
    }
}

async fn on_node(node: &str, options: &Top) -> Result<u8, Failure> {
    let connection = Connection::open(&options.context.with(&options.node))?;
    if connection
        .api
        .get::<serde::de::IgnoredAny>(&format!("/api/v1/nodes/{node}"))
        .await
        .is_err_and(|own| own.is_not_found())
    {
        return Err(connection.no_such_node(node).into());
    }
    let mut arguments = vec!["top".to_owned()];
    arguments.extend(
        options
            .time
            .map(|time| format!("--for={}ms", time.as_millis()).replace("000ms", "s")),
    );
    arguments.extend((options.output == Format::Json).then(|| "--output=json".to_owned()));
    let is_live =
        arguments.len() == 1 && std::io::stdout().is_terminal() && std::io::stdin().is_terminal();
    let runner = Runner::new(&connection, node, arguments);
    match runner.run(is_live).await {
        Ok(output) => Ok(print(&output.text).max(output.code)),
        Err(cause) => {
            complain(format_args!(
                "{cause}; where the package is installed, this watches there:"
            ));
            let _ = writeln!(std::io::stderr(), "{}", escaped(runner.debug_line()));
            Ok(UNKNOWN)
        }
    }
}
