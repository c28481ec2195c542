use std::ffi::OsString;

use crate::{
    cli::{Command, Run, config},
    commands::{bad_usage, logging},
    daemon,
};

pub async fn run(options: Run, arguments: Vec<OsString>) -> u8 {
    if options.check_config {
        return 0;
    }
    let logging = (options.log_format, options.logging.log_level);
    logging::start(options.log_format, options.logging.log_level);
    let reload = move || {
        let Command::Run(options) = config::load(&arguments)?.command else {
            unreachable!("the arguments are the same")
        };
        if (options.log_format, options.logging.log_level) != logging {
            tracing::warn!("log-format and log-level change only at a restart");
        }
        Ok::<_, config::Error>(options.into())
    };
    match daemon::run(options.into(), reload).await {
        Ok(()) => 0,
        Err(error) => bad_usage(error),
    }
}
