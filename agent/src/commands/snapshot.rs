use super::{logging, print_json};
use crate::{cli, round::Inspector, settings::Settings, snapshot::Snapshot};

pub async fn run(options: cli::Snapshot) -> u8 {
    logging::start(cli::Format::Text, options.logging.log_level);
    let settings = Settings { observe: options.observe, ..options.inspection.into() };
    let selection = settings.selection.clone();
    print_json(&Snapshot::new(Inspector::new(settings).facts().await, selection))
}
