//! The reasons that any check can give.

entries! {
    check: None;

    ConfigIgnored =>
        "kubelet, the runtime or systemd-sysctl ignores or rejects part of its configuration. By itself it changes no status.",
        "Each file is parsed as its own program parses it. The finding names the file and the line.",
        "Correct the file name, the key or the encoding, or remove the unused part.";
    InspectionIncomplete =>
        "A check could not reach a verdict.",
        "A file, socket or process that the check needs was unreadable, malformed or too slow. The summary names it.",
        "Run as root, or fix what the summary names.";
}
