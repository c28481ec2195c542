//! The reason of a report that has no verdict.

entries! {
    InspectionIncomplete =>
        "A check could not reach a verdict.",
        "A file, socket or process that the check needs was unreadable, malformed or too slow. The summary names it.",
        "Run as root, or fix what the summary names.";
}
