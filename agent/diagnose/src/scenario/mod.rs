//! Nodes for tests. A scenario starts healthy, and a test breaks it in a few lines:
//!
//! ```ignore
//! Scenario::healthy()
//!     .pods(&["shop/web", "bank/api"])
//!     .rule("-A FORWARD -p udp --dport 53 -j DROP")
//!     .drop_on_node(Query::is_forwarded_dns)
//!     .expect("failing FirewallBlocks node");
//! ```
//!
//! The real plan chooses the probes, and the test says which of them fail. A rule stops nothing by
//! itself, so a test can also have a rule that only looks guilty, or a loss that no rule explains.

mod healthy;
mod netfilter;
mod round;

use std::net::IpAddr;

use node53_facts::{
    Backend, CniFile, DnsServer, Endpoint, Fact, Facts, NOERROR, Outcome, Pod, Probe,
};

use self::round::Fault;
pub use self::{healthy::*, round::Query};
use crate::{
    diagnose,
    report::{Reason, Report, Scope, Selection, Status},
};

pub struct Scenario {
    /// What the collectors find.
    facts: Facts,
    /// Lines of each backend's filter table, as `iptables-save` prints them.
    filters: Vec<(Backend, String)>,
    /// The first that matches a query decides how it ends.
    faults: Vec<Fault>,
}

impl Scenario {
    pub fn healthy() -> Self {
        Self {
            facts: healthy(),
            filters: Vec::new(),
            faults: Vec::new(),
        }
    }

    /// Changes any fact.
    pub fn with(mut self, change: impl FnOnce(&mut Facts)) -> Self {
        change(&mut self.facts);
        self
    }

    /// Each is `NAMESPACE/NAME`, which is also its UID. Their addresses count up from 10.244.0.11.
    pub fn pods(mut self, names: &[&str]) -> Self {
        let pods = read(&mut self.facts.pods);
        for full_name in names {
            let (namespace, name) = full_name.split_once('/').unwrap();
            pods.push(Pod {
                namespace: namespace.into(),
                name: name.into(),
                uid: (*full_name).into(),
                addresses: vec![[10, 244, 0, 10 + pods.len() as u8].into()],
                ..Default::default()
            });
        }
        self
    }

    /// A ready DNS pod on the node `worker-N`, at `replica(N)`, with a route to that node's pods.
    pub fn replica_on(mut self, node: u8) -> Self {
        let (range, gateway) = (
            format!("10.244.{node}.0/24"),
            format!("10.200.0.{}", 2 + node),
        );
        read(&mut self.facts.network)
            .routes
            .push(route(&range, Some(&gateway), UPLINK));
        read(&mut self.facts.cluster.endpoints).push(Endpoint {
            address: (replica(node), 53).into(),
            ready: true,
            pod: Some(format!("coredns-on-{node}")),
            node: Some(format!("worker-{node}")),
            hints: Default::default(),
        });
        self
    }

    pub fn without_dns_pod(mut self) -> Self {
        self.facts.dns_pods = Fact::Read(Vec::new());
        read(&mut self.facts.pods).retain(|pod| pod.dns_role.is_none());
        read(&mut self.facts.cluster.endpoints).retain(|endpoint| endpoint.address.ip() != DNS_POD);
        self
    }

    pub fn corefile(self, text: &str) -> Self {
        self.with(|facts| dns_server(facts).corefile = corefile(text))
    }

    /// The file that kubelet gives to DNS pods, and the copy in the one that runs.
    pub fn resolv_conf(mut self, text: &str) -> Self {
        read(&mut self.facts.resolver).file = resolv_conf(text);
        for pod in read(&mut self.facts.dns_pods) {
            pod.resolv_conf = resolv_conf(text);
        }
        self
    }

    pub fn sysctl(mut self, key: &str, value: u64) -> Self {
        read(&mut self.facts.sysctls)
            .now
            .insert(key.to_owned(), Fact::Read(value));
        self
    }

    /// A rule of iptables-nft's filter table, or a chain with its policy, as in `:FORWARD DROP`.
    pub fn rule(self, line: &str) -> Self {
        self.rule_in(Backend::IptablesNft, line)
    }

    pub fn rule_in(mut self, backend: Backend, line: &str) -> Self {
        self.filters.push((backend, line.to_owned()));
        self
    }

