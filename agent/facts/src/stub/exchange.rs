//! Queries, their replies, and a library's way through them.

use std::{collections::HashMap, fmt, net::IpAddr, time::Duration};

use super::{Config, Library, Pending};
use crate::facts::{NOERROR, Outcome, Protocol, RecordKind};

/// One DNS question that a resolver library sends to one nameserver.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    /// Without the final dot.
    pub name: String,
    pub kind: RecordKind,
    pub server: IpAddr,
    pub protocol: Protocol,
    pub edns: bool,
}

/// What came of one query, with the details that a resolver library acts on.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub outcome: Outcome,
    pub addresses: Vec<IpAddr>,
    /// Those of the type that was asked for, if that is no address, as a zone file has them.
    pub records: Vec<String>,
    /// Where its last CNAME leads.
    pub alias: Option<String>,
    pub is_truncated: bool,
    /// It is empty, and from a server that neither has the zone nor recurses.
    pub is_referral: bool,
    /// Its question is not the one that was asked.
    pub is_mismatched: bool,
    pub time: Duration,
}

impl Reply {
    pub fn of(outcome: Outcome) -> Self {
        Self {
            outcome,
            addresses: Vec::new(),
            records: Vec::new(),
            alias: None,
            is_truncated: false,
            is_referral: false,
            is_mismatched: false,
            time: Duration::ZERO,
        }
    }

    /// `None` if no server answered.
    pub fn code(&self) -> Option<u16> {
        match self.outcome {
            Outcome::Answered { code, .. } => Some(code),
            _ => None,
        }
    }

    /// A CNAME counts.
    pub fn has_records(&self) -> bool {
        matches!(
            self.outcome,
            Outcome::Answered {
                code: NOERROR,
                records: 1..
            }
        )
    }

    /// The sender learns at once that nothing will come.
    pub fn was_turned_away(&self) -> bool {
        matches!(
            self.outcome,
            Outcome::Refused | Outcome::Unreachable | Outcome::Forbidden
        )
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let alias = self
            .alias
            .as_ref()
            .map_or(String::new(), |alias| format!("CNAME {alias}, "));
        match self.code() {
            None if self.is_mismatched => f.write_str("a reply for another name, discarded"),
            _ if self.is_truncated => f.write_str("truncated"),
            Some(NOERROR) if !self.records.is_empty() => {
                f.write_str(&crate::text::list(&self.records))
            }
            Some(NOERROR) if self.addresses.is_empty() => write!(f, "{alias}NOERROR, no record"),
            Some(NOERROR) => write!(f, "{alias}{}", crate::text::list(&self.addresses)),
            _ => write!(f, "{alias}{}", self.outcome),
        }
    }
}

/// For each query, the reply to each try. The last one stands for any further try.
#[derive(Clone, Default)]
pub struct Transcript(HashMap<Query, Vec<Reply>>);

impl Transcript {
    pub fn record(&mut self, query: Query, tries: Vec<Reply>) {
        self.0.insert(query, tries);
    }

    pub fn has_timeout(&self) -> bool {
        self.0
            .values()
            .flatten()
            .any(|reply| reply.outcome == Outcome::Timeout)
    }

    pub fn reply(&self, query: &Query, attempt: usize) -> Option<&Reply> {
        let tries = self.0.get(query)?;
        tries.get(attempt).or(tries.last())
    }
}

/// One lookup in progress.
pub(super) struct Session<'a> {
    pub library: Library,
    pub config: &'a Config,
    transcript: &'a Transcript,
    pub sent: Vec<(Query, Reply)>,
    pub elapsed: Duration,
}

impl<'a> Session<'a> {
    pub fn new(library: Library, config: &'a Config, transcript: &'a Transcript) -> Self {
        Self {
            library,
            config,
            transcript,
            sent: Vec::new(),
            elapsed: Duration::ZERO,
        }
    }

    /// A first.
    pub fn queries(&self, name: &str, server: IpAddr, protocol: Protocol) -> Vec<Query> {
        let kinds = if self.config.no_aaaa {
            &[RecordKind::A][..]
        } else {
            &[RecordKind::A, RecordKind::Aaaa]
        };
        kinds
            .iter()
            .map(|&kind| Query {
                name: name.to_owned(),
                kind,
                server,
                protocol,
                edns: self.config.edns,
            })
            .collect()
    }

    /// Sends the query if its reply is known. One that comes after `patience` is none.
    pub fn try_ask(&mut self, query: &Query, patience: Duration) -> Option<Reply> {
        let attempt = self.sent.iter().filter(|(sent, _)| sent == query).count();
        let mut reply = self.transcript.reply(query, attempt)?.clone();
        // musl goes by the id alone.
        let is_mismatched =
            reply.is_mismatched && query.protocol == Protocol::Udp && !self.library.is_musl();
        if reply.outcome == Outcome::Timeout || reply.time > patience || is_mismatched {
            reply = Reply {
                time: patience,
                is_mismatched,
                ..Reply::of(Outcome::Timeout)
            };
        }
        self.sent.push((query.clone(), reply.clone()));
        Some(reply)
    }

    /// Sends them together, and waits for the last.
    pub fn ask(&mut self, queries: &[Query], patience: Duration) -> Result<Vec<Reply>, Pending> {
        let replies: Option<Vec<Reply>> = queries
            .iter()
            .map(|query| self.try_ask(query, patience))
            .collect();
        let replies = replies.ok_or_else(|| queries.to_vec())?;
        self.elapsed += replies
            .iter()
            .map(|reply| reply.time)
            .max()
            .unwrap_or_default();
        Ok(replies)
    }
}
