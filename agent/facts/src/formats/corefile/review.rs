//! What CoreDNS would refuse in a Corefile, short of starting it.

use regex::bytes::RegexBuilder;

use super::{Block, Error, Line, Surroundings, blocks, expanded, server, zone_name};
use crate::{
    facts::Corefile,
    known::{
        coredns::{OPTIONS, PLUGINS, has_option, position},
        corefile_syntax::{
            FORMS, Form, MANY_FORWARDS_SINCE, ONCE, PLACEHOLDERS, REMOVED, REMOVED_IN,
        },
    },
    plugin_chain::compiled,
    text::{clip, nearest},
};

/// A line of the Corefile, or of a file that it imports.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Position {
    pub file: Option<String>,
    pub line: usize,
}

/// A Corefile that parses, with what its lines say.
pub struct Review {
    pub corefile: Corefile,
    /// Where each of its servers opens.
    pub servers: Vec<Position>,
    pub directives: Vec<Directive>,
    pub objections: Vec<Objection>,
    /// Those that `hosts` or an exact `rewrite` is there for.
    pub own_names: Vec<String>,
}

/// One plugin's line.
pub struct Directive {
    pub position: Position,
    pub name: String,
    /// With its arguments and options. It may hold a secret.
    pub text: String,
}

/// A line that CoreDNS refuses, or may.
pub struct Objection {
    pub position: Position,
    /// A clause that follows "CoreDNS would refuse it:", or for one that is not sure, "not verified:".
    pub what: String,
    pub is_sure: bool,
}

/// `release` is CoreDNS's. Without it, the newest is taken.
pub fn review(
    text: &str,
    surroundings: &dyn Surroundings,
    release: Option<[u32; 3]>,
) -> Result<Review, Objection> {
    let (lines, incomplete) =
        expanded(text, surroundings).map_err(|error| unparsed(text, error))?;
    let blocks = blocks(&lines);
    let servers = blocks
        .iter()
        .map(|block| server(&block.keys, block.directives, 53))
        .collect();
    let corefile = Corefile {
        servers,
        incomplete,
    };
    let all = || blocks.iter().flat_map(|block| block.directives);
    let mut reviewer = Reviewer {
        release: release.unwrap_or([u32::MAX; 3]),
        objections: Vec::new(),
    };
    blocks.iter().for_each(|block| reviewer.block(block));
    reviewer.zones(&blocks, &corefile);
    Ok(Review {
        servers: blocks.iter().map(|block| block.opener.position()).collect(),
        directives: all()
            .map(|line| Directive {
                position: line.position(),
                name: line.name().to_owned(),
                text: line.text(),
            })
            .collect(),
        objections: reviewer.objections,
        own_names: all().flat_map(own_names).collect(),
        corefile,
    })
}

fn unparsed(text: &str, error: Error) -> Objection {
    let (file, line, what) = match error {
        Error::InImport { file, cause, .. } => {
            let inner = unparsed("", *cause);
            (Some(file), inner.position.line, inner.what)
        }
        Error::Unclosed { line } => (
            None,
            unclosed_by_indent(text).unwrap_or(line),
            "the block that opens here is never closed".to_owned(),
        ),
        Error::StrayBrace { line } => (
            None,
            line,
            "this brace closes a block that is not open".to_owned(),
        ),
        Error::TooDeep { .. } | Error::TooManyImports => (None, 1, error.to_string()),
    };
    Objection {
        position: Position { file, line },
        what,
        is_sure: true,
    }
}

/// Braces alone show only that the outermost block stays open. Its author's indents show which.
fn unclosed_by_indent(text: &str) -> Option<usize> {
    let mut open: Vec<(usize, usize)> = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let (code, indent) = (
            line.split('#').next()?.trim(),
            line.len() - line.trim_start().len(),
        );
        match open.last() {
            _ if code.is_empty() => {}
            Some(&(_, own)) if code == "}" && indent >= own => drop(open.pop()),
            Some(&(opener, own)) if indent <= own && own > 0 => return Some(opener),
            _ => open.extend(code.ends_with('{').then_some((number, indent))),
        }
    }
    None
}

