use std::ffi::OsString;

use super::{USAGE, complain, logging};
use crate::{
    cli::{Command, Run, config},
    daemon,
};

pub async fn run(options: Run, arguments: Vec<OsString>) -> u8 {
    if options.check_config {
        return 0;
    }
    let logging = (options.log_format, options.logging.log_level);
    logging::start(options.log_format, options.logging.log_level);
    let reload = move || match config::load(&arguments).map(|cli| cli.command) {
        Ok(Command::Run(options)) => {
            if (options.log_format, options.logging.log_level) != logging {
                tracing::warn!("log-format and log-level change only at a restart");
            }
            Ok(options.into())
        }
        Ok(_) => Err("the command has changed".to_owned()),
        Err(config::Error::File(faults)) => Err(faults.replace('\n', "; ")),
        Err(config::Error::Usage(error)) => Err(error.to_string()),
    };
    match daemon::run(options.into(), reload).await {
        Ok(()) => 0,
        Err(error) => {
            complain(error);
            USAGE
        }
    }
}
