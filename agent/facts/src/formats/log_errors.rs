//! Reduces any program's log to its last error, known to us or not, and to what the API server
//! refuses it.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{
    klog,
    pod_log::{Message, without_surroundings},
};
use crate::{
    facts::{LogErrors, Logged, Refusal, RefusalKind},
    secrets::{Redactor, redact_names},
    text::clip,
};

/// client-go waits at most a minute before it tries again.
const LONGEST_RETRY: SignedDuration = SignedDuration::from_secs(65);
const SHORTEST_RETRY: SignedDuration = SignedDuration::from_secs(5);
const RESOURCE_LIMIT: usize = 16;

const ERROR_WORDS: &[&str] = &[
    "error",
    "fail",
    "fatal",
    "cannot",
    "can't",
    "could not",
    "couldn't",
    "unable",
    "invalid",
    "unknown",
    "not defined",
    "no such",
    "not found",
    "denied",
    "refused",
    "not permitted",
    "timed out",
    "bad ",
];

/// The options for reducing one log: the present time, and whether it holds queried names.
#[derive(Clone, Copy)]
pub struct Reading {
    /// `None` for a program that has ended: its last error is current for as long as it stays down.
    pub now: Option<Timestamp>,
    /// A DNS server's log holds the names that pods look up.
    pub has_names: bool,
}

/// The errors that a log ends with or still repeats, with secrets taken out.
pub fn reduce(messages: &[Message], reading: Reading, redactor: &Redactor) -> LogErrors {
    let (mut errors, mut last_line) = (LogErrors::default(), None);
    for Message { at, text } in messages {
        // An indented line continues another: a stack, or a list of flags.
        if text.is_empty()
            || text.starts_with(char::is_whitespace)
            || (reading.has_names && is_about_a_query(text))
        {
            continue;
        }
        let (at, (is_error, sentence)) = (at.unwrap_or_default(), sentence_of(text));
        if let Some((kind, words)) = refusal_in(&sentence) {
            errors.refusal = Some(continued(errors.refusal.take(), kind, words, at));
        }
        let is_crash = ["panic: ", "fatal error: "]
            .iter()
            .any(|start| text.starts_with(start));
        let line = Some(Logged {
            text: sentence,
            first_at: at,
            last_at: at,
        });
        if is_error || is_crash {
            errors.last = line;
        } else {
            last_line = line;
        }
        if is_crash && reading.now.is_none() {
            break;
        }
    }
    let last = match reading.now {
        Some(now) => errors
            .last
            .filter(|line| now.duration_since(line.last_at) < LONGEST_RETRY),
        None => last_before_exit(errors.last, last_line),
    };
    let shown = |text: &str| match reading.has_names {
        true => redactor.log_line(&redact_names(without_surroundings(text))),
        false => redactor.log_line(text),
    };
    let ended_at = messages.last().and_then(|message| message.at);
    let mut refusal = errors.refusal.filter(|refusal| {
        reading
            .now
            .or(ended_at)
            .is_some_and(|now| is_repeating(&refusal.line, now))
    });
    if let Some(Refusal { line, .. }) = &mut refusal {
        line.text = redactor.kubernetes_error(&line.text);
    }
    LogErrors {
        last: last.map(|line| Logged {
            text: shown(&line.text),
            ..line
        }),
        refusal,
    }
}

/// An error from long before the end is not what the program died of.
fn last_before_exit(error: Option<Logged>, other: Option<Logged>) -> Option<Logged> {
    let is_near_end = |error: &Logged| {
        other
            .as_ref()
            .is_none_or(|other| other.last_at.duration_since(error.last_at) < SHORTEST_RETRY)
    };
    error.filter(is_near_end).or(other)
}

/// Whether the next retry is yet to come. Each wait is at most twice as long as all those before
/// it.
pub fn is_repeating(line: &Logged, now: Timestamp) -> bool {
    let longest = line
        .lasted()
        .saturating_mul(2)
        .saturating_add(SHORTEST_RETRY)
        .min(LONGEST_RETRY);
    now.duration_since(line.last_at) <= longest
}

/// Any client can put words of its choice into these.
fn is_about_a_query(text: &str) -> bool {
    let by_dnsmasq = [
        "query[",
        ": forwarded ",
        ": reply ",
        ": cached ",
        ": config ",
    ];
    text.contains("plugin/errors")
        || text.starts_with("[DEBUG]")
        || (text.starts_with("[INFO]") && !text.starts_with("[INFO] plugin/"))
        || by_dnsmasq.iter().any(|mark| text.contains(mark))
}

