//! Sends probes side by side, under one deadline.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    sys::socket::{getsockopt, setsockopt, sockopt},
};
use node53_facts::{
    Cause, Fact, Hop, NOERROR, Outcome, Probe, Protocol, Question, Trace, Unreadable,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};

use super::{
    http,
    message::{Asked, REPLY_LIMIT},
    sequence,
};
use crate::{
    capture::Tokens,
    view::{Netns, block_on},
};

enum Socket {
    Udp(UdpSocket),
    Tcp(TcpSocket),
}

struct Opened {
    socket: Socket,
    source: SocketAddr,
    /// Of the way to the target, as far as the sender knows it.
    mtu: u32,
}

/// A question, the network to ask it in, and how long to wait.
pub struct Order {
    pub question: Question,
    pub netns: Result<Netns, Unreadable>,
    pub deadline: Duration,
    /// Before it is sent.
    pub delay: Duration,
    /// For a probe that is watched. One that carries it comes back with an empty trace.
    pub token: Option<u16>,
}

type Opening = Result<io::Result<Opened>, Unreadable>;

/// How often the kernel is asked for another port. Even in a pod that has a third of its ephemeral
/// ports in use, four draws seldom all fail.
const EPHEMERAL_REDRAWS: usize = 3;
/// The later ones are among all unprivileged ports, as NAT's own are. With four fifths of those in
/// use, one probe in 1,000 finds none.
const REDRAWS: usize = 32;

/// The probes come back in the order of the orders. `are_tracked` says which would join a flow that
/// conntrack has.
pub fn send(
    orders: &[Order],
    are_tracked: impl Fn(&mut [Probe]) -> Vec<bool>,
) -> io::Result<Vec<Probe>> {
    let mut opened = Vec::new();
    // Entering a network costs a thread, so neighbours that share one enter it together.
    for batch in orders.chunk_by(|one, next| one.question.pod_uid == next.question.pod_uid) {
        let open_all = || {
            batch
                .iter()
                .map(|order| open(&order.question, 0))
                .collect::<Vec<_>>()
        };
        match batch[0]
            .netns
            .clone()
            .and_then(|netns| netns.enter(open_all))
        {
            Ok(sockets) => opened.extend(sockets.into_iter().map(Ok)),
            Err(error) => opened.extend(batch.iter().map(|_| Err(error.clone()))),
        }
    }
    avoid_old_flows(orders, &mut opened, are_tracked);
    block_on(futures_util::future::join_all(
        orders
            .iter()
            .zip(opened)
            .map(|(order, opened)| probe(order, opened)),
    ))
}

/// A query from the port of an earlier one is part of its flow: it skips NAT, and the rules for new
/// connections. If only its reply would belong to another flow, NAT has to find it another port, and
/// drops it when that fails.
fn avoid_old_flows(
    orders: &[Order],
    opened: &mut [Opening],
    are_tracked: impl Fn(&mut [Probe]) -> Vec<bool>,
) {
    let mut suspects: Vec<usize> = (0..orders.len())
        .filter(|&at| orders[at].question.protocol == Protocol::Udp)
        .collect();
    for draw in 0..REDRAWS {
        let mut flows = Vec::new();
        suspects.retain(|&at| {
            let Ok(Ok(Opened { source, .. })) = opened[at] else {
                return false;
            };
            flows.extend(both_ways(&orders[at].question, source));
            true
        });
        if suspects.is_empty() {
            return;
        }
        let is_tracked = are_tracked(&mut flows);
        let mut pairs = is_tracked.chunks(2);
        suspects.retain(|_| pairs.next().is_some_and(|pair| pair.contains(&true)));
        for &at in &suspects {
            let Order {
                netns, question, ..
            } = &orders[at];
            let port = if draw < EPHEMERAL_REDRAWS {
                0
            } else {
                fastrand::u16(1024..)
            };
            if let Ok(netns) = netns
                && let Ok(Ok(other)) = netns.enter(|| open(question, port))
            {
                opened[at] = Ok(Ok(other));
            }
        }
    }
}

