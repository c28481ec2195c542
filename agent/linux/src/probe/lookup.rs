//! Sends the queries that a pod's resolver libraries would, without waiting out their timeouts.

use std::{
    collections::HashSet,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::pin,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use hickory_proto::{
    op::{self, Edns, Message, MessageType},
    rr::{Name, RData},
};
use node53_facts::{
    NOERROR, Outcome, Protocol,
    stub::{Pending, Query, Reply, Transcript},
    text::clip,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    time::{Instant, timeout, timeout_at},
};

use super::{message::record_type, send::outcome_of};

/// After this long without a reply, every query that could follow is sent at once.
pub const HESITATION: Duration = Duration::from_millis(300);
/// CoreDNS takes 2 s to turn from a dead upstream to the next.
pub const PATIENCE: Duration = Duration::from_millis(2500);
pub const TIME_LIMIT: Duration = Duration::from_millis(3200);
const SECOND_TRY: Duration = Duration::from_secs(1);
/// For the replies of the servers that lost a race.
const STRAGGLERS: Duration = Duration::from_millis(30);
const QUERY_LIMIT: usize = 200;
const RECORD_LIMIT: usize = 48;
const RECORD_BYTES: usize = 300;

/// Asks, from the calling thread's network, until `pending` wants nothing more or a limit is
/// reached.
pub async fn transcribe(
    pending: impl Fn(&Transcript) -> Pending,
    mut possible: Vec<Query>,
) -> Transcript {
    let (mut transcript, mut asked, mut in_flight) = (
        Transcript::default(),
        HashSet::new(),
        FuturesUnordered::new(),
    );
    let (end, mut is_hesitating) = (Instant::now() + TIME_LIMIT, false);
    loop {
        let mut wanted = pending(&transcript);
        let is_done = wanted.is_empty();
        if is_hesitating && !is_done {
            wanted.append(&mut possible);
        }
        for query in wanted {
            // A query that is given too little time would pass for lost.
            if asked.len() < QUERY_LIMIT
                && Instant::now() + SECOND_TRY / 2 < end
                && asked.insert(query.clone())
            {
                in_flight.push(tries(query, end));
            }
        }
        match timeout(
            if is_done { STRAGGLERS } else { HESITATION },
            in_flight.next(),
        )
        .await
        {
            Ok(Some((query, replies))) => {
                if replies.iter().any(|reply| reply.is_truncated) {
                    possible.push(Query {
                        protocol: Protocol::Tcp,
                        ..query.clone()
                    });
                }
                transcript.record(query, replies)
            }
            Err(_) if !is_done => is_hesitating = true,
            _ => return transcript,
        }
    }
}

/// A second try tells one lost packet from a server that is silent.
async fn tries(query: Query, end: Instant) -> (Query, Vec<Reply>) {
    let deadline = end.min(Instant::now() + PATIENCE);
    let replies = {
        let mut first = pin!(ask(&query, deadline));
        match timeout(SECOND_TRY, &mut first).await {
            Ok(reply) => vec![reply],
            Err(_) => {
                let mut second = pin!(ask(&query, deadline));
                tokio::select! {
                    biased;
                    reply = &mut first => if reply.code().is_some() { vec![reply] } else { vec![reply, second.await] },
                    again = &mut second => vec![first.await, again],
                }
            }
        }
    };
    (query, replies)
}

async fn ask(query: &Query, deadline: Instant) -> Reply {
    let (started, server) = (Instant::now(), SocketAddr::new(query.server, 53));
    let exchange = async {
        let message = message_of(query)?;
        match query.protocol {
            Protocol::Udp => over_udp(server, &message).await,
            Protocol::Tcp => over_tcp(server, &message).await,
        }
    };
    let reply = match timeout_at(deadline, exchange).await {
        Ok(result) => result.unwrap_or_else(|error| Reply::of(outcome_of(error, server))),
        Err(_) => Reply::of(Outcome::Timeout),
    };
    Reply {
        time: started.elapsed(),
        ..reply
    }
}

fn message_of(query: &Query) -> io::Result<Vec<u8>> {
    let name =
        Name::from_labels(query.name.split('.').map(str::as_bytes)).map_err(io::Error::other)?;
    let mut message = Message::query();
    message.metadata.recursion_desired = true;
    message.add_query(op::Query::query(name, record_type(query.kind)));
    if query.edns {
        let mut edns = Edns::new();
        edns.set_max_payload(1232);
        message.set_edns(edns);
    }
    message.to_vec().map_err(io::Error::other)
}

/// Connected, as a resolver's socket is: a reply from another address never arrives.
async fn over_udp(server: SocketAddr, query: &[u8]) -> io::Result<Reply> {
    let any = if server.is_ipv4() {
        IpAddr::from(Ipv4Addr::UNSPECIFIED)
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    let mut bytes = vec![0; 4096];
    loop {
        let size = socket.recv(&mut bytes).await?;
        if bytes[..size].starts_with(&query[..2]) {
            return Ok(Reply {
                is_mismatched: asks_otherwise(query, &bytes[..size]),
                ..read_reply(&bytes[..size])
            });
        }
        // A pod can flood its own ports, and the deadline has to get its turn.
        tokio::task::yield_now().await;
    }
}

/// A reply with no question at all is how some servers give an error.
fn asks_otherwise(query: &[u8], reply: &[u8]) -> bool {
    let questions = |bytes| {
        Message::from_vec(bytes)
            .ok()
            .map(|own| own.queries)
            .filter(|own| !own.is_empty())
    };
    questions(query)
        .zip(questions(reply))
        .is_some_and(|(asked, answered)| asked != answered)
}

async fn over_tcp(server: SocketAddr, query: &[u8]) -> io::Result<Reply> {
    let mut stream = TcpStream::connect(server).await?;
    // A closing connection would keep the pod's network alive.
    socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
    stream
        .write_all(&[&(query.len() as u16).to_be_bytes()[..], query].concat())
        .await?;
    let mut bytes = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut bytes).await?;
    Ok(read_reply(&bytes))
}

pub fn read_reply(bytes: &[u8]) -> Reply {
    let message = match (Message::from_vec(bytes), bytes) {
        (Ok(message), _) if message.metadata.message_type == MessageType::Response => message,
        // Some servers cut a reply in the middle of a record.
        (Err(_), [_, _, flags, code, ..]) if flags & 2 != 0 => {
            return Reply {
                is_truncated: true,
                ..Reply::of(Outcome::Answered {
                    code: (code & 15).into(),
                    records: 0,
                })
            };
        }
        _ => return Reply::of(Outcome::BadReply("malformed or cut short".to_owned())),
    };
    let (header, code) = (&message.metadata, u16::from(message.metadata.response_code));
    let mut reply = Reply::of(Outcome::Answered {
        code,
        records: message.answers.len(),
    });
    let asked = message
        .queries
        .first()
        .map(|query| query.query_type)
        .filter(|kind| !kind.is_ip_addr());
    for record in &message.answers {
        match &record.data {
            RData::A(address) if code == NOERROR => reply.addresses.push(address.0.into()),
            RData::AAAA(address) if code == NOERROR => reply.addresses.push(address.0.into()),
            _ if Some(record.record_type()) == asked => reply
                .records
                .push(clip(&record.data.to_string(), RECORD_BYTES)),
            RData::CNAME(target) => {
                reply.alias = Some(target.0.to_ascii().trim_end_matches('.').to_owned())
            }
            _ => {}
        }
    }
    reply.addresses.truncate(RECORD_LIMIT);
    reply.records.truncate(RECORD_LIMIT);
    let is_empty =
        message.answers.is_empty() && message.additionals.is_empty() && message.edns.is_none();
    reply.is_referral =
        code == NOERROR && is_empty && !header.authoritative && !header.recursion_available;
    reply.is_truncated = header.truncation;
    reply
}
