//! Random rulesets are loaded into the kernel, and real packets are sent through them.

use std::{
    net::{SocketAddr, TcpListener, UdpSocket},
    os::fd::AsFd,
    time::Duration,
};

use nix::poll::{PollFd, PollFlags, poll};
use node53::{
    facts::{Backend, Dump, Link, Network, Protocol, Route, Rules},
    firewall::{Node, Packet, Ruleset, Verdict},
};
use node53_tests::{Host, Sandbox, random_rules::Generator};
use socket2::{Domain, Socket, Type};

const RULESETS: u64 = 250;
/// A veth pair delivers within the sending call, so the wait only has to outlast a busy scheduler's softirq.
const FIRST_WAIT: Duration = Duration::from_millis(2);

const TOPOLOGY: &str = "
    for side in pod server; do ip netns add $side; done
    ip link add pod0 type veth peer name eth0 netns pod; ip link add out0 type veth peer name eth0 netns server
    ip addr add 10.1.0.1/24 dev pod0; ip addr add 10.2.0.1/24 dev out0; ip link set pod0 up; ip link set out0 up
    for side in pod=1 server=2; do
        net=10.${side#*=}.0 in=\"ip -n ${side%=*}\"
        $in addr add $net.2/24 dev eth0; $in link set eth0 up; $in route add default via $net.1
    done
    ip route add default via 10.2.0.2; sysctl -qw net.ipv4.ip_forward=1
    ipset create pods hash:net; ipset add pods 10.1.0.0/24; ipset create dns hash:ip,port; ipset add dns 10.2.0.2,udp:53";

fn network() -> Network {
    let link = |index, name: &str, address: &str| Link {
        index,
        name: name.into(),
        addresses: vec![address.parse().unwrap()],
        ..Link::default()
    };
    let route = |to: &str, device| Route {
        discards_as: None,
        destination: to.parse().unwrap(),
        gateway: None,
        device: Some(device),
        table: 254,
    };
    Network {
        links: vec![link(2, "pod0", "10.1.0.1/24"), link(3, "out0", "10.2.0.1/24")],
        routes: vec![route("10.1.0.0/24", 2), route("10.2.0.0/24", 3), route("0.0.0.0/0", 3)],
    }
}

struct Servers {
    udp: Vec<UdpSocket>,
    tcp: Vec<TcpListener>,
}

impl Servers {
    fn start(host: &Sandbox) -> Self {
        let mut servers = Self { udp: Vec::new(), tcp: Vec::new() };
        for (namespace, address) in [("/proc/1/ns/net", "10.1.0.1"), ("/run/netns/server", "10.2.0.2")] {
            host.join_network(namespace);
            for port in [53, 443] {
                servers.udp.push(UdpSocket::bind((address, port)).unwrap());
                servers.tcp.push(TcpListener::bind((address, port)).unwrap());
            }
        }
        servers.udp.iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
        servers.tcp.iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
        servers
    }

    /// Whether the first packet and its reply both get through.
    fn answer(&self, protocol: Protocol, source: SocketAddr, target: SocketAddr, wait: Duration) -> bool {
        let client =
            Socket::new(Domain::IPV4, if protocol == Protocol::Tcp { Type::STREAM } else { Type::DGRAM }, None)
                .unwrap();
        client.bind(&source.into()).unwrap();
        client.set_linger(Some(Duration::ZERO)).unwrap();
        if protocol == Protocol::Tcp {
            let connected = client.connect_timeout(&target.into(), wait).is_ok();
            self.tcp.iter().for_each(|listener| while listener.accept().is_ok() {});
            return connected;
        }
        client.connect(&target.into()).unwrap();
        client.send(b"?").unwrap();
        let mut waiting: Vec<PollFd> =
            self.udp.iter().map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN)).collect();
        poll(&mut waiting, wait.as_millis() as u16).unwrap();
        for server in &self.udp {
            while let Ok((_, from)) = server.recv_from(&mut [0]) {
                let _ = server.send_to(b"!", from);
            }
        }
        client.set_read_timeout(Some(wait)).unwrap();
        UdpSocket::from(client).recv(&mut [0]).is_ok()
    }
}

fn load(host: &Sandbox, generator: &mut Generator) -> Rules {
    let [nft, over_nft, legacy] = [generator.nftables(), generator.iptables(true), generator.iptables(false)];
    let listed = host.sh(&format!(
        "nft -f - <<'END'\nflush ruleset\n{nft}\nEND\niptables-nft-restore <<'END'\n{over_nft}END\niptables-legacy-restore <<'END'\n{legacy}END\n\
         nft -a -s list table inet mixed; echo ===; iptables-nft-save; echo ===; iptables-legacy-save; echo ===; ipset save"
    ));
    let mut parts = listed.split("===\n").map(str::to_owned);
    let dump = |backend| Dump { backend, ipv6: false, command: String::new(), text: parts.next().unwrap() };
    let dumps = [Backend::Nftables, Backend::IptablesNft, Backend::IptablesLegacy].map(dump).into();
    Rules { dumps, ipsets: parts.next().unwrap(), ..Rules::default() }
}

#[test]
fn whenever_the_walk_decides_the_kernel_agrees() {
    let (host, network) = (Sandbox::start(), network());
    host.sh(TOPOLOGY);
    let servers = Servers::start(&host);
    host.join_network("/run/netns/pod");
    let targets = ["10.2.0.2:53", "10.2.0.2:443", "10.1.0.1:53", "10.96.0.10:53", "10.96.0.1:443"]
        .map(|target| target.parse().unwrap());
    let (mut ports, mut passed, mut blocked, mut undecided) = (20_000.., 0, 0, 0);
    for seed in 0..RULESETS {
        // Every fifth also has matches that the walk cannot judge.
        let is_common = seed % 5 != 0;
        let rules = load(&host, &mut Generator::new(seed, is_common));
        let ruleset = Ruleset::index(&rules);
        for (protocol, target) in
            [Protocol::Udp, Protocol::Tcp].into_iter().flat_map(|protocol| targets.map(|target| (protocol, target)))
        {
            let mut source = || SocketAddr::from(([10, 1, 0, 2], ports.next().unwrap()));
            let walk = ruleset.walk(
                Packet::new(protocol, source().into(), target),
                &Node { network: &network, filters_bridges: true },
            );
            let accepts = match walk.verdict {
                Verdict::Accepts => true,
                Verdict::Blocks(_) => false,
                Verdict::Undecidable(_) => {
                    undecided += usize::from(is_common);
                    continue;
                }
            };
            let wait = if accepts { Duration::from_millis(900) } else { FIRST_WAIT };
            let dumps: Vec<&str> = rules.dumps.iter().map(|dump| dump.text.as_str()).collect();
            assert_eq!(
                servers.answer(protocol, source(), target, wait),
                accepts,
                "seed {seed}: {protocol} {target}: {:?}\n{}",
                walk.verdict,
                dumps.join("\n")
            );
            *(if accepts { &mut passed } else { &mut blocked }) += usize::from(is_common);
        }
    }
    println!("of common matches: {passed} accepted, {blocked} blocked, {undecided} undecided");
    assert!(undecided * 20 <= passed + blocked + undecided, "it decides less than 95%");
    assert!(passed.min(blocked) * 5 >= passed + blocked, "the rulesets are too one-sided to prove much");
}