/// The query and its reply, as probes that are not sent. conntrack finds an entry by either
/// direction.
fn both_ways(question: &Question, source: SocketAddr) -> [Probe; 2] {
    [(source, question.target), (question.target, source)].map(|(source, target)| Probe {
        source: Some(source),
        ..Probe::new(
            Question {
                target,
                ..question.clone()
            },
            Outcome::Timeout,
        )
    })
}

/// The socket stays in the network that it is made in. It is bound early, so that its port is
/// known. For port 0, the kernel chooses.
fn open(question: &Question, port: u16) -> io::Result<Opened> {
    let is_ipv4 = question.target.is_ipv4();
    let finder = UdpSocket::bind(if is_ipv4 {
        SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0))
    } else {
        (Ipv6Addr::UNSPECIFIED, 0).into()
    })?;
    finder.connect(question.target)?;
    let own = SocketAddr::new(finder.local_addr()?.ip(), port);
    let mtu = if is_ipv4 {
        rustix::net::sockopt::ip_mtu(&finder)
    } else {
        rustix::net::sockopt::ipv6_mtu(&finder)
    }?;
    if question.protocol == Protocol::Tcp {
        let socket = if is_ipv4 {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        // A closing connection would keep the pod's network alive, and a conntrack entry for
        // minutes.
        setsockopt(
            &socket,
            sockopt::Linger,
            &nix::libc::linger {
                l_onoff: 1,
                l_linger: 0,
            },
        )?;
        socket.bind(own)?;
        return Ok(Opened {
            source: socket.local_addr()?,
            socket: Socket::Tcp(socket),
            mtu,
        });
    }
    // Unconnected, to see a reply from the wrong address; so it has to ask for ICMP errors.
    let socket = UdpSocket::bind(own)?;
    socket.set_nonblocking(true)?;
    if is_ipv4 {
        setsockopt(&socket, sockopt::Ipv4RecvErr, &true)
    } else {
        setsockopt(&socket, sockopt::Ipv6RecvErr, &true)
    }?;
    Ok(Opened {
        source: socket.local_addr()?,
        socket: Socket::Udp(socket),
        mtu,
    })
}

fn not_sent(target: SocketAddr, cause: &dyn Cause) -> Outcome {
    Outcome::NotSent(Unreadable::new(
        format_args!("an answer from {target}"),
        cause,
    ))
}

pub(super) fn outcome_of(error: io::Error, target: SocketAddr) -> Outcome {
    match Errno::from_raw(error.raw_os_error().unwrap_or_default()) {
        Errno::EPERM => Outcome::Forbidden,
        Errno::ECONNREFUSED | Errno::ECONNRESET | Errno::EACCES | Errno::ENOPROTOOPT => {
            Outcome::Refused
        }
        Errno::ENETUNREACH
        | Errno::EHOSTUNREACH
        | Errno::EHOSTDOWN
        | Errno::ENETDOWN
        | Errno::EADDRNOTAVAIL
        | Errno::EAFNOSUPPORT => Outcome::Unreachable,
        Errno::EMSGSIZE => Outcome::TooLarge,
        // A queue has dropped it, so no reply will come. Only a socket that asks for errors is told.
        Errno::ENOBUFS => Outcome::Timeout,
        _ if error.kind() == io::ErrorKind::UnexpectedEof => {
            Outcome::BadReply("the connection closed before the reply was complete".to_owned())
        }
        _ => not_sent(target, &error),
    }
}

