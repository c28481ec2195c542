//! A Corefile that CoreDNS has refused.

use super::*;

#[test]
fn a_refused_corefile_is_a_warning_for_as_long_as_coredns_repeats_it() {
    let logged = |seconds_ago: i64| {
        Scenario::healthy().with(|facts| {
            let line = LogLine {
                at: Some(facts.collected_at - jiff::SignedDuration::from_secs(seconds_ago)),
                signal: Signal::ReloadFailed { is_repeated: true },
                text: "Corefile changed but reload failed".into(),
            };
            dns_server(facts).log = Fact::Read(vec![line]);
        })
    };
    logged(30).expect("warning CorefileReloadFailed cluster");
    logged(600).expect("ok");
}