fn own_names(line: &Line) -> Vec<String> {
    let arguments: Vec<&str> = line.arguments().iter().map(String::as_str).collect();
    match (line.name(), &arguments[..]) {
        ("rewrite", [.., "name", from, _] | [.., "name", "exact", from, _]) => {
            vec![zone_name(from)]
        }
        ("hosts", _) => {
            let entries = line
                .options()
                .filter(|own| own.name().parse::<std::net::IpAddr>().is_ok());
            entries
                .flat_map(Line::arguments)
                .map(|name| zone_name(name))
                .collect()
        }
        _ => Vec::new(),
    }
}

impl Line {
    fn position(&self) -> Position {
        Position {
            file: self.file.clone(),
            line: self.number,
        }
    }

    fn text(&self) -> String {
        let options = self.options().map(|option| format!("; {}", option.text()));
        self.words.join(" ") + &options.collect::<String>()
    }
}

struct Reviewer {
    release: [u32; 3],
    objections: Vec<Objection>,
}

impl Reviewer {
    fn refuse(&mut self, line: &Line, what: String) {
        self.objections.push(Objection {
            position: line.position(),
            what,
            is_sure: true,
        });
    }

    fn doubt(&mut self, line: &Line, what: String) {
        self.objections.push(Objection {
            position: line.position(),
            what,
            is_sure: false,
        });
    }

    fn block(&mut self, block: &Block) {
        for (index, line) in block.directives.iter().enumerate() {
            let name = line.name();
            let is_single =
                ONCE.contains(&name) || (name == "forward" && self.release < MANY_FORWARDS_SINCE);
            if position(name).is_none() {
                let known = nearest(name, PLUGINS.split_whitespace().map(str::to_owned));
                let hint = if strsim::damerau_levenshtein(name, &known) <= 2 {
                    format!("; the nearest is {known}")
                } else if name.contains(['.', ':']) {
                    "; a zone's block goes beside this one, not inside it".to_owned()
                } else {
                    String::new()
                };
                self.refuse(
                    line,
                    format!("it has no plugin \"{}\"{hint}", clip(name, 40)),
                );
            } else if line.ends_block {
                self.refuse(line, "the closing brace needs a line of its own".to_owned());
            } else if is_single
                && block.directives[..index]
                    .iter()
                    .any(|earlier| earlier.name() == name)
            {
                self.refuse(line, format!("a block may have {name} only once"));
            } else {
                self.arguments(line, name);
                // Any other line of `hosts` is an entry.
                line.options()
                    .filter(|_| name != "hosts")
                    .for_each(|option| self.option(name, option));
            }
        }
    }

    fn option(&mut self, plugin: &str, option: &Line) {
        let (name, prefix) = (format!("{plugin}/{}", option.name()), format!("{plugin}/"));
        let mut known = FORMS
            .iter()
            .map(|form| form.name)
            .filter(|own| own.starts_with(&prefix))
            .peekable();
        let is_unknown = match OPTIONS.iter().any(|(own, _)| *own == plugin) {
            true => !has_option(plugin, option.name()),
            false => known.peek().is_some() && known.all(|own| own != name),
        };
        if is_unknown {
            self.refuse(
                option,
                format!("{plugin} has no option \"{}\"", clip(option.name(), 40)),
            );
        } else {
            self.arguments(option, &name);
        }
    }

