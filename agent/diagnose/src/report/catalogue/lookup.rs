//! The reasons of the check `lookup`.

entries! {
    check: super::LOOKUP;

    CorefileForwardMissing =>
        "The Corefile has no `forward` for external names, although the node has a working nameserver.",
        "Cluster DNS returns an error for the root zone, and no `forward` in the Corefile covers that zone.",
        "Add `forward . /etc/resolv.conf` to the Corefile. If the distribution manages the Corefile, make the change where the report says.",
        "CoreDNS": "no next plugin found";
    OutsideNamesFail =>
        "Cluster DNS, or one of its upstreams, returns SERVFAIL or times out for external names.",
        "The root zone and the node's search domains are queried through cluster DNS, and then at each upstream.",
        "Fix the upstream in the finding, or forward to another.",
        "Go": "lookup ... on ...:53: server misbehaving";
    ForwardedZoneFails =>
        "The server for a stub domain in the Corefile times out, or returns SERVFAIL or REFUSED.",
        "The zone's name is queried through cluster DNS, and at each of its servers from inside the DNS pod.",
        "Fix that server, or remove it from the `forward`.",
        "CoreDNS": "plugin/errors: ... read udp ...:53: i/o timeout";
    UpstreamsDisagree =>
        "Only some of the upstreams resolve a name. A host tries its nameservers in order, but CoreDNS picks one at random, so lookups from pods fail intermittently.",
        "Each upstream is queried for the root zone, the search domains and `probe-names`.",
        "Set `policy sequential` in `forward`, or give the zone its own server block.";
    NameResolvesOnNodeOnly =>
        "The node resolves a name that pods do not.",
        "A name that fails through cluster DNS is queried at the node's own nameservers.",
        "Forward its zone to the node's nameserver, or let the upstream answer the pods' addresses.";
    ProbeNameFails =>
        "A name listed in node53's `probe-names` setting does not resolve for pods.",
        "Its A and AAAA records are queried from inside a pod, also under the search domains that all pods share.",
        "If the report names a cause, fix that. Otherwise create the record, or correct the setting.";
    PodResolverStale =>
        "Running pods still have a nameserver or cluster domain from before kubelet's settings changed, and it no longer works.",
        "Each pod's resolv.conf is compared with kubelet's settings. If it differs, and not because of the pod's `dnsPolicy` or `dnsConfig`, it is tested with a query.",
        "Recreate those pods.";
    SearchListBreaksMusl =>
        "The node's search domains break name resolution for programs that use musl, as in Alpine images.",
        "A nonexistent name under a search domain returns an error or an empty NOERROR (NODATA), at which musl stops searching. Or the `search` line is longer than the 255 bytes that musl reads.",
        "Remove the domain from kubelet's `resolvConf` file, and recreate the pods.";
    AirGapped =>
        "Public names do not resolve, and the cluster appears to be air-gapped. It is only `info`.",
        "Cluster DNS returns REFUSED or NXDOMAIN for the root zone, and the node's own nameservers do not resolve it either.",
        "Nothing, if the cluster is meant to be air-gapped. List the names that must resolve in `probe-names`.";
}
