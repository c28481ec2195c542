//! The sockets on a few ports. The kernel filters, so the number of other sockets hardly matters.

use std::{collections::BTreeSet, io, net::SocketAddr};

use netlink_packet_core::Nla as _;
use netlink_packet_sock_diag::{
    SockDiagMessage,
    constants::{AF_INET, AF_INET6, IPPROTO_TCP, IPPROTO_UDP},
    inet::{ExtensionFlags, InetRequest, InetResponse, SocketId, StateFlags, nlas::Nla},
};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use node53_facts::{Fact, Protocol, Socket, Unreadable};

use super::netlink;
use crate::view::{Netns, net_folder};

const INET_DIAG_CGROUP_ID: u16 = 21;
/// Far above one socket for each core on each address.
const SOCKET_LIMIT: usize = 10_000;

pub fn on_ports(netns: &Netns, ports: &BTreeSet<u16>) -> Fact<Vec<Socket>> {
    let list = || {
        let diag = netlink_sys::Socket::new(NETLINK_SOCK_DIAG).ok();
        let mut sockets = Vec::new();
        // A dump walks every socket of the protocol, even for a family that has none.
        let ipv6_counts =
            std::fs::read_to_string(format!("{}/sockstat6", net_folder())).unwrap_or_default();
        let kinds = [
            (Protocol::Udp, false),
            (Protocol::Tcp, false),
            (Protocol::Udp, true),
            (Protocol::Tcp, true),
        ];
        for (protocol, ipv6) in kinds {
            if ipv6
                && ipv6_counts
                    .to_lowercase()
                    .contains(&format!("{protocol}6: inuse 0\n"))
            {
                continue;
            }
            let dumps = |diag| {
                ports
                    .iter()
                    .map(|&port| dump(diag, protocol, ipv6, port).ok())
                    .collect::<Option<Vec<_>>>()
            };
            match diag.as_ref().and_then(dumps) {
                Some(found) => sockets.extend(found.into_iter().flatten()),
                None => sockets.extend(from_proc(protocol, ipv6, ports)?),
            }
        }
        if sockets.len() > SOCKET_LIMIT {
            return Err(Unreadable::new(
                "the sockets on port 53",
                format_args!("there are more than the limit of {SOCKET_LIMIT}"),
            ));
        }
        sockets.sort_by_key(|socket| (socket.port, socket.address, socket.protocol, socket.inode));
        Ok(sockets)
    };
    netns.enter(list).flatten().into()
}

/// What these UDP sockets have had no room for, together.
pub fn drops(netns: &Netns, sockets: &[Socket]) -> Result<u64, Unreadable> {
    let kinds: BTreeSet<(bool, u16)> = sockets
        .iter()
        .map(|socket| (socket.address.is_ipv6(), socket.port))
        .collect();
    let sum = || {
        let (diag, mut drops) = (netlink_sys::Socket::new(NETLINK_SOCK_DIAG)?, 0);
        for (ipv6, port) in kinds {
            ask(
                &diag,
                Protocol::Udp,
                ipv6,
                port,
                ExtensionFlags::SKMEMINFO,
                |response| {
                    let is_wanted = sockets
                        .iter()
                        .any(|socket| socket.inode == u64::from(response.header.inode));
                    for attribute in response.nlas.iter().filter(|_| is_wanted) {
                        drops += if let Nla::MemInfo(memory) = attribute {
                            u64::from(memory.drops)
                        } else {
                            0
                        };
                    }
                },
            )?;
        }
        io::Result::Ok(drops)
    };
    netns
        .enter(sum)?
        .map_err(|error| Unreadable::new("a DNS server's sockets", error))
}

fn dump(
    diag: &netlink_sys::Socket,
    protocol: Protocol,
    ipv6: bool,
    port: u16,
) -> io::Result<Vec<Socket>> {
    let mut sockets = Vec::new();
    ask(
        diag,
        protocol,
        ipv6,
        port,
        ExtensionFlags::empty(),
        |response| {
            let wanted =
                response.header.socket_id.source_port == port && sockets.len() <= SOCKET_LIMIT;
            sockets.extend(wanted.then(|| socket(protocol, response)));
        },
    )?;
    Ok(sockets)
}

