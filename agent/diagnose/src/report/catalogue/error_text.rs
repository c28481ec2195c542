//! What other software prints when a reason applies, and finding the reasons by it.

use std::cmp::Reverse;

use serde::Serialize;

use super::{CATALOGUE, Reason};

/// Stands for a part of a message that varies, such as an address.
const GAP: &str = "...";

/// A message that other software prints when a reason applies.
#[derive(Serialize)]
pub struct ErrorText {
    /// Who prints it, or where it is seen.
    pub source: &'static str,
    pub text: &'static str,
}

impl ErrorText {
    /// How many words match, if `pasted` holds the whole text or is a phrase from it.
    fn matching_words(&self, pasted: &[String]) -> Option<usize> {
        let own = words(self.text);
        if holds_in_order(pasted, self.text.split(GAP)) {
            return Some(own.len());
        }
        // One word, such as "failed", says too little.
        (pasted.len() > 1 && position_of(pasted, &own).is_some()).then_some(pasted.len())
    }
}

/// The longest match comes first. A failed sandbox comes last, since its message only wraps the
/// cause.
pub fn reasons_with_error(pasted: &str) -> Vec<Reason> {
    let pasted = words(pasted);
    let mut found = Vec::new();
    for entry in CATALOGUE {
        let best = entry
            .error_texts
            .iter()
            .filter_map(|error| error.matching_words(&pasted))
            .max();
        found.extend(best.map(|count| (entry.reason, count)));
    }
    found.sort_by_key(|&(reason, count)| (reason == Reason::PodSandboxFailed, Reverse(count)));
    found.into_iter().map(|(reason, _)| reason).collect()
}

/// Without case and punctuation, since each logger quotes a message in its own way.
fn words(text: &str) -> Vec<String> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

fn position_of(phrase: &[String], text: &[String]) -> Option<usize> {
    (0..text.len()).find(|&at| text[at..].starts_with(phrase))
}

fn holds_in_order<'a>(mut text: &[String], phrases: impl Iterator<Item = &'a str>) -> bool {
    for phrase in phrases.map(words) {
        let Some(at) = position_of(&phrase, text) else {
            return false;
        };
        text = &text[at + phrase.len()..];
    }
    true
}

#[cfg(test)]
mod tests {
    use super::{Reason::*, *};

    #[test]
    fn a_whole_line_or_a_phrase_finds_its_reasons() {
        let sandbox = r#"Failed to create pod sandbox: rpc error: failed to find plugin \"bridge\" in path [/opt/cni/bin]"#;
        let upstream =
            "[ERROR] plugin/errors: 2 a.test. A: read udp 10.244.0.2:41->192.0.2.1:53: i/o timeout";
        assert_eq!(
            reasons_with_error(sandbox),
            [CniPluginMissing, PodSandboxFailed]
        );
        assert_eq!(
            reasons_with_error(upstream),
            [UpstreamUnreachable, ForwardedZoneFails]
        );
        assert_eq!(
            reasons_with_error("Listen: listen tcp :53: bind: permission denied"),
            [BindDenied]
        );
        assert_eq!(
            reasons_with_error("listen tcp 169.254.25.10:53: bind: address already in use"),
            [PortInUse]
        );
        assert_eq!(
            reasons_with_error("address already in use"),
            [PortInUse, HealthPortInUse]
        );
        assert_eq!(
            reasons_with_error("Loop detected"),
            [ResolverLoop, ResolverStale]
        );
        assert_eq!(reasons_with_error("crashloopbackoff"), [DnsPodCrashing]);
    }

    #[test]
    fn the_common_runtimes_words_for_a_failed_lookup_are_known() {
        for (text, reason) in [
            ("java.net.UnknownHostException: ledger", ServiceNotFound),
            ("UnknownHostException", DnsServiceUnreachable),
            ("Error: getaddrinfo EAI_AGAIN ledger", DnsServiceUnreachable),
            (
                "socket.gaierror: [Errno -2] Name or service not known",
                NameNotFound,
            ),
        ] {
            assert!(reasons_with_error(text).contains(&reason), "{text}");
        }
    }

    #[test]
    fn other_text_finds_none() {
        for text in [
            "",
            "...",
            "failed",
            "listen tcp :5353: bind: permission denied",
            "open /x: permission denied",
        ] {
            assert_eq!(reasons_with_error(text), [], "{text}");
        }
    }

    #[test]
    fn every_text_finds_its_own_reason() {
        for entry in CATALOGUE {
            for error in entry.error_texts {
                assert!(
                    reasons_with_error(&error.text.replace(GAP, " x ")).contains(&entry.reason),
                    "{}",
                    error.text
                );
            }
        }
    }
}
