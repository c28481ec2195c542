//! The statements of a script for `nft -f`, with its variables and includes filled in.

use std::collections::HashMap;

use super::Error;

const MAX_DEPTH: usize = 16;
const MAX_WORDS: usize = 200_000;

/// The text of each file that a pattern names; `None` when they cannot be read.
pub type Include<'a> = &'a dyn Fn(&str) -> Option<Vec<String>>;

/// A command, a declaration or a rule.
#[derive(Default)]
pub struct Statement {
    pub line: usize,
    /// The braces of a set that stands in a rule are words.
    pub words: Vec<String>,
    /// What a table, a chain or a set declares.
    pub block: Vec<Statement>,
}

pub fn statements(text: &str, include: Include) -> Result<Vec<Statement>, Error> {
    let mut reader = Reader {
        include,
        variables: HashMap::new(),
        words_left: MAX_WORDS,
    };
    reader.file(text, 0)
}

/// Each with its line. The end of a line is a word too.
fn words(text: &str) -> Vec<(usize, &str)> {
    let mut words = Vec::new();
    for (number, mut rest) in (1..).zip(text.lines().map(str::trim)) {
        while !rest.is_empty() && !rest.starts_with('#') && rest != "\\" {
            let length = match rest.strip_prefix('"') {
                Some(quoted) => quoted.find('"').map_or(rest.len(), |end| end + 2),
                None => rest
                    .find(|c: char| c.is_ascii_whitespace() || "{},;#".contains(c))
                    .unwrap_or(rest.len())
                    .max(1),
            };
            words.push((number, &rest[..length]));
            rest = rest[length..].trim_ascii_start();
        }
        if rest != "\\" {
            words.push((number, "\n"));
        }
    }
    words
}

/// Whether a brace after these words opens declarations, and not a set of values.
fn takes_block(words: &[String]) -> bool {
    const OBJECTS: [&str; 5] = ["table", "chain", "set", "map", "flowtable"];
    let mut words = words.iter().map(String::as_str);
    let object = words.find(|word| !["add", "create"].contains(word));
    object.is_some_and(|word| OBJECTS.contains(&word))
}

struct Reader<'a> {
    include: Include<'a>,
    variables: HashMap<String, Vec<String>>,
    words_left: usize,
}

type Words<'t> = std::vec::IntoIter<(usize, &'t str)>;

impl Reader<'_> {
    fn file(&mut self, text: &str, depth: usize) -> Result<Vec<Statement>, Error> {
        self.block(&mut words(text).into_iter(), depth, false)
    }

    fn block(
        &mut self,
        words: &mut Words,
        depth: usize,
        is_braced: bool,
    ) -> Result<Vec<Statement>, Error> {
        if depth > MAX_DEPTH {
            return Err(Error::TooLarge);
        }
        let (mut block, mut statement) = (Vec::new(), Statement::default());
        let mut open_sets = 0_usize;
        while let Some((line, word)) = words.next() {
            if statement.words.is_empty() {
                statement.line = line;
            }
            match word {
                "{" if open_sets == 0 && takes_block(&statement.words) => {
                    statement.block = self.block(words, depth + 1, true)?;
                }
                "}" if open_sets == 0 => {
                    block.extend(self.carry_out(statement, depth)?);
                    return if is_braced {
                        Ok(block)
                    } else {
                        Err(Error::Braces)
                    };
                }
                "\n" | ";" if open_sets == 0 => {
                    block.extend(self.carry_out(std::mem::take(&mut statement), depth)?);
                }
                "\n" | ";" => {}
                _ => {
                    open_sets = open_sets + usize::from(word == "{") - usize::from(word == "}");
                    statement.words.extend(self.expand(word)?);
                }
            }
        }
        if is_braced || open_sets > 0 {
            Err(Error::Braces)
        } else {
            Ok(block)
        }
    }

    fn expand(&mut self, word: &str) -> Result<Vec<String>, Error> {
        let value = word
            .strip_prefix('$')
            .and_then(|name| self.variables.get(name));
        let words = value.cloned().unwrap_or_else(|| vec![word.to_owned()]);
        self.words_left = self
            .words_left
            .checked_sub(words.len())
            .ok_or(Error::TooLarge)?;
        Ok(words)
    }

    /// What stands in the statement's place.
    fn carry_out(&mut self, statement: Statement, depth: usize) -> Result<Vec<Statement>, Error> {
        let words: Vec<&str> = statement.words.iter().map(String::as_str).collect();
        match words[..] {
            [] => Ok(Vec::new()),
            ["define" | "redefine", name, "=", ..] => {
                self.variables
                    .insert(name.to_owned(), statement.words[3..].to_vec());
                Ok(Vec::new())
            }
            ["include", pattern] => {
                let texts = (self.include)(pattern.trim_matches('"'));
                let mut included = Vec::new();
                for text in texts.ok_or(Error::Include(statement.line))? {
                    included.extend(self.file(&text, depth + 1)?);
                }
                Ok(included)
            }
            _ => Ok(vec![statement]),
        }
    }
}
