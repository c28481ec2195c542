//! A node that works now, and would not after its next boot or reload.

use node53_tests::{Host, Node};

use crate::firewall::wait_for_pods_to_resolve;

const BREAKS: &str = "warning BreaksAtReboot node";
const POD_RESOLVES_OUTSIDE: &str = "in_pod default/client dig +short +time=1 +tries=1 @10.96.0.10 $RANDOM.wild.test | grep -x 10.200.0.1";

fn wall(rule: &str) -> String {
    format!(
        "define PODS = 10.244.0.0/16\ntable inet wall {{\n  chain forward {{ type filter hook forward priority 0; policy drop\n    ct state established, related accept\n    {rule}\n  }}\n}}\n"
    )
}

#[test]
fn a_unit_that_is_not_enabled_is_named_unless_another_starts_it() {
    let node = Node::shared();
    node.change(
        "systemctl -q disable kubelet",
        "systemctl -q enable kubelet containerd; rm -rf /etc/systemd/system/kubelet.service.d",
    );
    node.apply_first_fix(&node.expect(BREAKS).mentions(&["kubelet.service runs now"]));
    node.check("").assert("ok");
    node.sh("systemctl -q disable containerd");
    node.check("")
        .assert(BREAKS)
        .mentions(&["containerd.service"]);
    node.write(
        "/etc/systemd/system/kubelet.service.d/runtime.conf",
        "[Unit]\nWants=containerd.service\n",
    );
    node.check("").assert("ok");
}

#[test]
fn a_rules_file_counts_once_its_unit_is_enabled_and_does_what_was_foretold() {
    let node = Node::own("next-boot", &[]).with_client();
    node.write("/etc/nftables.conf", &wall(""));
    node.check("").assert("ok");
    node.sh("systemctl -q enable nftables");
    node.expect(BREAKS)
        .mentions(&["/etc/nftables.conf", "policy drop"]);
    node.sh("systemctl start nftables; not pod_resolves default/client; nft add rule inet wall forward ip saddr 10.244.0.0/16 accept");
    node.check("").assert(BREAKS);
    node.write("/etc/nftables.conf", &wall("ip saddr $PODS accept"));
    node.sh("nft delete table inet wall; nft -f /etc/nftables.conf; pod_resolves default/client");
    node.expect("ok");

    // The lab has no netfilter-persistent, and only the link to its unit is read.
    node.sh(
        "ln -s /dev/null /etc/systemd/system/multi-user.target.wants/netfilter-persistent.service
        iptables -A FORWARD -j REJECT; mkdir /etc/iptables; iptables-save >/etc/iptables/rules.v4
        iptables -I FORWARD -s 10.244.0.0/16 -j ACCEPT",
    );
    node.expect(BREAKS).mentions(&["rules.v4", "-j REJECT"]);
    node.sh("iptables-save >/etc/iptables/rules.v4");
    node.check("").assert("ok");
}

#[test]
fn firewalld_s_runtime_rules_are_named_and_the_fix_outlasts_a_reload() {
    let node = Node::own("reload", &[]).with_client();
    node.sh("systemctl start firewalld");
    node.wait("firewall-cmd --state");
    // firewalld also flushes iptables, and with it the bridge plugin's masquerading.
    let restore = "systemctl restart kube-proxy; stop_dns; start_dns";
    node.sh(restore);
    for runtime_rule in ["--add-source=10.244.0.0/16", "--add-interface=cni0"] {
        node.sh(&format!("firewall-cmd --zone=trusted {runtime_rule}"));
        wait_for_pods_to_resolve(&node);
        node.wait("is_healthy");
        node.expect("warning BreaksAtReload node");
        node.sh(&format!("firewall-cmd --reload; {restore}"));
        node.wait("iptables -t nat -S | grep CNI-");
        node.sh(&format!(
            "not bash -c '. /opt/lab/lib; {POD_RESOLVES_OUTSIDE}'"
        ));
    }
    node.sh("firewall-cmd --zone=trusted --add-source=10.244.0.0/16");
    wait_for_pods_to_resolve(&node);
    node.apply_first_fix(&node.check("").assert("warning BreaksAtReload node"));
    node.sh(&format!("firewall-cmd --reload; {restore}"));
    wait_for_pods_to_resolve(&node);
    node.expect_healthy();
}
