//! musl's `getaddrinfo`: all servers at once, and on through the search list only after NXDOMAIN.

use std::time::Duration;

use super::{Library, Pending, Query, Reply, Resolution, Session, can_be_sent, dots, found, under};
use crate::facts::{NOERROR, NXDOMAIN, Protocol};

/// What musl makes of `name`, or the queries whose replies it still needs.
pub fn look_up(session: &mut Session, name: &str) -> Result<Resolution, Pending> {
    let config = session.config;
    let bare = name.trim_end_matches('.');
    let is_searched = bare == name && dots(name) < config.ndots;
    let domains = config
        .search
        .iter()
        .filter(|domain| is_searched && bare.len() + domain.len() < 255);
    for domain in domains {
        // Before 1.2.4, `search .` makes a malformed query, which gets no answer that musl would
        // take.
        if domain == "." && session.library == Library::OldMusl {
            session.elapsed += config.timeout;
            return Ok(Resolution::TryAgain);
        }
        let candidate = if domain == "." {
            format!("{bare}.")
        } else {
            under(bare, domain)
        };
        let resolution = match can_be_sent(&candidate) {
            true => query(session, &candidate)?,
            false => (session.library == Library::OldMusl).then_some(Resolution::NotFound),
        };
        if let Some(resolution) = resolution {
            return Ok(resolution);
        }
    }
    Ok(query(session, bare)?.unwrap_or(Resolution::NotFound))
}

fn is_accepted(reply: &Reply) -> bool {
    matches!(reply.code(), Some(NOERROR | NXDOMAIN))
}

/// `None` lets the search go on.
fn query(session: &mut Session, name: &str) -> Result<Option<Resolution>, Pending> {
    let config = session.config;
    let by_server: Vec<Vec<Query>> = config
        .nameservers
        .iter()
        .map(|&server| session.queries(name, server, Protocol::Udp))
        .collect();
    let (mut answers, mut pending, mut longest) = (Vec::new(), Pending::new(), Duration::ZERO);
    for kind in 0..by_server[0].len() {
        match race(
            session,
            &by_server
                .iter()
                .map(|queries| queries[kind].clone())
                .collect::<Vec<_>>(),
        ) {
            Ok(answer) => answers.push(answer),
            Err(queries) => pending.extend(queries),
        }
    }
    if !pending.is_empty() {
        return Err(pending);
    }
    for answer in &answers {
        longest = longest.max(answer.as_ref().map_or(config.timeout, |reply| reply.time));
    }
    session.elapsed += longest;
    for answer in &answers {
        match answer.as_ref().and_then(Reply::code) {
            Some(NOERROR) => {}
            Some(NXDOMAIN) => return Ok(None),
            _ => return Ok(Some(Resolution::TryAgain)),
        }
    }
    Ok(Some(
        found(name, answers.iter().flatten()).unwrap_or(Resolution::NotFound),
    ))
}

/// The first acceptable reply to one question, with the time since the first try. It ignores every
/// other.
fn race(session: &mut Session, queries: &[Query]) -> Result<Option<Reply>, Pending> {
    let config = session.config;
    let interval = config.timeout / config.attempts.max(1) as u32;
    for attempt in (0..config.attempts as u32).filter(|_| !config.timeout.is_zero()) {
        let waited = interval * attempt;
        let replies: Vec<Option<Reply>> = queries
            .iter()
            .map(|query| session.try_ask(query, config.timeout - waited))
            .collect();
        let known = queries
            .iter()
            .zip(&replies)
            .filter_map(|(query, reply)| Some((query, reply.as_ref()?)));
        match known
            .filter(|(_, reply)| is_accepted(reply))
            .min_by_key(|(_, reply)| reply.time)
        {
            Some((query, reply)) if reply.is_truncated && session.library == Library::Musl => {
                let again = Query {
                    protocol: Protocol::Tcp,
                    ..query.clone()
                };
                let reply = session
                    .try_ask(&again, config.timeout - waited)
                    .ok_or_else(|| vec![again])?;
                return Ok(Some(Reply {
                    time: waited + reply.time,
                    ..reply
                })
                .filter(is_accepted));
            }
            Some((_, reply)) => {
                return Ok(Some(Reply {
                    time: waited + reply.time,
                    ..reply.clone()
                }));
            }
            None if replies.contains(&None) => return Err(queries.to_vec()),
            None => {}
        }
    }
    Ok(None)
}
