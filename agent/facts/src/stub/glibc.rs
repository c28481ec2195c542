//! glibc's `getaddrinfo`: one server after the other, and on through the search list after most
//! errors.

use std::time::Duration;

use super::{Pending, Query, Reply, Resolution, Session, can_be_sent, dots, found, under};
use crate::facts::{NOERROR, NOTIMP, NXDOMAIN, Outcome, Protocol, REFUSED, SERVFAIL};

/// glibc sets no deadline over TCP, and the kernel gives up on a handshake after this long.
const TCP_PATIENCE: Duration = Duration::from_secs(127);

/// How the queries for one name ended.
enum Ending {
    /// Some record came, if only a CNAME.
    Final(Resolution),
    NoSuchName,
    NoRecord,
    ServerFailure,
    Silence,
    /// Every server's port is closed.
    NoServer,
    Unrecoverable,
}

impl Ending {
    fn resolution(self) -> Resolution {
        match self {
            Self::Final(resolution) => resolution,
            Self::NoSuchName | Self::NoRecord | Self::Unrecoverable => Resolution::NotFound,
            Self::ServerFailure | Self::Silence | Self::NoServer => Resolution::TryAgain,
        }
    }
}

struct Resolver<'s, 'a> {
    session: &'s mut Session<'a>,
    /// It turns these on for good when one of two replies goes missing.
    one_at_a_time: bool,
    reopens: bool,
    /// Of the last reply that came first, for the name in hand.
    last_code: Option<u16>,
    was_silent: bool,
}

/// What glibc makes of `name`, or the queries whose replies it still needs.
pub fn look_up(session: &mut Session, name: &str) -> Result<Resolution, Pending> {
    let config = session.config;
    let (one_at_a_time, reopens) = (config.one_at_a_time, config.reopens);
    let mut resolver = Resolver {
        session,
        one_at_a_time,
        reopens,
        last_code: None,
        was_silent: false,
    };
    if let Some(absolute) = name.strip_suffix('.') {
        return Ok(resolver.query(absolute)?.resolution());
    }
    let mut as_it_is = None;
    if dots(name) >= config.ndots {
        match resolver.query(name)? {
            Ending::Final(resolution) => return Ok(resolution),
            other => as_it_is = Some(other),
        }
    }
    let (mut had_no_record, mut had_failure, mut searched_root, mut last) =
        (false, false, false, Ending::NoSuchName);
    for domain in &config.search {
        let domain = domain.strip_prefix('.').unwrap_or(domain);
        searched_root |= domain.is_empty();
        last = resolver.query(&under(name, domain))?;
        match last {
            Ending::Final(_) | Ending::NoServer => return Ok(last.resolution()),
            Ending::NoSuchName => {}
            Ending::NoRecord => had_no_record = true,
            Ending::ServerFailure => had_failure = true,
            Ending::Silence | Ending::Unrecoverable => break,
        }
    }
    let is_forbidden = config.no_tld_query && dots(name) == 0 && !config.search.is_empty();
    if as_it_is.is_none() && !searched_root && !is_forbidden {
        last = resolver.query(name)?;
    }
    Ok(match (last, as_it_is) {
        (Ending::Final(resolution), _) => resolution,
        (_, Some(first)) => first.resolution(),
        _ if had_no_record => Resolution::NotFound,
        _ if had_failure => Resolution::TryAgain,
        (last, None) => last.resolution(),
    })
}

/// Whether the reply ends the search for a server.
fn is_accepted(reply: &Reply) -> bool {
    reply
        .code()
        .is_some_and(|code| ![SERVFAIL, NOTIMP, REFUSED].contains(&code))
        && !reply.is_referral
}

fn ending(name: &str, replies: &[Reply]) -> Ending {
    if replies.iter().any(Reply::has_records) {
        return Ending::Final(found(name, replies).unwrap_or(Resolution::NotFound));
    }
    match replies
        .iter()
        .filter_map(Reply::code)
        .find(|&code| code != NOERROR)
    {
        None => Ending::NoRecord,
        Some(NXDOMAIN) => Ending::NoSuchName,
        Some(SERVFAIL) if replies[0].code() == Some(SERVFAIL) => Ending::ServerFailure,
        Some(SERVFAIL) => Ending::Silence,
        Some(_) => Ending::Unrecoverable,
    }
}

impl Resolver<'_, '_> {
    fn query(&mut self, name: &str) -> Result<Ending, Pending> {
        if !can_be_sent(name) {
            return Ok(Ending::Unrecoverable);
        }
        let config = self.session.config;
        let mut protocol = config.protocol;
        (self.last_code, self.was_silent) = (None, false);
        let mut is_closed = true;
        for _ in 0..config.attempts {
            for (index, &server) in config.nameservers.iter().enumerate() {
                if protocol == Protocol::Udp {
                    let replies =
                        self.over_udp(&self.session.queries(name, server, protocol), index)?;
                    if replies.iter().any(|reply| reply.is_truncated) {
                        protocol = Protocol::Tcp;
                    } else if !replies.is_empty() {
                        return Ok(ending(name, &replies));
                    }
                    is_closed = self.last_code.is_none() && !self.was_silent;
                }
                if protocol == Protocol::Tcp {
                    let replies = self
                        .session
                        .ask(&self.session.queries(name, server, protocol), TCP_PATIENCE)?;
                    if replies.iter().all(|reply| reply.code().is_some()) {
                        return Ok(ending(name, &replies));
                    }
                    is_closed = replies[0].outcome == Outcome::Refused;
                }
            }
            if protocol == Protocol::Tcp {
                break;
            }
        }
        Ok(match self.last_code {
            _ if is_closed => Ending::NoServer,
            Some(SERVFAIL) => Ending::ServerFailure,
            _ => Ending::Silence,
        })
    }

    /// The replies that it takes from this server; none sends it on to the next.
    fn over_udp(&mut self, queries: &[Query], index: usize) -> Result<Vec<Reply>, Pending> {
        let config = self.session.config;
        let shares = if index == 0 {
            1
        } else {
            config.nameservers.len() as u64
        };
        let patience = Duration::from_secs(((config.timeout.as_secs() << index) / shares).max(1));
        loop {
            let mut replies = self.send(queries, patience)?;
            self.last_code = replies.iter().find_map(Reply::code).or(self.last_code);
            let timed_out = replies
                .iter()
                .any(|reply| reply.code().is_none() && !reply.was_turned_away());
            let first_is_accepted = replies
                .iter()
                .find(|reply| reply.code().is_some())
                .is_some_and(is_accepted);
            self.was_silent |= timed_out;
            replies.retain(is_accepted);
            if !timed_out
                || !first_is_accepted
                || self.reopens
                || replies.iter().any(|reply| reply.is_truncated)
            {
                return Ok(replies);
            }
            (self.reopens, self.one_at_a_time) = (self.one_at_a_time, true);
        }
    }

    fn send(&mut self, queries: &[Query], patience: Duration) -> Result<Vec<Reply>, Pending> {
        if !self.one_at_a_time {
            return self.session.ask(queries, patience);
        }
        let mut replies = self.session.ask(&queries[..1], patience)?;
        if is_accepted(&replies[0]) && !replies[0].is_truncated {
            replies.extend(self.session.ask(&queries[1..], patience)?);
        }
        Ok(replies)
    }
}
