//! Node states that the lab cannot build, as facts.

mod secrets;

use node53_facts::{formats, *};

use super::*;
use crate::{
    report::{Rootless, Scope},
    scenario::*,
};

#[track_caller]
fn assert_verdict(facts: &Facts, status: Status, reason: Option<Reason>) -> Report {
    let report = report_of(facts);
    assert_eq!((report.status, report.reason), (status, reason), "{:#?} {:#?}", report.findings, report.checks);
    report
}

fn crash(facts: &mut Facts, signal: Signal) -> &mut DnsServer {
    let server = &mut read(&mut facts.dns_pods)[0].servers[0];
    server.exit = Some(Exit { code: 1, ..Default::default() });
    server.log = Fact::Read(vec![LogLine { at: None, signal, text: "its last line".into() }]);
    server
}

fn rootless() -> Facts {
    let mut facts = healthy();
    for process in [&mut facts.kubelet_process, &mut facts.runtime_process] {
        let uid_map = vec![
            IdRange { inside: 0, outside: 1000, count: 1 },
            IdRange { inside: 1, outside: 100_000, count: 65_536 },
        ];
        *read(process) = Component { host_uid: 1000, user_namespace: Some(true), uid_map, ..read(process).clone() };
    }
    facts
}

#[test]
fn a_healthy_node_is_ok_and_a_lost_one_is_unknown_in_every_check() {
    let mut facts = healthy();
    assert!(assert_verdict(&facts, Status::Ok, None).findings.is_empty());
    facts.lose_node(&Unreadable::new("/proc", "hidden"));
    let report = assert_verdict(&facts, Status::Unknown, Some(Reason::InspectionIncomplete));
    assert!(report.checks.iter().all(|check| check.status == Status::Unknown));
    assert_eq!(report.node, Default::default());
}

#[test]
fn s13_the_nodes_field_contradicts_the_processes_and_an_absent_one_never_does() {
    for (mut facts, in_namespace) in [(healthy(), false), (rootless(), true)] {
        for field in [None, Some(in_namespace), Some(!in_namespace)] {
            facts.cluster.node = Fact::Read(NodeObject { running_in_user_namespace: field, ..Default::default() });
            let report = match field == Some(!in_namespace) {
                true => assert_verdict(&facts, Status::Warning, Some(Reason::RootlessStatusMismatch)),
                false => assert_verdict(&facts, Status::Ok, None),
            };
            assert_eq!(report.node.rootless, if in_namespace { Rootless::Rootless } else { Rootless::Rootful });
        }
    }
}

#[test]
fn a_rootless_node_misses_only_the_modules_and_controllers_that_it_needs() {
    let mut facts = rootless();
    let delegation = Delegation {
        cgroup: "/user.slice/user@1000.service".into(),
        unified: true,
        controllers: vec!["memory".into(), "pids".into()],
    };
    let modules = vec![("br_netfilter".into(), Fact::Absent), ("overlay".into(), Fact::Absent)];
    facts.prerequisites =
        Fact::Read(Prerequisites { delegation: Fact::Read(delegation), modules, ..Default::default() });
    facts.proxy_process = root_process("kube-proxy");
    let report = assert_verdict(&facts, Status::Warning, Some(Reason::RootlessPrerequisiteMissing));
    let subjects: Vec<&str> = report.findings.iter().map(|finding| finding.subject.as_str()).collect();
    assert_eq!(subjects, ["cgroup-delegation", "module/br_netfilter"]);
    assert!(report.findings[0].fixes[0].commands[0].contains("Delegate=cpu"));
}

#[test]
fn s2_a_kernel_without_the_sysctl_is_never_told_to_set_it() {
    let mut facts = healthy();
    facts.port_start = Fact::Absent;
    facts.runtime_config = Fact::Read(formats::runtime_config::defaults(RuntimeKind::Docker));
    read(&mut facts.runtime).version = "20.10.21".into();
    read(&mut facts.dns_pods)[0].port_start = Fact::Absent;
    crash(&mut facts, Signal::BindDenied { port: 53 }).launch = Fact::unreadable("the spec", "cri-dockerd has none");
    let fixes = &assert_verdict(&facts, Status::Failing, Some(Reason::BindDenied)).findings[0].fixes;
    assert!(fixes[0].summary.contains("upgrade Docker") && fixes.last().unwrap().risk.is_some());
    assert!(!format!("{fixes:?}").contains("ip_unprivileged_port_start"));

    facts.dns_pods = Fact::Read(Vec::new());
    assert_verdict(&facts, Status::Warning, Some(Reason::BindWouldBeDenied));
    read(&mut facts.runtime).version = "24.0.6".into();
    assert_verdict(&facts, Status::Ok, None);
    read(&mut facts.runtime_config).opens_low_ports = Some(true);
    assert_verdict(&facts, Status::Failing, Some(Reason::SysctlUnsupported));
}

