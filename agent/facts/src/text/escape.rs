//! Escapes text from outside: for a terminal, a log line and a shell command.

use std::fmt::Write;

/// Control characters, and those that reorder or hide their neighbours.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// Spells out every character that a terminal would act on. The result is one line.
pub fn escaped(text: impl AsRef<str>) -> String {
    let mut out = String::new();
    for c in text.as_ref().chars() {
        if is_active(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// The same JSON. Its writer has escaped only the controls below the space.
pub fn inert_json(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    for c in json.chars() {
        if c >= ' ' && is_active(c) {
            let _ = write!(out, "\\u{:04x}", u32::from(c));
        } else {
            out.push(c);
        }
    }
    out
}

/// One shell word, on one line, whatever the text holds.
pub fn quote(text: impl AsRef<str>) -> String {
    let text = text.as_ref();
    if !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-./:=@%+,".contains(c))
    {
        return text.to_owned();
    }
    if !text.chars().any(is_active) {
        return format!("'{}'", text.replace('\'', r"'\''"));
    }
    // Quotes are spelled in octal too, so that a shell without $'...' still sees one word.
    let mut word = String::from("$'");
    for byte in text.bytes() {
        if byte.is_ascii_graphic() && !b"'\\".contains(&byte) {
            word.push(char::from(byte));
        } else {
            let _ = write!(word, "\\{byte:03o}");
        }
    }
    word + "'"
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn escape_sequences_and_newlines_become_visible() {
        assert_eq!(escaped("a\x1b[2J\nb\u{202e}é"), r"a\u{1b}[2J\nb\u{202e}é");
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]
        #[test]
        fn a_real_shell_reads_a_quoted_word_back(text in "[ -~\n\t\x1b\u{202e}é]{0,24}") {
            let word = quote(&text);
            prop_assert_eq!(escaped(&word), word.clone());
            let shell = std::process::Command::new("bash").arg("-c").arg(format!("printf %s {word}")).output()?;
            prop_assert_eq!(shell.stdout, text.into_bytes());
        }
    }
}
