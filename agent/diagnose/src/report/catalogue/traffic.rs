//! The reasons of the check `traffic`.

entries! {
    check: super::TRAFFIC;

    DnsServerOverloaded =>
        "A DNS server on this node gets more queries than it can handle: its CPU limit throttles it, or its socket's receive buffer overflows.",
        "Its CPU throttling or socket drop counters rise over several samples. Captured queries show which pods send the most.",
        "Reduce the queries from the pod in the finding, raise the CPU limit, or add DNS replicas.",
        "dnsmasq": "Maximum number of concurrent DNS queries reached";
    QueriesLost =>
        "Some queries get no reply, so lookups stall until the resolver retries, typically after 5 seconds.",
        "Pods' queries and node53's probes are counted over several capture windows. The last interface that saw each lost packet shows where it was dropped, and firewall rules and kernel counters show why.",
        "If the report names a cause, fix that. Otherwise check the interface or hop in the finding.",
        "dig": "communications error to ...#53: timed out";
    QueriesSlow =>
        "Many replies take more than 250 ms.",
        "The time from each counted query to its reply is measured on this node.",
        "Check the server in the finding, and the network path to it.";
    DnsServerErrors =>
        "Some replies are SERVFAIL or REFUSED, for names that resolve at other times.",
        "The response codes of captured replies are counted. NXDOMAIN and names that have never resolved are ignored.",
        "Read the log of the server in the finding.",
        "Go": "lookup ... on ...:53: server misbehaving",
        "CoreDNS": "concurrent queries exceeded maximum";
    StaleDnsSocket =>
        "A pod keeps sending queries to a deleted DNS pod, over a long-lived UDP socket.",
        "Its captured queries go to an address that is no longer an endpoint, and none is answered.",
        "Delete the conntrack entry, or restart the pod.";
    DnsPodMemoryLow =>
        "A DNS server on this node uses 90% of its memory limit, and will be OOM-killed when it reaches the limit.",
        "Its cgroup's anonymous memory is compared with the limit.",
        "Raise the limit.";
}
