//! What CoreDNS does with a query: the block that gets it, and the line that takes it.

use std::cmp::Reverse;

use regex::bytes::{Regex, RegexBuilder};

use crate::{
    facts::{
        Corefile, Effect, Forward, NOERROR, NXDOMAIN, Outcome, Override, REFUSED, RecordKind,
        ServerBlock,
    },
    formats::corefile::zone_name,
    known::coredns::position,
    text::is_in_zone,
};

const COMPILED_PATTERN_BYTES: usize = 256 << 10;

/// One query's way through a Corefile.
#[derive(Default)]
pub struct Chain<'a> {
    /// With the zone that it was picked for.
    pub block: Option<(&'a str, &'a ServerBlock)>,
    /// Those that act on the query, or may, in the order in which they see it.
    pub lines: Vec<&'a Override>,
    /// The name after any rewrite.
    pub name: String,
    /// The `forward` that would get it, if no other plugin answered.
    pub forward: Option<&'a Forward>,
    pub end: End,
}

/// Where a query ends, unless a line that is not sure takes it first.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum End {
    /// At the last of the chain's lines.
    Line,
    Kubernetes,
    Forward,
    /// No plugin takes it.
    #[default]
    Nowhere,
}

impl Corefile {
    /// Each block that pods' queries can reach, once for each of its zones.
    pub fn reachable_blocks(&self) -> impl Iterator<Item = (&str, &ServerBlock)> {
        let main = self
            .servers
            .iter()
            .find(|block| !block.cluster_zones.is_empty());
        let port = main
            .and_then(|block| block.zones.first())
            .map_or(53, |&(_, port)| port);
        self.servers.iter().flat_map(move |block| {
            let zones = block.zones.iter().filter(move |(_, own)| *own == port);
            zones.map(move |(zone, _)| (zone.as_str(), block))
        })
    }

    /// The block with the longest zone that holds the name gets the query.
    pub fn chain(&self, name: &str, kind: RecordKind) -> Chain<'_> {
        let serving = self
            .reachable_blocks()
            .filter(|(zone, _)| is_in_zone(name, zone));
        let mut chain = Chain {
            block: serving.max_by_key(|(zone, _)| zone.trim_matches('.').len()),
            name: zone_name(name),
            ..Chain::default()
        };
        if let Some((_, block)) = chain.block {
            chain.follow(block, kind);
        }
        chain
    }
}

impl<'a> Chain<'a> {
    fn follow(&mut self, block: &'a ServerBlock, kind: RecordKind) {
        let mut lines: Vec<&Override> = block.overrides.iter().collect();
        lines.sort_by_key(|line| line.position());
        let (asked, mut may_rename) = (self.name.clone(), true);
        for line in lines {
            if self.own_end(block, line.position()).is_some() {
                break;
            }
            // An acl sees the name before a rewrite in one version, and after it in another.
            let as_asked = if line.effect == Effect::Denies {
                &asked
            } else {
                &self.name
            };
            let verdicts = [as_asked, &self.name].map(|name| line.holds(block, name, kind));
            if verdicts == [Some(false); 2] || (line.directive == "rewrite" && !may_rename) {
                continue;
            }
            self.lines.push(line);
            match &line.effect {
                _ if !line.is_sure || verdicts != [Some(true); 2] => {}
                Effect::Renames { to, goes_on } => {
                    (self.name, may_rename) = (line.renamed(&self.name, to), *goes_on);
                }
                _ => {
                    self.end = End::Line;
                    break;
                }
            }
        }
        self.forward = forward_for(block, &self.name);
        if self.end != End::Line {
            self.end = self.own_end(block, Some(usize::MAX)).unwrap_or_default();
        }
    }

    /// `kubernetes` or `forward`, if it takes the name, and runs before this position.
    fn own_end(&self, block: &ServerBlock, before: Option<usize>) -> Option<End> {
        let mut zones = block.cluster_zones.iter();
        if position("kubernetes") < before && zones.any(|zone| is_in_zone(&self.name, zone)) {
            Some(End::Kubernetes)
        } else {
            forward_for(block, &self.name)
                .filter(|_| position("forward") < before)
                .map(|_| End::Forward)
        }
    }

    /// The lines that can have given a query this ending.
    pub fn lines_behind(&self, outcome: &Outcome) -> Vec<&'a Override> {
        let is_renamed = matches!(outcome, Outcome::BadReply(_));
        let fitting = self
            .lines
            .iter()
            .copied()
            .filter(|line| line.can_give(outcome));
        let mut lines: Vec<&Override> = fitting.collect();
        // What led the query to the line that takes it adds nothing.
        if !is_renamed && self.end == End::Line && lines.last() == self.lines.last() {
            lines.retain(|line| !line.is_sure || !matches!(line.effect, Effect::Renames { .. }));
        }
        lines
    }
}

