//! Holds a daemon to the faults that its test has made, so that a wrong verdict on the way to the
//! right one fails too.

use std::cell::RefCell;

/// What any fault, or the new DNS pod that ends it, may bring with it.
const SYMPTOMS: [&str; 5] = [
    "DnsPodNotReady",
    "DnsNoEndpoints",
    "DnsEndpointUnreachable",
    "DnsServiceUnreachable",
    "UpstreamUnreachable",
];

#[derive(Default)]
pub struct Faults(RefCell<Vec<&'static str>>);

impl Faults {
    pub fn declare(&self, reasons: &[&'static str]) {
        self.0.borrow_mut().extend(reasons.iter().chain(&SYMPTOMS));
    }

    #[track_caller]
    pub fn assert_only_these_in(&self, daemon_log: &str) {
        let declared = self.0.borrow();
        let is_declared = |line: &str| {
            declared
                .iter()
                .any(|reason| line.contains(&format!(" reason={reason} ")))
        };
        let wrong: Vec<&str> = daemon_log
            .lines()
            .filter(|line| line.contains(" counted: ") && !is_declared(line))
            .collect();
        assert!(
            wrong.is_empty(),
            "the daemon counted what the test did not declare:\n{}",
            wrong.join("\n")
        );
    }
}
