//! The tables that a script for `nft -f` leaves, as `nft list ruleset` would print them.

use std::collections::BTreeMap;

use super::{
    Error,
    nft_script::{Include, Statement, statements},
};

const FAMILIES: [&str; 6] = ["ip", "ip6", "inet", "arp", "bridge", "netdev"];

#[derive(Default)]
struct Table {
    is_dormant: bool,
    chains: BTreeMap<String, Chain>,
    /// The words of each set's elements, with their commas.
    sets: BTreeMap<String, Vec<String>>,
}

#[derive(Default)]
struct Chain {
    /// A base chain's type, hook and priority.
    hook: Option<String>,
    drops: bool,
    rules: Vec<String>,
}

/// By family and name.
type Tables = BTreeMap<String, Table>;

/// Values stay as they are written, so a name in place of a number is a match that cannot be told.
pub fn nftables(text: &str, include: Include) -> Result<String, Error> {
    let mut tables = Tables::new();
    for command in statements(text, include)? {
        run(&mut tables, &command).ok_or(Error::NotFollowed(command.line))?;
    }
    Ok(tables
        .iter()
        .map(|(name, table)| table.listing(name))
        .collect())
}

fn run(tables: &mut Tables, command: &Statement) -> Option<()> {
    let words: Vec<&str> = command.words.iter().map(String::as_str).collect();
    let (verb, object, rest) = match words[..] {
        ["flush", "ruleset"] => {
            tables.clear();
            return Some(());
        }
        [
            verb @ ("add" | "create" | "insert" | "flush" | "delete" | "destroy"),
            object,
            ref rest @ ..,
        ] => (verb, object, rest),
        [object, ref rest @ ..] => ("add", object, rest),
        [] => return None,
    };
    let (name, rest) = match *rest {
        [family, name, ref rest @ ..] if FAMILIES.contains(&family) => {
            (format!("{family} {name}"), rest)
        }
        [name, ref rest @ ..] => (format!("ip {name}"), rest),
        [] => return None,
    };
    let table = tables.entry(name).or_default();
    match (verb, object, rest) {
        ("flush" | "delete" | "destroy", "table", []) => *table = Table::default(),
        ("add" | "create", "table", []) => table.declare(&command.block),
        ("add" | "create", "chain" | "set" | "map", [name]) => {
            table.declare_one(object, name, &command.block)
        }
        ("add" | "create", "element", [set, elements @ ..]) => table.add_elements(set, elements),
        (_, "rule", [_, "position" | "handle" | "index", ..]) => return None,
        ("add", "rule", [chain, rule @ ..]) => table.chain(chain).rules.push(spell(rule)),
        ("insert", "rule", [chain, rule @ ..]) => table.chain(chain).rules.insert(0, spell(rule)),
        _ => return None,
    }
    Some(())
}

impl Table {
    fn chain(&mut self, name: &str) -> &mut Chain {
        self.chains.entry(name.to_owned()).or_default()
    }

    fn declare(&mut self, block: &[Statement]) {
        for item in block {
            match &item.words[..] {
                [flags, value] if flags == "flags" => self.is_dormant = value == "dormant",
                [object, name] => self.declare_one(object, name, &item.block),
                _ => {}
            }
        }
    }

    fn declare_one(&mut self, object: &str, name: &str, block: &[Statement]) {
        for statement in block {
            let words: Vec<&str> = statement.words.iter().map(String::as_str).collect();
            match (object, &words[..]) {
                ("chain", ["type", ..]) => self.chain(name).hook = Some(spell(&words)),
                ("chain", ["policy", policy]) => self.chain(name).drops = *policy == "drop",
                ("chain", ["comment", _]) => {}
                ("chain", rule) => self.chain(name).rules.push(spell(rule)),
                (_, ["elements", "=", elements @ ..]) => self.add_elements(name, elements),
                _ => {}
            }
        }
        if object == "chain" {
            self.chain(name);
        }
    }

    /// A set with no elements is left out, since some program may fill it.
    fn add_elements(&mut self, set: &str, elements: &[&str]) {
        let known = self.sets.entry(set.to_owned()).or_default();
        known.extend(elements.iter().chain([&","]).map(|&word| word.to_owned()));
    }

    fn listing(&self, name: &str) -> String {
        let mut text = format!("table {name} {{\n");
        if self.is_dormant {
            text += "\tflags dormant\n";
        }
        for (name, elements) in &self.sets {
            let words = ["{"]
                .into_iter()
                .chain(elements.iter().map(String::as_str))
                .chain(["}"]);
            let elements = spell(&Vec::from_iter(words));
            text += &format!("\tset {name} {{\n\t\ttype any\n\t\telements = {elements}\n\t}}\n");
        }
        for (name, chain) in &self.chains {
            text += &format!("\tchain {name} {{\n");
            if let Some(hook) = &chain.hook {
                let policy = if chain.drops { "drop" } else { "accept" };
                text += &format!("\t\t{hook}; policy {policy};\n");
            }
            text.extend(chain.rules.iter().map(|rule| format!("\t\t{rule}\n")));
            text += "\t}\n";
        }
        text + "}\n"
    }
}

/// With the listing's spaces and operators, with no set inside a set, and without a comment.
fn spell(words: &[&str]) -> String {
    let words = match words {
        [rule @ .., "comment", _] => rule,
        all => all,
    };
    let (mut text, mut depth) = (String::new(), 0_usize);
    for &word in words {
        depth += usize::from(word == "{");
        match word {
            "{" | "}" if depth > 1 => {}
            "," if text.ends_with([',', '{']) => {}
            "," => text.push(','),
            "}" => text = format!("{} }}", text.trim_end_matches(',')),
            _ if depth == 0 && text.ends_with(',') => text += word,
            "eq" => text += " ==",
            "ne" => text += " !=",
            _ if word.len() > 1 && word.ends_with(':') && !word.ends_with("::") => {
                text += &format!(" {} :", word.trim_end_matches(':'));
            }
            _ => text += &format!(" {word}"),
        }
        depth = depth.saturating_sub(usize::from(word == "}"));
    }
    text.trim_start().to_owned()
}
