//! An index of the dumps: tables, chains and sets, pointing into their text.

use std::{collections::HashMap, sync::OnceLock};

use node53_facts::{Backend, Dump, Rules};

use super::{guard::Guard, words};

/// A point on a packet's way through the kernel at which netfilter runs base chains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Prerouting,
    Input,
    Forward,
    Output,
    Postrouting,
    /// One link's, before the others and after them.
    Ingress,
    Egress,
}

/// Which tables a hook belongs to.
#[derive(Clone, Copy, PartialEq)]
pub enum Layer<'a> {
    Ip,
    Bridge,
    /// The chains on the link of this name.
    Device(&'a str),
}

pub const CONNTRACK_PRIORITY: i32 = -200;

impl Hook {
    fn named(name: &str) -> Option<Self> {
        let all = [
            Self::Prerouting,
            Self::Input,
            Self::Forward,
            Self::Output,
            Self::Postrouting,
            Self::Ingress,
            Self::Egress,
        ];
        all.into_iter()
            .find(|hook| format!("{hook:?}").eq_ignore_ascii_case(name))
    }

    /// Every NAT chain of a hook runs at this priority; their own only orders them among
    /// themselves.
    pub(super) fn nat_priority(self) -> i32 {
        if matches!(self, Self::Prerouting | Self::Output) {
            -100
        } else {
            100
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Base {
    pub hook: Hook,
    pub priority: i32,
    pub is_nat: bool,
    pub drops: bool,
}

#[derive(Default)]
pub(super) struct Chain<'a> {
    pub base: Option<Base>,
    /// For a chain on links: their names, as nft lists them.
    devices: &'a str,
    pub rules: Vec<&'a str>,
    guards: OnceLock<Vec<Option<Guard>>>,
}

impl Chain<'_> {
    /// One for each rule. A long chain is mostly a list of addresses, and every lost probe is
    /// walked through it.
    pub fn guards(&self) -> &[Option<Guard>] {
        self.guards
            .get_or_init(|| self.rules.iter().map(|rule| Guard::of(rule)).collect())
    }

    pub fn is_on(&self, link: &str) -> bool {
        let mut names = self
            .devices
            .split([' ', ',', '{', '}', '='])
            .filter(|name| !name.is_empty());
        names.any(|name| words::is_link(Some(link), name, '*') == Some(true))
    }
}

pub(super) struct Table<'a> {
    pub dump: &'a Dump,
    pub family: &'a str,
    pub name: &'a str,
    pub chains: HashMap<&'a str, Chain<'a>>,
    /// The text between the braces of each named set's elements.
    pub sets: HashMap<&'a str, &'a str>,
}

/// The node's firewall dumps, indexed by table, chain and set so that a packet can be walked.
pub struct Ruleset<'a> {
    pub(super) tables: Vec<Table<'a>>,
    /// By name: the set's type and its members.
    pub(super) ipsets: HashMap<&'a str, (&'a str, Vec<&'a str>)>,
    pub(super) rules: &'a Rules,
    /// The mark of a packet that comes in from a link, where a tc program sets one.
    pub entry_mark: u32,
}

impl<'a> Table<'a> {
    fn new(dump: &'a Dump, family: &'a str, name: &'a str) -> Self {
        Self {
            dump,
            family,
            name,
            chains: HashMap::new(),
            sets: HashMap::new(),
        }
    }

    pub fn sees(&self, layer: Layer, ipv6: bool) -> bool {
        match layer {
            Layer::Ip => self.family == "inet" || self.family == if ipv6 { "ip6" } else { "ip" },
            Layer::Bridge => self.family == "bridge",
            Layer::Device(_) => ["netdev", "inet"].contains(&self.family),
        }
    }
}

impl<'a> Ruleset<'a> {
    pub fn index(rules: &'a Rules) -> Self {
        let mut ruleset = Self {
            tables: Vec::new(),
            ipsets: HashMap::new(),
            rules,
            entry_mark: 0,
        };
        for dump in &rules.dumps {
            ruleset.tables.extend(if dump.backend == Backend::Nftables {
                nft_tables(dump)
            } else {
                iptables_tables(dump)
            });
        }
        for line in rules.ipsets.lines() {
            match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
                ["create", name, rest] => drop(
                    ruleset
                        .ipsets
                        .insert(name, (rest.split(' ').next().unwrap_or(rest), Vec::new())),
                ),
                ["add", name, member] => ruleset
                    .ipsets
                    .get_mut(name)
                    .into_iter()
                    .for_each(|set| set.1.push(member)),
                _ => {}
            }
        }
        ruleset
    }

    /// Whether a chain whose name starts like this has rules. A stopped firewall leaves empty
    /// chains behind.
    pub fn has_rules_in(&self, backend: Option<Backend>, prefix: &str) -> bool {
        let tables = self
            .tables
            .iter()
            .filter(|table| backend.is_none_or(|backend| backend == table.dump.backend));
        tables
            .flat_map(|table| &table.chains)
            .any(|(name, chain)| name.starts_with(prefix) && !chain.rules.is_empty())
    }
}

