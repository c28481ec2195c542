//! Walks a packet through nftables and both iptables backends.
//!
//! Rules stay text, and are read only when the packet reaches them, so a large ruleset costs little
//! more than its dump. Where a match is not understood the walk goes both ways, and it decides only
//! if every way agrees.

mod guard;
mod iptables;
pub mod iptables_skew;
mod nft;
mod node;
mod packet;
mod ruleset;
#[cfg(test)]
mod tests;
pub mod three_valued;
mod verdict;
mod walk;
mod words;

pub use self::{
    node::Node,
    packet::{End, Packet, Side},
    ruleset::{Hook, Layer, Ruleset},
    verdict::{Hit, Verdict, Walk},
};

/// What a rule does with a packet.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Action<'a> {
    Next,
    Accept,
    Drop,
    Return,
    Jump(&'a str),
    Goto(&'a str),
}

/// One way that a packet can leave a rule. No branch at all means that the rule does not match.
struct Branch<'a> {
    packet: Packet<'a>,
    action: Action<'a>,
    /// Taken only on the guess that a match that is not understood holds.
    guessed: bool,
}

/// A rule being read from left to right.
struct Reading<'a> {
    packet: Packet<'a>,
    guessed: bool,
    branches: Vec<Branch<'a>>,
    changed: bool,
}

impl<'a> Reading<'a> {
    fn new(packet: Packet<'a>) -> Self {
        Self {
            packet,
            guessed: false,
            branches: Vec::new(),
            changed: false,
        }
    }

    /// Whether to read on. `None` is a match that cannot be told.
    fn holds(&mut self, matched: Option<bool>) -> bool {
        match matched {
            Some(true) => {}
            Some(false) if self.changed || !self.branches.is_empty() => self.act(Action::Next),
            Some(false) => {}
            None => {
                self.act(Action::Next);
                self.guessed = true;
            }
        }
        matched != Some(false)
    }

    fn change(&mut self) -> &mut Packet<'a> {
        self.changed = true;
        &mut self.packet
    }

    fn act(&mut self, action: Action<'a>) {
        self.branches.push(Branch {
            packet: self.packet,
            action,
            guessed: self.guessed,
        });
    }

    /// For a target that could do anything, such as a queue.
    fn act_unknowably(&mut self) {
        self.holds(None);
        self.act(Action::Accept);
        self.act(Action::Drop);
    }
}

fn negated(matched: Option<bool>, negate: bool) -> Option<bool> {
    matched.map(|matched| matched != negate)
}
