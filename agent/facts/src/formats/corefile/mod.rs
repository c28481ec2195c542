//! CoreDNS's Corefile: where it listens and where it forwards.

mod overrides;
pub mod review;

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
};

use crate::{
    facts::{Corefile, Forward, HttpListener, ServerBlock, Upstream},
    known::coredns::position,
    secrets::{MARK, if_harmless},
};

const MAX_DEPTH: usize = 16;
const MAX_LINES: usize = 50_000;

/// What the Corefile draws from its container.
pub trait Surroundings {
    fn variable(&self, name: &str) -> Option<String>;
    /// The name and the text of each file that matches; `None` when that cannot be told.
    fn import(&self, pattern: &str) -> Option<Vec<(String, String)>>;
}

/// Empty surroundings, for a Corefile that is read apart from its container.
pub struct Nowhere;

impl Surroundings for Nowhere {
    fn variable(&self, _: &str) -> Option<String> {
        None
    }

    fn import(&self, _: &str) -> Option<Vec<(String, String)>> {
        None
    }
}

/// Why a Corefile cannot be parsed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("line {line} closes a block that is not open")]
    StrayBrace { line: usize },
    #[error("the block that opens on line {line} is never closed")]
    Unclosed { line: usize },
    #[error("line {line} is nested deeper than the limit of {MAX_DEPTH}")]
    TooDeep { line: usize },
    #[error("its imports go past the limit of {MAX_DEPTH} levels or {MAX_LINES} lines")]
    TooManyImports,
    #[error("in {target}, {cause}")]
    InImport {
        target: String,
        file: String,
        cause: Box<Error>,
    },
}

impl crate::Cause for Error {}

#[derive(Clone, Default)]
struct Line {
    number: usize,
    /// `None` in the Corefile itself.
    file: Option<String>,
    words: Vec<String>,
    block: Option<Vec<Line>>,
    /// The brace that closes the block around it stands on this line.
    ends_block: bool,
}

/// One server's lines.
struct Block<'a> {
    opener: &'a Line,
    keys: Vec<String>,
    directives: &'a [Line],
}

impl Line {
    fn name(&self) -> &str {
        self.words.first().map_or("", String::as_str)
    }

    fn arguments(&self) -> &[String] {
        self.words.get(1..).unwrap_or_default()
    }

    fn options(&self) -> impl Iterator<Item = &Line> {
        self.block.iter().flatten()
    }

    fn option(&self, name: &str) -> Option<&Line> {
        self.options().find(|option| option.name() == name)
    }
}

pub fn parse(
    text: &str,
    default_port: u16,
    surroundings: &dyn Surroundings,
) -> Result<Corefile, Error> {
    let (lines, incomplete) = expanded(text, surroundings)?;
    let servers = blocks(&lines)
        .into_iter()
        .map(|block| server(&block.keys, block.directives, default_port));
    Ok(Corefile {
        servers: servers.collect(),
        incomplete,
    })
}

/// Whether the text starts as a Corefile does, and as neither YAML nor JSON would.
pub fn looks_like_one(text: &str) -> bool {
    let mut lines = text
        .lines()
        .filter_map(|line| line.split('#').next())
        .map(str::trim)
        .filter(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    let is_plugin = |line: &str| {
        line.split_whitespace()
            .next()
            .is_some_and(|word| position(word).is_some())
    };
    let is_other =
        first.starts_with(['{', '[', '-']) || first.contains(": ") || first.ends_with(':');
    let opens_a_block = first.ends_with(['{', '}']) || (first.ends_with(',') && text.contains('{'));
    !is_other && (opens_a_block || is_plugin(first) || lines.take(2).any(is_plugin))
}

/// With whether some import could not be followed.
fn expanded(text: &str, surroundings: &dyn Surroundings) -> Result<(Vec<Line>, bool), Error> {
    let mut reader = Reader {
        surroundings,
        snippets: HashMap::new(),
        incomplete: false,
        lines_left: MAX_LINES,
    };
    let lines = reader.expand(nest(text, None, surroundings)?, 0)?;
    Ok((lines, reader.incomplete))
}

fn blocks(lines: &[Line]) -> Vec<Block<'_>> {
    let (mut blocks, mut keys) = (Vec::new(), Vec::new());
    for (index, opener) in lines.iter().enumerate() {
        keys.extend(opener.words.iter().cloned());
        match &opener.block {
            Some(directives) => blocks.push(Block {
                opener,
                keys: std::mem::take(&mut keys),
                directives,
            }),
            None if opener.words.last().is_some_and(|word| word.ends_with(',')) => {}
            None if lines
                .get(index + 1)
                .is_some_and(|next| next.words.is_empty()) => {}
            // A single server needs no braces.
            None => {
                let directives = &lines[index + 1..];
                // With no plugin below it, it is a stray line, and could be anything that somebody
                // pasted.
                if directives
                    .first()
                    .is_none_or(|line| position(line.name()).is_none())
                {
                    keys = vec![MARK.to_owned()];
                }
                blocks.push(Block {
                    opener,
                    keys,
                    directives,
                });
                break;
            }
        }
    }
    blocks
}

