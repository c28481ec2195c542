//! A DNS server that is close to its memory limit.

entries! {
    DnsPodMemoryLow =>
        "A DNS server on this node uses 90% of its memory limit, and will be OOM-killed when it reaches the limit.",
        "Its cgroup's anonymous memory is compared with the limit.",
        "Raise the limit.";
}
