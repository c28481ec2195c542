//! The arguments that CoreDNS's common plugins and options take, and since which release.

/// One way to write a plugin, or as `PLUGIN/OPTION`, one of its options.
pub struct Form {
    pub name: &'static str,
    /// A regular expression for the arguments, with a space between two, and with [`PLACEHOLDERS`].
    pub arguments: &'static str,
    /// False if CoreDNS may yet refuse what fits.
    pub is_checked: bool,
    pub since: [u32; 3],
}

const fn checked(name: &'static str, arguments: &'static str) -> Form {
    Form {
        name,
        arguments,
        is_checked: true,
        since: [0; 3],
    }
}

const fn unchecked(name: &'static str, arguments: &'static str) -> Form {
    Form {
        is_checked: false,
        ..checked(name, arguments)
    }
}

const fn since(since: [u32; 3], form: Form) -> Form {
    Form { since, ..form }
}

const fn added(release: [u32; 3], name: &'static str) -> Form {
    since(release, unchecked(name, ".*"))
}

/// One may stand in those before it. What `<regex>` matches has to compile.
pub const PLACEHOLDERS: &[(&str, &str)] = &[
    (
        "<upstream>",
        r"(((dns|tls)://)?(<ipv4>(:<n>)?|<ipv6>|\[<ipv6>\](:<n>)?)|/etc/resolv\.conf|__PILLAR__\S+)",
    ),
    ("<ipv4>", r"(<byte>\.){3}<byte>"),
    ("<ipv6>", r"[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*(%\S+)?"),
    ("<byte>", "(25[0-5]|2[0-4][0-9]|1?[0-9]{1,2})"),
    ("<listen>", r"(\S*:<n>)?"),
    ("<time>", "(0|([0-9.]+(ns|us|ms|s|m|h))+)"),
    ("<regex>", r"(?<regex>\S+)"),
    ("<n>", "[0-9]+"),
];

const ACL_POLICY: &str = "(type( [A-Z*]+)+)? ?(net( [0-9a-f.:/*]+)+)?";
const CACHE_SIZE: &str = "<n>( [1-9][0-9]*( <n>)?)?";

