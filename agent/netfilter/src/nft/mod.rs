//! One rule, as `nft list` prints it, against a packet.

mod selector;
mod tcp_flags;

use self::selector::{Selected, select};
use super::{
    Action, End, Node, Reading, negated,
    packet::Tracking,
    ruleset::Table,
    words::{self, nat_target, number},
};
use crate::three_valued::{all, any};

/// How many of a service's endpoints are followed.
const RANDOM_CHOICES: usize = 8;

enum Flow {
    /// With the number of words that the statement took.
    Next(usize),
    Done,
    NotUnderstood,
}

struct Rule<'r, 'a> {
    reading: &'r mut Reading<'a>,
    table: &'r Table<'a>,
    node: &'r Node<'a>,
}

/// Applies one nftables rule's statements, from left to right, to the packet in `reading`.
pub fn read<'a>(text: &'a str, reading: &mut Reading<'a>, table: &Table<'a>, node: &Node<'a>) {
    let words: Vec<&str> = words::split(
        text.rsplit_once(" # handle ")
            .map_or(text, |(rule, _)| rule),
    )
    .collect();
    let mut rule = Rule {
        reading,
        table,
        node,
    };
    let mut rest = words.as_slice();
    while !rest.is_empty() {
        match rule.statement(rest) {
            Flow::Next(taken) => rest = rest.get(taken..).unwrap_or_default(),
            Flow::Done => return,
            Flow::NotUnderstood => return rule.guess(rest),
        }
    }
    rule.reading.act(Action::Next);
}

fn verdict<'a>(words: &[&'a str]) -> Option<Action<'a>> {
    Some(match *words {
        ["accept", ..] => Action::Accept,
        ["drop" | "reject", ..] => Action::Drop,
        ["return", ..] => Action::Return,
        ["continue", ..] => Action::Next,
        ["jump", chain, ..] if chain != "{" => Action::Jump(chain),
        ["goto", chain, ..] if chain != "{" => Action::Goto(chain),
        _ => return None,
    })
}

/// `dnat` and `snat` are values of `ct status` too.
fn ends_a_rule(words: &[&str]) -> bool {
    match words {
        ["dnat" | "snat", "to", ..]
        | ["dnat" | "snat", "ip" | "ip6", "to" | "addr" | "prefix", ..] => true,
        [word, ..] => [
            "accept",
            "drop",
            "reject",
            "return",
            "jump",
            "goto",
            "masquerade",
            "redirect",
        ]
        .contains(word),
        [] => false,
    }
}

/// The words of each element. A comma that ends a word ends the element.
fn elements<'a>(words: impl Iterator<Item = &'a str>) -> impl Iterator<Item = Vec<&'a str>> {
    let mut words = words;
    std::iter::from_fn(move || {
        let mut element = Vec::new();
        for word in words.by_ref() {
            element.push(word.strip_suffix(',').unwrap_or(word));
            if word.ends_with(',') {
                break;
            }
        }
        (!element.is_empty()).then_some(element)
    })
}

fn after_colon<'e, 'a>(element: &'e [&'a str]) -> &'e [&'a str] {
    element
        .iter()
        .position(|word| *word == ":")
        .map_or(&[], |colon| &element[colon + 1..])
}

