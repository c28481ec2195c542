//! The result of a walk, and the rules behind it.

use node53_facts::{Backend, Dump, RulePlace};

use super::{Hook, Packet};

/// A rule, or a chain's policy, that a packet met.
#[derive(Clone, Debug)]
pub struct Hit<'a> {
    pub dump: &'a Dump,
    pub family: &'a str,
    pub table: &'a str,
    pub chain: &'a str,
    /// Counted from 1; `None` for the policy.
    pub rule: Option<(usize, &'a str)>,
    pub hook: Hook,
    pub packet: Packet<'a>,
    pub(super) guessed: bool,
    /// For a rule that drops or translates: the jumps that led to it, each with the packet as it
    /// was there.
    pub(super) jumps: Vec<(&'a str, Packet<'a>)>,
}

impl<'a> Hit<'a> {
    /// The jumps that led to it, outermost first, and then the rule itself.
    pub fn trail(&self) -> impl Iterator<Item = &'a str> {
        self.jumps
            .iter()
            .map(|&(jump, _)| jump)
            .chain(self.rule.map(|(_, rule)| rule))
    }

    pub fn place(&self) -> String {
        let family = if self.dump.backend == Backend::Nftables {
            format!("{} ", self.family)
        } else {
            String::new()
        };
        let position = self
            .rule
            .map_or(String::new(), |(position, _)| format!(", rule {position}"));
        format!(
            "{}, table {family}{}, chain {}{position}",
            self.dump.title(),
            self.table,
            self.chain
        )
    }

    pub fn rule_place(&self) -> RulePlace {
        let [family, table, chain] = [self.family, self.table, self.chain].map(str::to_owned);
        RulePlace {
            backend: self.dump.backend,
            family,
            table,
            chain,
            position: self.rule.map(|(position, _)| position),
        }
    }

    /// Whether it is on a link or a bridge, where conntrack has no say and ARP passes too.
    pub fn is_link_layer(&self) -> bool {
        self.family == "bridge" || matches!(self.hook, Hook::Ingress | Hook::Egress)
    }

    /// Whether it matches on a source or a destination port.
    pub fn names_a_port(&self) -> bool {
        self.rule
            .is_some_and(|(_, text)| text.contains("dport") || text.contains("sport"))
    }

    /// Whether the sender is told, which a rule that drops does not do.
    pub fn rejects(&self) -> bool {
        self.quoted().to_lowercase().contains("reject")
    }

    pub fn quoted(&self) -> String {
        match self.rule {
            Some((_, text)) => node53_facts::text::clip(text, 300),
            None if self.dump.backend == Backend::Nftables => "policy drop".to_owned(),
            None => format!("-P {} DROP", self.chain),
        }
    }
}

/// Whether the rules let a connection through, stop it, or cannot be decided.
#[derive(Clone, Debug)]
pub enum Verdict<'a> {
    Accepts,
    /// One hit for each base chain that stops it.
    Blocks(Vec<Hit<'a>>),
    /// With the rules that might stop it.
    Undecidable(Vec<Hit<'a>>),
}

impl<'a> Verdict<'a> {
    pub fn into_hits(self) -> Vec<Hit<'a>> {
        match self {
            Self::Accepts => Vec::new(),
            Self::Blocks(hits) | Self::Undecidable(hits) => hits,
        }
    }
}

/// The result of following a request and its reply through the rules: verdict, NAT and causes.
pub struct Walk<'a> {
    pub verdict: Verdict<'a>,
    /// The request after NAT, for each way that it can go.
    pub requests: Vec<Packet<'a>>,
    /// Rules that accept it in a filter chain, which settles that chain alone.
    pub accepted_by: Vec<Hit<'a>>,
    pub translated_by: Option<Hit<'a>>,
    pub masqueraded_by: Option<Hit<'a>>,
    /// The rule that keeps the request or its reply from conntrack, or the request from the rest of
    /// a NAT chain.
    pub exempted_by: Option<Hit<'a>>,
    /// Set when the walk gave up at its limit of steps.
    pub exhausted: bool,
    /// How many rules it read.
    pub steps: usize,
}