/// CoreDNS takes the first that fits. dnsmasq, whose flags have no line, takes the narrowest.
fn forward_for<'a>(block: &'a ServerBlock, name: &str) -> Option<&'a Forward> {
    let takes_it = |forward: &&Forward| {
        let is_excepted = forward.except.iter().any(|zone| is_in_zone(name, zone));
        is_in_zone(name, &forward.zone) && (name == forward.zone || !is_excepted)
    };
    let rank = |forward: &&Forward| {
        Reverse(if forward.line == 0 {
            forward.zone.len()
        } else {
            0
        })
    };
    block.forwards.iter().filter(takes_it).min_by_key(rank)
}

pub(crate) fn compiled(pattern: &str) -> Option<Regex> {
    let mut builder = RegexBuilder::new(pattern);
    builder
        .unicode(false)
        .size_limit(COMPILED_PATTERN_BYTES)
        .build()
        .ok()
}

impl Override {
    /// An unknown plugin may run first.
    fn position(&self) -> Option<usize> {
        position(if self.effect == Effect::Hides {
            "kubernetes"
        } else {
            &self.directive
        })
    }

    /// Whether it is for this query; `None` if one of its patterns cannot be read.
    fn holds(&self, block: &ServerBlock, name: &str, kind: RecordKind) -> Option<bool> {
        let holds = |zone: &String| is_in_zone(name, zone);
        let is_in_its_zones = match &self.zones[..] {
            [] if self.directive == "rewrite" => true,
            [] => block.zones.iter().any(|(zone, _)| holds(zone)),
            zones => zones.iter().any(holds),
        };
        let is_its_type = self.types.is_empty() || self.types.contains(&kind.to_string());
        if !is_in_its_zones || !is_its_type || self.except.iter().any(holds) {
            return Some(false);
        }
        let mut is_match = self.patterns.is_empty();
        for pattern in &self.patterns {
            is_match |= compiled(pattern)?.is_match(with_final_dot(name).as_bytes());
        }
        Some(is_match)
    }

    /// `to` has `{N}` for the groups of its pattern.
    fn renamed(&self, name: &str, to: &str) -> String {
        let (name, mut renamed) = (with_final_dot(name), to.to_owned());
        let pattern = self.patterns.first().and_then(|pattern| compiled(pattern));
        let groups = pattern.and_then(|pattern| pattern.captures(name.as_bytes()));
        for (index, group) in groups.iter().flat_map(|groups| groups.iter().enumerate()) {
            let text = group.map_or("", |group| &name[group.range()]);
            renamed = renamed.replace(&format!("{{{index}}}"), text);
        }
        zone_name(&renamed)
    }

    fn can_give(&self, outcome: &Outcome) -> bool {
        let code = match *outcome {
            Outcome::Answered { code, .. } => code,
            Outcome::NoAddress => NOERROR,
            // A rewrite that does not put the name back.
            Outcome::BadReply(_) => return self.directive == "rewrite",
            // An acl's `drop`, and in 1.8 a template without fallthrough.
            Outcome::Timeout => {
                return self.is_sure && matches!(self.effect, Effect::Denies | Effect::TakesAll);
            }
            _ => return false,
        };
        match self.effect {
            Effect::TakesAll => code != NOERROR,
            Effect::Answers(own) => own == code,
            Effect::Denies => [NOERROR, REFUSED].contains(&code),
            Effect::Hides => code == NXDOMAIN,
            Effect::TakesSome if !self.is_sure => [NOERROR, NXDOMAIN].contains(&code),
            Effect::TakesSome | Effect::Renames { .. } | Effect::Unknown => true,
        }
    }
}

fn with_final_dot(name: &str) -> String {
    format!("{}.", name.trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::corefile::{Nowhere, parse};

    /// The numbers of the chain's lines, and its end.
    fn way(directives: &str, name: &str, kind: RecordKind) -> (Vec<usize>, End) {
        let text = format!(". {{\n{directives}\nkubernetes c\nforward . 192.0.2.1\n}}");
        let corefile = parse(&text, 53, &Nowhere).unwrap();
        let chain = corefile.chain(name, kind);
        (
            chain.lines.iter().map(|line| line.line).collect(),
            chain.end,
        )
    }

    #[test]
    fn a_line_that_turns_on_what_is_not_read_takes_nothing_for_sure() {
        for line in [
            "acl {\nblock net 10.0.0.0/8\n}",
            "hosts /etc/names {\nfallthrough\n}",
            "template IN A {\nmatch (?<=x)\nfallthrough\n}",
            "blocklist /etc/list",
        ] {
            assert_eq!(
                way(line, "a.c", RecordKind::A),
                (vec![2], End::Kubernetes),
                "{line}"
            );
        }
    }

    #[test]
    fn an_unknown_option_is_a_line_of_its_own() {
        let forward = "forward x 192.0.2.2 {\nmax_fails 1\nshuffle\n}";
        assert_eq!(way(forward, "a.x", RecordKind::A), (vec![4], End::Forward));
    }

    #[test]
    fn a_zone_file_comes_after_kubernetes_and_before_forward() {
        assert_eq!(
            way("file db", "a.c", RecordKind::A),
            (vec![], End::Kubernetes)
        );
        assert_eq!(way("file db", "a.x", RecordKind::A), (vec![2], End::Line));
    }
}
