//! Builds a query, and judges what comes back.

use std::net::IpAddr;

use hickory_proto::{
    op::{Edns, Message, MessageType, Query},
    rr::{Name, RecordType, rdata::opt::EdnsOption},
};
use node53_facts::{Cause, Hop, Outcome, Protocol, Question, RecordKind};

/// A reply to a query for one address is a small fraction of this.
pub const REPLY_LIMIT: usize = 4096;
const EDNS_PADDING: u16 = 12;
const ADDRESSES_KEPT: usize = 4;

pub struct Asked {
    message: Message,
    pub reply_limit: usize,
    is_padded: bool,
    /// The name is not ours, and may have a CNAME or many addresses.
    is_foreign: bool,
    /// Of the reply that was heard.
    pub addresses: Vec<IpAddr>,
    pub is_truncated: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{0} is not a valid name")]
pub struct InvalidName(String);

impl Cause for InvalidName {}

pub fn record_type(kind: RecordKind) -> RecordType {
    match kind {
        RecordKind::A => RecordType::A,
        RecordKind::Aaaa => RecordType::AAAA,
        RecordKind::Cname => RecordType::CNAME,
        RecordKind::Dnskey => RecordType::DNSKEY,
        RecordKind::Ns => RecordType::NS,
        RecordKind::Ptr => RecordType::PTR,
        RecordKind::Srv => RecordType::SRV,
        RecordKind::Txt => RecordType::TXT,
    }
}

impl Asked {
    pub fn new(question: &Question) -> Result<Self, InvalidName> {
        let name = match question.hop {
            Hop::Health => ".".to_owned(),
            Hop::Wildcard | Hop::NodeResolver if question.name != "." => {
                format!("node53-{:08x}.{}.", fastrand::u32(..), question.name)
            }
            _ => format!("{}.", question.name.trim_end_matches('.')),
        };
        let kind = record_type(match question.hop {
            // The API's Service mostly has the family of the DNS Service.
            Hop::Service => RecordKind::of(question.target.ip()),
            _ => question.kind.for_name(&question.name),
        });
        let mut message = Message::query();
        message.metadata.recursion_desired = true;
        message.add_query(Query::query(
            Name::from_ascii(&name).map_err(|_| InvalidName(name.clone()))?,
            kind,
        ));
        let mut edns = Edns::new();
        // The keys are asked for in order to get a truncated answer.
        edns.set_max_payload(if kind == RecordType::DNSKEY {
            512
        } else {
            super::OWN_BUFFER_SIZE
        });
        message.set_edns(edns);
        Ok(Self {
            message,
            reply_limit: match (question.hop, question.protocol) {
                (Hop::Record, Protocol::Tcp) => u16::MAX.into(),
                _ => REPLY_LIMIT,
            },
            is_padded: false,
            is_foreign: matches!(question.hop, Hop::Lookup | Hop::Forwarder | Hop::Record),
            addresses: Vec::new(),
            is_truncated: false,
        })
    }

    pub fn with_id(mut self, id: Option<u16>) -> Self {
        self.message.metadata.id = id.unwrap_or(self.message.metadata.id);
        self
    }

