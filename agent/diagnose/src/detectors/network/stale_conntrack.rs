//! Conntrack entries that outlive a DNS pod.

entries! {
    ConntrackStale =>
        "Stale conntrack entries still send a client's queries to a deleted DNS pod.",
        "The UDP flows to the DNS Service are compared with its endpoints.",
        "Delete those entries.";
}
