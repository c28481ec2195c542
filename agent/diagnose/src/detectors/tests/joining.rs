//! A host that has not joined, and a node's next boot.

use super::*;

fn bare_host() -> Scenario {
    Scenario::healthy().without_dns_pod().with(|facts| {
        (facts.joined_at, facts.kubelet_process, facts.proxy_process) =
            (Fact::Absent, Fact::Absent, Fact::Absent);
        facts.cluster = Cluster::default();
        read(&mut facts.kubelet).cluster_dns.value.clear();
        read(&mut facts.cni).files.clear();
        let on = BootSetting {
            value: 1,
            file: "/etc/sysctl.d/k8s.conf".into(),
            line: 1,
        };
        read(&mut facts.sysctls).at_boot = Fact::Read([(IPV4_FORWARDING.to_owned(), on)].into());
    })
}

fn installed(distribution: Distribution) -> impl FnOnce(&mut Facts) {
    move |facts| {
        facts.installation = Fact::Read(Installation {
            distribution,
            ..Default::default()
        })
    }
}

fn loading(backend: Backend, text: &str) -> impl FnOnce(&mut Facts) {
    let dump = Dump {
        backend,
        ipv6: false,
        command: String::new(),
        text: text.to_owned(),
    };
    let file = RuleFile {
        unit: "a.service".into(),
        path: "/etc/rules".into(),
        dump,
    };
    |facts| {
        facts.next_boot = Fact::Read(NextBoot {
            rule_files: vec![file],
            ..Default::default()
        })
    }
}

#[test]
fn what_the_installer_puts_right_is_no_finding() {
    let unset = || {
        bare_host()
            .sysctl(IPV4_FORWARDING, 0)
            .with(|facts| read(&mut read(&mut facts.sysctls).at_boot).clear())
    };
    unset().expect("warning ForwardingDisabled node");
    unset().with(installed(Distribution::K3s)).expect("ok");
    bare_host().sysctl(IPV4_FORWARDING, 0).expect("ok");
    let without_cri = || bare_host().with(|facts| facts.runtime = Fact::Absent);
    without_cri().expect("warning RuntimeDown node");
    without_cri()
        .with(installed(Distribution::Rke2))
        .expect("ok");
    without_cri()
        .with(|facts| facts.runtime_process = Fact::Absent)
        .expect("ok");
}

#[test]
fn a_rule_counts_if_it_stops_pods_whatever_their_range_and_links() {
    let replies = "-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT";
    let closed = |exception: &str| {
        bare_host()
            .rule(replies)
            .rule(exception)
            .rule("-A FORWARD -j REJECT")
    };
    closed("-A FORWARD -i docker0 -j ACCEPT").expect("warning FirewallBlocks node");
    closed("-A FORWARD -s 192.168.0.0/16 -j ACCEPT").expect("ok");
    closed("-A FORWARD -i cali+ -j ACCEPT").expect("ok");
    bare_host().rule(":FORWARD DROP").expect("ok");
    let bridge = healthy().cni;
    bare_host()
        .rule(":FORWARD DROP")
        .with(|facts| facts.cni = bridge)
        .expect("warning FirewallBlocks node");
}

#[test]
fn a_required_name_is_asked_of_each_upstream_unless_it_is_the_clusters() {
    let asking_for = |name: &str| {
        bare_host()
            .resolv_conf("nameserver 192.0.2.53\nnameserver 192.0.2.54")
            .with(|facts| facts.probe_names = vec![name.to_owned()])
    };
    let for_name = |query: &Query| query.question.hop == Hop::Forwarder;
    asking_for("db.corp.test").expect("ok");
    asking_for("db.corp.test")
        .answer(code(NXDOMAIN), for_name)
        .expect("warning ProbeNameFails undetermined");
    asking_for("db.shop.svc")
        .answer(code(NXDOMAIN), for_name)
        .expect("ok");
    asking_for("db.corp.test")
        .answer(code(NXDOMAIN), move |query| {
            for_name(query) && query.receiver == UPSTREAM
        })
        .expect("warning UpstreamsDisagree undetermined");
}

#[test]
fn a_saved_rule_breaks_the_next_boot_unless_the_cluster_writes_its_way_past_it() {
    let node = |saved: &str| {
        Scenario::healthy().pods(&["shop/web"]).with(loading(
            Backend::IptablesNft,
            &format!("*filter\n{saved}\nCOMMIT\n"),
        ))
    };
    let closed = || node(":FORWARD DROP").rule(":FORWARD DROP");
    closed()
        .rule("-A FORWARD -j ACCEPT")
        .expect("warning BreaksAtReboot node");
    closed()
        .rule(":FLANNEL-FWD -")
        .rule("-A FORWARD -j FLANNEL-FWD")
        .rule("-A FLANNEL-FWD -j ACCEPT")
        .expect("ok");
    node(":FORWARD ACCEPT\n-A FORWARD -p udp --dport 53 -j DROP")
        .expect("warning BreaksAtReboot node");
    node(":FORWARD ACCEPT\n:cali-FORWARD -\n-A FORWARD -j cali-FORWARD\n-A cali-FORWARD -j DROP")
        .expect("ok");
}

#[test]
fn a_unit_need_not_be_enabled_where_the_distribution_starts_it() {
    let node = || {
        let disabled_units = vec![Unit {
            name: "kubelet.service".into(),
            user: None,
        }];
        Scenario::healthy().with(|facts| {
            facts.next_boot = Fact::Read(NextBoot {
                disabled_units,
                ..Default::default()
            })
        })
    };
    node().expect("warning BreaksAtReboot node");
    node().with(installed(Distribution::Eks)).expect("ok");
}
