//! The words of other programs that are known to be no secret.

use std::{collections::HashSet, sync::LazyLock};

use super::coredns::{OPTIONS, PLUGINS};

/// Options of CoreDNS's other plugins, and values.
const COREDNS_WORDS: &str = "consolidate denial disable insecure keepttl lameduck prefetch random \
                             round_robin sequential serve_stale success verified";

const FLAGS: &str = "cluster-cidr cluster-dns cluster-domain conf config \
                     container-runtime-endpoint hostname-override localip node-ip proxy-mode \
                     resolv-conf upstreamsvc";

/// In the messages of Kubernetes, the quoted word after one of these is an object's name.
pub const OBJECT_KINDS: &str = "configmap configmaps container group image node nodes pod pods \
                                reference resource runtimeclass secret secrets serviceaccount \
                                user volume";

/// What people type into a config or a command line, and so may misspell.
pub fn keywords() -> impl Iterator<Item = &'static str> {
    [PLUGINS, COREDNS_WORDS, FLAGS]
        .into_iter()
        .chain(OPTIONS.iter().map(|&(_, options)| options))
        .flat_map(str::split_whitespace)
}

/// `word` is in lower case.
pub fn is_harmless(word: &str) -> bool {
    static WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
        let lines = include_str!("harmless_words.txt")
            .lines()
            .filter(|line| !line.starts_with('#'));
        lines
            .flat_map(str::split_whitespace)
            .chain(keywords())
            .collect()
    });
    let mut stems = ["s", "es", "ed", "ing", "ly"]
        .into_iter()
        .filter_map(|ending| word.strip_suffix(ending));
    WORDS.contains(word)
        || stems.any(|stem| {
            stem.len() > 2 && (WORDS.contains(stem) || WORDS.contains(format!("{stem}e").as_str()))
        })
}
