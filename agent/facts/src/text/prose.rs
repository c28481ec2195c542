//! Lists, numbers and times, as a sentence has them.

use std::{fmt::Display, time::Duration};

/// Cuts to at most `bytes`, and marks the cut.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!(
        "{}...",
        &text[..text.floor_char_boundary(bytes.saturating_sub(3))]
    )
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
    format!(
        "{} {noun}{}",
        thousands(number),
        if number == 1 { "" } else { "s" }
    )
}

/// A number with commas between its groups of three digits, as in `12,345`.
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
    known
        .into_iter()
        .min_by_key(|known| strsim::damerau_levenshtein(&word, &known.to_lowercase()))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_respects_character_boundaries() {
        assert_eq!(clip("ééééé", 8), "éé...");
    }

    #[test]
    fn lists_read_as_prose() {
        assert_eq!(list(["a", "b", "a", "c"]), "a, b and c");
        assert_eq!(list(1..=20), "1, 2, 3, 4, 5, 6 and 14 more");
    }
}
