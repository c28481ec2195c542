//! Chooses a TCP connection's first sequence number, so that its packets can be known after NAT.

use std::{io, os::fd::AsFd};

use nix::{
    libc, setsockopt_impl, sockopt_impl,
    sys::socket::{setsockopt, sockopt::TcpRepair},
};

const SEND_QUEUE: u32 = 2;

sockopt_impl!(
    RepairQueue,
    SetOnly,
    libc::IPPROTO_TCP,
    libc::TCP_REPAIR_QUEUE,
    u32
);
sockopt_impl!(
    QueueSequence,
    SetOnly,
    libc::IPPROTO_TCP,
    libc::TCP_QUEUE_SEQ,
    u32
);

/// For a socket that has yet to connect. Repair mode is the only way, and takes `CAP_NET_ADMIN`.
pub fn start_at(socket: &impl AsFd, number: u32) -> io::Result<()> {
    setsockopt(socket, TcpRepair, &1)?;
    let set = setsockopt(socket, RepairQueue, &SEND_QUEUE)
        .and_then(|()| setsockopt(socket, QueueSequence, &number));
    setsockopt(socket, TcpRepair, &0)?;
    Ok(set?)
}
