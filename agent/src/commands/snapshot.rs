use super::{logging, print_json};
use crate::{cli, round::Inspector, settings::Settings, snapshot::Snapshot};

pub async fn run(options: cli::Snapshot) -> u8 {
    logging::start(cli::Format::Text, options.logging.log_level);
    let settings = Settings::from(options.inspection);
    let selection = settings.selection.clone();
    print_json(&Snapshot::new(Inspector::new(settings).facts().await, selection))
}
