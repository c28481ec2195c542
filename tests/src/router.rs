//! A sandbox that routes between a pod and a server, where the walk of its rules is compared with
//! real packets.

use std::{
    collections::HashSet,
    net::{SocketAddr, TcpListener, UdpSocket},
    os::fd::AsFd,
    time::Duration,
};

use nix::poll::{PollFd, PollFlags, poll};
use node53_facts::{Link, Network, Protocol, Route, Rules};
use node53_netfilter::{Node, Packet, Ruleset, Verdict};
use socket2::{Domain, Socket, Type};

use crate::{Host, Sandbox};

/// The last two are Services: the rules must translate or stop them.
const TARGETS: [&str; 5] = [
    "10.2.0.2:53",
    "10.2.0.2:443",
    "10.1.0.1:53",
    "10.96.0.10:53",
    "10.96.0.1:443",
];
/// A veth pair delivers within the sending call, so the wait only has to outlast a busy scheduler's
/// softirq.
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
        links: vec![
            link(2, "pod0", "10.1.0.1/24"),
            link(3, "out0", "10.2.0.1/24"),
        ],
        routes: vec![
            route("10.1.0.0/24", 2),
            route("10.2.0.0/24", 3),
            route("0.0.0.0/0", 3),
        ],
    }
}

struct Servers {
    udp: Vec<UdpSocket>,
    tcp: Vec<TcpListener>,
}

impl Servers {
    fn start(host: &Sandbox) -> Self {
        let mut servers = Self {
            udp: Vec::new(),
            tcp: Vec::new(),
        };
        for (namespace, address) in [
            ("/proc/1/ns/net", "10.1.0.1"),
            ("/run/netns/server", "10.2.0.2"),
        ] {
            host.join_network(namespace);
            for port in [53, 443] {
                servers.udp.push(UdpSocket::bind((address, port)).unwrap());
                servers
                    .tcp
                    .push(TcpListener::bind((address, port)).unwrap());
            }
        }
        servers
            .udp
            .iter()
            .for_each(|socket| socket.set_nonblocking(true).unwrap());
        servers
            .tcp
            .iter()
            .for_each(|socket| socket.set_nonblocking(true).unwrap());
        servers
    }

    /// Whether the first packet and its reply both get through.
    fn answer(
        &self,
        protocol: Protocol,
        source: SocketAddr,
        target: SocketAddr,
        wait: Duration,
    ) -> bool {
        let client = Socket::new(
            Domain::IPV4,
            if protocol == Protocol::Tcp {
                Type::STREAM
            } else {
                Type::DGRAM
            },
            None,
        )
        .unwrap();
        client.bind(&source.into()).unwrap();
        client.set_linger(Some(Duration::ZERO)).unwrap();
        if protocol == Protocol::Tcp {
            let connected = client.connect_timeout(&target.into(), wait).is_ok();
            self.tcp
                .iter()
                .for_each(|listener| while listener.accept().is_ok() {});
            return connected;
        }
        client.connect(&target.into()).unwrap();
        client.send(b"?").unwrap();
        let mut waiting: Vec<PollFd> = self
            .udp
            .iter()
            .map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN))
            .collect();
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

/// How many connections got each verdict.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub accepted: usize,
    pub blocked: usize,
    pub undecided: usize,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.accepted += other.accepted;
        self.blocked += other.blocked;
        self.undecided += other.undecided;
    }
}

impl Tally {
    #[track_caller]
    pub fn assert_telling(self) {
        let decided = self.accepted + self.blocked;
        assert!(
            self.undecided * 20 <= decided + self.undecided,
            "it decides less than 95%: {self:?}"
        );
        assert!(
            self.accepted.min(self.blocked) * 5 > decided,
            "the rulesets are too one-sided to prove much: {self:?}"
        );
    }
}

pub struct Router {
    pub host: Sandbox,
    network: Network,
    servers: Servers,
    ports: std::iter::Cycle<std::ops::Range<u16>>,
    /// What the kernel was seen to do under the loaded rules.
    confirmed: HashSet<(bool, SocketAddr, bool)>,
}

impl Router {
    /// Leaves the calling thread in the pod's network.
    pub fn start() -> Self {
        let host = Sandbox::start();
        host.sh(TOPOLOGY);
        let servers = Servers::start(&host);
        host.join_network("/run/netns/pod");
        Self {
            host,
            network: network(),
            servers,
            ports: (20_000..60_000).cycle(),
            confirmed: HashSet::new(),
        }
    }

    /// Runs a script that replaces the rules.
    pub fn load(&mut self, script: &str) -> Result<String, String> {
        self.confirmed.clear();
        self.host.try_sh(script)
    }

    /// `rules` is a listing of what is loaded. The error is a verdict that the kernel contradicts.
    pub fn compare(&mut self, rules: &Rules) -> Result<Tally, String> {
        let (ruleset, mut tally) = (Ruleset::index(rules), Tally::default());
        for protocol in [Protocol::Udp, Protocol::Tcp] {
            for target in TARGETS.map(|target| target.parse().unwrap()) {
                let source = SocketAddr::from(([10, 1, 0, 2], self.ports.next().unwrap()));
                let node = Node {
                    network: &self.network,
                    filters_bridges: true,
                };
                let verdict = ruleset
                    .walk(Packet::new(protocol, source.into(), target), &node)
                    .verdict;
                let (accepts, count, wait) = match verdict {
                    Verdict::Accepts => (true, &mut tally.accepted, Duration::from_millis(900)),
                    Verdict::Blocks(_) => (false, &mut tally.blocked, FIRST_WAIT),
                    Verdict::Undecidable(_) => {
                        tally.undecided += 1;
                        continue;
                    }
                };
                *count += 1;
                let claim = (protocol == Protocol::Tcp, target, accepts);
                if !self.confirmed.contains(&claim)
                    && self.servers.answer(protocol, source, target, wait) != accepts
                {
                    let hits: Vec<String> =
                        verdict.into_hits().iter().map(|hit| hit.quoted()).collect();
                    let said = if accepts {
                        "accepts".to_owned()
                    } else {
                        format!("blocks by {hits:?}")
                    };
                    return Err(format!(
                        "{protocol} {target}: the walk {said}, and the kernel does not"
                    ));
                }
                self.confirmed.insert(claim);
            }
        }
        Ok(tally)
    }
}