#[test]
fn a_denial_that_the_rules_do_not_explain_is_not_blamed_on_the_node() {
    let mut facts = healthy();
    crash(&mut facts, Signal::BindDenied { port: 53 });
    assert_eq!(assert_verdict(&facts, Status::Failing, Some(Reason::BindDenied)).scope, Some(Scope::Undetermined));
}

#[test]
fn each_kind_of_holder_gets_its_own_fix() {
    for (name, unit, config, fix) in [
        ("dnsmasq", "NetworkManager.service", None, "systemctl reload NetworkManager"),
        ("dnsmasq", "libvirtd.service", Some("/var/lib/libvirt/dnsmasq/lab.conf"), "virsh net-edit lab"),
        ("unbound", "unbound.service", None, "systemctl disable --now unbound"),
        ("python3", "ssh.service", None, "kill 9"),
    ] {
        let mut facts = healthy();
        read(&mut facts.dns_pods)[0].pod.host_network = true;
        crash(&mut facts, Signal::AddressInUse { port: 53 });
        let holder = Holder {
            pid: 9,
            name: name.into(),
            leads_unit: unit.contains(name),
            unit: Some(Unit { name: unit.into(), user: None }),
            config_file: config.map(str::to_owned),
            ..Default::default()
        };
        facts.sockets = Fact::Read(vec![socket(Protocol::Tcp, "127.0.0.1", Some(holder))]);
        let report = assert_verdict(&facts, Status::Failing, Some(Reason::PortInUse));
        assert!(
            report.findings[0].fixes[0].commands.iter().any(|command| command.contains(fix)),
            "{:?}",
            report.findings[0].fixes
        );
    }
}

#[test]
fn r5_ipv4_nameservers_are_of_no_use_to_ipv6_pods() {
    let mut facts = healthy();
    let config = BRIDGE.replace("10.244.0.0/24", "fd00:244::/64");
    read(&mut facts.cni).files[0].network = cni_config(&config);
    read(&mut facts.dns_pods)[0].pod.addresses = vec!["fd00:244::2".parse().unwrap()];
    facts.pods = Fact::Read(vec![read(&mut facts.dns_pods)[0].pod.clone()]);
    assert_verdict(&facts, Status::Failing, Some(Reason::ResolverWrongFamily));
    (facts.pods, facts.dns_pods) = (Fact::Read(Vec::new()), Fact::Read(Vec::new()));
    assert_verdict(&facts, Status::Warning, Some(Reason::ResolverWrongFamily));
}

#[test]
fn a_bad_file_is_only_a_warning_while_the_pod_has_a_good_copy() {
    let mut facts = healthy();
    for nameserver in ["::1", "10.96.0.10", "0.0.0.0"] {
        read(&mut facts.resolver).file = Fact::Read(formats::resolv_conf::parse(&format!("nameserver {nameserver}")));
        assert_verdict(&facts, Status::Warning, Some(Reason::ResolverLoop));
    }
}

