//! The reason of a report that has no verdict.

entries! {
    InspectionIncomplete =>
        "A check could not reach a verdict.",
        "A file, socket or process that the check needs was unreadable, malformed or too slow. The summary names it.",
        "Give it what the summary says that it lacks, such as root. If the summary names a fault that is not yet confirmed, run `node53 check` on that node.";
}