/// Whether the line is an error, and its words without the logger's own.
fn sentence_of(text: &str) -> (bool, String) {
    if let Some(line) = klog::parse(
        text.strip_prefix("[ERROR] plugin/kubernetes: ")
            .unwrap_or(text),
    ) {
        return (line.is_error, line.sentence());
    }
    if let Some((before, after)) = text
        .split_once(" msg=")
        .filter(|(before, _)| before.contains("level="))
    {
        let is_error = ["level=error", "level=fatal"]
            .iter()
            .any(|level| before.to_lowercase().contains(level));
        let quoted = |text: &str| klog::unquote(text).map(|(words, _)| words);
        let cause = after
            .split_once(" error=")
            .and_then(|(_, cause)| quoted(cause));
        let message = quoted(after).unwrap_or_else(|| after.to_owned());
        return (
            is_error,
            cause.map_or_else(|| message.clone(), |cause| format!("{message}: {cause}")),
        );
    }
    let lower = text.to_lowercase();
    (
        !lower.contains("[info]") && ERROR_WORDS.iter().any(|word| lower.contains(word)),
        text.to_owned(),
    )
}

/// The kind of refusal, and the part of the sentence that says so.
fn refusal_in(sentence: &str) -> Option<(RefusalKind, &str)> {
    if let Some((before, after)) = sentence.split_once(" is forbidden: User ") {
        let (user, rest) = klog::unquote(after)?;
        let rest = ["list", "watch", "get"]
            .iter()
            .find_map(|verb| rest.strip_prefix(&format!(" cannot {verb} resource ")))?;
        let (resource, rest) = klog::unquote(rest)?;
        let (group, rest) = klog::unquote(rest.strip_prefix(" in API group ")?)?;
        let resource = if group.is_empty() {
            resource
        } else {
            format!("{resource}.{group}")
        };
        let start = before.rfind(": ").map_or(0, |at| at + 2);
        let kind = RefusalKind::Forbidden {
            user: clip(&user, 200),
            resources: BTreeSet::from([clip(&resource, 100)]),
        };
        return Some((kind, &sentence[start..sentence.len() - rest.len()]));
    }
    let lower = sentence.to_lowercase();
    let is_to_api = [
        "failed to list",
        "failed to watch",
        "failed to retrieve node",
        "/api/v1/",
        "/apis/",
    ];
    if !is_to_api.iter().any(|mark| lower.contains(mark)) {
        return None;
    }
    if let Some(at) = sentence.find("x509: ") {
        let kind = match &sentence[at..] {
            words if words.contains(" is before ") => RefusalKind::CertificateNotYetValid,
            words if words.contains("has expired") => RefusalKind::CertificateExpired,
            _ => RefusalKind::CertificateUntrusted,
        };
        return Some((kind, &sentence[at..]));
    }
    let words = [
        "Unauthorized",
        "the server has asked for the client to provide credentials",
    ];
    words
        .into_iter()
        .find(|words| sentence.contains(words))
        .map(|words| (RefusalKind::Unauthorized, words))
}

