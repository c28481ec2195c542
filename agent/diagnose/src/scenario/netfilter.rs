//! A scenario's rules, as the collector lists them.

use node53_facts::{Backend, Dump, Facts, Rules};

use super::CLUSTER_DNS;
use crate::model::path::succeeded;

pub fn listing(facts: &Facts, filters: &[(Backend, String)]) -> Rules {
    let filters = &[filters, &rejection(facts)].concat();
    let mut dumps = vec![dump(Backend::IptablesNft, &nat_table(facts), filters)];
    if filters
        .iter()
        .any(|(backend, _)| *backend == Backend::IptablesLegacy)
    {
        dumps.push(dump(Backend::IptablesLegacy, "", filters));
    }
    let lost = facts.probes.iter().filter(|probe| !succeeded(probe));
    Rules {
        dumps,
        listed_for: lost.map(|probe| probe.question.clone()).collect(),
        ..Rules::default()
    }
}

fn dump(backend: Backend, nat: &str, filters: &[(Backend, String)]) -> Dump {
    let lines: Vec<&str> = filters
        .iter()
        .filter(|(of, _)| *of == backend)
        .map(|(_, line)| line.as_str())
        .collect();
    let mut text = format!("{nat}*filter\n");
    for chain in [":INPUT", ":FORWARD", ":OUTPUT"] {
        if !lines.iter().any(|line| line.starts_with(chain)) {
            text += &format!("{chain} ACCEPT\n");
        }
    }
    text += &format!("{}\nCOMMIT\n", lines.join("\n"));
    Dump {
        backend,
        ipv6: false,
        command: backend.to_string(),
        text,
    }
}

/// kube-proxy rejects what is sent to a Service with no ready endpoint.
fn rejection(facts: &Facts) -> Vec<(Backend, String)> {
    let endpoints = facts.cluster.endpoints.list().unwrap_or_default();
    if !facts.runs_kube_proxy() || endpoints.iter().any(|endpoint| endpoint.ready) {
        return Vec::new();
    }
    let reject = format!(
        r#"-A KUBE-SERVICES -d {CLUSTER_DNS}/32 -m comment --comment "kube-dns has no endpoints" -j REJECT"#
    );
    let lines = [
        ":KUBE-SERVICES -",
        "-A FORWARD -j KUBE-SERVICES",
        "-A OUTPUT -j KUBE-SERVICES",
        &reject,
    ];
    Vec::from(lines.map(|line| (Backend::IptablesNft, line.into())))
}

/// The CNI's masquerading, and kube-proxy's rules for the API and for the ready DNS endpoints.
fn nat_table(facts: &Facts) -> String {
    let mut text = "*nat\n:PREROUTING ACCEPT\n:OUTPUT ACCEPT\n:POSTROUTING ACCEPT\n".to_owned();
    text += "-A POSTROUTING -s 10.244.0.0/16 ! -d 10.244.0.0/16 -j MASQUERADE\n";
    if facts.runs_kube_proxy() {
        text += &format!(
            ":KUBE-SERVICES -\n:KUBE-SVC-DNS -\n-A PREROUTING -j KUBE-SERVICES\n-A OUTPUT -j \
             KUBE-SERVICES\n-A KUBE-SERVICES -d 10.96.0.1/32 -p tcp --dport 443 -j DNAT \
             --to-destination 10.200.0.9:6443\n-A KUBE-SERVICES -d {CLUSTER_DNS}/32 -j \
             KUBE-SVC-DNS\n"
        );
        let ready: Vec<_> = facts
            .cluster
            .endpoints
            .iter()
            .filter(|endpoint| endpoint.ready)
            .collect();
        for (endpoint, left) in ready.iter().zip((1..=ready.len()).rev()) {
            let share = if left > 1 {
                format!(
                    " -m statistic --mode random --probability {}",
                    1.0 / left as f64
                )
            } else {
                String::new()
            };
            text += &format!(
                "-A KUBE-SVC-DNS{share} -j DNAT --to-destination {}\n",
                endpoint.address
            );
        }
    }
    text + "COMMIT\n"
}
