//! The directives that can keep a query from `kubernetes` or `forward`, as a list of rules.

use std::net::IpAddr;

use regex::escape;

use super::{Line, zone_name};
use crate::{
    facts::{Effect, NOERROR, Override, RESPONSE_CODES, RecordKind, SERVFAIL},
    known::coredns::{has_option, position},
    secrets::if_harmless,
    stub::host_name,
};

/// A longer list is a block list, and is not worth keeping.
const HOSTS_KEPT: usize = 64;

/// Those of one block, in the order of its lines.
pub(super) fn of_block(directives: &[Line]) -> Vec<Override> {
    let (mut rules, mut has_allowed) = (Vec::new(), false);
    for line in directives {
        let arguments = line.arguments();
        let from = |index: usize| arguments.get(index..).unwrap_or_default();
        let own_data = |zones| {
            vec![Override {
                is_sure: line.option("fallthrough").is_none(),
                ..rule(line, zones, Effect::TakesSome)
            }]
        };
        rules.extend(match line.name() {
            "acl" => acl(line, &mut has_allowed),
            "hosts" => hosts(line, from(1)),
            "template" => template(line, from(2)),
            "rewrite" => Vec::from_iter(rewrite(line)),
            "kubernetes" => hiding_options(line),
            "file" => own_data(from(1)),
            "secondary" | "etcd" | "k8s_external" => own_data(from(0)),
            "dns64" => vec![Override {
                types: vec![RecordKind::Aaaa.to_string()],
                ..rule(line, &[], Effect::Answers(NOERROR))
            }],
            "autopath" if walks_in_vain(line, directives) => {
                vec![rule(line, &[], Effect::Answers(SERVFAIL))]
            }
            "auto" => vec![rule(line, arguments, Effect::TakesSome)],
            "view" | "route53" | "azure" | "clouddns" | "grpc" | "erratic" | "whoami" | "nomad" => {
                vec![rule(line, &[], Effect::TakesSome)]
            }
            name if position(name).is_none() && !name.is_empty() => vec![unknown(line, "")],
            _ => Vec::new(),
        });
        let odd = line
            .options()
            .filter(|own| !has_option(line.name(), own.name()));
        rules.extend(odd.map(|option| unknown(option, &format!("{}'s option ", line.name()))));
    }
    rules
}

/// For every type and name of the zones, and not sure.
fn rule(line: &Line, zones: &[String], effect: Effect) -> Override {
    Override {
        line: line.number,
        file: line.file.clone(),
        directive: line.name().to_owned(),
        zones: zones.iter().map(|zone| zone_name(zone)).collect(),
        except: Vec::new(),
        types: Vec::new(),
        patterns: Vec::new(),
        effect,
        is_sure: false,
    }
}

/// `autopath` tries a pod's search list inside its own block. `@kubernetes` knows a pod only with
/// `pods verified`.
fn walks_in_vain(autopath: &Line, directives: &[Line]) -> bool {
    let mut modes = directives.iter().filter_map(|line| line.option("pods"));
    let is_active = !autopath.arguments().contains(&"@kubernetes".to_owned())
        || modes.any(|own| own.arguments() == ["verified"]);
    is_active
        && directives
            .iter()
            .all(|line| !["forward", "proxy", "grpc"].contains(&line.name()))
}

fn unknown(line: &Line, lead: &str) -> Override {
    Override {
        directive: format!("{lead}{}", if_harmless(line.name())),
        ..rule(line, &[], Effect::Unknown)
    }
}

/// What a plugin does with the names that it has no answer for, unless they all fall through.
fn leftovers(line: &Line, like: &Override) -> Option<Override> {
    let except = match line.option("fallthrough").map(Line::arguments) {
        Some([]) => return None,
        zones => zones.unwrap_or_default(),
    };
    Some(Override {
        except: except.iter().map(|zone| zone_name(zone)).collect(),
        patterns: Vec::new(),
        effect: Effect::TakesAll,
        is_sure: true,
        ..like.clone()
    })
}

fn template(line: &Line, zones: &[String]) -> Vec<Override> {
    let named = line.option("rcode").and_then(|own| own.arguments().first());
    let code = named.and_then(|name| RESPONSE_CODES.iter().position(|own| own == name));
    let patterns = line.options().filter(|own| own.name() == "match");
    let answer = Override {
        types: Vec::from_iter(
            line.arguments()
                .get(1)
                .filter(|own| *own != "ANY")
                .map(|own| if_type(own)),
        ),
        patterns: patterns.flat_map(Line::arguments).cloned().collect(),
        is_sure: line.option("expr").is_none(),
        ..rule(
            line,
            zones,
            Effect::Answers(code.map_or(NOERROR, |code| code as u16)),
        )
    };
    let is_selective = !answer.patterns.is_empty() || !answer.is_sure;
    let rest = leftovers(line, &answer).filter(|_| is_selective);
    [answer].into_iter().chain(rest).collect()
}

