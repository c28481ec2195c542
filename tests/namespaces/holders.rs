use node53_tests::{Host, Sandbox};

use crate::LOCAL;

const DNSMASQ: &str = "dnsmasq -C /dev/null --pid-file= --no-resolv --no-hosts";
/// Binds UDP port 53 at descriptor 200, then forks.
const FORKING_SERVER: &str = "#!/usr/bin/python3
import os, socket, time
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind(('127.0.0.9', 53))
os.dup2(server.fileno(), 200)
server.close()
os.fork()
time.sleep(1000000)
";

#[test]
fn dnsmasq_on_the_wildcard_is_named_in_both_families_and_is_no_fault() {
    let host = Sandbox::start();
    host.sh(DNSMASQ);
    let report = host.check(LOCAL).assert("ok");
    assert_eq!(
        report.port53(),
        [
            "tcp 0.0.0.0 dnsmasq",
            "tcp :: dnsmasq",
            "udp 0.0.0.0 dnsmasq",
            "udp :: dnsmasq"
        ]
    );
    assert_eq!(
        report["node"]["port53"][0]["holders"][0]["pid"].to_string(),
        host.sh("pgrep -x dnsmasq")
    );
    assert_eq!(report["node"]["member"], false);
}

#[test]
fn coredns_unbound_bind_and_libvirts_dnsmasq_are_told_apart() {
    let host = Sandbox::start();
    host.write("/Corefile", ".:53 {\n bind 127.0.0.2\n whoami\n}\n");
    host.write(
        "/unbound.conf",
        "server:\n interface: 127.0.0.3\n chroot: \"\"\n use-syslog: no\n",
    );
    host.write(
        "/named.conf",
        "options { listen-on { 127.0.0.1; }; listen-on-v6 { none; }; recursion no; dnssec-validation no; };\n",
    );
    host.write(
        "/var/lib/libvirt/dnsmasq/default.conf",
        "bind-interfaces\nlisten-address=127.0.0.4\nno-resolv\n",
    );
    host.sh("spawn coredns -conf /Corefile; spawn unbound -d -c /unbound.conf; spawn named -g -c /named.conf
        dnsmasq --conf-file=/var/lib/libvirt/dnsmasq/default.conf --pid-file=");
    host.wait("[ $(ss -Hlnt sport = :53 | awk '{print $4}' | sort -u | wc -l) = 4 ]");
    let kinds = "node53 check --offline -o json | jq -r '[.node.port53[].holders[] | .process + \"=\" + .kind] | unique | join(\" \")'";
    assert_eq!(
        host.sh(kinds),
        "coredns=other dnsmasq=libvirt-dnsmasq named=bind unbound=unbound"
    );
}

#[test]
fn an_unknown_server_is_found_with_its_full_name_and_its_children() {
    let host = Sandbox::start();
    host.write("/usr/local/bin/a-server-with-a-long-name", FORKING_SERVER);
    host.sh("chmod +x /usr/local/bin/a-server-with-a-long-name; spawn a-server-with-a-long-name");
    host.wait("[ $(pgrep -c a-server) = 2 ]");
    assert_eq!(
        host.check(LOCAL).port53(),
        ["udp 127.0.0.9 a-server-with-a-long-name,a-server-with-a-long-name"]
    );
}

#[test]
fn a_server_in_another_network_is_not_the_nodes() {
    let host = Sandbox::start();
    host.sh(&format!("unshare --net {DNSMASQ}"));
    assert_eq!(host.check(LOCAL).port53(), [""; 0]);
}

#[test]
fn without_root_the_holder_is_unknown_and_there_is_one_hint() {
    let host = Sandbox::start();
    host.sh(DNSMASQ);
    let report = host
        .report_of("as_user node53 check --offline -o json")
        .assert("unknown InspectionIncomplete undetermined");
    assert!(
        report["summary"]
            .as_str()
            .unwrap()
            .contains("/fd: Permission denied"),
        "{report}"
    );
    assert!(report["node"]["port53"][0]["holders"].is_null());
    assert_eq!(
        host.sh("as_user node53 check --offline | grep -c sudo"),
        "1"
    );
}

#[test]
fn other_processes_descriptors_are_not_walked() {
    let host = Sandbox::start();
    host.sh(DNSMASQ);
    host.write("/hoard", "import os, time\nfiles = [open('/dev/null') for _ in range(900)]\nfor _ in range(7): os.fork()\ntime.sleep(1000000)");
    host.sh("spawn python3 /hoard");
    host.wait("[ $(pgrep -c python3) = 128 ]");
    let seconds = |command| {
        host.sh(&format!("/usr/bin/time -f %S {command} 2>&1 >/dev/null"))
            .parse::<f64>()
            .unwrap()
    };
    let (agent, ss) = (seconds("node53 check --offline"), seconds("ss -lntup"));
    assert!(
        agent < ss / 4.0,
        "node53 took {agent} s in the kernel, and ss {ss} s"
    );
}
