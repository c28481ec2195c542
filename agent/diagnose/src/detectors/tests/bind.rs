//! A DNS pod that cannot have its port, or dies.

use super::*;

#[test]
fn a_kernel_without_the_sysctl_is_never_told_to_set_it() {
    let mut facts = healthy();
    facts.port_start = Fact::Absent;
    facts.runtime_config = Fact::Read(formats::runtime_config::defaults(RuntimeKind::Docker));
    read(&mut facts.runtime).version = "20.10.21".into();
    read(&mut facts.dns_pods)[0].port_start = Fact::Absent;
    crash(&mut facts, Signal::BindDenied { port: 53 }).launch =
        Fact::unreadable("the spec", "cri-dockerd has none");
    let fixes = &expect(&facts, "failing BindDenied node").findings[0].fixes;
    assert!(fixes[0].summary.contains("upgrade Docker") && fixes.last().unwrap().risk.is_some());
    assert!(!format!("{fixes:?}").contains("ip_unprivileged_port_start"));

    facts.dns_pods = Fact::Read(Vec::new());
    expect(&facts, "warning BindWouldBeDenied node");
    read(&mut facts.runtime).version = "24.0.6".into();
    expect(&facts, "ok");
    read(&mut facts.runtime_config).opens_low_ports = Some(true);
    expect(&facts, "failing SysctlUnsupported node");
}

#[test]
fn a_denial_that_the_rules_do_not_explain_is_not_blamed_on_the_node() {
    let mut facts = healthy();
    crash(&mut facts, Signal::BindDenied { port: 53 });
    expect(&facts, "failing BindDenied undetermined");
}

#[test]
fn each_kind_of_holder_gets_its_own_fix() {
    for (name, unit, config, fix) in [
        (
            "dnsmasq",
            "NetworkManager.service",
            None,
            "systemctl reload NetworkManager",
        ),
        (
            "dnsmasq",
            "libvirtd.service",
            Some("/var/lib/libvirt/dnsmasq/lab.conf"),
            "virsh net-edit lab",
        ),
        (
            "unbound",
            "unbound.service",
            None,
            "systemctl disable --now unbound",
        ),
        ("python3", "ssh.service", None, "kill 9"),
    ] {
        let mut facts = healthy();
        read(&mut facts.dns_pods)[0].pod.host_network = true;
        crash(&mut facts, Signal::AddressInUse { port: 53 });
        let holder = Holder {
            pid: 9,
            name: name.into(),
            leads_unit: unit.contains(name),
            unit: Some(Unit {
                name: unit.into(),
                user: None,
            }),
            config_file: config.map(str::to_owned),
            ..Default::default()
        };
        facts.sockets = Fact::Read(vec![socket(Protocol::Tcp, "127.0.0.1", Some(holder))]);
        let report = expect(&facts, "failing PortInUse node");
        assert!(
            report.findings[0].fixes[0]
                .commands
                .iter()
                .any(|command| command.contains(fix)),
            "{:?}",
            report.findings[0].fixes
        );
    }
}

#[test]
fn the_runtimes_word_for_a_pod_out_of_memory_is_quoted() {
    let mut facts = healthy();
    crash(&mut facts, Signal::Fatal).exit = Some(Exit {
        code: 137,
        reason: "OOMKilled".into(),
        at: None,
    });
    let report = expect(&facts, "failing DnsPodCrashing cluster");
    assert!(
        report.findings[0]
            .evidence
            .iter()
            .any(|evidence| evidence.value.contains("OOMKilled"))
    );
}
