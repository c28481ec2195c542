//! CoreDNS's plugins and their options, from 1.8 to 1.14.

/// In the order in which they see a query, whatever their order in a block. Before 1.14, `acl` ran
/// before `rewrite`. `federation` and `proxy` are older than 1.8.
pub const PLUGINS: &str = "view root metadata geoip cancel proxyproto quic grpc_server https https3 timeouts multisocket \
     reload nsid bufsize bind debug trace ready health pprof shed prometheus errors log dnstap local \
     dns64 any chaos loadbalance tsig rewrite autopath acl cache header dnssec tls minimal template \
     transfer hosts route53 azure clouddns federation k8s_external kubernetes file auto secondary \
     etcd loop forward proxy grpc erratic whoami on sign nomad import";

/// The options of the plugins that decide where a query goes.
pub const OPTIONS: &[(&str, &str)] = &[
    ("acl", "allow block drop filter"),
    (
        "forward",
        "doh_method except expire failfast_all_unhealthy_upstreams failover force_tcp health_check \
         max_age max_concurrent max_connect_attempts max_fails max_idle_conns next next_on_nodata \
         policy prefer_udp read_timeout resolver source_address tls tls_servername",
    ),
    (
        "kubernetes",
        "apiserver_burst apiserver_max_inflight apiserver_qps endpoint endpoint_pod_names \
         fallthrough ignore kubeconfig labels multicluster namespace_labels namespaces noendpoints \
         pods resyncperiod startup_timeout tls ttl upstream zonal",
    ),
    (
        "template",
        "additional answer authority ederror expr fallthrough match rcode upstream var",
    ),
];

/// Its place in [`PLUGINS`]; `None` for a plugin that is not built in.
pub fn position(plugin: &str) -> Option<usize> {
    PLUGINS.split_whitespace().position(|own| own == plugin)
}

/// Whether the plugin has this option, or is one whose options do not matter.
pub fn has_option(plugin: &str, option: &str) -> bool {
    let known = OPTIONS.iter().find(|(own, _)| *own == plugin);
    known.is_none_or(|(_, options)| options.split_whitespace().any(|own| own == option))
}
