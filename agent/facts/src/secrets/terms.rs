//! Splits a word of a message into terms, and says how far each is known to be harmless.

use heck::ToSnakeCase;

use crate::known::words::{is_harmless, keywords};

/// What joins the terms of a path, an address, a URL or a list. A passphrase's hyphens do not part
/// it.
const SEPARATORS: &str = "\"'`/\\:;,.=()[]{}<>|*&?";

/// How far a term in a message is known not to be a secret.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Familiarity {
    Harmless,
    /// Harmless words in a row, as in `CreatePodSandbox`. A passphrase can be that too.
    Compound,
    Unknown,
}

/// An IPv6 address has none.
pub fn of(word: &str) -> impl Iterator<Item = &str> {
    let parts = word
        .split(['[', ']', '/'])
        .filter(|part| part.parse::<std::net::Ipv6Addr>().is_err());
    let terms =
        parts.flat_map(|part| part.split(|c: char| c.is_whitespace() || SEPARATORS.contains(c)));
    terms
        .map(|term| term.trim_matches('-'))
        .filter(|term| !term.is_empty())
}

pub fn familiarity(term: &str) -> Familiarity {
    if is_harmless(&term.to_lowercase()) || is_figure(term) || term.chars().count() == 1 {
        Familiarity::Harmless
    } else if is_compound(term) {
        Familiarity::Compound
    } else {
        Familiarity::Unknown
    }
}

/// A port, a count, a part of an IPv4 address, or a time such as `1m20s`.
fn is_figure(term: &str) -> bool {
    term.parse::<u16>().is_ok() || (term.len() <= 6 && humantime::parse_duration(term).is_ok())
}

fn is_compound(term: &str) -> bool {
    term.chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        && term.to_snake_case().split('_').all(is_part)
}

/// A harmless word, a small number or both, as in `cni0`.
fn is_part(part: &str) -> bool {
    let letters = part.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_word = letters.is_empty() || (letters.len() > 1 && is_harmless(letters));
    part.len() > 1 && is_harmless(part) || (is_word && part.len() - letters.len() <= 2)
}

/// The keyword that a slip of the finger would turn into this word.
pub fn misspelt_keyword(word: &str) -> Option<&'static str> {
    let word = word.trim_start_matches('-').to_lowercase();
    let slips = match word.len() {
        ..4 => return None,
        4..8 => 1,
        _ => 2,
    };
    keywords().find(|keyword| strsim::damerau_levenshtein(&word, keyword) <= slips)
}
