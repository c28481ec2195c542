//! The reasons of the check `path`.

entries! {
    check: super::PATH;

    ApiServiceUnreachable =>
        "A DNS pod cannot reach the API server, and so cannot learn about Services.",
        "A TCP connection is opened from inside the DNS pod, to the address that the pod itself uses.",
        "If the report names a cause, fix that. Otherwise check the API server and the network in between.",
        "CoreDNS": "dial tcp ...:443: i/o timeout",
        "CoreDNS": "starting server with unsynced Kubernetes API",
        "CoreDNS": "plugin/ready: Still waiting on: \"kubernetes\"";
    DnsEndpointUnreachable =>
        "A DNS pod does not answer at its pod IP.",
        "Each of the Service's endpoints is queried from inside a pod. A lost query is retried, also from other pods and from the node.",
        "If the report names a cause, fix that. Otherwise run node53 on that pod's node.";
    CacheUpstreamUnreachable =>
        "NodeLocal DNSCache gets no answer from the address that it forwards cluster names to.",
        "That address is queried from the cache's network namespace, over the protocol that its Corefile sets.",
        "If the report names a cause, fix that. Otherwise check the Service kube-dns-upstream.";
    DnsServiceUnreachable =>
        "The nameserver in pods' resolv.conf does not resolve cluster names.",
        "It is queried over UDP and TCP from inside a pod, and a failure is confirmed from a second pod.",
        "If the report names a cause, fix that. Otherwise compare with another node.",
        "dig, nslookup": "no servers could be reached",
        "glibc": "Temporary failure in name resolution",
        "Go": "lookup ... on ...:53: ... i/o timeout";
    PodDnsBlocked =>
        "Pods of one namespace cannot reach cluster DNS because of their own NetworkPolicy or rules. It is only `info`: the node is not at fault.",
        "The rule that blocks their queries matches only those pods, or other pods get answers from the same address.",
        "If the pods need DNS, allow egress to port 53 in their NetworkPolicy.";
    UpstreamUnreachable =>
        "A DNS pod's upstream server does not answer, so external names do not resolve.",
        "Each upstream is queried from inside the DNS pod. Any reply counts as reachable, even REFUSED or NXDOMAIN.",
        "If the report names a cause, fix that. Otherwise check the server and the network path to it.",
        "CoreDNS": "plugin/errors: ... read udp ...:53: i/o timeout";
}
