use super::{complain, exit_code, logging, print, print_json, use_colour};
use crate::{
    cli::{FailOn, Format, Why},
    diagnose::why,
    publish::terminal,
    report::{Answer, CheckId, Selection},
    round::Inspector,
    settings::Settings,
};

pub async fn run(options: Why) -> u8 {
    logging::start(Format::Text, options.logging.log_level);
    let mut inspector = Inspector::new(Settings {
        // The name in hand takes the place of those checks' names and samples.
        selection: Selection { skip: vec![CheckId::Lookup, CheckId::Traffic], ..Selection::default() },
        no_capture: options.no_capture,
        offline: options.offline,
        node: options.node.into(),
        ..Settings::default()
    });
    let ((namespace, pod), name) = (&options.pod, &options.name);
    let answer = match inspector.investigate(namespace, pod, name).await {
        Ok(case) => why::explain(&case),
        Err(cause) if options.output == Format::Text => {
            complain(cause);
            return super::UNKNOWN;
        }
        Err(cause) => {
            Answer::unknown(&inspector.node_name(), jiff::Timestamp::now(), &format!("{namespace}/{pod}"), name, &cause)
        }
    };
    let written = match options.output {
        Format::Text => print(&terminal::answer::render(&answer, use_colour())),
        Format::Json => print_json(&answer),
    };
    written.max(exit_code(answer.status, FailOn::Failing))
}
