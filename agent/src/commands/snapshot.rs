use super::print_json;
use crate::{cli, round::Inspector, snapshot::Snapshot};

pub async fn run(options: cli::Snapshot) -> u8 {
    let selection = options.inspection.selection();
    print_json(&Snapshot::new(Inspector::new(options.inspection).facts().await, selection))
}
