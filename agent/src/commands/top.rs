use std::{io::IsTerminal, ops::ControlFlow, time::Duration};

use super::{give_up, logging, print, print_json, use_colour};
use crate::{
    cli::{Format, Top},
    publish::terminal,
    round::Inspector,
    settings::Settings,
};

const DEFAULT_TIME: Duration = Duration::from_secs(5);

pub async fn run(options: Top) -> u8 {
    logging::start(Format::Text, options.logging.log_level);
    if !nix::unistd::geteuid().is_root() {
        return give_up("top shows the names that pods look up, so it takes root: run it with sudo");
    }
    let is_live = options.time.is_none() && options.output == Format::Text && std::io::stdout().is_terminal();
    let mut inspector =
        Inspector::new(Settings { offline: options.offline, node: options.node.into(), ..Settings::default() });
    let mut code = 0;
    let show = |top| {
        let screen =
            terminal_size::terminal_size().filter(|_| is_live).map(|(width, height)| (width.0.into(), height.0.into()));
        code = match options.output {
            Format::Json => print_json(&top),
            Format::Text if is_live => {
                print(&format!("\x1b[H\x1b[2J{}", terminal::top::render(&top, use_colour(), screen)))
            }
            Format::Text => print(&terminal::top::render(&top, use_colour(), None)),
        };
        if is_live && code == 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    match inspector.top((!is_live).then(|| options.time.unwrap_or(DEFAULT_TIME)), show).await {
        Ok(()) => code,
        Err(error) => give_up(format_args!("cannot watch: {error}")),
    }
}