#[test]
fn the_symptom_of_an_ignored_cause_still_counts() {
    let mut facts = healthy();
    let cni = read(&mut facts.cni);
    cni.files[0].network = cni_config(r#"{"name":"a","type":"cilium-cni"}"#);
    cni.binaries.insert("cilium-cni".into(), Binary::Missing(None));
    assert_verdict(&facts, Status::Failing, Some(Reason::CniAgentMissing));
    let report = diagnose(&facts, &Selection { ignore: vec![Reason::CniAgentMissing], ..Default::default() });
    assert_eq!(report.reason, Some(Reason::CniPluginMissing));
}

#[test]
fn r33_a_full_conntrack_table_explains_the_timeouts() {
    let mut facts = healthy();
    for (count, status) in [(100_000, Status::Ok), (120_000, Status::Warning), (131_070, Status::Failing)] {
        let values = [(CONNTRACK_COUNT, count), (CONNTRACK_MAX, 131_072)];
        read(&mut facts.sysctls).now.extend(values.map(|(key, value)| (key.to_owned(), Fact::Read(value))));
        assert_verdict(&facts, status, (status != Status::Ok).then_some(Reason::ConntrackFull));
    }
    facts.probes = Fact::Read(vec![probe(Hop::Service, "10.96.0.10:53", node53_facts::Outcome::Timeout); 2]);
    read(&mut facts.network).routes = vec![Route {
        discards_as: None,
        destination: "10.244.0.0/24".parse().unwrap(),
        gateway: None,
        device: Some(2),
        table: 254,
    }];
    let report = assert_verdict(&facts, Status::Failing, Some(Reason::ConntrackFull));
    assert_eq!(report.findings[1].caused_by.as_ref(), Some(&report.findings[0].id));
}

fn probe(hop: Hop, target: &str, outcome: node53_facts::Outcome) -> Probe {
    let question = Question {
        hop,
        pod_uid: Some("uid".into()),
        target: target.parse().unwrap(),
        protocol: Protocol::Udp,
        name: String::new(),
        wants_ipv6: false,
    };
    Probe { source: "10.244.0.2:40000".parse().ok(), ..Probe::new(question, outcome) }
}

#[test]
fn an_ipvs_service_counts_as_a_rule_and_its_absence_as_none() {
    let mut facts = healthy();
    let link = |index, name: &str, address: &str| Link {
        index,
        name: name.into(),
        addresses: vec![address.parse().unwrap()],
        ..Default::default()
    };
    *read(&mut facts.network) = Network {
        links: vec![link(2, "cni0", "10.244.0.1/24"), link(3, "kube-ipvs0", "10.96.0.10/32")],
        routes: vec![Route {
            discards_as: None,
            destination: "10.244.0.0/24".parse().unwrap(),
            gateway: None,
            device: Some(2),
            table: 254,
        }],
    };
    facts.probes = Fact::Read(vec![probe(Hop::Service, "10.96.0.10:53", node53_facts::Outcome::Refused)]);
    facts.rules = Fact::Read(Default::default());
    assert_verdict(&facts, Status::Failing, Some(Reason::ServiceRulesMissing));

    let virtual_servers = vec![("10.96.0.10:53".parse().unwrap(), vec!["10.244.0.2:53".parse().unwrap()])];
    let mut rules = Rules { virtual_servers, ..Default::default() };
    facts.rules = Fact::Read(rules.clone().into());
    assert_verdict(&facts, Status::Failing, Some(Reason::DnsServiceUnreachable));
    let text = "*filter\n:INPUT DROP [0:0]\nCOMMIT\n".into();
    rules.dumps.push(Dump { backend: Backend::IptablesLegacy, ipv6: false, command: "iptables".into(), text });
    facts.rules = Fact::Read(rules.into());
    assert_verdict(&facts, Status::Failing, Some(Reason::FirewallBlocks));
}

#[test]
fn a_module_that_nothing_loads_at_boot_is_a_warning() {
    let mut facts = healthy();
    facts.proxy_process = root_process("kube-proxy");
    read(&mut facts.sysctls).now.insert(IPV4_BRIDGE_FILTER.into(), Fact::Read(1));
    assert_verdict(&facts, Status::Ok, None);
    read(&mut facts.sysctls).bridge_module_is_unlisted = true;
    assert_verdict(&facts, Status::Warning, Some(Reason::BreaksAtReboot));
}

#[test]
fn a_stopped_runtime_explains_a_missing_cni_agent() {
    let mut facts = healthy();
    read(&mut facts.cni).files[0].network = cni_config(r#"{"name":"a","type":"cilium-cni"}"#);
    facts.runtime = Fact::Absent;
    assert_verdict(&facts, Status::Failing, Some(Reason::CniAgentMissing));
    facts.runtime_process = Fact::Absent;
    let report = assert_verdict(&facts, Status::Failing, Some(Reason::RuntimeDown));
    assert_eq!(report.findings[1].caused_by.as_ref(), Some(&report.findings[0].id));
}

#[test]
fn a_flow_to_a_pod_that_is_gone_is_stale_only_while_another_could_take_it() {
    let mut facts = healthy();
    let address = |text: &str| text.parse().unwrap();
    let (client, service, target) = (address("10.244.0.9"), address("10.96.0.10"), address("10.244.0.250"));
    facts.dns_flows = Fact::Read(vec![DnsFlow { client, service, target, timeout: Some(100), seen_before: None }]);
    let is_stale = |facts: &Facts| report_of(facts).findings.iter().any(|found| found.reason == Reason::ConntrackStale);
    facts.cluster.endpoints = Fact::Read(Vec::new());
    assert!(is_stale(&facts));
    crash(&mut facts, Signal::Fatal);
    assert!(!is_stale(&facts));
}

#[test]
fn a_finished_querys_flow_is_not_stale_just_after_kube_proxy_has_caught_up() {
    let mut facts = healthy();
    let (now, address) = (facts.collected_at, |text: &str| text.parse().unwrap());
    let (client, service, target) = (address("10.244.0.9"), address("10.96.0.10"), address("10.244.0.250"));
    facts.dns_flows = Fact::Read(vec![DnsFlow { client, service, target, timeout: Some(20), seen_before: None }]);
    facts.cluster.endpoints = Fact::Read(Vec::new());
    facts.cluster.endpoints_changed_at = Fact::Read(now - jiff::SignedDuration::from_secs(300));
    facts.proxy_process = root_process("kube-proxy");
    for (proxy_age, is_stale) in [(10, false), (100, true)] {
        read(&mut facts.proxy_process).started_at = Some(now - jiff::SignedDuration::from_secs(proxy_age));
        let findings = report_of(&facts).findings;
        assert_eq!(findings.iter().any(|found| found.reason == Reason::ConntrackStale), is_stale, "{proxy_age}");
    }
}

#[test]
fn the_runtimes_word_for_a_pod_out_of_memory_is_quoted() {
    let mut facts = healthy();
    crash(&mut facts, Signal::Fatal).exit = Some(Exit { code: 137, reason: "OOMKilled".into(), at: None });
    let report = assert_verdict(&facts, Status::Failing, Some(Reason::DnsPodCrashing));
    assert!(report.findings[0].evidence.iter().any(|evidence| evidence.value.contains("OOMKilled")));
}