/// Words with their line numbers. Quotes group, and `#` starts a comment.
fn words(text: &str) -> Vec<(usize, String)> {
    let (mut words, mut word, mut line) = (Vec::new(), String::new(), 1);
    let mut chars = text
        .trim_start_matches('\u{feff}')
        .chars()
        .chain(['\n'])
        .peekable();
    while let Some(c) = chars.next() {
        match c {
            '"' if word.is_empty() => {
                let start = line;
                while let Some(c) = chars.next().filter(|&c| c != '"') {
                    line += usize::from(c == '\n');
                    word.push(if c == '\\' {
                        chars.next_if_eq(&'"').unwrap_or(c)
                    } else {
                        c
                    });
                }
                words.push((start, std::mem::take(&mut word)));
            }
            '#' => while chars.next_if(|&c| c != '\n').is_some() {},
            c if c.is_whitespace() => {
                if !word.is_empty() {
                    words.push((line, std::mem::take(&mut word)));
                }
                line += usize::from(c == '\n');
            }
            c => word.push(c),
        }
    }
    words
}

fn substitute(word: &str, surroundings: &dyn Surroundings) -> String {
    [("{$", "}"), ("{%", "%}")]
        .into_iter()
        .fold(word.to_owned(), |word, (open, close)| {
            let mut parts = word.split(open);
            let first = parts.next().unwrap_or_default().to_owned();
            parts.fold(first, |done, part| match part.split_once(close) {
                Some((name, rest)) => {
                    done + &surroundings.variable(name).unwrap_or_default() + rest
                }
                None => done + open + part,
            })
        })
}

fn nest(
    text: &str,
    file: Option<&str>,
    surroundings: &dyn Surroundings,
) -> Result<Vec<Line>, Error> {
    let mut outer: Vec<Vec<Line>> = Vec::new();
    let mut lines: Vec<Line> = Vec::new();
    for (number, word) in words(text) {
        if word == "}" {
            if let Some(last) = lines.last_mut().filter(|own| own.block.is_none()) {
                last.ends_block = last.number == number;
            }
            let enclosing = outer.pop().ok_or(Error::StrayBrace { line: number })?;
            let block = std::mem::replace(&mut lines, enclosing);
            if let Some(opener) = lines.last_mut() {
                opener.block = Some(block);
            }
            continue;
        }
        if lines
            .last()
            .is_none_or(|line| line.number != number || line.block.is_some())
        {
            lines.push(Line {
                number,
                file: file.map(str::to_owned),
                ..Line::default()
            });
        }
        if word == "{" {
            outer.push(std::mem::take(&mut lines));
            if outer.len() > MAX_DEPTH {
                return Err(Error::TooDeep { line: number });
            }
        } else if let Some(line) = lines.last_mut() {
            line.words.push(substitute(&word, surroundings));
        }
    }
    match outer.first().and_then(|lines| lines.last()) {
        Some(opener) => Err(Error::Unclosed {
            line: opener.number,
        }),
        None => Ok(lines),
    }
}

struct Reader<'a> {
    surroundings: &'a dyn Surroundings,
    snippets: HashMap<String, Vec<Line>>,
    incomplete: bool,
    lines_left: usize,
}

