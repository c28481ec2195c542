//! Sends probes side by side, under one deadline.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    sys::socket::{setsockopt, sockopt},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
};

use super::message::{Asked, REPLY_LIMIT};
use crate::{
    facts::{Hop, Outcome, Probe, Protocol, Question, Unreadable},
    view::{Netns, block_on},
};

enum Socket {
    /// With the largest payload that fits one packet.
    Udp(UdpSocket, u32),
    Tcp(TcpSocket),
}

/// Each question with the network to ask it in.
pub fn send(questions: &[(Question, Result<Netns, Unreadable>)], deadline: Duration) -> io::Result<Vec<Probe>> {
    let mut opened = Vec::new();
    // Entering a network costs a thread, so neighbours that share one enter it together.
    for batch in questions.chunk_by(|one, next| one.0.pod_uid == next.0.pod_uid) {
        let open_all = || batch.iter().map(|(question, _)| open(question)).collect::<Vec<_>>();
        let asked = batch.iter().map(|(question, _)| question.clone());
        match batch[0].1.clone().and_then(|netns| netns.enter(open_all)) {
            Ok(sockets) => opened.extend(asked.zip(sockets.into_iter().map(Ok))),
            Err(error) => opened.extend(asked.map(|question| (question, Err(error.clone())))),
        }
    }
    block_on(futures_util::future::join_all(
        opened.into_iter().map(|(question, socket)| probe(question, socket, deadline)),
    ))
}

/// The socket stays in the network that it is made in. It is bound early, so that its port is known.
fn open(question: &Question) -> io::Result<(Socket, SocketAddr)> {
    let is_ipv4 = question.target.is_ipv4();
    let finder = UdpSocket::bind(if is_ipv4 {
        SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0))
    } else {
        (Ipv6Addr::UNSPECIFIED, 0).into()
    })?;
    finder.connect(question.target)?;
    let own = SocketAddr::new(finder.local_addr()?.ip(), 0);
    if question.protocol == Protocol::Tcp {
        let socket = if is_ipv4 { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // A closing connection would keep the pod's network alive, and a conntrack entry for minutes.
        setsockopt(&socket, sockopt::Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 })?;
        socket.bind(own)?;
        let source = socket.local_addr()?;
        return Ok((Socket::Tcp(socket), source));
    }
    // Unconnected, to see a reply from the wrong address; so it has to ask for ICMP errors.
    let socket = UdpSocket::bind(own)?;
    socket.set_nonblocking(true)?;
    let payload = if is_ipv4 {
        setsockopt(&socket, sockopt::Ipv4RecvErr, &true)?;
        rustix::net::sockopt::ip_mtu(&finder)?.saturating_sub(28)
    } else {
        setsockopt(&socket, sockopt::Ipv6RecvErr, &true)?;
        rustix::net::sockopt::ipv6_mtu(&finder)?.saturating_sub(48)
    };
    let source = socket.local_addr()?;
    Ok((Socket::Udp(socket, payload), source))
}

async fn probe(
    question: Question,
    socket: Result<io::Result<(Socket, SocketAddr)>, Unreadable>,
    deadline: Duration,
) -> Probe {
    let started = Instant::now();
    let not_sent = |cause: &dyn std::fmt::Display| {
        Outcome::NotSent(Unreadable::new(format_args!("an answer from {}", question.target), cause))
    };
    let failed = |error: io::Error| match Errno::from_raw(error.raw_os_error().unwrap_or_default()) {
        Errno::EPERM => Outcome::Forbidden,
        Errno::ECONNREFUSED | Errno::ECONNRESET | Errno::EACCES | Errno::ENOPROTOOPT => Outcome::Refused,
        Errno::ENETUNREACH
        | Errno::EHOSTUNREACH
        | Errno::EHOSTDOWN
        | Errno::ENETDOWN
        | Errno::EADDRNOTAVAIL
        | Errno::EAFNOSUPPORT => Outcome::Unreachable,
        Errno::EMSGSIZE => Outcome::TooLarge,
        _ if error.kind() == io::ErrorKind::UnexpectedEof => {
            Outcome::BadReply("the connection closed before the reply was complete".to_owned())
        }
        _ => not_sent(&error),
    };
    let (mut source, mut bytes) = (None, None);
    let outcome = match (socket, Asked::new(&question)) {
        (Err(error), _) => Outcome::NotSent(error),
        (Ok(Err(error)), _) => failed(error),
        (_, Err(cause)) => not_sent(&cause),
        (Ok(Ok((socket, own))), Ok(mut asked)) => {
            source = Some(own);
            if let (Socket::Udp(_, payload), Hop::LargePacket) = (&socket, question.hop) {
                asked.pad_to(*payload as usize);
                bytes = Some(payload + if own.is_ipv4() { 28 } else { 48 });
            }
            let asked = (question.hop != Hop::Api).then_some(asked);
            let answer = tokio::time::timeout(deadline, exchange(socket, question.target, asked)).await;
            answer.map_or(Outcome::Timeout, |result| result.unwrap_or_else(failed))
        }
    };
    Probe { question, source, outcome, microseconds: started.elapsed().as_micros() as u64, bytes, redirected_to: None }
}

/// With nothing to ask, it only connects.
async fn exchange(socket: Socket, target: SocketAddr, asked: Option<Asked>) -> io::Result<Outcome> {
    let mut reply = vec![0; REPLY_LIMIT + 1];
    let query = asked.as_ref().map(Asked::bytes).unwrap_or_default();
    let size = match socket {
        Socket::Udp(socket, _) => {
            let socket = tokio::net::UdpSocket::from_std(socket)?;
            socket.send_to(&query, target).await?;
            let (size, from) = socket.recv_from(&mut reply).await?;
            if (from.ip(), from.port()) != (target.ip(), target.port()) {
                return Ok(Outcome::WrongSource(from));
            }
            size
        }
        Socket::Tcp(socket) => {
            let mut stream = socket.connect(target).await?;
            if asked.is_none() {
                return Ok(Outcome::Connected);
            }
            stream.write_all(&[&(query.len() as u16).to_be_bytes()[..], &query].concat()).await?;
            match usize::from(stream.read_u16().await?) {
                size @ ..=REPLY_LIMIT => stream.read_exact(&mut reply[..size]).await?,
                _ => reply.len(),
            }
        }
    };
    Ok(asked.map_or(Outcome::Connected, |asked| asked.judge(&reply[..size])))
}