/// A word in a type's place, if it is one that node53 asks for.
fn if_type(word: &str) -> String {
    let mut known = RecordKind::ALL.iter().map(ToString::to_string);
    known
        .find(|own| own.eq_ignore_ascii_case(word))
        .unwrap_or_else(|| "another type".to_owned())
}

/// A name that it has is answered for every type. It leaves the reverse lookups of other names alone.
fn hosts(line: &Line, zones: &[String]) -> Vec<Override> {
    let entries = line
        .options()
        .filter(|own| own.name().parse::<IpAddr>().is_ok());
    let names = entries
        .flat_map(Line::arguments)
        .filter(|name| host_name(name).is_ok());
    let names: Vec<String> = names
        .map(|name| format!("^{}[.]$", escape(&zone_name(name))))
        .collect();
    let forward_types = RecordKind::ALL
        .iter()
        .filter(|&&kind| kind != RecordKind::Ptr);
    let unread = Override {
        types: forward_types.map(ToString::to_string).collect(),
        ..rule(line, zones, Effect::Answers(NOERROR))
    };
    let (rest, mut rules) = (leftovers(line, &unread), Vec::new());
    let has_unread = names.len() > HOSTS_KEPT || !line.arguments().is_empty();
    if (1..=HOSTS_KEPT).contains(&names.len()) {
        rules.push(Override {
            patterns: names,
            is_sure: true,
            ..unread.clone()
        });
    }
    rules.extend(has_unread.then_some(unread));
    rules.extend(rest);
    rules
}

/// Which address a query comes from depends on masquerading. So a policy for some networks is not
/// sure, and neither is any after an `allow`.
fn acl(line: &Line, has_allowed: &mut bool) -> Vec<Override> {
    let mut rules = Vec::new();
    for policy in line.options() {
        let after = |keyword: &'static str| {
            let words = policy
                .arguments()
                .iter()
                .skip_while(move |word| *word != keyword)
                .skip(1);
            let words: Vec<&String> = words
                .take_while(|word| !["type", "net"].contains(&word.as_str()))
                .collect();
            if words.iter().any(|word| *word == "*") {
                Vec::new()
            } else {
                words
            }
        };
        *has_allowed |= policy.name() == "allow";
        rules.extend((policy.name() != "allow").then(|| {
            Override {
                types: after("type")
                    .into_iter()
                    .map(|word| if_type(word))
                    .collect(),
                is_sure: !*has_allowed && after("net").is_empty(),
                ..rule(line, line.arguments(), Effect::Denies)
            }
        }));
    }
    rules
}

/// `None` for one that changes neither the question nor the kind of answer.
fn rewrite(line: &Line) -> Option<Override> {
    let all = [line].into_iter().chain(line.options());
    let words: Vec<&str> = all
        .flat_map(|own| &own.words)
        .skip(1)
        .map(String::as_str)
        .collect();
    let (goes_on, words) = match &words[..] {
        [mode @ ("continue" | "stop"), rest @ ..] => (*mode == "continue", rest),
        all => (false, all),
    };
    let (kind, from, to) = match *words {
        ["name", from, to] => ("exact", from, to),
        ["name", kind, from, to, ..] => (kind, from, to),
        ["edns0" | "ttl", ..] => return None,
        _ => return Some(rule(line, &[], Effect::TakesSome)),
    };
    let [text, to] =
        [from, to].map(|name| format!("{}.", name.trim_end_matches('.').to_lowercase()));
    let text = escape(&text);
    let (pattern, to) = match kind {
        "exact" => (format!("^{text}$"), to),
        "prefix" => (format!("^{text}(.*)"), format!("{to}{{1}}")),
        "suffix" => (format!("^(.*){text}$"), format!("{{1}}{to}")),
        "substring" => (format!("^(.*?){text}(.*)"), format!("{{1}}{to}{{2}}")),
        _ => (from.to_owned(), to),
    };
    Some(Override {
        patterns: vec![pattern],
        is_sure: true,
        ..rule(line, &[], Effect::Renames { to, goes_on })
    })
}

fn hiding_options(line: &Line) -> Vec<Override> {
    let hides = |option: &&Line| {
        [
            "namespaces",
            "namespace_labels",
            "labels",
            "noendpoints",
            "ignore",
        ]
        .contains(&option.name())
    };
    let options = line.options().filter(hides);
    options
        .map(|option| hiding_rule(option, line.arguments()))
        .collect()
}

/// Only `namespaces` says by itself which names it hides.
fn hiding_rule(option: &Line, zones: &[String]) -> Override {
    let mut hides = rule(option, zones, Effect::Hides);
    if option.name() == "namespaces" && !zones.is_empty() {
        hides.zones = hides
            .zones
            .iter()
            .map(|zone| format!("svc.{zone}"))
            .collect();
        let served = option
            .arguments()
            .iter()
            .filter(|name| host_name(name).is_ok());
        hides.except = served
            .flat_map(|name| hides.zones.iter().map(move |zone| format!("{name}.{zone}")))
            .collect();
        hides.is_sure = true;
    }
    hides
}
