//! What the kernel's security modules have lately refused.

use node53_facts::formats::{audit, audit::Denial};

use super::journal;
use crate::view::View;

const AUDIT_LOG: &str = "/var/log/audit/audit.log";
const AUDIT_TAIL: u64 = 256 << 10;
const KERNEL_LINES: usize = 300;

/// Oldest first. While auditd runs, the kernel logs to it alone.
pub fn denials(view: &View) -> Vec<Denial> {
    let file = view
        .host
        .tail(AUDIT_LOG, AUDIT_TAIL)
        .ok()
        .unwrap_or_default();
    let kernel = journal::of_kernel(view, KERNEL_LINES)
        .ok()
        .unwrap_or_default();
    let logged = kernel
        .iter()
        .filter_map(|entry| audit::denial(&entry.message.text, entry.message.at));
    file.lines()
        .filter_map(|record| audit::denial(record, None))
        .chain(logged)
        .collect()
}