/// Adds a line to the refusal that it repeats. Each resource is refused in a line of its own.
fn continued(known: Option<Refusal>, mut kind: RefusalKind, words: &str, at: Timestamp) -> Refusal {
    let known = known.filter(|known| is_repeating(&known.line, at));
    let first_at = match (known, &mut kind) {
        (
            Some(Refusal {
                kind:
                    RefusalKind::Forbidden {
                        user: before,
                        resources: earlier,
                    },
                line,
            }),
            RefusalKind::Forbidden { user, resources },
        ) if before == *user => {
            resources.extend(earlier.into_iter().take(RESOURCE_LIMIT));
            line.first_at
        }
        (Some(known), kind) if known.kind == *kind => known.line.first_at,
        _ => at,
    };
    Refusal {
        kind,
        line: Logged {
            text: words.to_owned(),
            first_at,
            last_at: at,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secrets::Inputs;

    fn second(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    fn all_in_sight() -> Inputs {
        let mut inputs = Inputs::default();
        inputs.is_complete = true;
        inputs
    }

    fn read(lines: &[(i64, &str)], now: Option<i64>) -> LogErrors {
        let messages: Vec<_> = lines
            .iter()
            .map(|&(at, text)| Message {
                at: Some(second(at)),
                text: text.into(),
            })
            .collect();
        reduce(
            &messages,
            Reading {
                now: now.map(second),
                has_names: true,
            },
            &Redactor::new(all_in_sight),
        )
    }

    fn died_of(lines: &[&str]) -> String {
        read(
            &lines.iter().map(|&line| (0, line)).collect::<Vec<_>>(),
            None,
        )
        .last
        .unwrap()
        .text
    }

    fn forbidden(resource: &str, group: &str) -> String {
        format!(
            "E0101 00:00:00.1 1 reflector.go:138] Failed to watch *v1.X: failed to list *v1.X: \
             {resource} is forbidden: User \"system:kube-proxy\" cannot list resource \
             \"{resource}\" in API group \"{group}\" at the cluster scope"
        )
    }

    #[test]
    fn the_last_error_is_found_in_any_loggers_words() {
        let usage = [
            "flag provided but not defined: -x",
            "Usage of /coredns:",
            "  -conf string",
            "    \tfails if unknown",
        ];
        assert_eq!(died_of(&usage), "flag provided but not defined: -x");
        assert_eq!(
            died_of(&[
                "panic: nil map",
                "goroutine 1:",
                "github.com/pkg/errors.New()"
            ]),
            "panic: nil map"
        );
        assert_eq!(
            died_of(&[r#"E0101 00:00:00.1 1 run.go:7] "command failed" err="no mode \"x\"" a=1"#]),
            r#"command failed: no mode "x""#
        );
        assert_eq!(
            died_of(&[r#"time="t" level=fatal msg="no daemon" error="no BPF" subsys=a"#]),
            "no daemon: no BPF"
        );
        assert_eq!(died_of(&["starting", "goodbye"]), "goodbye");
    }

    #[test]
    fn no_secret_and_no_looked_up_name_is_kept() {
        assert_eq!(
            died_of(&["login failed with password hunter2"]),
            "login failed with [redacted]"
        );
        assert_eq!(
            died_of(&["hunter2 listen tcp :53: bind: permission denied x"]),
            "listen tcp :53: bind: permission denied"
        );
        assert_eq!(
            died_of(&["[ERROR] plugin/x: failed for payroll.corp.example."]),
            "[ERROR] plugin/x: failed for [name]"
        );
        let queries = [
            "bye",
            "[ERROR] plugin/errors: 2 payroll. A: failed",
            "[INFO] 10.0.0.1:5 - 1 \"A IN error. udp\"",
            "dnsmasq[1]: query[A] error from 10.0.0.1",
        ];
        assert_eq!(died_of(&queries), "bye");
    }

    #[test]
    fn an_old_error_is_not_shown() {
        assert!(read(&[(0, "it failed")], Some(60)).last.is_some());
        assert!(read(&[(0, "it failed")], Some(70)).last.is_none());
        assert_eq!(
            read(&[(0, "it failed"), (900, "SIGTERM")], None)
                .last
                .unwrap()
                .text,
            "SIGTERM"
        );
    }

    #[test]
    fn a_refusal_gathers_its_resources_and_ends_when_a_retry_is_overdue() {
        let (services, slices) = (
            forbidden("services", ""),
            forbidden("endpointslices", "discovery.k8s.io"),
        );
        let lines = [
            (0, services.as_str()),
            (1, &slices),
            (3, &services),
            (8, &slices),
        ];
        let refusal = read(&lines, Some(25)).refusal.unwrap();
        let resources = ["endpointslices.discovery.k8s.io".into(), "services".into()].into();
        assert_eq!(
            refusal.kind,
            RefusalKind::Forbidden {
                user: "system:kube-proxy".into(),
                resources
            }
        );
        assert_eq!(refusal.line.lasted().as_secs(), 8);
        assert!(read(&lines, Some(35)).refusal.is_none());
        assert!(
            read(&lines[..1], Some(6)).refusal.is_none(),
            "an API server that restarts refuses for a moment"
        );
    }

    #[test]
    fn credentials_certificates_and_the_clock_are_told_apart() {
        let kind = |cause: &str| {
            read(
                &[(0, &format!("failed to list *v1.Service: {cause}"))],
                Some(0),
            )
            .refusal
            .unwrap()
            .kind
        };
        let dates = "Get \"https://10.96.0.1\": x509: certificate has expired or is not yet \
                     valid: current time 1";
        assert_eq!(kind("Unauthorized"), RefusalKind::Unauthorized);
        assert_eq!(
            kind(&format!("{dates} is before 2")),
            RefusalKind::CertificateNotYetValid
        );
        assert_eq!(
            kind(&format!("{dates} is after 0")),
            RefusalKind::CertificateExpired
        );
        assert_eq!(
            kind("x509: certificate signed by unknown authority"),
            RefusalKind::CertificateUntrusted
        );
    }
}
