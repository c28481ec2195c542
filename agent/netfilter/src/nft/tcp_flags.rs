//! `tcp flags`, which each version of nft spells in its own way.

use crate::words::number;

const NAMES: [&str; 8] = ["fin", "syn", "rst", "psh", "ack", "urg", "ecn", "cwr"];
const SYN: u32 = 2;
const ACK: u32 = 16;

/// Whether the words after `tcp flags` match a connection's first packet or its reply, and how many
/// they are.
pub fn read(words: &[&str], is_reply: bool) -> Option<(bool, usize)> {
    let (mut rest, mut mask) = (words, None);
    if let ["&", after @ ..] = rest {
        (mask, rest) = bits(after).map(|(bits, rest)| (Some(bits), rest))?;
    }
    let operator = rest
        .first()
        .copied()
        .filter(|word| ["==", "!=", "!"].contains(word));
    let (value, mut rest) = bits(&rest[usize::from(operator.is_some())..])?;
    if let ["/", after @ ..] = rest {
        (mask, rest) = bits(after).map(|(bits, rest)| (Some(bits), rest))?;
    }
    let own = if is_reply { SYN | ACK } else { SYN } & mask.unwrap_or(u32::MAX);
    let matched = match (operator, mask) {
        (Some("!"), _) => own & value == 0,
        (Some("!="), _) => own != value,
        (None, None) => own & value != 0,
        _ => own == value,
    };
    Some((matched, words.len() - rest.len()))
}

/// `syn,ack`, `(syn | ack)` or a number, and the words after it.
fn bits<'w, 'a>(words: &'w [&'a str]) -> Option<(u32, &'w [&'a str])> {
    let bit = |name: &str| {
        NAMES
            .iter()
            .position(|own| *own == name)
            .map(|at| 1 << at)
            .or_else(|| number(name))
    };
    let (mut all, mut rest) = (0, words);
    loop {
        let (word, after) = rest.split_first()?;
        all = word
            .trim_matches(['(', ')'])
            .split(',')
            .try_fold(all, |all, name| Some(all | bit(name)?))?;
        match after {
            ["|", more @ ..] => rest = more,
            _ => return Some((all, after)),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_of_a_new_connection_matches_its_first_packet_alone() {
        for text in [
            "syn / syn,ack",
            "& (syn | ack) == syn",
            "== syn",
            "! fin,ack",
            "& ack == 0x0",
            "!= syn | ack",
        ] {
            let words: Vec<&str> = text.split(' ').chain(["drop"]).collect();
            let taken = words.len() - 1;
            assert_eq!(
                [false, true].map(|is_reply| super::read(&words, is_reply)),
                [Some((true, taken)), Some((false, taken))],
                "{text}"
            );
        }
    }
}
