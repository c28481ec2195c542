//! A DNS server that does with each question what a seed says.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener, UdpSocket},
    os::fd::AsFd,
};

use nix::poll::{PollFd, PollFlags, poll};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Up,
    Closed,
    Silent,
    NoTcp,
    Says(u8),
}

#[derive(Clone, Copy, Debug)]
enum Behaviour {
    Address,
    Code(u8),
    AliasAlone,
    Referral,
    Truncated,
    Silence,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub address: Ipv4Addr,
    pub health: Health,
    /// Servers with the same seed say the same.
    pub seed: u64,
}

pub fn question(name: &str, is_aaaa: bool) -> Vec<u8> {
    let labels = name
        .split('.')
        .flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat());
    [0, 0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0]
        .into_iter()
        .chain(labels)
        .chain([0, 0, if is_aaaa { 28 } else { 1 }, 0, 1])
        .collect()
}

/// The name, and where the question ends.
fn name_in(query: &[u8]) -> (String, usize) {
    let (mut labels, mut at) = (Vec::new(), 12);
    while query[at] != 0 {
        labels.push(String::from_utf8_lossy(&query[at + 1..][..query[at].into()]).into_owned());
        at += usize::from(query[at]) + 1;
    }
    (labels.join("."), at + 5)
}

impl Server {
    fn behaviour(&self, name: &str, is_aaaa: bool) -> Behaviour {
        use Behaviour::*;
        let mut hasher = DefaultHasher::new();
        (self.seed, name.to_lowercase()).hash(&mut hasher);
        let (a, aaaa) = match hasher.finish() % 40 {
            0..4 => (Address, Address),
            4..7 => (Address, Code(0)),
            7 => (Code(0), Address),
            8..11 => (Code(0), Code(0)),
            11..13 => (Code(2), Code(2)),
            13 => (Code(5), Code(5)),
            14 => (Address, Code(3)),
            15 => (Address, Code(2)),
            16 => (Code(2), Address),
            17 => (Address, Silence),
            18 => (Silence, Silence),
            19..21 => (Truncated, Code(0)),
            21 => (AliasAlone, AliasAlone),
            22 => (Referral, Referral),
            23 => (Code(1), Code(1)),
            _ => (Code(3), Code(3)),
        };
        match self.health {
            Health::Silent => Silence,
            Health::Says(code) => Code(code),
            _ if is_aaaa => aaaa,
            _ => a,
        }
    }

    pub fn takes(&self, is_tcp: bool) -> bool {
        // glibc waits for ever on a connection that stays silent.
        !matches!(
            (self.health, is_tcp),
            (Health::Closed, _) | (Health::Silent | Health::NoTcp, true)
        )
    }

    pub fn reply(&self, query: &[u8], is_tcp: bool) -> Option<Vec<u8>> {
        let (name, end) = name_in(query);
        let is_aaaa = query[end - 3] == 28;
        let record = |kind: u8, data: &[u8]| {
            [
                &[0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 5, 0, data.len() as u8],
                data,
            ]
            .concat()
        };
        let own = [self.seed as u8, name.len() as u8];
        let address = match is_aaaa {
            true => record(28, &[&[0x20, 1, 0xd, 0xb8][..], &[0; 10], &own].concat()),
            false => record(1, &[&[10, 9][..], &own].concat()),
        };
        let (flags, answer) = match (self.behaviour(&name, is_aaaa), is_tcp) {
            (Behaviour::Silence, false) => return None,
            (Behaviour::Truncated, false) => ([0x83, 0x80], Vec::new()),
            (Behaviour::Address | Behaviour::Truncated | Behaviour::Silence, _) => {
                ([0x81, 0x80], address)
            }
            (Behaviour::Code(code), _) => ([0x81, 0x80 | code], Vec::new()),
            (Behaviour::AliasAlone, _) => ([0x81, 0x80], record(5, b"\x04gone\x04test\0")),
            (Behaviour::Referral, _) => ([0x81, 0], Vec::new()),
        };
        Some(
            [
                &query[..2],
                &flags,
                &[0, 1, 0, u8::from(!answer.is_empty()), 0, 0, 0, 0],
                &query[12..end],
                &answer,
            ]
            .concat(),
        )
    }
}

pub struct Listening<'a> {
    udp: Vec<(&'a Server, UdpSocket)>,
    tcp: Vec<(&'a Server, TcpListener)>,
    /// Each name once, in the order in which they first came.
    pub names: Vec<String>,
}

impl<'a> Listening<'a> {
    pub fn on(servers: &'a [Server]) -> Self {
        let taking = |is_tcp| servers.iter().filter(move |server| server.takes(is_tcp));
        let udp: Vec<_> = taking(false)
            .map(|server| (server, UdpSocket::bind((server.address, 53)).unwrap()))
            .collect();
        let tcp: Vec<_> = taking(true)
            .map(|server| (server, TcpListener::bind((server.address, 53)).unwrap()))
            .collect();
        udp.iter()
            .for_each(|(_, socket)| socket.set_nonblocking(true).unwrap());
        tcp.iter()
            .for_each(|(_, socket)| socket.set_nonblocking(true).unwrap());
        Self {
            udp,
            tcp,
            names: Vec::new(),
        }
    }

    /// Answers what has come, or comes within a moment. Of servers that are asked at once, the
    /// first is the fastest.
    pub fn serve(&mut self) {
        let sockets = self
            .udp
            .iter()
            .map(|(_, own)| own.as_fd())
            .chain(self.tcp.iter().map(|(_, own)| own.as_fd()));
        poll(
            &mut sockets
                .map(|own| PollFd::new(own, PollFlags::POLLIN))
                .collect::<Vec<_>>(),
            20u8,
        )
        .unwrap();
        let (mut received, mut bytes) = (Vec::new(), [0; 1024]);
        // Backwards: what was sent to an earlier server has arrived by the time that a later one
        // has its copy.
        for (index, (_, socket)) in self.udp.iter().enumerate().rev() {
            while let Ok((size, client)) = socket.recv_from(&mut bytes) {
                // A label that starts with a dot is old musl's reading of `search .`.
                if !bytes[12..size].contains(&b'.') {
                    received.push((index, bytes[..size].to_vec(), client));
                }
            }
        }
        received.sort_by_key(|(index, ..)| *index);
        let mut queries = Vec::new();
        for (index, query, client) in received {
            let (server, socket) = &self.udp[index];
            server
                .reply(&query, false)
                .map(|reply| socket.send_to(&reply, client));
            queries.push(query);
        }
        for (server, listener) in &self.tcp {
            let Ok((mut stream, _)) = listener.accept() else {
                continue;
            };
            let mut length = [0; 2];
            while stream.read_exact(&mut length).is_ok() {
                let mut query = vec![0; u16::from_be_bytes(length).into()];
                stream.read_exact(&mut query).unwrap();
                let reply = server.reply(&query, true).unwrap();
                drop(stream.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()));
                queries.push(query);
            }
        }
        for (name, _) in queries.iter().map(|query| name_in(query)) {
            if !self.names.contains(&name) {
                self.names.push(name);
            }
        }
    }
}
