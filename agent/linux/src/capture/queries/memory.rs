//! Which outside names have ever been answered. A domain whose own servers are down is no fault of
//! the cluster's.
//!
//! It keeps a few bits for each, at a place that a secret of this process chooses, and no name.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use node53_facts::Names;

use super::{WAIT, message::Question};

const BITS: usize = 1 << 17;
const STREAKS: usize = 1 << 14;
/// A name that has failed more often in a row has stopped resolving.
const FAILURES_BELIEVED: u8 = 2;

/// Stands for a question.
#[derive(Clone, Copy)]
pub struct Digest {
    /// The name with its type.
    question: u32,
    name: u32,
    domain: u32,
}

#[derive(Default)]
pub struct NameMemory {
    hasher: RandomState,
    answered_names: Bits,
    answered_domains: Bits,
    failed_names: Bits,
    streaks: Vec<Streak>,
}

#[derive(Clone, Copy, Default)]
struct Streak {
    failures: u8,
    /// The second in which the last answered query was sent. It wraps.
    answered_at: u8,
}

fn second(microseconds: i64) -> u8 {
    (microseconds / 1_000_000) as u8
}

#[derive(Default)]
struct Bits {
    words: Vec<u64>,
    ones: usize,
}

impl Bits {
    fn has(&self, hash: u32) -> bool {
        self.words
            .get(hash as usize % BITS / 64)
            .is_some_and(|word| word >> (hash % 64) & 1 == 1)
    }

    /// A set that is an eighth full starts again, since it would soon say yes to everything.
    fn set(&mut self, hash: u32) {
        if self.has(hash) {
            return;
        }
        if self.words.is_empty() || self.ones == BITS / 8 {
            *self = Self {
                words: vec![0; BITS / 64],
                ones: 0,
            };
        }
        self.words[hash as usize % BITS / 64] |= 1 << (hash % 64);
        self.ones += 1;
    }
}

impl NameMemory {
    pub(super) fn digest(&self, question: &Question) -> Digest {
        let hash = |bytes: &[u8]| self.hasher.hash_one(bytes) as u32;
        Digest {
            question: hash(question.name_and_type()),
            name: hash(question.name()),
            domain: hash(question.domain()),
        }
    }

    fn streak(&mut self, digest: Digest) -> &mut Streak {
        self.streaks.resize(STREAKS, Streak::default());
        &mut self.streaks[digest.name as usize % STREAKS]
    }

    pub(super) fn answered(&mut self, digest: Digest, sent_at: i64) -> Names {
        *self.streak(digest) = Streak {
            failures: 0,
            answered_at: second(sent_at),
        };
        self.answered_names.set(digest.question);
        self.answered_names.set(digest.name);
        self.answered_domains.set(digest.domain);
        Names::Outside
    }

    /// An answer of any type shows that the name's own servers are up. A new name in a domain that
    /// answers gets the benefit of the doubt once on each hop, since one lookup fails on both.
    pub(super) fn failed(&mut self, digest: Digest, sent_at: i64, is_upstream: bool) -> Names {
        if self.answered_names.has(digest.name) {
            // A loss is known only after the answers to later queries.
            let streak = self.streak(digest);
            let was_answered_since =
                streak.answered_at.wrapping_sub(second(sent_at)) <= WAIT.as_secs() as u8 + 1;
            streak.failures = streak.failures.saturating_add((!was_answered_since).into());
            return if streak.failures > FAILURES_BELIEVED {
                Names::NeverAnswered
            } else {
                Names::Outside
            };
        }
        let on_hop = digest.question ^ u32::from(is_upstream);
        let is_new_in_good_domain =
            self.answered_domains.has(digest.domain) && !self.failed_names.has(on_hop);
        self.failed_names.set(on_hop);
        if is_new_in_good_domain {
            Names::Outside
        } else {
            Names::NeverAnswered
        }
    }

    /// A server without an upstream refuses every name and type that it lacks.
    pub(super) fn refused(&self, digest: Digest) -> Names {
        if self.answered_names.has(digest.question) {
            Names::Outside
        } else {
            Names::NeverAnswered
        }
    }
}
