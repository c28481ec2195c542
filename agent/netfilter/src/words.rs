//! The words of a rule, and the values that both tools spell alike.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::End;

/// Splits at white space. A quoted string is one word and keeps its quotes, so it cannot pass for a
/// keyword.
pub fn split(mut text: &str) -> impl Iterator<Item = &str> + Clone {
    std::iter::from_fn(move || {
        text = text.trim_ascii_start();
        let (mut quoted, mut escaped) = (false, false);
        let end = text.bytes().position(|byte| {
            quoted ^= byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            !quoted && byte.is_ascii_whitespace()
        });
        let (word, rest) = text.split_at(end.unwrap_or(text.len()));
        text = rest;
        (!word.is_empty()).then_some(word)
    })
}

/// The value of a decimal word, or of a hexadecimal one that starts with `0x`.
pub fn number(text: &str) -> Option<u32> {
    text.strip_prefix("0x").map_or_else(
        || text.parse().ok(),
        |hex| u32::from_str_radix(hex, 16).ok(),
    )
}

/// `53`, `50-60` or `50:60`.
pub fn in_range(value: Option<u32>, range: &str) -> Option<bool> {
    let (low, high) = range.split_once(['-', ':']).unwrap_or((range, range));
    Some((number(low)?..=number(high)?).contains(&value?))
}

/// The standard library parses an address faster than `IpNet` does.
pub fn prefix(text: &str) -> Option<IpNet> {
    let (address, length) = text.rsplit_once('/')?;
    IpNet::new(address.parse().ok()?, length.parse().ok()?).ok()
}

/// An address, a prefix or a range.
pub fn in_addresses(address: Option<IpAddr>, addresses: &str) -> Option<bool> {
    if addresses.contains('/') {
        let net = prefix(addresses)?;
        return if net.prefix_len() == 0 {
            Some(true)
        } else {
            Some(net.contains(&address?))
        };
    }
    let (low, high) = addresses.split_once('-').unwrap_or((addresses, addresses));
    Some((low.parse::<IpAddr>().ok()?..=high.parse().ok()?).contains(&address?))
}

/// Whether a link's name matches a pattern that may end in `wildcard`; `None` if it is unknown.
pub fn is_link(link: Option<&str>, pattern: &str, wildcard: char) -> Option<bool> {
    let pattern = pattern.trim_matches('"');
    Some(
        pattern
            .strip_suffix(wildcard)
            .map_or(link? == pattern, |prefix| {
                link.is_some_and(|name| name.starts_with(prefix))
            }),
    )
}

/// A NAT target; a range of addresses or ports leaves the address unknown.
pub fn nat_target(text: &str) -> End {
    let address = || End {
        address: text.trim_matches(['[', ']']).parse().ok(),
        port: None,
    };
    text.parse::<SocketAddr>()
        .map_or_else(|_| address(), End::from)
}
