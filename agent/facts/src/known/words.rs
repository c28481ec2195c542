//! The words of other programs that are known to be no secret.

use std::{collections::HashSet, sync::LazyLock};

/// CoreDNS's directives, from 1.0 on.
pub const COREDNS_PLUGINS: &str = "acl any auto autopath azure bind bufsize cache cancel chaos clouddns debug dns64 dnssec \
     dnstap erratic errors etcd federation file forward geoip grpc header health hosts import \
     k8s_external kubernetes loadbalance local log loop metadata minimal multisocket nsid pprof \
     prometheus proxy quic ready reload rewrite root route53 secondary sign template timeouts tls \
     trace transfer tsig view whoami";

const COREDNS_OPTIONS: &str = "consolidate denial disable endpoint endpoint_pod_names except expire failover fallthrough \
     force_tcp health_check ignore insecure keepttl kubeconfig labels lameduck max_concurrent \
     max_fails namespace_labels namespaces noendpoints pods policy prefer_udp prefetch random \
     round_robin sequential serve_stale success tls_servername ttl upstream verified";

const FLAGS: &str = "cluster-cidr cluster-dns cluster-domain conf config \
                     container-runtime-endpoint hostname-override localip node-ip proxy-mode \
                     resolv-conf upstreamsvc";

/// In the messages of Kubernetes, the quoted word after one of these is an object's name.
pub const OBJECT_KINDS: &str = "configmap configmaps container group image node nodes pod pods \
                                reference resource runtimeclass secret secrets serviceaccount \
                                user volume";

/// What people type into a config or a command line, and so may misspell.
pub fn keywords() -> impl Iterator<Item = &'static str> {
    [COREDNS_PLUGINS, COREDNS_OPTIONS, FLAGS]
        .into_iter()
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