async fn probe(
    Order {
        question,
        deadline,
        delay,
        token,
        ..
    }: &Order,
    socket: Opening,
) -> Probe {
    if !delay.is_zero() {
        tokio::time::sleep(*delay).await;
    }
    let started = Instant::now();
    let failed = |error| outcome_of(error, question.target);
    let (mut source, mut bytes) = (None, None);
    let trace = match (token, &socket) {
        (None, _) | (_, Err(_)) => Fact::NotCollected,
        (
            Some(token),
            Ok(Ok(Opened {
                socket: Socket::Tcp(socket),
                ..
            })),
        ) => {
            let started = sequence::start_at(socket, Tokens::first_sequence_number(*token));
            started.map_or_else(
                |error| Fact::unreadable("a TCP probe's packets", error),
                |()| Fact::Read(Trace::default()),
            )
        }
        _ => Fact::Read(Trace::default()),
    };
    let mut asked = Asked::new(question).map(|asked| asked.with_id(*token));
    let outcome = match (socket, &mut asked) {
        (Err(error), _) => Outcome::NotSent(error),
        (Ok(Err(error)), _) => failed(error),
        (_, Err(cause)) => not_sent(question.target, cause),
        (Ok(Ok(opened)), Ok(asked)) => {
            source = Some(opened.source);
            let exchange = async {
                match opened.socket {
                    Socket::Udp(socket) => over_udp(socket, question, asked).await,
                    Socket::Tcp(socket) => {
                        let stream = socket.connect(question.target).await?;
                        // Set only now: a handshake that is lost says nothing about sizes.
                        bytes = (question.hop == Hop::LargePacket).then_some(opened.mtu);
                        over_tcp(stream, question, asked).await
                    }
                }
            };
            tokio::time::timeout(*deadline, exchange)
                .await
                .map_or(Outcome::Timeout, |result| result.unwrap_or_else(failed))
        }
    };
    let (addresses, is_truncated) = asked
        .map(|own| (own.addresses, own.is_truncated))
        .unwrap_or_default();
    Probe {
        source,
        addresses,
        is_truncated,
        bytes,
        trace,
        microseconds: started.elapsed().as_micros() as u64,
        ..Probe::new(question.clone(), outcome)
    }
}

async fn over_udp(
    socket: UdpSocket,
    question: &Question,
    asked: &mut Asked,
) -> io::Result<Outcome> {
    const EMPTY: Outcome = Outcome::Answered {
        code: NOERROR,
        records: 0,
    };
    let socket = tokio::net::UdpSocket::from_std(socket)?;
    let outcome = exchange_datagrams(&socket, question.target, asked).await?;
    if question.hop != Hop::Service || outcome != EMPTY {
        return Ok(outcome);
    }
    asked.switch_family();
    let outcome = exchange_datagrams(&socket, question.target, asked).await?;
    Ok(if outcome == EMPTY {
        Outcome::NoAddress
    } else {
        outcome
    })
}

async fn exchange_datagrams(
    socket: &tokio::net::UdpSocket,
    target: SocketAddr,
    asked: &mut Asked,
) -> io::Result<Outcome> {
    socket.send_to(&asked.bytes(), target).await?;
    let mut reply = vec![0; REPLY_LIMIT + 1];
    loop {
        let (size, from) = socket.recv_from(&mut reply).await?;
        if (from.ip(), from.port()) == (target.ip(), target.port()) {
            return Ok(asked.hear(&reply[..size]));
        } else if asked.is_answered_by(&reply[..size]) {
            return Ok(Outcome::WrongSource(from));
        }
        // A pod can flood its own ports, and the deadline has to get its turn.
        tokio::task::yield_now().await;
    }
}

async fn over_tcp(
    mut stream: TcpStream,
    question: &Question,
    asked: &mut Asked,
) -> io::Result<Outcome> {
    match question.hop {
        Hop::Health if !question.name.is_empty() => {
            return Ok(http::get(stream, question.target, &question.name).await);
        }
        Hop::Api | Hop::Health => return Ok(Outcome::Connected),
        // Exactly one full segment, with its length prefix: a longer write could cross a link
        // unsegmented.
        Hop::LargePacket => {
            asked.pad_to((getsockopt(&stream, sockopt::TcpMaxSeg)? as usize).saturating_sub(2))
        }
        _ => {}
    }
    let query = asked.bytes();
    stream
        .write_all(&[&(query.len() as u16).to_be_bytes()[..], &query].concat())
        .await?;
    let mut reply = vec![0; usize::from(stream.read_u16().await?).min(asked.reply_limit + 1)];
    if reply.len() <= asked.reply_limit {
        stream.read_exact(&mut reply).await?;
    }
    Ok(asked.hear(&reply))
}