    /// These queries time out, and conntrack never confirms them.
    pub fn drop_on_node(self, hits: impl Fn(&Query) -> bool + 'static) -> Self {
        self.fail(Fault {
            hits: Box::new(hits),
            outcome: Outcome::Timeout,
            is_tracked: false,
            told: |_| {},
        })
    }

    /// Netfilter rejects these queries, so conntrack never confirms them.
    pub fn reject_on_node(self, hits: impl Fn(&Query) -> bool + 'static) -> Self {
        self.fail(Fault {
            hits: Box::new(hits),
            outcome: Outcome::Refused,
            is_tracked: false,
            told: |_| {},
        })
    }

    /// These queries pass netfilter, and nothing comes back.
    pub fn lose(self, hits: impl Fn(&Query) -> bool + 'static) -> Self {
        self.answer(Outcome::Timeout, hits)
    }

    /// Every second one of these queries is dropped on the node.
    pub fn drop_half(self, hits: impl Fn(&Query) -> bool + 'static) -> Self {
        let drops = std::cell::Cell::new(false);
        self.drop_on_node(move |query| hits(query) && !drops.replace(!drops.get()))
    }

    /// The CNI is Cilium, which enforces policy where no rule shows it.
    pub fn cilium(mut self) -> Self {
        for link in &mut read(&mut self.facts.network).links {
            link.kind.take_if(|kind| kind == "bridge");
        }
        let cni = read(&mut self.facts.cni);
        cni.files = vec![CniFile {
            path: "/etc/cni/net.d/05-cilium.conf".into(),
            network: cni_config(r#"{"name":"cilium","type":"cilium-cni"}"#),
        }];
        cni.agents = Fact::Read(vec!["cilium-agent".into()]);
        self
    }

    pub fn answer(self, outcome: Outcome, hits: impl Fn(&Query) -> bool + 'static) -> Self {
        self.fail(Fault {
            hits: Box::new(hits),
            outcome,
            is_tracked: true,
            told: |_| {},
        })
    }

    /// These queries are answered, and `told` says how.
    pub fn tell(self, told: fn(&mut Probe), hits: impl Fn(&Query) -> bool + 'static) -> Self {
        self.fail(Fault {
            hits: Box::new(hits),
            outcome: Outcome::Answered {
                code: NOERROR,
                records: 1,
            },
            is_tracked: true,
            told,
        })
    }

    fn fail(mut self, fault: Fault) -> Self {
        self.faults.push(fault);
        self
    }

    /// As with `--no-probes`.
    pub fn unprobed(self) -> Facts {
        self.facts
    }

    /// Probes the node as `check` does, and asserts a verdict such as `ok` or
    /// `failing BindDenied node`.
    #[track_caller]
    pub fn expect(&self, verdict: &str) -> Report {
        expect(&self.probed(), verdict)
    }
}

pub fn replica(node: u8) -> IpAddr {
    [10, 244, node, 2].into()
}

pub fn dns_server(facts: &mut Facts) -> &mut DnsServer {
    &mut read(&mut facts.dns_pods)[0].servers[0]
}

/// A test that makes a DNS server exit need not write its pod's lifecycle too.
pub fn report_of(facts: &Facts) -> Report {
    let mut facts = facts.clone();
    crate::snapshot::lifecycles::fill_in(&mut facts);
    diagnose(&facts, &Selection::default())
}

/// The report as if a file had given it another headline, for tests of what reads reports.
pub fn with_headline(
    report: Report,
    status: Status,
    reason: Option<Reason>,
    scope: Option<Scope>,
) -> Report {
    let mut json = serde_json::json!(report);
    json["status"] = serde_json::json!(status);
    json["reason"] = serde_json::json!(reason);
    json["scope"] = serde_json::json!(scope);
    serde_json::from_value(json).unwrap()
}

pub fn read<T>(fact: &mut Fact<T>) -> &mut T {
    let Fact::Read(value) = fact else {
        panic!("the fact was not read")
    };
    value
}

/// The status, and the reason and the scope if there are any.
pub fn verdict_of(report: &Report) -> String {
    let reason = report
        .reason()
        .map_or(String::new(), |reason| format!(" {reason}"));
    let scope = report
        .scope()
        .map_or(String::new(), |scope| format!(" {scope}"));
    format!("{}{reason}{scope}", report.status())
}

#[track_caller]
pub fn expect(facts: &Facts, verdict: &str) -> Report {
    let report = report_of(facts);
    assert_eq!(
        verdict_of(&report),
        verdict,
        "{}\n{:#?}",
        report.summary,
        report.findings
    );
    report
}