    fn arguments(&mut self, line: &Line, name: &str) {
        let title = name.replace('/', "'s option ");
        let brace = line.ends_block.then_some("}");
        let words: Vec<&str> = line
            .arguments()
            .iter()
            .map(String::as_str)
            .chain(brace)
            .collect();
        let mut forms = FORMS.iter().filter(|form| form.name == name).peekable();
        let is_known = forms.peek().is_some();
        let arguments = words.join(" ");
        match forms.find(|form| form.fits(&arguments)) {
            _ if REMOVED.contains(&name) && self.release >= REMOVED_IN => {
                self.refuse(line, format!("{title} is gone since CoreDNS 1.7"))
            }
            // A variable that is not known here has left its word empty.
            _ if words.contains(&"") => {
                self.doubt(line, format!("the variable in the arguments of {title}"))
            }
            Some(&Form {
                since: [major, minor, patch],
                ..
            }) if self.release < [major, minor, patch] => {
                self.refuse(
                    line,
                    format!("{title}, written so, takes CoreDNS {major}.{minor}.{patch} or later"),
                );
            }
            Some(form) if form.is_checked && brace.is_none() => {}
            None if is_known && brace.is_some() => {
                self.refuse(line, "the closing brace needs a line of its own".to_owned())
            }
            None if is_known => {
                self.refuse(line, format!("the arguments of {title} are not valid"))
            }
            _ => self.doubt(
                line,
                format!("whether CoreDNS takes the arguments of {title}"),
            ),
        }
    }

    /// A `view` lets several blocks share a zone.
    fn zones(&mut self, blocks: &[Block], corefile: &Corefile) {
        let mut taken = std::collections::BTreeSet::new();
        for (block, server) in blocks.iter().zip(&corefile.servers) {
            let has_view = block.directives.iter().any(|line| line.name() == "view");
            for (zone, port) in server.zones.iter().filter(|_| !has_view) {
                if !taken.insert((zone, port, &server.bind)) {
                    self.refuse(
                        block.opener,
                        format!("an earlier block already serves {zone} on port {port}"),
                    );
                }
            }
        }
    }
}

impl Form {
    fn fits(&self, arguments: &str) -> bool {
        let pattern = PLACEHOLDERS
            .iter()
            .fold(self.arguments.to_owned(), |pattern, (name, value)| {
                pattern.replace(name, value)
            });
        let form = RegexBuilder::new(&format!("^(?:{pattern})$"))
            .unicode(false)
            .build();
        let groups = form
            .ok()
            .and_then(|form| form.captures(arguments.as_bytes()));
        groups.is_some_and(|groups| {
            groups
                .name("regex")
                .is_none_or(|own| compiled(&arguments[own.range()]).is_some())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Nowhere, *};

    fn refusals(body: &str, release: Option<[u32; 3]>) -> Vec<String> {
        let objections = match review(&format!(".:53 {{\n{body}\n}}\n"), &Nowhere, release) {
            Ok(review) => review.objections,
            Err(objection) => vec![objection],
        };
        let sure = objections.into_iter().filter(|own| own.is_sure);
        sure.map(|own| format!("{}: {}", own.position.line, own.what))
            .collect()
    }

    #[test]
    fn every_form_compiles() {
        for form in FORMS {
            let any = Form {
                arguments: format!("({})?", form.arguments).leak(),
                ..*form
            };
            assert!(any.fits(""), "{}", form.name);
        }
    }

    #[test]
    fn the_release_decides_what_is_too_new() {
        let body = "  cache 30 {\n    disable success cluster.local\n  }\n  forward a.test 192.0.2.1\n  forward . dns.example.org";
        assert_eq!(refusals(body, None), [""; 0]);
        assert_eq!(
            refusals(body, Some([1, 9, 3])),
            [
                "3: cache's option disable, written so, takes CoreDNS 1.9.4 or later",
                "6: a block may have forward only once"
            ]
        );
    }

    #[test]
    fn a_missing_brace_is_placed_by_the_indents() {
        assert_eq!(
            refusals("  errors\n  health {\n    lameduck 5s\n  ready", None),
            ["3: the block that opens here is never closed"]
        );
    }
}
