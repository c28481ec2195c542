//! What a program was given, and so may quote: its files, its arguments and its environment.

/// A program may cut a word short, escape it or join it to another. This much of it still gives it
/// away.
const TELLING_LENGTH: usize = 4;

/// Where a program got a piece of its input from.
pub enum Source {
    File(String),
    Arguments,
    Environment,
}

/// The text of a program's files, arguments and environment, which may hold secrets.
/// It is only compared with, and never kept or shown.
#[derive(Default)]
pub struct Inputs {
    /// In lower case, as programs often quote a name.
    texts: Vec<(Source, String)>,
    /// Whether this is all that the program had when it wrote its log.
    pub is_complete: bool,
}

impl Inputs {
    pub fn add(&mut self, source: Source, text: &str) {
        self.texts.push((source, text.to_lowercase()));
    }

    pub fn has_file(&self, path: &str) -> bool {
        self.texts
            .iter()
            .any(|(source, _)| matches!(source, Source::File(own) if own == path))
    }

    pub(super) fn contain(&self, word: &str) -> bool {
        let word = word.to_lowercase();
        self.texts.iter().any(|(_, text)| text.contains(&word))
    }

    pub(super) fn contain_part_of(&self, word: &str) -> bool {
        let letters: Vec<char> = word.chars().collect();
        self.contain(word)
            || letters
                .windows(TELLING_LENGTH)
                .any(|part| self.contain(&String::from_iter(part)))
    }

    /// Where an operator finds the word. A variable's name could be the secret, so it is not given.
    pub(super) fn place_of(&self, word: &str) -> Option<String> {
        let word = word.to_lowercase();
        self.texts.iter().find_map(|(source, text)| {
            let line = crate::text::line_at(text, find_whole(text, &word)?);
            Some(match source {
                Source::File(path) => format!("{path}:{line}"),
                Source::Arguments => "its arguments".to_owned(),
                Source::Environment => "its environment".to_owned(),
            })
        })
    }
}

fn find_whole(text: &str, word: &str) -> Option<usize> {
    text.match_indices(word).map(|(at, _)| at).find(|&at| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + word.len()..].starts_with(char::is_alphanumeric)
    })
}