fn ask(
    diag: &netlink_sys::Socket,
    protocol: Protocol,
    ipv6: bool,
    port: u16,
    extensions: ExtensionFlags,
    mut on_socket: impl FnMut(&InetResponse),
) -> io::Result<()> {
    let request = InetRequest {
        family: if ipv6 { AF_INET6 } else { AF_INET },
        protocol: if protocol == Protocol::Tcp {
            IPPROTO_TCP
        } else {
            IPPROTO_UDP
        },
        extensions,
        states: if protocol == Protocol::Tcp {
            StateFlags::LISTEN
        } else {
            StateFlags::all()
        },
        socket_id: SocketId {
            source_port: port,
            ..if ipv6 {
                SocketId::new_v6()
            } else {
                SocketId::new_v4()
            }
        },
    };
    netlink::ask(
        diag,
        SockDiagMessage::InetRequest(request),
        netlink::Scope::Dump(&[]),
        |reply| {
            if let SockDiagMessage::InetResponse(response) = reply {
                on_socket(&response);
            }
            Ok(())
        },
    )
}

fn socket(protocol: Protocol, response: &InetResponse) -> Socket {
    let id = &response.header.socket_id;
    let mut socket = Socket {
        protocol,
        address: id.source_address,
        port: id.source_port,
        v6_only: None,
        device: Some(id.interface_id),
        uid: response.header.uid,
        inode: response.header.inode.into(),
        cgroup_id: None,
        holders: Fact::Absent,
    };
    for attribute in &response.nlas {
        match attribute {
            Nla::SkV6Only(only) => socket.v6_only = Some(*only),
            Nla::Other(other) if other.kind() == INET_DIAG_CGROUP_ID && other.value_len() == 8 => {
                let mut id = [0; 8];
                other.emit_value(&mut id);
                socket.cgroup_id = Some(u64::from_ne_bytes(id));
            }
            _ => {}
        }
    }
    socket
}

/// The slow way, which lists every socket of the calling thread's namespace.
fn from_proc(
    protocol: Protocol,
    ipv6: bool,
    ports: &BTreeSet<u16>,
) -> Result<Vec<Socket>, Unreadable> {
    use procfs::{FromReadSI, ProcError, net};
    let path = format!("{}/{protocol}{}", net_folder(), if ipv6 { "6" } else { "" });
    let system = procfs::current_system_info();
    let entries: Result<Vec<(SocketAddr, u32, u64)>, ProcError> = match protocol {
        Protocol::Udp => net::UdpNetEntries::from_file(&path, system).map(|table| {
            table
                .0
                .iter()
                .map(|entry| (entry.local_address, entry.uid, entry.inode))
                .collect()
        }),
        Protocol::Tcp => net::TcpNetEntries::from_file(&path, system).map(|table| {
            let listening = table
                .0
                .iter()
                .filter(|entry| entry.state == net::TcpState::Listen);
            listening
                .map(|entry| (entry.local_address, entry.uid, entry.inode))
                .collect()
        }),
    };
    let entries = match entries {
        // IPv6 is off.
        Err(ProcError::NotFound(_)) if ipv6 => Vec::new(),
        other => other.map_err(|error| {
            Unreadable::new(
                format_args!("/proc/net/{}", node53_facts::text::file_name(&path)),
                error.to_string(),
            )
        })?,
    };
    let socket = |(address, uid, inode): (SocketAddr, u32, u64)| Socket {
        protocol,
        address: address.ip(),
        port: address.port(),
        v6_only: None,
        device: None,
        uid,
        inode,
        cgroup_id: None,
        holders: Fact::Absent,
    };
    Ok(entries
        .into_iter()
        .map(socket)
        .filter(|socket| ports.contains(&socket.port))
        .collect())
}