fn iptables_tables(dump: &Dump) -> Vec<Table<'_>> {
    let mut tables: Vec<Table> = Vec::new();
    for line in dump.text.lines() {
        if let Some(name) = line.strip_prefix('*') {
            tables.push(Table::new(dump, if dump.ipv6 { "ip6" } else { "ip" }, name));
        }
        let Some(table) = tables.last_mut() else {
            continue;
        };
        if let Some((name, policy)) = line.strip_prefix(':').and_then(|rest| rest.split_once(' ')) {
            let base = Hook::named(name)
                .filter(|_| !policy.starts_with('-'))
                .map(|hook| Base {
                    hook,
                    priority: match table.name {
                        "raw" => -300,
                        "mangle" => -150,
                        "nat" => hook.nat_priority(),
                        "security" => 50,
                        _ => 0,
                    },
                    is_nat: table.name == "nat",
                    drops: policy.starts_with("DROP"),
                });
            table.chains.entry(name).or_default().base = base;
        } else if let Some(name) = line
            .strip_prefix("-A ")
            .and_then(|rest| rest.split(' ').next())
        {
            table.chains.entry(name).or_default().rules.push(line);
        }
    }
    tables
}

/// nft indents by one tab for each level, and prints each rule on one line.
fn nft_tables(dump: &Dump) -> Vec<Table<'_>> {
    let mut tables: Vec<Table> = Vec::new();
    let (mut object, mut offset) = (("", ""), 0);
    for whole in dump.text.split_inclusive('\n') {
        let (line, start) = (whole.trim(), offset);
        offset += whole.len();
        let mut words = words::split(line);
        let (first, second) = (
            words.next().unwrap_or_default(),
            words.next().unwrap_or_default(),
        );
        let depth = whole.len() - whole.trim_start_matches('\t').len();
        if (depth, first) == (0, "table") {
            tables.push(Table::new(dump, second, words.next().unwrap_or_default()));
        }
        let Some(table) = tables.last_mut() else {
            continue;
        };
        match (depth, object.0, first) {
            (1, _, "flags") if line.contains("dormant") => table.family = "dormant",
            (1, _, "chain") => {
                object = (first, second);
                table.chains.insert(second, Chain::default());
            }
            (1, ..) => object = (first, second),
            (2, "chain", "type") => {
                let chain = table.chains.entry(object.1).or_default();
                let devices = line
                    .split_once(" devices ")
                    .or_else(|| line.split_once(" device "));
                chain.devices = devices
                    .and_then(|(_, rest)| rest.rsplit_once(" priority "))
                    .map_or("", |(names, _)| names);
                chain.base = nft_base(line);
            }
            (2, "chain", "" | "comment" | "}") => {}
            (2, "chain", _) => {
                table.chains.entry(object.1).or_default().rules.push(line);
                // A packet can add itself to this set, which the listing does not show yet.
                if let Some((_, rest)) = line
                    .split_once("add @")
                    .or_else(|| line.split_once("update @"))
                {
                    table.sets.remove(rest.split(' ').next().unwrap_or(rest));
                }
            }
            (2, "set" | "map", "type" | "typeof") => drop(table.sets.insert(object.1, "")),
            (2, "set" | "map", "elements") => {
                let rest = &dump.text[start..];
                let body = rest[..rest.find("\n\t}").unwrap_or(rest.len())]
                    .split_once('{')
                    .and_then(|(_, body)| body.rsplit_once('}'));
                table
                    .sets
                    .insert(object.1, body.map_or("", |(elements, _)| elements));
            }
            _ => {}
        }
    }
    tables
}

/// `type filter hook forward priority filter + 10; policy drop;`
fn nft_base(line: &str) -> Option<Base> {
    let after = |keyword: &str| Some(line.split_once(keyword)?.1.split(';').next()?.trim());
    let value = |word: &str| match word {
        "raw" => Some(-300),
        "mangle" => Some(-150),
        "dstnat" => Some(-100),
        "filter" => Some(0),
        "security" => Some(50),
        "srcnat" | "out" => Some(100),
        number => number.parse::<i32>().ok(),
    };
    let priority = match after("priority ")?.split(' ').collect::<Vec<_>>()[..] {
        [name, "+", offset] => value(name)?.checked_add(value(offset)?)?,
        [name, "-", offset] => value(name)?.checked_sub(value(offset)?)?,
        ref words => value(words.first()?)?,
    };
    let hook = Hook::named(after("hook ")?.split(' ').next()?)?;
    Some(Base {
        hook,
        priority,
        is_nat: line.starts_with("type nat "),
        drops: after("policy ") == Some("drop"),
    })
}
