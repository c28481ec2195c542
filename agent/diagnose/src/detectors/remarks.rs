//! What a program ignores in its own configuration. A person who wrote it there believes that it
//! counts.

use node53_facts::Remark;

use crate::{hypothesis::Hypothesis, report::Reason};

entries! {
    ConfigIgnored =>
        "kubelet, the runtime or systemd-sysctl ignores or rejects part of its configuration. By itself it changes no status.",
        "Each file is parsed as its own program parses it. The finding names the file and the line.",
        "Correct the file name, the key or the encoding, or remove the unused part.";
}

const SHOWN: usize = 8;
pub const IGNORED_NAMESERVER: &str =
    "kubelet ignores this line: it has a byte order mark, capitals or another encoding";

/// A hypothesis for each of the first few.
pub fn word(remarks: impl IntoIterator<Item = Remark>) -> Vec<Hypothesis> {
    let mut hypotheses = Vec::new();
    for remark in remarks.into_iter().take(SHOWN) {
        let message = format!("{}: {}", remark.place(), remark.text);
        hypotheses.push(
            Hypothesis::new(Reason::ConfigIgnored, remark.place(), message)
                .harmless()
                .on_node(remark.place(), &remark.text),
        );
    }
    hypotheses
}
