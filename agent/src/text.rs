//! Escapes text from outside: for a terminal, a log line and a shell command.

use std::{
    fmt::{Display, Write},
    time::Duration,
};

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

/// Cuts to at most `bytes`, and marks the cut.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(bytes.saturating_sub(3))])
}

/// One shell word, on one line, whatever the text holds.
pub fn quote(text: impl AsRef<str>) -> String {
    let text = text.as_ref();
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:=@%+,".contains(c)) {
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

/// "a", "a and b", "a, b and c"; a long list ends in a count.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 6;
    let mut words: Vec<String> = Vec::new();
    for word in items.into_iter().map(|item| item.to_string()) {
        if !words.contains(&word) {
            words.push(word);
        }
    }
    if words.len() > SHOWN + 1 {
        let rest = words.split_off(SHOWN).len();
        words.push(format!("{rest} more"));
    }
    match words.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
        None => "none".to_owned(),
    }
}

/// "1 node", "5,000 nodes".
pub fn count(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", thousands(number), if number == 1 { "" } else { "s" })
}

pub fn thousands(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", thousands(number / 1000), number % 1000),
    }
}

/// "0.31 ms", "12 ms", "1.5 s".
pub fn latency(time: Duration) -> String {
    match time.as_secs_f64() * 1000.0 {
        milliseconds @ ..0.995 => format!("{milliseconds:.2} ms"),
        milliseconds @ ..9.95 => format!("{milliseconds:.1} ms"),
        milliseconds @ ..999.5 => format!("{milliseconds:.0} ms"),
        _ => format!("{:.1} s", time.as_secs_f64()),
    }
}

/// "45s", "12m", "3h 5m", "2d 4h". A clock that is ahead gives "0s".
pub fn span(time: jiff::SignedDuration) -> String {
    match time.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h {}m", seconds / 3_600, seconds % 3_600 / 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds % 86_400 / 3_600),
    }
}

/// The known word that a misspelt one is closest to.
pub fn nearest(word: &str, known: impl IntoIterator<Item = String>) -> String {
    let word = word.to_lowercase();
    known.into_iter().min_by_key(|known| strsim::damerau_levenshtein(&word, &known.to_lowercase())).unwrap_or_default()
}

/// The leading numbers of a version, in an order that compares.
pub fn version(text: &str) -> Vec<u32> {
    text.trim_start_matches('v').split(['.', '-', '+', '~']).map_while(|part| part.parse().ok()).collect()
}

/// Whether a DNS name is the zone's own or lies below it. Neither has a final dot, but for the root.
pub fn is_in_zone(name: &str, zone: &str) -> bool {
    let (name, zone) = (name.to_lowercase(), zone.to_lowercase());
    zone == "." || name.strip_suffix(&zone).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

pub fn line_at(text: &str, offset: usize) -> usize {
    text.as_bytes()[..offset.min(text.len())].iter().filter(|&&byte| byte == b'\n').count() + 1
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn parent(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some(("", _)) | None => "/",
        Some((folder, _)) => folder,
    }
}

/// `path` as its reader understands it when working in `folder`.
pub fn absolute(folder: &str, path: &str) -> String {
    if path.starts_with('/') || path.is_empty() {
        path.to_owned()
    } else {
        format!("{}/{path}", folder.trim_end_matches('/'))
    }
}

/// Prints an enum as the JSON spells it.
#[macro_export]
macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(serde_json::to_value(self).unwrap_or_default().as_str().unwrap_or_default())
            }
        }
    )*};
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn escape_sequences_and_newlines_become_visible() {
        assert_eq!(escaped("a\x1b[2J\nb\u{202e}é"), r"a\u{1b}[2J\nb\u{202e}é");
    }

    #[test]
    fn clipping_respects_character_boundaries() {
        assert_eq!(clip("ééééé", 8), "éé...");
    }

    #[test]
    fn lists_read_as_prose() {
        assert_eq!(list(["a", "b", "a", "c"]), "a, b and c");
        assert_eq!(list(1..=20), "1, 2, 3, 4, 5, 6 and 14 more");
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]
        #[test]
        fn a_real_shell_reads_a_quoted_word_back(text in "[ -~\n\t\x1b\u{202e}é]{0,24}") {
            let word = quote(&text);
            prop_assert_eq!(escaped(&word), word.clone());
            let shell = std::process::Command::new("bash").arg("-c").arg(format!("printf %s {word}")).output()?;
            prop_assert_eq!(shell.stdout, text.into_bytes());
        }
    }
}
