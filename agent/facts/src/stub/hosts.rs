//! A name in a hosts file.

use std::net::IpAddr;

use super::Library;

/// kubelet writes a pod's `hostAliases` below this line.
const ALIASES: &str = "# Entries added by HostAliases.";
const ADDRESS_LIMIT: usize = 48;

/// The addresses that a hosts file gives one name, and where it does so.
#[derive(Clone, Debug, PartialEq)]
pub struct HostsEntry {
    /// The first that has the name.
    pub line: usize,
    pub addresses: Vec<IpAddr>,
    pub is_host_alias: bool,
}

/// What a hosts file has for `name`, by this library's rules for case and a final dot.
pub fn find(library: Library, text: &str, name: &str) -> Option<HostsEntry> {
    let is_it = |word: &str| match library {
        Library::Glibc => word.eq_ignore_ascii_case(name),
        Library::Musl | Library::OldMusl => word == name,
        Library::Go => word
            .trim_end_matches('.')
            .eq_ignore_ascii_case(name.trim_end_matches('.')),
    };
    let (mut entry, mut is_host_alias) = (None, false);
    for (line, content) in (1..).zip(text.lines()) {
        is_host_alias |= content == ALIASES;
        let mut words = content
            .split('#')
            .next()
            .unwrap_or_default()
            .split_ascii_whitespace();
        let Some(address) = words.next().and_then(|word| word.parse::<IpAddr>().ok()) else {
            continue;
        };
        if words.any(is_it) {
            let entry = entry.get_or_insert(HostsEntry {
                line,
                addresses: Vec::new(),
                is_host_alias,
            });
            entry.addresses.push(address);
            entry.addresses.truncate(ADDRESS_LIMIT);
        }
    }
    entry
}