#[cfg(test)]
mod tests {
    use hickory_proto::{
        op::Message,
        rr::{RData, Record, RecordType},
    };

    use super::*;

    fn outcome_from_server_with(family: Option<RecordType>) -> Outcome {
        let server = UdpSocket::bind("127.0.0.1:0").unwrap();
        let question = Question::new(
            Hop::Service,
            None,
            server.local_addr().unwrap(),
            Protocol::Udp,
            "kubernetes.test",
        );
        std::thread::spawn(move || {
            let mut bytes = [0; 512];
            server
                .set_read_timeout(Some(Duration::from_secs(5)))
                .unwrap();
            while let Ok((size, client)) = server.recv_from(&mut bytes) {
                let mut reply = Message::from_vec(&bytes[..size]).unwrap().into_response();
                let query = reply.queries[0].clone();
                let data = if family == Some(RecordType::A) {
                    RData::A(Ipv4Addr::LOCALHOST.into())
                } else {
                    RData::AAAA(Ipv6Addr::LOCALHOST.into())
                };
                reply.answers.extend(
                    (family == Some(query.query_type))
                        .then(|| Record::from_rdata(query.name, 5, data)),
                );
                server.send_to(&reply.to_vec().unwrap(), client).unwrap();
            }
        });
        let Socket::Udp(socket) = open(&question, 0).unwrap().socket else {
            unreachable!()
        };
        block_on(over_udp(
            socket,
            &question,
            &mut Asked::new(&question).unwrap(),
        ))
        .unwrap()
        .unwrap()
    }

    /// The source ports of 20 probes, where conntrack knows the packets that `is_tracked` picks by
    /// their source and destination ports.
    fn ports_beside(is_tracked: impl Fn(u16, u16) -> bool) -> Vec<u16> {
        let target = SocketAddr::from((Ipv4Addr::LOCALHOST, 53));
        let order = |_| Order {
            question: Question::new(Hop::Endpoint, None, target, Protocol::Udp, "a.test"),
            netns: Ok(Netns::own()),
            deadline: Duration::ZERO,
            delay: Duration::ZERO,
            token: None,
        };
        let orders: Vec<Order> = (0..20).map(order).collect();
        let mut opened: Vec<Opening> = orders
            .iter()
            .map(|order| Ok(open(&order.question, 0)))
            .collect();
        avoid_old_flows(&orders, &mut opened, |flows| {
            flows
                .iter()
                .map(|flow| is_tracked(flow.source.unwrap().port(), flow.question.target.port()))
                .collect()
        });
        opened
            .into_iter()
            .map(|opened| opened.unwrap().unwrap().source.port())
            .collect()
    }

    #[test]
    fn a_probe_leaves_the_ephemeral_ports_only_if_conntrack_has_them_in_either_direction() {
        fastrand::seed(53);
        let range = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap();
        let first: u16 = range.split_whitespace().next().unwrap().parse().unwrap();
        let taken = first.max(20_000);
        assert!(ports_beside(|_, _| false).iter().all(|&port| port >= first));
        assert!(
            ports_beside(|from, _| from >= taken)
                .iter()
                .all(|&port| port < taken)
        );
        assert!(
            ports_beside(|_, to| to >= taken)
                .iter()
                .all(|&port| port < taken)
        );
        assert_eq!(ports_beside(|_, _| true).len(), 20);
    }

    #[test]
    fn the_clusters_name_needs_an_address_of_either_family() {
        let found = Outcome::Answered {
            code: NOERROR,
            records: 1,
        };
        assert_eq!(outcome_from_server_with(Some(RecordType::A)), found);
        assert_eq!(outcome_from_server_with(Some(RecordType::AAAA)), found);
        assert_eq!(outcome_from_server_with(None), Outcome::NoAddress);
    }

    #[test]
    fn a_query_that_the_senders_queue_drops_is_lost_and_not_unsent() {
        let target = SocketAddr::from((Ipv4Addr::LOCALHOST, 53));
        assert_eq!(outcome_of(Errno::ENOBUFS.into(), target), Outcome::Timeout);
    }
}