    pub fn switch_family(&mut self) {
        for query in &mut self.message.queries {
            query.query_type = if query.query_type == RecordType::A {
                RecordType::AAAA
            } else {
                RecordType::A
            };
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.message.to_vec().unwrap_or_default()
    }

    pub fn pad_to(&mut self, size: usize) {
        // The option's own header takes four bytes.
        let padding = vec![0; size.saturating_sub(self.bytes().len() + 4)];
        self.message.edns.iter_mut().for_each(|edns| {
            edns.options_mut()
                .insert(EdnsOption::Unknown(EDNS_PADDING, padding.clone()))
        });
        self.is_padded = true;
    }

    /// Whether these bytes answer this query, and are not some other packet that reached the same
    /// port.
    pub fn is_answered_by(&self, reply: &[u8]) -> bool {
        !matches!(self.judge(reply), Outcome::BadReply(_))
    }

    /// Judges the reply, and keeps what it tells.
    pub fn hear(&mut self, reply: &[u8]) -> Outcome {
        let outcome = self.judge(reply);
        if outcome.arrived()
            && let Ok(reply) = Message::from_vec(reply)
        {
            let addresses = reply
                .answers
                .iter()
                .filter_map(|record| record.data.ip_addr());
            self.addresses = addresses.take(ADDRESSES_KEPT).collect();
            self.is_truncated = reply.metadata.truncation;
        }
        outcome
    }

    fn judge(&self, reply: &[u8]) -> Outcome {
        let bad = |flaw: &str| Outcome::BadReply(flaw.to_owned());
        if reply.len() > self.reply_limit {
            return bad("oversized, at more than 4096 bytes");
        }
        let Ok(reply) = Message::from_vec(reply) else {
            return bad("malformed or cut short");
        };
        let code = u16::from(reply.metadata.response_code);
        if reply.metadata.message_type != MessageType::Response {
            bad("malformed: it is a query")
        } else if reply.metadata.id != self.message.metadata.id {
            bad("mismatched: it has another id")
        // A server that refuses, or reads only the start of a padded query, may leave the question
        // out.
        } else if reply.queries != self.message.queries
            && !(reply.queries.is_empty() && (code != 0 || self.is_padded))
        {
            bad("mismatched: it answers another question")
        } else if self.is_foreign {
            let wanted = reply
                .answers
                .iter()
                .filter(|record| record.record_type() != RecordType::CNAME);
            Outcome::Answered {
                code,
                records: wanted.count().max(reply.metadata.truncation.into()),
            }
        // The root's name servers may not fit a small buffer; one address always does.
        } else if reply.metadata.truncation
            && self
                .message
                .queries
                .iter()
                .all(|query| query.query_type == RecordType::A)
        {
            bad("truncated")
        } else {
            Outcome::Answered {
                code,
                records: reply.answers.len(),
            }
        }
    }
}

#[cfg(test)]
mod tests {

    use proptest::prelude::*;

    use super::*;

    fn asked() -> Asked {
        let target = "127.0.0.1:53".parse().unwrap();
        Asked::new(&Question::new(
            Hop::Service,
            None,
            target,
            Protocol::Udp,
            "a.test",
        ))
        .unwrap()
    }

    #[test]
    fn each_flaw_of_a_reply_is_named() {
        let asked = asked();
        let judged = |change: fn(&mut Vec<u8>)| {
            let mut reply = asked.bytes();
            reply[2] |= 0x80;
            change(&mut reply);
            asked.judge(&reply).to_string()
        };
        assert_eq!(judged(|_| ()), "NOERROR");
        assert_eq!(judged(|reply| reply[3] |= 2), "SERVFAIL");
        assert_eq!(judged(|reply| reply[2] |= 2), "bad reply: truncated");
        assert_eq!(
            judged(|reply| reply[2] &= 0x7f),
            "bad reply: malformed: it is a query"
        );
        assert_eq!(
            judged(|reply| reply.truncate(15)),
            "bad reply: malformed or cut short"
        );
        assert_eq!(
            judged(|reply| reply[0] ^= 1),
            "bad reply: mismatched: it has another id"
        );
        assert_eq!(
            judged(|reply| reply[13] = b'b'),
            "bad reply: mismatched: it answers another question"
        );
        assert!(judged(|reply| reply.resize(5000, 0)).contains("oversized"));
    }

    #[test]
    fn a_padded_query_has_the_size_asked_for() {
        let mut asked = asked();
        asked.pad_to(1422);
        assert_eq!(asked.bytes().len(), 1422);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(500))]
        #[test]
        fn noise_is_never_an_answer(noise in proptest::collection::vec(any::<u8>(), 0..80)) {
            prop_assert!(matches!(asked().judge(&noise), Outcome::BadReply(_)));
        }
    }
}
