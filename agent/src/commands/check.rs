use std::time::{Duration, Instant};

use super::{exit_code, print_report};
use crate::{cli::Check, round::Inspector};

const PAUSE: Duration = Duration::from_secs(1);

pub async fn run(options: Check) -> u8 {
    let give_up_at = Instant::now() + options.wait.unwrap_or_default();
    loop {
        // Each try starts afresh: a host that is being provisioned changes under it.
        let report = Inspector::new(options.inspection.clone()).round(None).await.report;
        let left = give_up_at.saturating_duration_since(Instant::now());
        if left.is_zero() || exit_code(report.status, options.verdict.fail_on) == 0 {
            return print_report(&report, &options.verdict);
        }
        tokio::time::sleep(left.min(PAUSE)).await;
    }
}
