//! `crowd PROCESSES SOCKETS NETWORKS`: leaves that many idle processes behind, each with that many
//! sockets, of which ten are bound. The first NETWORKS of them have a network namespace each.
//! Returns when all are ready.

use std::{
    error::Error,
    io::Read,
    os::fd::{AsRawFd, OwnedFd},
    process::{Command, Stdio},
};

use nix::{
    sched::{CloneFlags, unshare},
    sys::socket::{AddressFamily, Backlog, SockFlag, SockType, SockaddrIn, bind, listen, socket},
};

const BOUND: usize = 10;

fn open_socket(index: usize) -> nix::Result<OwnedFd> {
    let kind = if index.is_multiple_of(2) {
        SockType::Stream
    } else {
        SockType::Datagram
    };
    let socket = socket(AddressFamily::Inet, kind, SockFlag::empty(), None)?;
    if index < BOUND {
        bind(socket.as_raw_fd(), &SockaddrIn::new(0, 0, 0, 0, 0))?;
        if kind == SockType::Stream {
            listen(&socket, Backlog::new(1)?)?;
        }
    }
    Ok(socket)
}

fn be_a_member(sockets: usize, has_own_network: bool) -> Result<(), Box<dyn Error>> {
    if has_own_network {
        unshare(CloneFlags::CLONE_NEWNET)?;
    }
    let _held = (0..sockets)
        .map(open_socket)
        .collect::<Result<Vec<_>, _>>()?;
    println!();
    loop {
        nix::unistd::pause();
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [processes, sockets, networks] = &arguments[..] else {
        return Err("usage: crowd PROCESSES SOCKETS NETWORKS".into());
    };
    if processes == "member" {
        return be_a_member(sockets.parse()?, networks.parse()?);
    }
    for index in 0..processes.parse::<usize>()? {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["member", sockets, &(index < networks.parse()?).to_string()]);
        let member = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        member
            .stdout
            .ok_or("no pipe")?
            .read_exact(&mut [0])
            .map_err(|_| format!("process {index} failed"))?;
    }
    Ok(())
}