/// The first that fits counts. CoreDNS refuses what has forms here, and fits none.
pub const FORMS: &[Form] = &[
    checked("acl", ".*"),
    checked("acl/allow", ACL_POLICY),
    checked("acl/block", ACL_POLICY),
    unchecked("acl/allow", ".*"),
    unchecked("acl/block", ".*"),
    checked("any", ""),
    checked("bufsize", "(512|1232|1400|4096)?"),
    unchecked("bufsize", "<n>"),
    // A first word that is no number is a zone.
    checked("cache", "([1-9][0-9]*( .*)?|[^0-9-].*|<n>[^0-9 ].*)?"),
    checked("cache/success", CACHE_SIZE),
    checked("cache/denial", CACHE_SIZE),
    checked("cache/prefetch", "<n>( <time>( ([1-8][0-9]|90)%)?)?"),
    checked("cache/serve_stale", "(<time>)?"),
    unchecked("cache/serve_stale", "<time> .+"),
    since(
        [1, 9, 4],
        checked("cache/disable", "(success|denial)( .*)?"),
    ),
    since([1, 9, 4], checked("cache/servfail", "<time>")),
    since([1, 10, 1], checked("cache/keepttl", "")),
    added([1, 14, 7], "cache/prefer_positive"),
    added([1, 14, 7], "cache/serve_stale_policy"),
    checked("debug", ""),
    checked("errors", "(stdout)?"),
    checked("errors/consolidate", "<time> <regex>"),
    unchecked("errors/consolidate", "<time> .+"),
    since([1, 9, 3], checked("errors/stacktrace", "")),
    checked("forward", r"\S+( <upstream>){1,15}"),
    unchecked(
        "forward",
        r"\S+( (<upstream>|/\S+|(grpc|https|quic|unix)://\S+))+",
    ),
    since(
        [1, 14, 4],
        unchecked("forward", r"\S+( (<upstream>|\S*[a-zA-Z]\S*))+"),
    ),
    checked("forward/except", ".+"),
    checked("forward/expire", "<time>"),
    checked("forward/force_tcp", ""),
    checked("forward/health_check", "<time>( no_rec)?"),
    unchecked("forward/health_check", "<time> .+"),
    checked("forward/max_concurrent", "<n>"),
    checked("forward/max_fails", "<n>"),
    checked("forward/policy", "random|round_robin|sequential"),
    checked("forward/prefer_udp", ""),
    checked("forward/tls_servername", r"\S+"),
    added([1, 11, 4], "forward/next"),
    since(
        [1, 12, 1],
        checked("forward/failfast_all_unhealthy_upstreams", ""),
    ),
    added([1, 13, 0], "forward/failover"),
    added([1, 13, 2], "forward/max_connect_attempts"),
    added([1, 14, 1], "forward/max_idle_conns"),
    added([1, 14, 3], "forward/max_age"),
    added([1, 8, 5], "geoip"),
    added([1, 8, 5], "header"),
    checked("health", "<listen>"),
    checked("health/lameduck", "<time>"),
    checked("hosts", ".*"),
    checked("kubernetes", ".*"),
    checked("kubernetes/endpoint_pod_names", ""),
    checked("kubernetes/fallthrough", ".*"),
    checked("kubernetes/namespaces", ".+"),
    checked("kubernetes/pods", "disabled|insecure|verified"),
    checked(
        "kubernetes/ttl",
        "[0-9]{1,3}|[12][0-9]{3}|3[0-5][0-9]{2}|3600",
    ),
    added([1, 12, 2], "kubernetes/multicluster"),
    added([1, 12, 3], "kubernetes/startup_timeout"),
    added([1, 14, 0], "kubernetes/apiserver_burst"),
    added([1, 14, 0], "kubernetes/apiserver_qps"),
    checked("loadbalance", "(round_robin)?"),
    since([1, 10, 1], unchecked("loadbalance", "weighted .+")),
    since([1, 8, 1], checked("local", "")),
    checked("log", ".*"),
    checked("log/class", "((success|denial|error|all) ?)+"),
    checked("loop", ""),
    since([1, 8, 4], checked("minimal", "")),
    since([1, 12, 0], checked("multisocket", "([1-9][0-9]?)?")),
    added([1, 12, 0], "multisocket"),
    checked("nsid", ".*"),
    checked("prometheus", "<listen>"),
    checked("ready", "<listen>"),
    since(
        [1, 12, 2],
        checked("ready/monitor", "until-ready|continuously"),
    ),
    checked(
        "reload",
        "((([2-9]|[1-9]<n>)s|[1-9][0-9]*[mh])( [1-9][0-9]*s)?)?",
    ),
    unchecked("reload", "<time>( <time>)?"),
    checked("rewrite", r"((stop|continue) )?name regex <regex> [^ {]+"),
    checked(
        "rewrite",
        r"((stop|continue) )?name ((exact|prefix|suffix|substring) )?\S+ \S+",
    ),
    unchecked(
        "rewrite",
        r"(?i)(stop|continue)? ?(name \S+ .+|(class|type|edns0|ttl|cname|rcode) .+)?",
    ),
    checked(
        "template",
        "(IN|ANY) (A|AAAA|ANY|CNAME|MX|NS|PTR|SOA|SRV|TXT)( .*)?",
    ),
    unchecked("template", r"\S+ .+"),
    checked(
        "template/answer",
        r"\{\{ ?\.Name ?\}\} <n> IN (A <ipv4>|AAAA <ipv6>|CNAME \S+)",
    ),
    unchecked("template/answer", ".+"),
    checked("template/fallthrough", ".*"),
    checked("template/match", "<regex>"),
    unchecked("template/match", ".+"),
    checked("template/rcode", "NOERROR|NXDOMAIN|SERVFAIL|REFUSED"),
    unchecked("template/rcode", "[A-Z]+"),
    added([1, 10, 1], "timeouts"),
    added([1, 9, 4], "tsig"),
    added([1, 10, 0], "view"),
];

/// Gone since CoreDNS 1.7.
pub const REMOVED: &[&str] = &[
    "federation",
    "proxy",
    "kubernetes/resyncperiod",
    "kubernetes/upstream",
];
pub const REMOVED_IN: [u32; 3] = [1, 7, 0];

/// A block may have each of these only once.
pub const ONCE: &[&str] = &[
    "cache",
    "errors",
    "hosts",
    "kubernetes",
    "loop",
    "prometheus",
    "ready",
];

/// Before this release, that held for `forward` too.
pub const MANY_FORWARDS_SINCE: [u32; 3] = [1, 9, 4];

/// What kubeadm writes, with the imports of k3s and AKS. It stands in where only those are given.
pub const USUAL_COREFILE: &str = ".:53 {\nerrors\nhealth\nready\nkubernetes cluster.local in-addr.arpa ip6.arpa\n\
    prometheus :9153\nforward . /etc/resolv.conf\ncache 30\nloop\nreload\nloadbalance\n\
    import custom/*.override\n}\nimport custom/*.server\n";
