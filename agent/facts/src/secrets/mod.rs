//! Takes secrets out of another program's message, before it becomes a fact.
//!
//! Programs quote their configuration in their errors, and a secret need not look like one. So a
//! word that stands in the program's inputs is withheld, unless it is known to be harmless. Where
//! some input is out of sight, or has been edited since, any word could come from it, and only the
//! harmless ones are shown.

mod inputs;
mod shapes;
mod terms;
#[cfg(test)]
mod tests;

use std::cell::LazyCell;

use self::terms::Familiarity;
pub use self::{
    inputs::{Inputs, Source},
    shapes::{redact_names, redact_values},
};
use crate::known::words::OBJECT_KINDS;

pub const MARK: &str = "[redacted]";

const LINE_BYTES: usize = 240;
const ERROR_BYTES: usize = 480;

/// A filter that takes secrets out of the messages of one run of one program.
pub struct Redactor<'a> {
    inputs: LazyCell<Inputs, Box<dyn FnOnce() -> Inputs + 'a>>,
}

impl<'a> Redactor<'a> {
    /// `read` is not called for as long as every word is harmless.
    pub fn new(read: impl FnOnce() -> Inputs + 'a) -> Self {
        Self {
            inputs: LazyCell::new(Box::new(read)),
        }
    }

    pub fn without_inputs() -> Self {
        Self::new(Inputs::default)
    }

    /// A line of any program's log.
    pub fn log_line(&self, line: &str) -> String {
        self.redact(line, &shapes::redact_from_label(line), LINE_BYTES)
    }

    /// An error of kubelet, the runtime or the API server. These speak of Secrets and keys, and do
    /// not print them.
    pub fn kubernetes_error(&self, error: &str) -> String {
        self.redact(
            error,
            &error.split_whitespace().collect::<Vec<_>>().join(" "),
            ERROR_BYTES,
        )
    }

    fn redact(&self, original: &str, text: &str, limit: usize) -> String {
        let text = redact_values(text);
        let words = shortened(&text, limit);
        let mut shown: Vec<String> = Vec::new();
        for (index, word) in words.iter().enumerate() {
            let (opening, core, closing) = unquoted(word);
            let is_object_name =
                opening.ends_with('"') && index > 0 && is_object_kind(words[index - 1]);
            if starts_with_place(&words[index..]) || self.may_show(core, is_object_name) {
                shown.push((*word).to_owned());
            } else if let Some(last) = shown
                .last_mut()
                .filter(|last| last.ends_with(MARK) && opening.is_empty())
            {
                last.push_str(closing);
            } else {
                shown.push(format!("{opening}{MARK}{closing}"));
            }
        }
        let shown = shown.join(" ");
        let note = self.note(&shortened(original, limit), &shown);
        shown + &note
    }

    fn may_show(&self, word: &str, is_object_name: bool) -> bool {
        if word.contains(MARK) {
            return word.split(MARK).all(|rest| self.may_show(rest, false));
        }
        if word.parse::<jiff::Timestamp>().is_ok() {
            return true;
        }
        let is_path_or_flag = word.starts_with('/') || word.starts_with("--");
        let are_terms_harmless = terms::of(word).all(|term| match terms::familiarity(term) {
            Familiarity::Harmless => true,
            Familiarity::Compound => is_path_or_flag || !self.inputs.contain(term),
            Familiarity::Unknown => {
                (self.inputs.is_complete || is_object_name) && !self.inputs.contain_part_of(term)
            }
        });
        are_terms_harmless || self.inputs.has_file(word)
    }

    /// Where the first withheld word stands, and which keyword it may have been meant to be.
    fn note(&self, original: &[&str], shown: &str) -> String {
        if !shown.contains(MARK) {
            return String::new();
        }
        let terms = original.iter().flat_map(|word| terms::of(word));
        let withheld: Vec<&str> = terms.filter(|term| is_withheld(term, shown)).collect();
        let located = withheld
            .iter()
            .find_map(|term| Some((term, self.inputs.place_of(term)?)));
        let first = located.as_ref().map(|(term, _)| *term).or(withheld.first());
        let keyword = first.and_then(|term| terms::misspelt_keyword(term));
        // CoreDNS names the line itself, and knows which of several it is.
        let has_place = (0..original.len()).any(|index| starts_with_place(&original[index..]));
        match (located.filter(|_| !has_place), keyword) {
            (Some((_, place)), Some(keyword)) => {
                format!(" (redacted from {place}; did you mean `{keyword}`?)")
            }
            (Some((_, place)), None) => format!(" (redacted from {place})"),
            (None, Some(keyword)) => format!(" (did you mean `{keyword}`?)"),
            (None, None) => String::new(),
        }
    }
}

/// For a value from a config or a command line that is not known to be the name of anything.
pub fn if_harmless(value: &str) -> String {
    if Redactor::without_inputs().log_line(value) == value {
        value
    } else {
        MARK
    }
    .to_owned()
}

fn is_withheld(term: &str, shown: &str) -> bool {
    terms::familiarity(term) != Familiarity::Harmless && !shown.contains(term)
}

fn is_object_kind(word: &str) -> bool {
    OBJECT_KINDS
        .split_whitespace()
        .any(|kind| word.eq_ignore_ascii_case(kind))
}

/// CoreDNS's `FILE:LINE - Error during parsing`.
fn starts_with_place(words: &[&str]) -> bool {
    let [place, "-", "Error" | "Syntax", ..] = words else {
        return false;
    };
    place
        .rsplit_once(':')
        .is_some_and(|(_, line)| line.parse::<u16>().is_ok())
}

/// A word, between the quotes and the punctuation that the sentence puts around it.
fn unquoted(word: &str) -> (&str, &str, &str) {
    let rest = word.trim_start_matches(['"', '\'', '`', '\\', '(']);
    let core = rest.trim_end_matches(['"', '\'', '`', '\\', ')', ':', ';', ',', '.']);
    (&word[..word.len() - rest.len()], core, &rest[core.len()..])
}

/// The words of a long text's start and of its end, where the cause is.
fn shortened(text: &str, limit: usize) -> Vec<&str> {
    if text.len() <= limit {
        return text.split(' ').collect();
    }
    let start = text[..text.floor_char_boundary(limit / 2)]
        .rsplit_once(' ')
        .map(|(whole, _)| whole);
    let end = text[text.ceil_char_boundary(text.len() - limit / 2)..]
        .split_once(' ')
        .map(|(_, whole)| whole);
    [start, Some("..."), end]
        .into_iter()
        .flatten()
        .flat_map(|part| part.split(' '))
        .collect()
}