impl<'a> Rule<'_, 'a> {
    fn statement(&mut self, words: &[&'a str]) -> Flow {
        if let Some(action) = verdict(words) {
            return self.finish(action);
        }
        match *words {
            ["counter", "packets", ..] => Flow::Next(5),
            ["counter", "name", ..] => Flow::Next(3),
            ["counter" | "log", ..] => Flow::Next(1),
            // The options of `log` and `limit`, and a rule's comment.
            [
                "comment" | "prefix" | "level" | "group" | "snaplen" | "queue-threshold",
                ..,
            ]
            | ["flags", "all", ..] => Flow::Next(2),
            ["burst", _, "packets", ..] | ["flags", "tcp" | "ip", _, ..] => Flow::Next(3),
            ["meta", "nftrace", "set", value, ..] | ["ct", "mark", "set", value, ..]
                if number(value).is_some() =>
            {
                Flow::Next(4)
            }
            ["limit", "rate", "over", rate, ..] if rate.contains('/') => self.go_on(None, 4),
            ["limit", "rate", rate, ..] if rate.contains('/') => self.go_on(None, 3),
            ["notrack", ..] => {
                self.reading.change().stop_tracking();
                Flow::Next(1)
            }
            ["masquerade" | "snat", ..] => {
                self.reading.change().snat = true;
                self.finish(Action::Accept)
            }
            ["dnat" | "redirect", ..] => self.translate(words),
            ["fib", "saddr", ..] if !words.contains(&"type") => self.reverse_path(words),
            ["meta", "mark", "set", ..] => self.set_mark(words),
            ["tcp", "flags", ..] if self.reading.packet.protocol == node53_facts::Protocol::Tcp => {
                match tcp_flags::read(&words[2..], self.reading.packet.is_reply) {
                    Some((matched, taken)) => self.go_on(Some(matched), 2 + taken),
                    None => Flow::NotUnderstood,
                }
            }
            [
                "ct",
                "status",
                "&",
                flag @ ("dnat" | "snat"),
                operator @ ("==" | "!="),
                value,
                ..,
            ] if self.reading.packet.tracking == Tracking::Tracked => self.go_on(
                negated(
                    self.reading.packet.has_state(flag),
                    (value == flag) != (operator == "=="),
                ),
                6,
            ),
            _ => self.comparison(words),
        }
    }

    fn finish(&mut self, action: Action<'a>) -> Flow {
        self.reading.act(action);
        Flow::Done
    }

    fn go_on(&mut self, matched: Option<bool>, taken: usize) -> Flow {
        if self.reading.holds(matched) {
            Flow::Next(taken)
        } else {
            Flow::Done
        }
    }

    /// Past words that are not understood, no match can be trusted to be one. Only the rule's end
    /// still tells.
    fn guess(&mut self, words: &[&'a str]) {
        self.reading.holds(None);
        if words
            .windows(3)
            .any(|three| three == ["meta", "mark", "set"])
        {
            self.reading.change().mark = None;
        }
        let has = |keywords: &[&str]| words.iter().position(|word| keywords.contains(word));
        if has(&[
            "vmap", "queue", "tproxy", "synproxy", "fwd", "xt", "#", "notrack",
        ])
        .is_some()
        {
            return self.reading.act_unknowably();
        }
        match (0..words.len()).find(|&at| ends_a_rule(&words[at..])) {
            Some(at) if matches!(self.statement(&words[at..]), Flow::Done) => {}
            Some(_) => self.reading.act_unknowably(),
            None => self.reading.act(Action::Next),
        }
    }

    fn translate(&mut self, words: &[&'a str]) -> Flow {
        let to = words
            .iter()
            .position(|word| *word == "to")
            .map_or(&[][..], |at| &words[at + 1..]);
        let targets: Vec<End> = match *to {
            _ if words[0] == "redirect" => vec![End::default()],
            ["numgen", _, "mod", _, "map", "{", ref rest @ ..] => {
                let target = |element: Vec<&str>| match *after_colon(&element) {
                    [address, ".", port, ..] => End {
                        port: port.parse().ok(),
                        ..nat_target(address)
                    },
                    ref other => nat_target(other.first().unwrap_or(&"")),
                };
                elements(rest.iter().copied().take_while(|word| *word != "}"))
                    .take(RANDOM_CHOICES)
                    .map(target)
                    .collect()
            }
            _ => vec![nat_target(to.first().unwrap_or(&""))],
        };
        let before = self.reading.packet;
        for target in targets {
            *self.reading.change() = before;
            self.reading.packet.redirect_to(target);
            self.reading.act(Action::Accept);
        }
        Flow::Done
    }

    fn set_mark(&mut self, words: &[&str]) -> Flow {
        let (mut mark, mut taken) = match words[3..] {
            ["meta", "mark", ..] => (self.reading.packet.mark, 5),
            [value, ..] if number(value).is_some() => (number(value), 4),
            _ => return Flow::NotUnderstood,
        };
        while let [operator @ ("|" | "&" | "^"), operand, ..] = words[taken..] {
            let Some(operand) = number(operand) else {
                return Flow::NotUnderstood;
            };
            mark = mark.map(|mark| match operator {
                "|" => mark | operand,
                "&" => mark & operand,
                _ => mark ^ operand,
            });
            taken += 2;
        }
        self.reading.change().mark = mark;
        Flow::Next(taken)
    }

    /// `fib saddr . mark . iif oif missing`, and its other spellings.
    fn reverse_path(&mut self, words: &[&str]) -> Flow {
        let Some(at) = words
            .iter()
            .position(|word| matches!(*word, "oif" | "check"))
        else {
            return Flow::NotUnderstood;
        };
        let (wants_route, taken) = match words[at + 1..] {
            ["missing" | "0", ..] => (false, 2),
            ["exists", ..] => (true, 2),
            ["!=", "0", ..] => (true, 3),
            _ => return Flow::NotUnderstood,
        };
        let has_route = self
            .node
            .has_reverse_path(&self.reading.packet, !words[..at].contains(&"iif"));
        self.go_on(negated(has_route, !wants_route), at + taken)
    }

    fn comparison(&mut self, words: &[&'a str]) -> Flow {
        let (mut keys, mut at) = (Vec::new(), 0);
        loop {
            let Some((key, taken)) = select(&words[at..], &self.reading.packet) else {
                return Flow::NotUnderstood;
            };
            at += taken;
            keys.push(match (key, &words[at..]) {
                (Selected::Missing, _) => return self.go_on(Some(false), 0),
                (Selected::Number(value), ["&", mask, ..]) => {
                    at += 2;
                    Selected::Number(value.zip(number(mask)).map(|(value, mask)| value & mask))
                }
                _ => key,
            });
            if words.get(at) != Some(&".") {
                break;
            }
            at += 1;
        }
        let operators = ["==", "!=", "!", "<", "<=", ">", ">=", "vmap"];
        let operator = words
            .get(at)
            .copied()
            .filter(|word| operators.contains(word));
        at += usize::from(operator.is_some());
        let (members, end): (Box<dyn Iterator<Item = &'a str>>, usize) = match words[at..] {
            ["{", ref rest @ ..] => match rest.iter().position(|word| *word == "}") {
                Some(length) => (Box::new(rest[..length].iter().copied()), at + length + 2),
                None => return Flow::NotUnderstood,
            },
            [name, ..] if name.starts_with('@') => match self.table.sets.get(&name[1..]) {
                Some(text) => (Box::new(words::split(text)), at + 1),
                None => return Flow::NotUnderstood,
            },
            ["set" | "map" | "&" | "|" | "^" | "<<" | ">>", ..] | [] => return Flow::NotUnderstood,
            // `ct state != a,b` compares the whole word of flags.
            [list, ..]
                if operator.is_some_and(|operator| operator != "!") && list.contains(',') =>
            {
                return self.go_on(None, at + 1);
            }
            _ => match words.get(at..at + keys.len() * 2 - 1) {
                Some(values) => (Box::new(values.iter().copied()), at + values.len()),
                None => return Flow::NotUnderstood,
            },
        };
        // So does `ct status == dnat`, and a connection has other flags too.
        let whole_status = words.starts_with(&["ct", "status"])
            && (end > at + 1 || operator.is_some_and(|operator| operator != "!"));
        let (packet, node) = (self.reading.packet, self.node);
        let holds = |element: &[&str]| {
            all(keys
                .iter()
                .zip(element.iter().step_by(2))
                .map(|(key, value)| key.matches(value, &packet, node)))
        };
        match operator {
            _ if whole_status => Flow::NotUnderstood,
            Some("vmap") => self.look_up(
                elements(members),
                matches!(keys[..], [Selected::Random]),
                holds,
                end,
            ),
            Some(order @ ("<" | "<=" | ">" | ">=")) => {
                self.go_on(keys[0].compare(order, words[at]), end)
            }
            _ => self.go_on(
                negated(
                    any(elements(members).map(|element| holds(&element))),
                    matches!(operator, Some("!=" | "!")),
                ),
                end,
            ),
        }
    }

    fn look_up(
        &mut self,
        map: impl Iterator<Item = Vec<&'a str>>,
        at_random: bool,
        holds: impl Fn(&[&str]) -> Option<bool>,
        end: usize,
    ) -> Flow {
        for element in map.take(if at_random {
            RANDOM_CHOICES
        } else {
            usize::MAX
        }) {
            // nft lists the catch-all last.
            let matched = if element[0] == "*" {
                Some(true)
            } else {
                holds(&element)
            };
            let Some(action) = verdict(after_colon(&element)) else {
                return Flow::NotUnderstood;
            };
            match matched {
                Some(true) => return self.finish(action),
                Some(false) => {}
                None => self.reading.branches.push(super::Branch {
                    packet: self.reading.packet,
                    action,
                    guessed: self.reading.guessed || !at_random,
                }),
            }
        }
        if at_random {
            Flow::Done
        } else {
            self.go_on(Some(false), end)
        }
    }
}