impl Reader<'_> {
    /// Replaces each `import` with the snippet or the files that it names.
    fn expand(&mut self, lines: Vec<Line>, depth: usize) -> Result<Vec<Line>, Error> {
        let mut expanded = Vec::new();
        for mut line in lines {
            if depth > MAX_DEPTH || self.lines_left == 0 {
                return Err(Error::TooManyImports);
            }
            self.lines_left -= 1;
            match line.words.as_slice() {
                [name] if name.starts_with('(') && name.ends_with(')') => {
                    self.snippets.insert(
                        name[1..name.len() - 1].to_owned(),
                        line.block.unwrap_or_default(),
                    );
                }
                [import, target, ..] if import == "import" => {
                    let imported = self.imported(target)?;
                    expanded.extend(self.expand(imported, depth + 1)?);
                }
                _ => {
                    line.block = line
                        .block
                        .map(|block| self.expand(block, depth + 1))
                        .transpose()?;
                    expanded.push(line);
                }
            }
        }
        Ok(expanded)
    }

    fn imported(&mut self, target: &str) -> Result<Vec<Line>, Error> {
        if let Some(snippet) = self.snippets.get(target) {
            return Ok(snippet.clone());
        }
        let texts = self.surroundings.import(target);
        self.incomplete |= texts.is_none();
        let mut lines = Vec::new();
        for (file, text) in texts.unwrap_or_default() {
            lines.extend(
                nest(&text, Some(&file), self.surroundings).map_err(|cause| Error::InImport {
                    target: target.to_owned(),
                    file: file.clone(),
                    cause: cause.into(),
                })?,
            );
        }
        Ok(lines)
    }
}

fn server(keys: &[String], directives: &[Line], default_port: u16) -> ServerBlock {
    let zones = keys
        .iter()
        .filter_map(|key| zone_and_port(key.trim_end_matches(','), default_port))
        .collect();
    let mut server = ServerBlock {
        zones,
        overrides: overrides::of_block(directives),
        ..ServerBlock::default()
    };
    for line in directives {
        let (directive, arguments) = (line.name(), line.arguments());
        let own_api = line.option("endpoint").or(line.option("kubeconfig"));
        server.names_api |= directive == "kubernetes" && own_api.is_some();
        match (directive, arguments) {
            ("bind", _) => server
                .bind
                .extend(arguments.iter().map(|word| if_harmless(word))),
            ("forward" | "proxy", [zone, to @ ..]) => server.forwards.push(forward(line, zone, to)),
            ("kubernetes", []) => server
                .cluster_zones
                .extend(server.zones.iter().map(|zone| zone.0.clone())),
            ("kubernetes", _) => server
                .cluster_zones
                .extend(arguments.iter().map(|zone| zone_name(zone))),
            ("health", _) => server
                .http
                .extend(http_listener(directive, arguments, ":8080")),
            ("ready", _) => server
                .http
                .extend(http_listener(directive, arguments, ":8181")),
            ("prometheus", _) => {
                server
                    .http
                    .extend(http_listener(directive, arguments, "localhost:9153"))
            }
            _ => {}
        }
    }
    server
}

fn forward(line: &Line, zone: &str, to: &[String]) -> Forward {
    let arguments = |option: &'static str| {
        let lines = line.options().filter(move |own| own.name() == option);
        lines.flat_map(Line::arguments)
    };
    Forward {
        line: line.number,
        file: line.file.clone(),
        zone: zone_name(zone),
        to: to.iter().map(|target| upstream(target)).collect(),
        force_tcp: line.option("force_tcp").is_some(),
        sequential: arguments("policy").any(|policy| policy == "sequential"),
        failover: arguments("failover")
            .map(|code| code.to_uppercase())
            .collect(),
        except: arguments("except").map(|zone| zone_name(zone)).collect(),
    }
}

/// Lower case and without the final dot; the root stays `.`.
pub fn zone_name(zone: &str) -> String {
    match zone.trim_end_matches('.') {
        "" => ".".to_owned(),
        name => name.to_lowercase(),
    }
}

/// `None` for a server that speaks TLS, gRPC or HTTPS.
fn zone_and_port(key: &str, default_port: u16) -> Option<(String, u16)> {
    let key = key.strip_prefix("dns://").unwrap_or(key);
    let explicit = key
        .rsplit_once(':')
        .and_then(|(zone, port)| Some((zone, port.parse().ok()?)));
    let (zone, port) = explicit.unwrap_or((key, default_port));
    (!key.contains("://")).then(|| (zone_name(zone), port))
}

