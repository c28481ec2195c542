//! Go's own resolver: A and AAAA each by itself, and on through the search list after any error.

use std::time::Duration;

use super::{Pending, Query, Reply, Resolution, Session, can_be_sent, dots, found, under};
use crate::facts::{NOERROR, NXDOMAIN, Protocol};

/// What Go's resolver makes of `name`, or the queries whose replies it still needs.
pub fn look_up(session: &mut Session, name: &str) -> Result<Resolution, Pending> {
    let (config, bare) = (session.config, name.trim_end_matches('.'));
    let domains = config
        .search
        .iter()
        .filter(|domain| bare == name && *domain != ".");
    let mut names: Vec<String> = domains
        .map(|domain| under(bare, domain))
        .filter(|name| can_be_sent(name))
        .collect();
    names.insert(
        if dots(name) >= config.ndots {
            0
        } else {
            names.len()
        },
        bare.to_owned(),
    );
    // The error that it reports is the one for the name as it was given.
    let mut failure = Resolution::NotFound;
    for candidate in &names {
        let replies = query(session, candidate)?;
        if let Some(resolution) = found(candidate, replies.iter().flatten()) {
            return Ok(resolution);
        } else if candidate == bare && replies.contains(&None) {
            failure = Resolution::TryAgain;
        }
    }
    Ok(failure)
}

fn query(session: &mut Session, name: &str) -> Result<Vec<Option<Reply>>, Pending> {
    let (config, started) = (session.config, session.elapsed);
    let (mut replies, mut pending, mut ended) = (Vec::new(), Pending::new(), Duration::ZERO);
    for first in session.queries(name, config.nameservers[0], config.protocol) {
        if !config.one_at_a_time {
            session.elapsed = started;
        }
        match of_any_server(session, &first) {
            Ok(reply) => replies.push(reply),
            Err(queries) => pending.extend(queries),
        }
        ended = ended.max(session.elapsed);
    }
    session.elapsed = ended;
    if pending.is_empty() {
        Ok(replies)
    } else {
        Err(pending)
    }
}

fn of_any_server(session: &mut Session, first: &Query) -> Result<Option<Reply>, Pending> {
    let config = session.config;
    for &server in config
        .nameservers
        .iter()
        .cycle()
        .take(config.attempts * config.nameservers.len())
    {
        let mut reply = session
            .ask(
                &[Query {
                    server,
                    ..first.clone()
                }],
                config.timeout,
            )?
            .remove(0);
        if reply.is_truncated && first.protocol == Protocol::Udp {
            reply = session
                .ask(
                    &[Query {
                        server,
                        protocol: Protocol::Tcp,
                        ..first.clone()
                    }],
                    config.timeout,
                )?
                .remove(0);
        }
        if matches!(reply.code(), Some(NOERROR | NXDOMAIN)) && !reply.is_referral {
            return Ok(Some(reply));
        }
    }
    Ok(None)
}