fn upstream(target: &str) -> Upstream {
    let target = target.strip_prefix("dns://").unwrap_or(target);
    if let Ok(address) = target.parse() {
        Upstream::Address(address, 53)
    } else if let Ok(socket) = target.parse::<SocketAddr>() {
        Upstream::Address(socket.ip(), socket.port())
    } else if target == "__PILLAR__UPSTREAM__SERVERS__" {
        // node-cache fills this in when it starts.
        Upstream::File("/etc/resolv.conf".to_owned())
    } else if target.starts_with('/') {
        Upstream::File(if_harmless(target))
    } else {
        Upstream::Other
    }
}

fn http_listener(plugin: &str, arguments: &[String], default: &str) -> Option<HttpListener> {
    let (host, port) = arguments
        .first()
        .map_or(default, String::as_str)
        .rsplit_once(':')?;
    let address = match host.trim_matches(['[', ']']) {
        "" => None,
        "localhost" => Some(IpAddr::from([127, 0, 0, 1])),
        address => Some(address.parse().ok()?),
    };
    Some(HttpListener {
        plugin: plugin.to_owned(),
        address,
        port: port.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Container;

    impl Surroundings for Container {
        fn variable(&self, name: &str) -> Option<String> {
            (name == "POD_IP").then(|| "10.0.0.7".to_owned())
        }

        fn import(&self, pattern: &str) -> Option<Vec<(String, String)>> {
            match pattern {
                "custom/*.server" => Some(vec![(
                    "corp.server".into(),
                    "corp:5353 {\n forward . 10.1.1.1:54\n}".into(),
                )]),
                "self" => Some(vec![("self".into(), "import self".into())]),
                _ => None,
            }
        }
    }

    #[test]
    fn blocks_snippets_imports_and_variables_are_followed() {
        let text = "\u{feff}(common) {\r\n  bind {$POD_IP}\r\n}\r\n.:53, dns://Example.org. {\r\n \
                    import common\r\n health {\r\n lameduck 5s\r\n }\r\n kubernetes cluster.local \
                    in-addr.arpa {\r\n pods insecure\r\n }\r\n # forward . 9.9.9.9\r\n\tforward . \
                    \"/etc/resolv.conf\" { # why\r\n max_concurrent 9\r\n }\r\n}\r\nimport \
                    custom/*.server";
        let corefile = parse(text, 53, &Container).unwrap();
        let [main, corp] = corefile.servers.as_slice() else {
            panic!("{corefile:?}")
        };
        assert_eq!(main.zones, [(".".into(), 53), ("example.org".into(), 53)]);
        assert_eq!(main.bind, ["10.0.0.7"]);
        assert_eq!(main.cluster_zones, ["cluster.local", "in-addr.arpa"]);
        assert_eq!(main.http[0].port, 8080);
        let to = vec![Upstream::File("/etc/resolv.conf".into())];
        assert_eq!(
            main.forwards,
            [Forward {
                line: 13,
                zone: ".".into(),
                to,
                ..Forward::default()
            }]
        );
        assert_eq!(corp.zones, [("corp".into(), 5353)]);
        assert_eq!(
            corp.forwards[0].to,
            [Upstream::Address([10, 1, 1, 1].into(), 54)]
        );
        assert_eq!(corp.forwards[0].file.as_deref(), Some("corp.server"));
        assert!(!corefile.incomplete);
    }

    #[test]
    fn a_server_needs_no_braces() {
        let corefile = parse(".\nforward . 10.0.0.1", 1053, &Container).unwrap();
        assert_eq!(
            (
                corefile.servers[0].zones[0].1,
                corefile.servers[0].forwards.len()
            ),
            (1053, 1)
        );
    }

    #[test]
    fn broken_and_endless_files_are_refused_by_cause() {
        assert!(
            parse("a {\n b {\n}\n", 53, &Container)
                .unwrap_err()
                .to_string()
                .contains("line 1 is never closed")
        );
        assert!(
            parse("import self", 53, &Container)
                .unwrap_err()
                .to_string()
                .contains("limit")
        );
        assert!(
            parse(&"a { ".repeat(99), 53, &Container)
                .unwrap_err()
                .to_string()
                .contains("limit")
        );
        assert!(
            parse(". {\n import elsewhere\n}", 53, &Container)
                .unwrap()
                .incomplete
        );
    }
}
